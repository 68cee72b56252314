"""Keeps runs from rebooting or reimaging the machine that carries them out."""

from collections.abc import Iterable

from lifecycle.engine.plan.stored_plan import StoredPlan
from lifecycle.engine.records.progress import RunProgress
from lifecycle.engine.records.undo import UndoRecord
from lifecycle.engine.scan.scan import Result, Status, assess
from lifecycle.engine.workspace import Workspace
from lifecycle.sdk import answers
from lifecycle.sdk.diff import compare
from lifecycle.sdk.document import Disruption, Document
from lifecycle.state.rows import StepStatus


def rebooted_by(workspace: Workspace, results: Iterable[Result]) -> set[str]:
    """This machine's names among the targets that `results` would reboot."""
    rebooting = [each for each in results if each.reboots]
    silent = {each.target for each in rebooting if each.status is Status.WAITING or not each.observation.in_service}
    return workspace.own_nodes([each.target for each in rebooting], silent)


def rebooted_by_the_rest_of(workspace: Workspace, progress: RunProgress, stored_plan: StoredPlan) -> set[str]:
    """For a run that was begun on another machine."""
    holds = workspace.holds()
    to_come = {
        target
        for wave in stored_plan.waves
        if wave.disruption is Disruption.REBOOT
        for target in wave.all_targets
        if (wave.number, target) not in progress.finished
        if target not in progress.tolerated and target not in stored_plan.not_to_reboot and not holds.on_whole(target)
    }

    def is_rebooted(node: str) -> bool:
        begun = (row for row in progress.steps({node}) if row.status is StepStatus.STARTED)
        stages = {stage for wave in stored_plan.waves for stage, targets in wave.targets.items() if node in targets}
        results = (result for stage in stages for result in assess(workspace, stage, [node]))
        return any(may_reboot(UndoRecord.load(workspace.store.vault, row.way_back).intent) for row in begun) or any(
            may_reboot(each.wanted) if each.status is Status.UNKNOWN else each.reboots for each in results
        )

    return set(filter(is_rebooted, workspace.own_nodes(to_come)))


def may_reboot(document: Document) -> bool:
    return any(each.reboots([None]) for each in document.values())


def undoing_reboots(workspace: Workspace, stage: str, node: str, intent: Document, to_restore: Document) -> bool:
    """Where only some fields of a resource take a reboot, the node says whether those would change."""
    both = [(address, each) for document in (intent, to_restore) for address, each in document.items()]
    drastic = [(address, each) for address, each in both if each.reboots([None])]
    if not all(each.updatable_in_place and address in to_restore for address, each in drastic):
        return True
    work = {address: to_restore[address] for address, _ in drastic}
    seen = answers.observe(workspace.owner(stage), {node: work})[node]
    if answers.why_unknown(seen):
        return True
    changing = compare(work, seen)
    return any(each.reboots([one.field for one in changing if one.address == address]) for address, each in drastic)
