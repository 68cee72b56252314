"""Keeps runs from rebooting or reimaging the machine that carries them out."""

from collections.abc import Iterable

from lifecycle.engine.plan.stored_plan import StoredPlan
from lifecycle.engine.records.progress import RunProgress
from lifecycle.engine.records.undo import UndoRecord
from lifecycle.engine.scan.result import Status, TargetResult
from lifecycle.engine.scan.scan import scan_stage
from lifecycle.engine.workspace import Workspace
from lifecycle.sdk import answers
from lifecycle.sdk.diff import compare
from lifecycle.sdk.document import Disruption, Document
from lifecycle.state.rows import StepStatus


def rebooted_by(workspace: Workspace, results: Iterable[TargetResult]) -> set[str]:
    """Returns this machine's names among the targets that `results` would reboot."""
    rebooting = [result for result in results if result.reboots]
    silent = {
        result.target for result in rebooting if result.status is Status.WAITING or not result.observation.in_service
    }
    return workspace.own_nodes([result.target for result in rebooting], silent)


def rebooted_by_remaining_waves(workspace: Workspace, progress: RunProgress, stored_plan: StoredPlan) -> set[str]:
    """Returns this machine's names among the targets that a run has yet to reboot. It may have begun elsewhere."""
    holds = workspace.holds()
    remaining = {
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
        results = (result for stage in stages for result in scan_stage(workspace, stage, [node]))
        return any(may_reboot(UndoRecord.load(workspace.store.vault, row.undo_record).intent) for row in begun) or any(
            may_reboot(result.wanted) if result.status is Status.UNKNOWN else result.reboots for result in results
        )

    return set(filter(is_rebooted, workspace.own_nodes(remaining)))


def may_reboot(document: Document) -> bool:
    """Returns whether applying the document could reboot its target."""
    return any(resource.reboots([None]) for resource in document.values())


def undoing_reboots(workspace: Workspace, stage: str, node: str, intent: Document, to_restore: Document) -> bool:
    """Returns whether undoing a step reboots the node. If that depends on which fields change, the node is read."""
    both = [(address, resource) for document in (intent, to_restore) for address, resource in document.items()]
    rebooting = [(address, resource) for address, resource in both if resource.reboots([None])]
    if not all(resource.updatable_in_place and address in to_restore for address, resource in rebooting):
        return True
    work = {address: to_restore[address] for address, _ in rebooting}
    seen = answers.observe(workspace.owner(stage), {node: work})[node]
    if answers.why_unknown(seen):
        return True
    changing = compare(work, seen)
    return any(
        resource.reboots([difference.field for difference in changing if difference.address == address])
        for address, resource in rebooting
    )
