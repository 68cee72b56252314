"""Finds what has happened to a run's targets since, and would be lost by rolling it back or resuming it."""

import contextlib
from collections.abc import Collection, Iterator
from itertools import count

from lifecycle.engine.failures import fold_reasons
from lifecycle.engine.records.progress import WHOLE_RUN, RunProgress
from lifecycle.engine.records.undo import UndoRecord, save_undo_records
from lifecycle.engine.run.guard import describe_edits, inspect, restore_effects, save_before_overwriting, taken_over
from lifecycle.engine.run.restore import OpenStep, open_steps, what_would_be_destroyed
from lifecycle.engine.workspace import Workspace
from lifecycle.errors import LifecycleError
from lifecycle.names import brief
from lifecycle.sdk.consent import Consent
from lifecycle.sdk.document import Address, Document, describe
from lifecycle.sdk.snapshot import RestoreEffects
from lifecycle.state.rows import RunRow, StepStatus


class HarmfulRollbackError(LifecycleError):
    """The rollback would lose something, so it was not started."""


def refuse_harmful_rollback(workspace: Workspace, run: RunRow, consent: Consent) -> None:
    """Raises HarmfulRollbackError, before anything is drained or written, if the rollback would lose something."""
    if not consent.overwrite_drift:
        _refuse(
            changed_since(workspace, run.id),
            "To save and overwrite that, add --force (or --overwrite-drift). To keep it, `lifecycle hold` it first.",
        )
    if not run.status.unfinished:
        _refuse(
            _lost_ways_back(workspace, run.id),
            "Declare the earlier state and apply it, or `lifecycle hold` those targets to roll back the others.",
        )
    _refuse(_in_use_since(workspace, run.id, consent))


def _refuse(reasons: list[str], *advice: str) -> None:
    if reasons:
        raise HarmfulRollbackError(
            "\n".join(["nothing was changed, because:", *(f"  {reason}" for reason in reasons), *advice])
        )


def changed_since(workspace: Workspace, run: int, wave: int = WHOLE_RUN) -> list[str]:
    """Returns what later runs, or else people and programs, have changed of what the rollback would write."""
    rows = [row for row in workspace.store.steps(run) if wave in (WHOLE_RUN, row.wave)]
    steps = [step for step in open_steps(workspace, rows) if step.to_restore]
    by_runs = list(_by_later_runs(workspace, run, steps))
    return by_runs or list(_by_hand(workspace, run, steps))


def _lost_ways_back(workspace: Workspace, run: int) -> list[str]:
    lost = {
        stage: workspace.owner(stage).why_not_restorable(work) for stage, work in _to_restore(workspace, run).items()
    }
    return [line for stage, reasons in lost.items() for line in fold_reasons(stage, reasons)]


def _in_use_since(workspace: Workspace, run: int, consent: Consent) -> list[str]:
    """Returns what the run created and others have put to use."""
    lines = []
    for stage, work in _to_restore(workspace, run).items():
        with contextlib.suppress(LifecycleError):  # The restore asks again, and fails with the cause.
            lines += fold_reasons(stage, what_would_be_destroyed(workspace, stage, work, consent))
    return lines


def _to_restore(workspace: Workspace, run: int) -> dict[str, dict[str, Document]]:
    work: dict[str, dict[str, Document]] = {}
    for step in open_steps(workspace, workspace.store.steps(run)):
        if step.to_restore and step.row.target in workspace.site.devices:
            work.setdefault(step.row.stage, {}).setdefault(step.row.target, step.to_restore)
    return work


def _by_later_runs(workspace: Workspace, run: int, steps: list[OpenStep]) -> Iterator[str]:
    """Yields a line for what each later run has changed of these steps' resources."""
    restoring: dict[str, set[str]] = {}
    for step in steps:
        restoring.setdefault(step.row.target, set()).update(
            map(describe, step.to_restore.keys() & {*step.undo_record.intent, *step.undo_record.expected})
        )
    # Going back to the old image loses all that was put on the new one.
    reimaged = {step.row.target for step in steps if step.undo_record.reimages}
    for later in (row.id for row in reversed(workspace.store.runs()) if row.id > run):
        lost: dict[str, dict[str, str]] = {}
        for row in workspace.store.steps(later):
            if row.target in restoring and row.changes and not row.status.undone:
                everything = row.target in reimaged or UndoRecord.load(workspace.store.vault, row.undo_record).reimages
                if names := [name for name in row.changes if everything or name in restoring[row.target]]:
                    lost.setdefault(row.stage, {})[row.target] = (
                        f"{brief(names)} changed after run {run}, by run {later}"
                    )
        for stage, reasons in lost.items():
            yield from fold_reasons(stage, reasons)


def _by_hand(workspace: Workspace, run: int, steps: list[OpenStep]) -> Iterator[str]:
    """Yields a line for each hand edit. Of several steps on one resource, only the newest can be checked."""
    seen: set[tuple[str, Address]] = set()
    rounds: dict[tuple[str, int], dict[str, tuple[OpenStep, list[Address]]]] = {}
    for step in reversed(steps):
        target = step.row.target
        addresses = [address for address in step.to_restore if (target, address) not in seen]
        seen.update((target, address) for address in addresses)
        if addresses and step.can_be_checked and target in workspace.site.devices:
            free = next(turn for turn in count() if target not in rounds.get((step.row.stage, turn), ()))
            rounds.setdefault((step.row.stage, free), {})[target] = step, addresses
    for (stage, _), of_round in reversed(rounds.items()):
        undo_records = {target: step.undo_record for target, (step, _) in reversed(of_round.items())}
        asked = {target: of_round[target][1] for target in undo_records}
        under_way = {target for target, (step, _) in of_round.items() if step.is_under_way}
        found = inspect(workspace.owner(stage), undo_records, asked, under_way=under_way)
        reasons = {
            name: describe_edits(inspection.edits, undo_records[name], run)
            for name, inspection in found.items()
            if inspection.edits
        }
        yield from fold_reasons(stage, reasons)
        snapshots = {
            target: {address: undo_records[target].snapshot[address] for address in addresses}
            for target, addresses in asked.items()
        }
        effects, holds = restore_effects(workspace.owner(stage), undo_records, snapshots), workspace.holds()
        wiped = {target: _wiped(effect, holds.addresses(target), run) for target, effect in effects.items()}
        yield from fold_reasons(stage, {target: why for target, why in wiped.items() if why})


def _wiped(effects: RestoreEffects, held: Collection[Address], run: int) -> str:
    """Returns the edits that a restore's side effects would overwrite. The restore itself spares held ones."""
    causes = {address: cause for cause, others in reversed(effects.overwrites_edits.items()) for address in others}
    return "; ".join(
        f"{describe(address)} changed after run {run}, and restoring {describe(cause)} would overwrite it"
        for address, cause in causes.items()
        if address not in held
    )


def edits_in_the_way(workspace: Workspace, progress: RunProgress, *, force: bool) -> list[str]:
    """Returns what others have changed of that which finishing the interrupted steps would write.

    With `force` it is saved, and counts from then on as the steps' own.
    """
    rows = [
        row for row in progress.steps() if row.status is StepStatus.STARTED and row.target not in progress.tolerated
    ]
    steps = [
        step
        for step in open_steps(workspace, rows)
        if step.can_be_checked and step.row.target in workspace.site.devices
    ]
    lines = []
    for stage in dict.fromkeys(step.row.stage for step in steps):
        of_stage = {step.row.target: step for step in steps if step.row.stage == stage}
        undo_records = {target: step.undo_record for target, step in of_stage.items()}
        addresses = {target: step.to_restore for target, step in of_stage.items()}
        found = inspect(workspace.owner(stage), undo_records, addresses, under_way=of_stage)
        edits = {target: inspection.in_the_way for target, inspection in found.items() if inspection.in_the_way}
        reasons = {
            target: describe_edits(edited, undo_records[target], progress.run) for target, edited in edits.items()
        }
        if force:
            work = {
                target: {address: undo_records[target].intent[address] for address in edited}
                for target, edited in edits.items()
            }
            ids = {target: of_stage[target].row.id for target in edits}
            saved, unsaved = save_before_overwriting(
                workspace, stage, {target: (ids[target], undo_records[target]) for target in edits}, work
            )
            reasons = {
                target: f"{reasons[target]}, and cannot be saved: {brief(list(failures.values()))}"
                for target, failures in unsaved.items()
                if failures
            }
            save_undo_records(
                workspace.store,
                {ids[target]: taken_over(saved[target], found[target]) for target in edits if target not in reasons},
            )
        lines += fold_reasons(stage, reasons)
    return lines
