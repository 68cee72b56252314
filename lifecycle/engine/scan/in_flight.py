"""Tells a scan which targets a run was working on while they were read."""

from lifecycle.engine.runs import history
from lifecycle.engine.workspace import Workspace
from lifecycle.state.rows import StepStatus

_Steps = set[tuple[int, str, StepStatus]]


class InFlightWatch:
    """Notes the state of all runs, to compare it with that after a scan. Create it before the scan reads anything."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        runs = history(workspace)
        self._statuses = {run.id: (run.status, run.ended) for run in runs}
        unfinished = [run.id for run in runs if run.status.unfinished]
        self._steps = {run: self._steps_of(run) for run in unfinished}
        self._busy = {
            target: run.id for run in runs if run.status.active for target in workspace.progress_of(run.id).half_done()
        }

    def targets_worked_on(self) -> dict[str, int]:
        """Returns each such target with its run's number. What a dead run left half made is a finding instead."""
        busy = dict(self._busy)
        for run in history(self._workspace):
            if run.status.active or self._statuses.get(run.id) != (run.status, run.ended):
                moved = self._steps_of(run.id) - self._steps.get(run.id, set())
                busy |= {target: run.id for _, target, _ in moved}
        return busy

    def _steps_of(self, run: int) -> _Steps:
        return {(step.id, step.target, step.status) for step in self._workspace.store.steps(run) if step.changes}
