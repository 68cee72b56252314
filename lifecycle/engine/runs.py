"""The history of runs, and the rule that an unfinished one blocks the next."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from lifecycle.engine.locks import has_writer, writer_lock
from lifecycle.engine.records.plan import stored_plan_of
from lifecycle.engine.records.progress import RunProgress
from lifecycle.engine.stopping import StopRequested
from lifecycle.engine.workspace import Workspace
from lifecycle.errors import LifecycleError, RunInterruptedError
from lifecycle.own_stages.model import OWN_STAGES
from lifecycle.sdk.plugins import describe_bug, plugin_origin
from lifecycle.state.database import StateError
from lifecycle.state.pruning import last_pruning
from lifecycle.state.rows import RunRow, RunStatus


class UnfinishedRunError(LifecycleError):
    """An earlier run must be finished, rolled back or abandoned first."""


@contextlib.contextmanager
def exclusive_writer(workspace: Workspace, command: str) -> Iterator[None]:
    """Holds the writer's lock. A run that is still marked as active has lost its process, and is marked interrupted."""
    with writer_lock(workspace, command):
        for run in workspace.store.runs():
            if run.status.active:
                workspace.store.set_run(run.id, RunStatus.INTERRUPTED)
        yield


@contextlib.contextmanager
def interruptible(workspace: Workspace, run: int) -> Iterator[None]:
    """Marks the run as interrupted if the block raises, and raises RunInterruptedError in its place."""
    try:
        yield
    except (KeyboardInterrupt, Exception) as error:
        # If the state cannot be written, the run stays marked as running, which reads as interrupted too.
        with contextlib.suppress(StateError):
            workspace.store.set_run(run, RunStatus.INTERRUPTED)
        cause = "by a signal" if isinstance(error, KeyboardInterrupt) else str(error) or repr(error)
        if not isinstance(error, KeyboardInterrupt | LifecycleError) and plugin_origin(error):
            cause = describe_bug(error)
        is_safe = isinstance(error, StopRequested)
        raise RunInterruptedError(run, None if is_safe else workspace.references.redact(cause)) from error


def history(workspace: Workspace) -> list[RunRow]:
    """Returns all runs, newest first. A run whose process has died is shown as interrupted."""
    was_alive = has_writer(workspace)
    runs = workspace.store.runs()
    alive = was_alive or has_writer(workspace)
    return [replace(run, status=RunStatus.INTERRUPTED) if run.status.active and not alive else run for run in runs]


def find_run(workspace: Workspace, number: int) -> RunRow:
    """Returns the run with this number. Raises LifecycleError."""
    for run in history(workspace):
        if run.id == number:
            return run
    if (pruning := last_pruning(workspace.store)) and 0 < number <= pruning.run:
        raise LifecycleError(
            f"run {number} has been pruned, like all runs up to {pruning.run}, so it can be neither shown nor rolled "
            "back. To return to an earlier state, declare it and apply."
        )
    raise LifecycleError(f"there is no run {number}; `lifecycle runs` lists them")


def latest_change(workspace: Workspace) -> RunRow:
    """Returns the run that `rollback` acts on by default: an unfinished one, or the last that changed anything."""
    runs = history(workspace)
    unfinished = (run for run in runs if run.status.unfinished)
    changing = (run for run in runs if any(step.changes for step in workspace.store.steps(run.id)))
    if run := next(unfinished, None):
        return run
    if not (run := next(changing, None)):
        if pruning := last_pruning(workspace.store):
            raise LifecycleError(
                f"the runs up to {pruning.run} have been pruned, and no later one has changed anything, so there is "
                "nothing to roll back"
            )
        raise LifecycleError("no run has changed anything, so there is nothing to roll back")
    # The user may not know that an automatic repair has run since the apply that they want to undo.
    if is_repair(workspace, run) and (
        applied := next((earlier for earlier in changing if not is_repair(workspace, earlier)), None)
    ):
        raise LifecycleError(
            f"the latest change is run {run.id}, a repair, and the latest apply is run {applied.id}; name one"
        )
    return run


def is_repair(workspace: Workspace, run: RunRow) -> bool:
    """Returns whether the run was a repair of drift."""
    plan = stored_plan_of(run, workspace.store.vault)
    return plan is not None and plan.is_repair


def latest_unfinished(workspace: Workspace) -> RunRow:
    """Returns the run that `resume` and `approve` act on by default."""
    runs = history(workspace)
    if run := next((run for run in runs if run.status.unfinished), None):
        return run
    raise LifecycleError("no run is unfinished" + (f": run {runs[0].id} is {runs[0].status}" if runs else ""))


def refuse_if_unfinished(workspace: Workspace, besides: int | None = None) -> None:
    """Raises UnfinishedRunError if any run other than `besides` is unfinished."""
    for run in workspace.store.runs():
        if run.status.unfinished and run.id != besides:
            raise UnfinishedRunError(f"run {run.id} is {run.status}. {next_steps(run, workspace.progress_of(run.id))}")


def refuse_if_a_stage_is_gone(workspace: Workspace, run: RunRow) -> None:
    """Raises LifecycleError if the run has steps of one of the site's own stages that was removed."""
    if (
        gone := {step.stage for step in workspace.store.steps(run.id) if not step.status.undone}
        - workspace.catalog.keys()
    ):
        raise LifecycleError(
            f"run {run.id} has steps of the stage {min(gone)}, which no longer has a manifest. Nothing was changed. "
            f"Put {OWN_STAGES}/{min(gone)}.yaml back."
        )


def next_steps(run: RunRow, progress: RunProgress) -> str:
    """Returns a sentence with the commands that can end an unfinished run."""
    verb = "approve" if progress.awaiting else "resume"
    forwards = f"Finish it with `lifecycle {verb} {run.id}`, undo" if progress.rolling_back is None else "Undo"
    return (
        f"{forwards} it with `lifecycle rollback {run.id}`, or keep things as they are with "
        f"`lifecycle rollback {run.id} --abandon`."
    )
