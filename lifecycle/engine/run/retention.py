"""Decides which runs may be pruned, and prunes them.

Only the oldest runs go, without gaps, since a rollback has to know all that later runs have changed.
"""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

from lifecycle.engine.drain.manager import DrainManager
from lifecycle.engine.runs import history
from lifecycle.engine.workspace import Workspace
from lifecycle.names import count_of, fold
from lifecycle.sdk.scheduler import SchedulerError
from lifecycle.site.model import Retention
from lifecycle.state import pruning
from lifecycle.state.pulumi_checkpoint import LocalCheckpoint
from lifecycle.state.rows import RunRow, StepStatus

log = logging.getLogger(__name__)
_AUTOMATIC_EVERY = timedelta(days=1)


@dataclass(frozen=True)
class Pruning:
    """What is deleted to meet a retention."""

    runs: Sequence[int]
    """Oldest first."""
    runs_kept: int
    needed_run: int | None
    """A run that is old enough to go, and stays with all later ones."""
    why_needed: str | None
    size: int
    """The bytes of the snapshots, plans, logs and Pulumi's backups that go."""
    last_run: int = field(repr=False)
    """The last run that is pruned afterwards, also by earlier commands, or 0."""
    values: Sequence[str] = field(repr=False)
    files: Sequence[Path] = field(repr=False)

    @property
    def is_empty(self) -> bool:
        return not (self.runs or self.values or self.files)


def plan_pruning(workspace: Workspace, retention: Retention) -> Pruning:
    """Returns what `prune` would delete. It changes nothing."""
    store, runs = workspace.store, history(workspace)[::-1]
    going, needed_run, why = [], None, None
    for run in _expired(workspace, runs, retention):
        if why := _why_needed(workspace, run):
            needed_run = run.id
            break
        going.append(run.id)
    kept, earlier = runs[len(going) :], pruning.last_pruning(store)
    last_run = max(going, default=earlier.run if earlier else 0)
    values = pruning.unneeded_values(store, last_run)
    files = LocalCheckpoint(workspace.site.state_dir).copies_before(kept[0].started if kept else datetime.now(UTC))
    size = sum(values.values()) + pruning.log_bytes(store, last_run) + sum(file.stat().st_size for file in files)
    return Pruning(going, len(kept), needed_run, why, size, last_run, list(values), files)


def prune(workspace: Workspace, planned: Pruning) -> None:
    """Deletes what was planned. The caller has held the writer's lock since then."""
    for file in planned.files:
        file.unlink(missing_ok=True)
    pruning.delete(workspace.store, planned.last_run, planned.values)
    log.info("pruned %s, with %d bytes", count_of(len(planned.runs), "run"), planned.size)


def prune_if_due(workspace: Workspace) -> None:
    """Prunes as site.yaml says, once a day at most, since it reads the whole state. It needs the writer's lock."""
    if not (retention := workspace.site.state.retention):
        return
    earlier, now = pruning.last_pruning(workspace.store), datetime.now(UTC)
    if earlier and earlier.ended and now - _AUTOMATIC_EVERY < earlier.ended <= now:
        return
    oldest = next(_expired(workspace, history(workspace)[::-1], retention), None)
    if (oldest and not _why_needed(workspace, oldest)) or (earlier and not earlier.ended):
        prune(workspace, plan_pruning(workspace, retention))


def _expired(workspace: Workspace, runs: Sequence[RunRow], retention: Retention) -> Iterator[RunRow]:
    """Yields the runs, oldest first, until it meets one that the retention keeps."""
    end, to_keep = len(runs), retention.keep_runs
    while end and to_keep:
        end -= 1
        to_keep -= any(step.changes for step in workspace.store.steps(runs[end].id))
    now = datetime.now(UTC)
    for run in runs[:end]:
        if retention.keep_for and (now - (run.ended or run.started)).total_seconds() < retention.keep_for:
            return
        yield run


def _why_needed(workspace: Workspace, run: RunRow) -> str | None:
    """Returns why a run must stay whatever its age, if so."""
    if run.status.unfinished:
        return f"it is {run.status.replace('_', ' ')}"
    not_restored = {step.target for step in workspace.store.steps(run.id) if step.status is StepStatus.HELD}
    # A retirement never ends, and would keep all later runs for ever.
    if held := not_restored & {hold.target for hold in workspace.store.holds() if not hold.retired}:
        return f"its rollback has left out {fold(held)}, which is still on hold"
    try:
        drained = DrainManager(workspace, workspace.progress_of(run.id)).still_drained()
    except SchedulerError as error:
        return workspace.references.redact(f"it may still have nodes drained: {error}")
    return f"it still has {fold(drained)} drained" if drained else None
