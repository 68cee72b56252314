"""Resumes a run that is paused, stopped or interrupted, after checking that its plan still holds."""

import contextlib

from lifecycle.access.own_machine import IS_THIS_MACHINE
from lifecycle.engine.drain.manager import DrainManager
from lifecycle.engine.failures import fold_reasons
from lifecycle.engine.plan.consent import NO_WAIVERS, Waivers
from lifecycle.engine.plan.own_node import rebooted_by_remaining_waves
from lifecycle.engine.plan.stored_plan import StoredPlan
from lifecycle.engine.plan.waves import Wave
from lifecycle.engine.records.progress import RunProgress
from lifecycle.engine.records.undo import UndoRecord
from lifecycle.engine.run.apply import Applied, continue_run
from lifecycle.engine.run.journal import baseline_with_part_of_step
from lifecycle.engine.run.later_changes import changed_since, edits_in_the_way
from lifecycle.engine.run.restore import OpenStep, open_steps
from lifecycle.engine.run.rollback import roll_back
from lifecycle.engine.runs import interruptible, next_steps, refuse_if_a_stage_is_gone
from lifecycle.engine.scan.result import Status
from lifecycle.engine.scan.scan import scan_stage
from lifecycle.engine.workspace import Workspace
from lifecycle.errors import LifecycleError, NeedsAPersonError
from lifecycle.names import fold
from lifecycle.sdk import answers
from lifecycle.sdk.consent import Consent
from lifecycle.sdk.diff import list_differences
from lifecycle.sdk.document import Document
from lifecycle.state.lock import actor
from lifecycle.state.rows import RunEventKind, RunRow, RunStatus, StepStatus


def resume(
    workspace: Workspace, run: RunRow, waivers: Waivers = NO_WAIVERS, *, approving: bool = False, force: bool = False
) -> Applied:
    """Continues the run, backwards if it was being rolled back. The caller holds the writer's lock.

    With `force`, what others have changed of an interrupted step's resources is saved, and then overwritten.
    """
    progress = workspace.progress_of(run.id)
    _check_resumable(run, progress, approving=approving)
    _check_approver(workspace, run, approving=approving)
    refuse_if_a_stage_is_gone(workspace, run)
    if progress.rolling_back is not None:
        _refuse_edits(
            run, "is being rolled back", [] if force else changed_since(workspace, run.id, progress.rolling_back)
        )
        with interruptible(workspace, run.id):
            rollback = roll_back(
                workspace,
                run.id,
                wave=progress.rolling_back,
                skip_drain=waivers.skip_drain,
                consent=Consent(overwrite_drift=force),
            )
        return Applied(run.id, rollback.status, failure=run.message or None, rollback=rollback)
    assert run.stored_plan is not None
    stored_plan = StoredPlan.load(workspace, run.stored_plan)
    workspace = workspace.with_options(stored_plan.options)
    if (changed := stored_plan.fingerprint.changed_sources(workspace)) and stored_plan.is_of_an_earlier_release:
        raise LifecycleError(
            f"run {run.id} was planned by an earlier release, and this one would do other things, or the site's files "
            f"have changed. Nothing was changed. End the run with `lifecycle rollback {run.id}` (with --abandon, to "
            "keep what it did) and apply anew."
        )
    _refuse(run, changed, approving)
    if own := fold(rebooted_by_remaining_waves(workspace, progress, stored_plan)):
        raise LifecycleError(
            f"run {run.id} has yet to reboot {own}, and {IS_THIS_MACHINE}. Nothing was changed. "
            f"Run this from another machine, or `lifecycle hold {own}` to go on without it."
        )
    _refuse_edits(run, "was interrupted", edits_in_the_way(workspace, progress, force=force))
    _recover(workspace, progress)
    _refuse(run, _changed_state(workspace, progress, stored_plan, approving), approving)
    workspace.stopping.safe_point()
    if approving and progress.awaiting:
        progress.mark(RunEventKind.APPROVED, progress.awaiting)
    workspace.store.set_run(run.id, RunStatus.RUNNING, "")
    return continue_run(workspace, run.id, stored_plan, waivers)


def waves_to_come(workspace: Workspace, run: RunRow, *, approving: bool) -> list[Wave]:
    """Returns the waves with their unfinished targets. Raises LifecycleError if the run cannot be resumed."""
    progress = workspace.progress_of(run.id)
    _check_resumable(run, progress, approving=approving)
    _check_approver(workspace, run, approving=approving)
    waves = (
        StoredPlan.load(workspace, run.stored_plan).waves if run.stored_plan and progress.rolling_back is None else []
    )
    done = {(wave.number, target) for wave in waves for target in progress.tolerated} | progress.finished
    rest = (wave.only({name for name in wave.all_targets if (wave.number, name) not in done}) for wave in waves)
    return [wave for wave in rest if wave.targets]


def _check_resumable(run: RunRow, progress: RunProgress, *, approving: bool) -> None:
    if not run.status.unfinished:
        raise LifecycleError(
            f"run {run.id} is {run.status}, so there is nothing to {'approve' if approving else 'resume'}"
        )
    if approving and not progress.awaiting:
        raise LifecycleError(
            f"run {run.id} is {run.status} and does not wait for approval. {next_steps(run, progress)}"
        )
    if run.stored_plan is None and progress.rolling_back is None:
        raise LifecycleError(f"run {run.id} did not keep its plan, so it can only be rolled back or abandoned")


def _check_approver(workspace: Workspace, run: RunRow, *, approving: bool) -> None:
    """Refuses an approval by the run's author, if the policy forbids it. Deleting the policy voids the plan."""
    author = run.actor.rpartition("@")[0]
    if approving and workspace.site.rollout.approver == "not_author" and actor().rpartition("@")[0] == author:
        raise LifecycleError(
            f"{author} started run {run.id}, and rollout.yaml says `approver: not_author`; somebody else has to approve"
        )


def abandon(workspace: Workspace, run: RunRow) -> list[str]:
    """Ends the run without undoing it, and undrains what it can. Returns lines about nodes that stay drained."""
    drained = DrainManager(workspace, workspace.progress_of(run.id)).undrain_at_end()
    _record_what_stays(workspace, run.id)
    workspace.store.set_run(run.id, RunStatus.ABANDONED)
    return drained


def _record_what_stays(workspace: Workspace, run: int) -> None:
    """Takes what unfinished steps are seen to have changed into the baselines, so that an edit of it is drift."""
    store, by_stage = workspace.store, dict[str, dict[str, OpenStep]]()
    unfinished = [row for row in store.steps(run) if row.status in (StepStatus.STARTED, StepStatus.RESTORING)]
    for step in open_steps(workspace, unfinished):
        is_known = step.row.stage in workspace.catalog and step.row.target in workspace.site.devices
        if is_known and step.to_restore and not step.undo_record.reimages:
            by_stage.setdefault(step.row.stage, {})[step.row.target] = step
    for stage, steps in by_stage.items():
        current, baselines = store.baselines(stage, list(steps)), {}
        with contextlib.suppress(LifecycleError):  # Abandoning is the way out when nothing else works.
            work = {target: step.to_restore for target, step in steps.items()}
            for target, seen in answers.observe(workspace.owner(stage), work).items():
                changed = [
                    address
                    for address, snapshot in work[target].items()
                    if seen.state.get(address, snapshot.fields) != snapshot.fields
                ]
                undo_record = steps[target].undo_record
                baselines[stage, target] = baseline_with_part_of_step(
                    undo_record, changed, current.get(target), store.vault, workspace.catalog[stage]
                )
        store.set_steps({}, baselines)


def _refuse_edits(run: RunRow, state: str, edits: list[str]) -> None:
    if edits:
        listed = "\n  ".join(edits)
        raise LifecycleError(
            f"run {run.id} {state}, and nothing was changed, because:\n  {listed}\n"
            f"To keep that, `lifecycle hold` it. `lifecycle resume {run.id} --force` saves and overwrites it."
        )


def _refuse(run: RunRow, changes: list[str], approving: bool) -> None:
    if changes:
        listed, prefix = "\n  ".join(changes), "no approval can be given: " if approving else ""
        raise LifecycleError(
            f"{prefix}the plan of run {run.id} is void, because:\n  {listed}\n"
            f"Nothing was changed. Put that back, or `lifecycle hold` the targets, and try again. Or end the run with "
            f"`lifecycle rollback {run.id}` (with --abandon, to keep what it did) and apply anew."
        )


def _recover(workspace: Workspace, progress: RunProgress) -> None:
    """Waits for what an earlier process left running on its targets."""
    holds = workspace.holds()
    under_way: dict[str, dict[str, Document]] = {}
    for target, stage in progress.preparing.items():
        under_way.setdefault(stage, {})[target] = {}
    for row in progress.steps():
        if row.status is StepStatus.STARTED and row.changes:
            under_way.setdefault(row.stage, {})[row.target] = UndoRecord.load(
                workspace.store.vault, row.undo_record
            ).interrupted_work
    lines = []
    for stage, work in under_way.items():
        asked = {
            name: document
            for name, document in work.items()
            if not holds.on_whole(name) and name not in progress.tolerated
        }
        with workspace.events.activity(stage, asked, "recover") as failed:
            outcomes = answers.outcomes(workspace.owner(stage).recover, asked)
            errors = {target: outcome.error for target, outcome in outcomes.items() if outcome.error}
            failed.update(errors)
        lines += fold_reasons(stage, errors)
    if lines:
        listed = "\n  ".join(lines)
        raise NeedsAPersonError(
            progress.run,
            f"run {progress.run} cannot go on yet:\n  {listed}\nTry again once that is back, or `lifecycle hold` it.",
        )


def _changed_state(workspace: Workspace, progress: RunProgress, stored_plan: StoredPlan, approving: bool) -> list[str]:
    """Returns why the plan is stale.

    Targets still to come must be as the plan found them. For an approval, finished ones must be as the run left them.
    """
    skipped = progress.half_done().union(progress.tolerated)
    lines = []
    for stage in workspace.desired:
        staged = [(wave.number, target) for wave in stored_plan.waves for target in wave.targets.get(stage, ())]
        done = {target for _, target in progress.finished.intersection(staged)}
        seen = stored_plan.fingerprint.observed.get(stage, {})
        targets = [
            target
            for _, target in staged
            if target not in skipped and (approving if target in done else seen[target] is not None)
        ]
        results = scan_stage(workspace, stage, targets)
        lines += stored_plan.fingerprint.stale_reasons(
            workspace.store.vault, (result for result in results if result.target not in done)
        )
        undone = {
            result.target: result.reason
            if result.reason and result.status is Status.UNKNOWN
            else f"changed since the run left it: {list_differences(result.differences)}"
            for result in results
            if result.target in done and (result.differences or result.status is Status.UNKNOWN)
        }
        lines += fold_reasons(stage, undone)
    return lines
