"""Restores a run's snapshots, wave by wave and newest first, and reads each target back."""

import contextlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace

from lifecycle.access.own_machine import IS_THIS_MACHINE
from lifecycle.engine.drain.manager import DrainManager
from lifecycle.engine.failures import fold_reasons
from lifecycle.engine.plan.own_node import may_reboot, undoing_reboots
from lifecycle.engine.records.progress import WHOLE_RUN, RunProgress
from lifecycle.engine.records.undo import UndoRecord
from lifecycle.engine.run.restore import OpenStep, StageRestore, open_steps
from lifecycle.engine.stopping import StopRequested
from lifecycle.engine.workspace import Workspace
from lifecycle.errors import LifecycleError
from lifecycle.names import brief, fold
from lifecycle.sdk import answers
from lifecycle.sdk.consent import NO_CONSENT, Consent
from lifecycle.sdk.document import Document, describe
from lifecycle.sdk.scheduler import SchedulerError
from lifecycle.state.rows import RunEventKind, RunStatus, StepRow, StepStatus


@dataclass
class Rollback:
    """The result of a rollback."""

    run: int
    status: RunStatus = RunStatus.ROLLED_BACK
    wave: int = WHOLE_RUN
    restored: list[StepRow] = field(default_factory=list)
    left: list[str] = field(default_factory=list)
    """What is not as it was before the run, and why."""
    set_aside: list[str] = field(default_factory=list)
    """Tolerated nodes that were drained for a person to return."""
    void: list[str] = field(default_factory=list)
    """Nodes that are no longer the servers that the run changed."""
    kept: list[str] = field(default_factory=list)
    """Data that stays on purpose, such as that of a package which the run had installed."""
    overwritten: list[str] = field(default_factory=list)
    """Somebody else's work that was saved, and then overwritten."""


def roll_back(
    workspace: Workspace,
    run: int,
    *,
    wave: int = WHOLE_RUN,
    skip_drain: bool = False,
    consent: Consent = NO_CONSENT,
    why: str = "",
) -> Rollback:
    """Undoes the run, or one wave. Can be repeated: it continues with the steps that are not restored yet.

    What somebody has changed since is left and listed. With `overwrite_drift` it is saved, and then overwritten.
    """
    store, progress = workspace.store, workspace.progress_of(run)
    if progress.rolling_back != wave:
        progress.mark(RunEventKind.ROLLBACK, wave, detail=why)
    store.set_run(run, RunStatus.ROLLING_BACK, why or None)
    drain_manager = DrainManager(workspace, progress, skip_drain=skip_drain)
    restorer = Restorer(workspace, progress, drain_manager, consent=consent)
    restorer.await_preparations()
    restorer.restore(lambda row: wave in (WHOLE_RUN, row.wave))

    rollback = Rollback(run, wave=wave, restored=restorer.restored, left=restorer.left)
    rollback.set_aside = [node for node, is_out in progress.set_aside.items() if is_out]
    steps = [step for step in progress.steps() if step.changes]
    rollback.void = sorted({step.target for step in steps if step.status is StepStatus.VOID})
    spared = [step for step in steps if step.status in (StepStatus.KEPT, StepStatus.HELD)]
    rollback.left += step_messages(spared)
    if rollback.void:
        rollback.left.append(f"{fold(rollback.void)}: nothing was restored, since it has been replaced or reinstalled")
    rollback.kept = step_messages([step for step in steps if step.status is StepStatus.RESTORED and step.message])
    rollback.overwritten = step_messages(
        [replace(step, message=names) for step in steps if (names := _overwritten_by(workspace, step))]
    )
    drained = drain_manager.undrain_at_end()
    rollback.left += [*drained, *drain_manager.describe_not_returned()]
    if restorer.stuck or (drained and not spared):
        rollback.status = RunStatus.STUCK
    elif wave != WHOLE_RUN:
        progress.mark(RunEventKind.STOPPED, wave)
        rollback.status = RunStatus.STOPPED
    elif rollback.left:
        rollback.status = RunStatus.PARTLY_ROLLED_BACK
    store.set_run(run, rollback.status)
    return rollback


def step_messages(steps: Sequence[StepRow]) -> list[str]:
    """Returns the steps' messages, with equal ones folded over their targets."""
    return [
        line
        for stage in dict.fromkeys(step.stage for step in steps)
        for line in fold_reasons(stage, {step.target: step.message for step in steps if step.stage == stage})
    ]


def _overwritten_by(workspace: Workspace, step: StepRow) -> str:
    saved = UndoRecord.load(workspace.store.vault, step.undo_record).overwritten
    return ", ".join(dict.fromkeys(describe(address) for document in saved for address in document))


class Restorer:
    """Restores steps wave by wave, draining their nodes first. It collects what was restored and what was not."""

    def __init__(
        self,
        workspace: Workspace,
        progress: RunProgress,
        drain_manager: DrainManager,
        keep_drained_for: Collection[str] = (),
        *,
        consent: Consent = NO_CONSENT,
    ) -> None:
        self._consent = consent
        self._workspace, self._progress, self._drain_manager, self._keep_for = (
            workspace,
            progress,
            drain_manager,
            keep_drained_for,
        )
        self.restored: list[StepRow] = []
        self.stuck: set[str] = set()
        self.incomplete: set[int] = set()
        """The steps that were restored only in part, for another reason than a hold."""
        self._reasons: dict[str, dict[str, str]] = {}

    @property
    def left(self) -> list[str]:
        return [line for stage, reasons in self._reasons.items() for line in fold_reasons(stage, reasons)]

    def await_preparations(self) -> None:
        """Waits for preparations that still run. They need no undoing, so an unreachable node is no obstacle."""
        preparing, devices = self._progress.preparing, self._workspace.site.devices
        for stage in set(preparing.values()):
            targets: dict[str, Document] = {
                name: {} for name, in_stage in preparing.items() if in_stage == stage and name in devices
            }
            with contextlib.suppress(LifecycleError):
                answers.outcomes(self._workspace.owner(stage).recover, targets)

    def restore(self, chosen: Callable[[StepRow], bool]) -> None:
        """Restores the chosen steps, starting with the last wave."""
        rows = [row for row in self._progress.steps() if chosen(row)]
        for wave in sorted({row.wave for row in rows}, reverse=True):
            self._restore_wave(wave, [row for row in rows if row.wave == wave])

    def _restore_wave(self, wave: int, rows: list[StepRow]) -> None:
        by_target: dict[str, list[OpenStep]] = {}
        for step in open_steps(self._workspace, rows):
            by_target.setdefault(step.row.target, []).append(step)
        self._workspace.connections.ssh.make_room_for(by_target)
        for node in self._own_nodes_rebooted_by([step for steps in by_target.values() for step in steps]):
            self.stuck.add(node)
            for step in (step for step in by_target.pop(node) if step.to_restore or step.at_stake):
                self._leave(step, f"that takes a reboot, and {IS_THIS_MACHINE}; roll back from another machine")
        waiting: dict[str, set[str]] = {
            target: {node for step in steps if step.to_restore for node in step.undo_record.disturbs}
            for target, steps in by_target.items()
        } | {target: set() for target in self.stuck.intersection(by_target)}
        blocked: dict[str, str] = {}
        try:
            for batch in self._drain_manager.when_idle(
                wave, dict(waiting), blocked, raise_if_must_stop=self._raise_if_must_stop
            ):
                self._progress.mark(RunEventKind.UNDOING, wave, batch if wave else ())
                # Read again, for a hold that was placed while the nodes drained.
                self._restore_targets(
                    open_steps(self._workspace, [step.row for target in batch for step in by_target[target]])
                )
                gone = {*batch, *blocked}
                waiting = {target: nodes for target, nodes in waiting.items() if target not in gone}
                self._undrain([*waiting, *self._keep_for])
        except SchedulerError as error:
            blocked |= dict.fromkeys(waiting, f"{error} (--skip-drain goes ahead without the scheduler)")
        except StopRequested:
            self._undrain(())
            raise
        self.stuck.update(blocked)
        for step in (step for target in blocked for step in by_target[target] if step.to_restore):
            self._leave(step, blocked[step.row.target])
        self._undrain(self._keep_for)

    def _own_nodes_rebooted_by(self, steps: list[OpenStep]) -> set[str]:
        """Returns the nodes that this command runs on, and that undoing these steps would reboot."""
        drastic = [step for step in steps if may_reboot(step.at_stake) or may_reboot(step.to_restore)]
        own = self._workspace.own_nodes({step.row.target for step in drastic})
        return {
            step.row.target
            for step in drastic
            if step.row.target in own
            if undoing_reboots(self._workspace, step.row.stage, step.row.target, step.at_stake, step.to_restore)
        }

    def _raise_if_must_stop(self) -> None:
        # A stop that was asked for earlier must not leave the failed targets as they are.
        if self.restored:
            self._workspace.stopping.safe_point()

    def _undrain(self, keep_for: Collection[str]) -> None:
        # The scheduler may work again once the older waves are restored. If not, the end of the rollback says so.
        with contextlib.suppress(SchedulerError):
            self._drain_manager.undrain(keep_for)

    def _restore_targets(self, steps: list[OpenStep]) -> None:
        """Restores the steps stage by stage, each target's newest first."""
        order = list(self._workspace.catalog)
        while steps:
            newest = {step.row.target: step for step in steps}.values()
            stage = max((step.row.stage for step in newest), key=order.index)
            group = [step for step in newest if step.row.stage == stage]
            self._restore_stage(stage, group)
            done = {step.row.id for step in group}
            steps = [step for step in steps if step.row.id not in done]

    def _restore_stage(self, stage: str, steps: list[OpenStep]) -> None:
        # An older snapshot is only right for a target once the newer ones are back.
        blocked = (step.row.target for step in steps if step.row.target in self.stuck and step.to_restore)
        errors = dict.fromkeys(blocked, "a later step on it is not restored")
        restore = StageRestore(self._workspace, self._progress.run, stage, steps, self._consent)
        results = restore.run(errors)
        for step in steps:
            result = results[step.row.target]
            if not result.error and (result.spared or result.not_undone):
                self.incomplete.add(step.row.id)
            if result.error:
                self.stuck.add(step.row.target)
                self._leave(step, result.error)
            elif undone := [describe(address) for address in step.undo_record.intent if address in result.written]:
                self.restored.append(replace(step.row, changes=undone))

    def _leave(self, step: OpenStep, why: str) -> None:
        """Records why a step is not restored."""
        reason = self._workspace.references.redact(f"{brief(step.row.changes, 5)} not restored: {why}")
        self._reasons.setdefault(step.row.stage, {})[step.row.target] = reason
