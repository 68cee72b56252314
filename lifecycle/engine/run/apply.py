"""Starts a run and takes it to its end: applied, paused, or rolled back as far as the policy says."""

import contextlib
from dataclasses import dataclass, field, replace

from lifecycle.engine.drain.quarantine import (
    Quarantine,
    QuarantineReason,
    apply_quarantine,
    plan_quarantine,
    quarantined,
)
from lifecycle.engine.failures import RegressionError, cause_of
from lifecycle.engine.plan.consent import NO_WAIVERS, Waivers
from lifecycle.engine.plan.fingerprint import Fingerprint
from lifecycle.engine.plan.plan import Plan
from lifecycle.engine.plan.stored_plan import StoredPlan
from lifecycle.engine.plan.waves import Wave
from lifecycle.engine.records.plan import Role
from lifecycle.engine.records.progress import WHOLE_RUN, RunProgress
from lifecycle.engine.run.cluster_checks import check_after, passing_before, refuse_regressions, with_returned
from lifecycle.engine.run.journal import next_baseline, record_in_sync
from lifecycle.engine.run.rollback import Rollback, roll_back
from lifecycle.engine.run.rollout import PausedError, Rollout
from lifecycle.engine.runs import interruptible
from lifecycle.engine.scan.checks import CheckResult
from lifecycle.engine.scan.result import TargetResult
from lifecycle.engine.scan.validation import validate, validated_from_os
from lifecycle.engine.stopping import StopRequested
from lifecycle.engine.workspace import Workspace
from lifecycle.errors import LifecycleError
from lifecycle.sdk.consent import Consent
from lifecycle.state.database import StateError
from lifecycle.state.rows import RunEvent, RunEventKind, RunStatus, StepRow, StepStatus


@dataclass
class Applied:
    """The state of a run when a command is done with it."""

    run: int | None = None
    """None if there was nothing to change or record."""
    status: RunStatus = RunStatus.APPLIED
    changed: list[TargetResult] = field(default_factory=list)
    """The changes that this command has made."""
    steps: list[StepRow] = field(default_factory=list)
    """The run's steps that are applied, also by earlier commands."""
    settled: set[tuple[str, str]] = field(default_factory=set)
    """Stages and targets that the run has read back as declared."""
    checks: list[CheckResult] = field(default_factory=list)
    gates: list[RunEvent] = field(default_factory=list)
    failure: str | None = None
    rollback: Rollback | None = None
    paused: PausedError | None = None
    deferred: dict[str, str] = field(default_factory=dict)
    tolerated: dict[str, str] = field(default_factory=dict)
    out_of_service: set[str] = field(default_factory=set)
    left_out: set[str] = field(default_factory=set)
    not_rebooted: frozenset[str] = frozenset()
    """Among those left out, the node that the run was planned on."""
    left: list[str] = field(default_factory=list)
    """What a person has to deal with."""
    quarantine: Quarantine = field(default_factory=Quarantine)
    """The nodes that were quarantined or returned to service."""
    validated: list[TargetResult] = field(default_factory=list)
    """The validation at the end of the run, of nodes whose result may differ from the plan's."""

    @property
    def has_findings(self) -> bool:
        return bool(self.left_out or self.tolerated or self.left or self.quarantine.trouble) or any(
            check.is_finding for check in self.checks
        )


def apply_plan(workspace: Workspace, plan: Plan, consent: Consent, waivers: Waivers = NO_WAIVERS) -> Applied:
    """Carries the plan out as a new run.

    The caller holds the writer's lock, and has made sure that `consent` covers the plan.
    """
    for stage in dict.fromkeys(step.stage for step in plan.steps):
        workspace.owner(stage).check_tools()
    unrecorded = _unrecorded(workspace, plan)
    if not plan.steps and not unrecorded:
        return Applied(quarantine=apply_quarantine(workspace, plan.quarantine))
    # A repaired node stays drained until the run has brought it in sync.
    taken_out = apply_quarantine(workspace, Quarantine(plan.quarantine.out, trouble=plan.quarantine.trouble))
    applied = _start(workspace, plan, unrecorded, consent, waivers)
    applied.quarantine = taken_out.then(applied.quarantine)
    return applied


def _start(
    workspace: Workspace, plan: Plan, unrecorded: dict[str, list[TargetResult]], consent: Consent, waivers: Waivers
) -> Applied:
    """Stores the plan as a run, records the baselines of what is in sync already, and goes on with the waves."""
    # A node that is only spared a reboot works as before, so the checks still count on it.
    absent = (result for result in plan.left_out if not result.spared or not result.observation.in_service)
    left_out = frozenset(result.target for result in absent if result.stage not in workspace.site.observe_only)
    holds, known = workspace.holds(), {stage: workspace.env.applied_to(stage) for stage in plan.selection.stages}
    # Before the run, only what is in service can be checked.
    unsettled = left_out.union(
        (step.target for step in plan.steps if not step.observation.in_service or step.target not in known[step.stage]),
        (name for name in workspace.site.devices if holds.on_whole(name)),
    )
    passed = passing_before(workspace, plan.selection, plan.waves, unsettled)
    fingerprint = Fingerprint.of(workspace, plan.steps)
    stored_plan = StoredPlan(
        plan.selection,
        plan.waves,
        fingerprint,
        consent,
        left_out,
        passed,
        plan.holds,
        workspace.options.is_repair,
        plan.known_faults,
        frozenset(result.target for result in plan.results if result.spared),
    )
    workspace.stopping.safe_point()
    run = workspace.store.start_run(plan.digest, stored_plan.save(workspace), workspace.hooks.origin())
    with interruptible(workspace, run):
        workspace.hooks.run_started(run)
        for stage, results in unrecorded.items():
            record_in_sync(workspace, run, stage, results)
    return continue_run(workspace, run, stored_plan, waivers)


def continue_run(workspace: Workspace, run: int, stored_plan: StoredPlan, waivers: Waivers) -> Applied:
    """Takes a stored run through its remaining waves and the final checks, and rolls back if one fails."""
    with interruptible(workspace, run):
        workspace = workspace.with_options(stored_plan.options)
        progress = workspace.progress_of(run)
        applied = Applied(
            run, left_out=set(stored_plan.left_out | stored_plan.not_to_reboot), not_rebooted=stored_plan.not_to_reboot
        )
        earlier_gates = len(progress.gates)
        progress.mark(RunEventKind.WAIVED, targets=[""] if waivers.flags else [], detail=waivers.flags)
        rollout = Rollout(workspace, progress, stored_plan, waivers)
        try:
            rollout.run()
            unsettled = rollout.eligible.unsettled()
            applied.checks = check_after(workspace, stored_plan, unsettled)
            refuse_regressions(stored_plan.passed_before, applied.checks)
        except PausedError as pause:
            applied.status, applied.paused = RunStatus.PAUSED, pause
        except (StopRequested, StateError):
            # Without its journal, a run can neither go on nor go back. Nodes that it has not touched can work again.
            with contextlib.suppress(LifecycleError):
                rollout.drain_manager.undrain()
            raise
        except Exception as error:  # Whatever went wrong, a half-made change must not stay.
            workspace.stopping.unless_interrupted()
            applied.failure, applied.status = workspace.references.redact(cause_of(error)), RunStatus.STOPPED
            scope = _rollback_scope(
                workspace, progress, stored_plan.waves, _wave_at_fault(error, stored_plan.waves, rollout.wave)
            )
            if scope is not None:
                skip = waivers.skip_drain
                applied.rollback = roll_back(workspace, run, wave=scope, skip_drain=skip, why=applied.failure)
                applied.status = applied.rollback.status
        if not applied.rollback:
            applied.left = [*rollout.describe_what_is_left(), *rollout.drain_manager.describe_not_returned()]
            if rollout.unrestored and not applied.paused:
                applied.status = RunStatus.STOPPED
            workspace.store.set_run(
                run, applied.status, str(applied.failure or applied.paused or "\n".join(applied.left))
            )
        _summarize(applied, progress, rollout, stored_plan)
        applied.gates = progress.gates[earlier_gates:]
    if applied.status is RunStatus.APPLIED:
        try:
            _validate_again(workspace, stored_plan, applied)
        except LifecycleError as error:
            applied.quarantine = Quarantine(trouble=f"the nodes could not be validated after the run: {error}")
        if returned := applied.quarantine.back:
            applied.checks = with_returned(
                workspace, stored_plan, rollout.eligible.unsettled(), applied.checks, returned
            )
    return applied


def _validate_again(workspace: Workspace, stored_plan: StoredPlan, applied: Applied) -> None:
    """Validates the nodes on which the run may have cured or exposed a fault, and updates their quarantine."""
    new = validated_from_os(
        workspace, [name for wave in stored_plan.waves if wave.role is Role.NEW for name in wave.all_targets]
    )
    nodes = stored_plan.selection.targets.intersection(
        (*new, *stored_plan.known_faults, *quarantined(workspace, QuarantineReason.FAULT))
    )
    applied.validated = validate(workspace, nodes, stored_plan.selection.stages)
    applied.left_out |= {result.target for result in applied.validated if not result.is_settled}
    decided = plan_quarantine(workspace, applied.validated)
    behind = {node for node in decided.back if node in applied.tolerated or node in applied.left_out}
    applied.quarantine = apply_quarantine(
        workspace, replace(decided, back=[node for node in decided.back if node not in behind])
    )


def _summarize(applied: Applied, progress: RunProgress, rollout: Rollout, stored_plan: StoredPlan) -> None:
    """Fills in what the run has changed, deferred, tolerated and left out."""
    in_effect = [row for row in progress.steps() if row.wave and row.status is StepStatus.APPLIED]
    planned = {(wave.number, target) for wave in stored_plan.waves for target in wave.all_targets}
    partly_held = {target for _, target in planned} & rollout.eligible.newly_held()
    applied.steps = [row for row in in_effect if row.changes]
    applied.settled = {(row.stage, row.target) for row in in_effect if row.target not in partly_held}
    applied.changed = [result for result in rollout.changed if result.target not in progress.tolerated]
    applied.deferred, applied.tolerated = progress.deferred, progress.tolerated
    applied.out_of_service = {node for node, is_out in progress.set_aside.items() if is_out}
    if applied.status is RunStatus.APPLIED:
        applied.left_out |= (
            {target for _, target in planned - progress.finished} | partly_held
        ) - progress.tolerated.keys()


def _wave_at_fault(error: Exception, waves: list[Wave], current: int | None) -> int | None:
    """Returns the wave that caused the failure, or None if no single wave did."""
    if not isinstance(error, RegressionError):
        return current
    suspects = [wave.number for wave in waves if not error.targets.isdisjoint(wave.all_targets)]
    suspects = suspects or [wave.number for wave in waves]
    return suspects[0] if len(suspects) == 1 else None


def _rollback_scope(workspace: Workspace, progress: RunProgress, waves: list[Wave], failed: int | None) -> int | None:
    """Returns what to roll back: WHOLE_RUN, only the wave that failed, or None for nothing."""
    in_effect = {step.wave for step in progress.steps() if step.changes and not step.status.undone} - {failed}
    healthy = [wave for wave in waves if wave.number in in_effect]
    match workspace.site.rollout.rollback:
        case "wave" if healthy:
            return failed
        case "auto" if any(wave.costly_to_undo for wave in healthy):
            return failed
    return WHOLE_RUN


def _unrecorded(workspace: Workspace, plan: Plan) -> dict[str, list[TargetResult]]:
    """Returns, by stage, the results that are in sync and whose baseline does not say so yet."""
    by_stage: dict[str, list[TargetResult]] = {}
    for result in plan.results:
        # If all is held and nothing was ever applied, a baseline would make a blank node count as installed.
        has_entries = result.wanted or (result.held and result.baseline)
        was_read = result.is_settled and (has_entries or not (result.held or result.reason))
        managed = result.stage not in workspace.site.observe_only
        if managed and was_read and next_baseline(result, {}, workspace.store.vault) != result.baseline:
            by_stage.setdefault(result.stage, []).append(result)
    return by_stage
