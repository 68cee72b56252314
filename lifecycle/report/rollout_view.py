"""A run's waves, targets and gates as JSON, read from its journal alone."""

import re
from collections.abc import Collection, Sequence
from datetime import datetime
from enum import StrEnum
from typing import Any

from lifecycle.engine.plan.stored_plan import StoredPlan
from lifecycle.engine.plan.waves import Wave
from lifecycle.engine.records.progress import WHOLE_RUN
from lifecycle.engine.runs import history, next_steps
from lifecycle.engine.workspace import Workspace
from lifecycle.names import fold
from lifecycle.report.lines import grouped
from lifecycle.state.rows import RunEvent, RunEventKind, RunRow, RunStatus, StepRow, StepStatus

# This sentence is part of the stored format: the journal has a gate's name and result in no other form.
_GATE_NOTE = re.compile(r"gate (\S+)(?: \([^)]*\))? (passed|failed)\b")


class Progress(StrEnum):
    """How far a run has got with one target in one wave."""

    TO_COME = "to_come"
    PREPARING = "preparing"
    DRAINING = "draining"
    CHANGING = "changing"
    CHANGED = "changed"
    """Its own gates have passed, and its wave's soak has not yet."""
    DONE = "done"
    DEFERRED = "deferred"
    HELD = "held"
    TOLERATED = "tolerated"
    HALF_MADE = "half_made"
    """A change or its undoing has begun, and no process is at work on it."""
    TO_RESTORE = "to_restore"
    RESTORING = "restoring"
    RESTORED = "restored"
    NOT_RESTORED = "not_restored"
    UNTOUCHED = "untouched"


_IN_PROGRESS = {Progress.PREPARING, Progress.DRAINING, Progress.CHANGING, Progress.CHANGED}
_NOT_BEGUN = {Progress.TO_COME, Progress.UNTOUCHED, Progress.HELD}


def rollout_json(workspace: Workspace) -> dict[str, Any] | None:
    """Returns the run that is unfinished, or else the newest that has waves."""
    for run in sorted(history(workspace), key=lambda run: not run.status.unfinished):
        stored_plan = StoredPlan.load(workspace, run.stored_plan) if run.stored_plan else None
        waves = stored_plan.waves if stored_plan else []
        if waves or run.status.unfinished:
            left_out = stored_plan.left_out | stored_plan.not_to_reboot if stored_plan else ()
            return _RunView(workspace, run, waves).to_json() | {"left_out": fold(left_out)}
    return None


class _RunView:
    def __init__(self, workspace: Workspace, run: RunRow, waves: Sequence[Wave]) -> None:
        self._workspace, self._run, self._waves = workspace, run, waves
        self._run_progress = progress = workspace.progress_of(run.id)
        steps = [step for step in progress.steps() if step.wave]
        self._steps = grouped(steps, lambda step: (step.wave, step.target))
        self._gates = grouped(progress.gates, lambda mark: mark.wave)
        self._held = {hold.target for hold in workspace.store.holds() if not hold.kind}
        self._drained_for = {target for targets in progress.drained.values() for target in targets}
        self._at_fault = None
        if run.status not in (RunStatus.RUNNING, RunStatus.APPLIED):
            self._at_fault = _wave_at_fault(workspace.store.run_events(run.id), steps, progress.tolerated)
        # A controller is in two waves, and the progress keeps drains and deferrals by target only.
        self._next_wave_of = {
            target: wave.number
            for wave in reversed(waves)
            for target in wave.all_targets
            if (wave.number, target) not in progress.finished
        }

    def to_json(self) -> dict[str, Any]:
        run, progress = self._run, self._run_progress
        needs_a_person = run.status.unfinished and not run.status.active
        return {
            "id": run.id,
            "status": run.status.value,
            "unfinished": run.status.unfinished,
            "actor": run.actor,
            "started": _time(run.started),
            "ended": _time(run.ended),
            "message": run.message,
            "waits_for": self._waits_for(),
            "ways_on": next_steps(run, progress) if needs_a_person else None,
            "drained": fold(progress.drained.keys() | {node for node, is_out in progress.set_aside.items() if is_out}),
            "gates": [gate.name for gate in self._workspace.site.rollout.gates],
            "waves": [self._wave_json(wave) for wave in self._waves],
        }

    def _waits_for(self) -> str | None:
        run, progress = self._run, self._run_progress
        if run.status is RunStatus.PAUSED:
            return run.message if progress.awaiting is None else f"approval to go past wave {progress.awaiting}"
        busy = progress.drained.keys() - progress.idle - progress.tolerated.keys()
        return f"{fold(busy)} to become idle" if run.status.active and busy else None

    def _wave_json(self, wave: Wave) -> dict[str, Any]:
        groups = grouped(wave.all_targets, lambda target: self._progress(wave.number, target))
        approval = self._run_progress.approved.get(wave.number)
        return {
            "number": wave.number,
            "role": wave.role.value,
            "stages": list(wave.targets),
            "disruption": wave.disruption.label,
            "state": self._wave_state(wave.number, {progress for progress, _ in groups}),
            "progress": [
                {"state": progress.value, "note": note or None, "targets": targets, "folded": fold(targets)}
                for (progress, note), targets in groups.items()
            ],
            "gates": [_gate_json(mark) for mark in self._gates.get(wave.number, ())],
            "needs_approval": wave.approval,
            "approved": approval and {"actor": approval.actor, "at": _time(approval.at)},
        }

    def _wave_state(self, wave: int, progress: set[Progress]) -> str:
        is_running = self._run.status is RunStatus.RUNNING
        if wave == self._at_fault:
            return "failed"
        if progress & {Progress.TO_RESTORE, Progress.RESTORING}:
            return "rolling_back"
        if self._run_progress.awaiting == wave and self._run.status.unfinished:
            return "awaiting_approval"
        if is_running and (progress & _IN_PROGRESS or (wave in self._gates and Progress.TO_COME in progress)):
            return "running"
        if progress <= _NOT_BEGUN:
            return "to_come" if Progress.TO_COME in progress else "untouched"
        if progress == {Progress.DONE}:
            return "done"
        if Progress.RESTORED in progress and progress <= {Progress.RESTORED, Progress.TOLERATED, *_NOT_BEGUN}:
            return "rolled_back"
        return "incomplete"

    def _progress(self, wave: int, target: str) -> tuple[Progress, str]:
        progress, status = self._run_progress, self._run.status
        steps = self._steps.get((wave, target), [])
        restoring = [step for step in steps if step.status is StepStatus.RESTORING]
        if problems := _messages(restoring):
            return Progress.NOT_RESTORED, problems
        if restoring:
            return Progress.RESTORING if status.active else Progress.HALF_MADE, ""
        if target in progress.tolerated:
            return Progress.TOLERATED, progress.tolerated[target]

        is_changed = any(step.status in (StepStatus.STARTED, StepStatus.APPLIED) for step in steps)
        is_being_undone = progress.rolling_back in (WHOLE_RUN, wave)
        if is_changed and is_being_undone:
            return Progress.TO_RESTORE if status.active else Progress.NOT_RESTORED, ""
        if (wave, target) in progress.finished:
            return Progress.CHANGED if target in progress.unsoaked.get(wave, ()) else Progress.DONE, ""
        is_running = status is RunStatus.RUNNING
        if is_changed:
            return Progress.CHANGING if is_running and target not in self._held else Progress.HALF_MADE, ""

        is_next = self._next_wave_of.get(target) == wave
        if is_running and is_next and target in self._drained_for:
            return Progress.DRAINING, ""
        if is_next and target in progress.deferred and not is_being_undone:
            return Progress.DEFERRED, progress.deferred[target]
        if kept := _messages([step for step in steps if step.status in (StepStatus.KEPT, StepStatus.HELD)]):
            return Progress.NOT_RESTORED, kept
        if steps:
            return Progress.RESTORED, ""
        if not status.unfinished or progress.rolling_back == WHOLE_RUN:
            return Progress.UNTOUCHED, ""
        if target in self._held:
            return Progress.HELD, ""
        return Progress.PREPARING if is_running and is_next and target in progress.preparing else Progress.TO_COME, ""


def _wave_at_fault(run_events: Sequence[RunEvent], steps: Sequence[StepRow], tolerated: Collection[str]) -> int | None:
    """Returns the wave that failed. None if none did, if it has passed since, or if the journal does not tell."""
    # A rollback that a person asked for has no reason in its detail.
    failure = next((mark for mark in reversed(run_events) if mark.kind is RunEventKind.ROLLBACK and mark.detail), None)
    if failure is None:
        return None
    earlier = [mark for mark in run_events if mark.id < failure.id]
    last = next((mark for mark in reversed(earlier) if mark.kind in (RunEventKind.GATE, RunEventKind.PASSED)), None)
    finished = {(mark.wave, mark.target) for mark in earlier if mark.kind is RunEventKind.FINISHED}
    unfinished = [
        step.wave for step in steps if (step.wave, step.target) not in finished and step.target not in tolerated
    ]
    if failure.wave != WHOLE_RUN:
        wave = failure.wave
    elif last and _gate_json(last)["result"] == "failed":
        wave = last.wave
    elif unfinished:
        wave = unfinished[-1]
    else:
        return None
    has_passed = any(
        mark.kind is RunEventKind.PASSED and mark.wave == wave and mark.id > failure.id for mark in run_events
    )
    return None if has_passed else wave


def _gate_json(mark: RunEvent) -> dict[str, str | None]:
    note = _GATE_NOTE.match(mark.detail)
    return {"name": note and note[1], "result": note and note[2], "text": mark.detail, "at": _time(mark.at)}


def _messages(steps: Sequence[StepRow]) -> str:
    return "; ".join(dict.fromkeys(step.message for step in steps if step.message))


def _time(moment: datetime | None) -> str | None:
    return moment.isoformat(timespec="seconds") if moment else None
