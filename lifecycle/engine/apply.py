"""Carries out a plan as a run, and rolls it back if any part fails."""

from dataclasses import dataclass, field

from lifecycle.engine.change import Change, ChangeFailedError, fold_reasons
from lifecycle.engine.checks import CheckResult, checks_of, run_check
from lifecycle.engine.consent import Consent
from lifecycle.engine.context import Context
from lifecycle.engine.journal import next_baseline
from lifecycle.engine.plan import Plan
from lifecycle.engine.rollback import Rollback, roll_back
from lifecycle.engine.runs import interruptible
from lifecycle.engine.stage import CheckScope, Verdict
from lifecycle.engine.survey import Result, Status
from lifecycle.errors import LifecycleError
from lifecycle.state.store import RunStatus


@dataclass
class Applied:
    run: int | None = None
    """None if there was nothing to change or record."""
    changed: list[Result] = field(default_factory=list)
    checks: list[CheckResult] = field(default_factory=list)
    failure: str | None = None
    rollback: Rollback | None = None


def apply_plan(context: Context, plan: Plan, consent: Consent) -> Applied:
    """The caller holds the writer's lock, and has made sure that `consent` covers the plan."""
    unrecorded = _unrecorded(context, plan)
    if not plan.steps and not unrecorded:
        return Applied()
    for stage in dict.fromkeys(step.stage for step in plan.steps):
        context.owner(stage).check_tools()
    before = _cluster_checks(context, plan, before=True)
    run = context.store.start_run(plan.digest)
    applied = Applied(run)
    with interruptible(context, run):
        try:
            for stage, results in unrecorded.items():
                Change(context, run, 0, stage).record(results)
            _run_waves(context, plan, consent, run, applied.changed)
            applied.checks = _cluster_checks(context, plan, before=False)
            _refuse_regressions(before, applied.checks)
        except Exception as error:  # Whatever went wrong, a half-made change must not stay.
            cause = str(error) if isinstance(error, LifecycleError) else f"internal error: {error!r}"
            applied.failure = context.references.redact(cause)
            context.store.set_run(run, RunStatus.ROLLING_BACK, applied.failure)
            applied.rollback = roll_back(context, run)
        else:
            context.store.set_run(run, RunStatus.APPLIED)
    return applied


def _unrecorded(context: Context, plan: Plan) -> dict[str, list[Result]]:
    by_stage: dict[str, list[Result]] = {}
    for result in plan.results:
        managed = result.stage not in context.site.observe_only
        if (
            managed
            and result.status is Status.IN_SYNC
            and next_baseline(result, {}, context.store.vault) != result.baseline
        ):
            by_stage.setdefault(result.stage, []).append(result)
    return by_stage


def _run_waves(context: Context, plan: Plan, consent: Consent, run: int, changed: list[Result]) -> None:
    steps = {(step.stage, step.target): step for step in plan.steps}
    left_out = {result.target for result in plan.left_out}
    for position, wave in enumerate(plan.waves):
        later = {target for each in plan.waves[position + 1 :] for target in each.all_targets}
        for stage, targets in wave.targets.items():
            planned = [steps[stage, target] for target in targets]
            proved = {address for step in changed if step.stage == stage for address in step.changes}
            changed += Change(context, run, wave.number, stage).carry_out(
                planned,
                consent,
                just_installed=frozenset(step.target for step in changed if step.renews),
                unsettled=frozenset(left_out | later),
                run_twice=any(not proved.issuperset(step.changes) for step in planned),
            )


def _cluster_checks(context: Context, plan: Plan, *, before: bool) -> list[CheckResult]:
    """The checks that the plan could affect. Before the run, only what is in service can be checked."""
    unsettled = {result.target for result in plan.left_out if result.stage not in context.site.observe_only}
    if before:
        unsettled |= {step.target for step in plan.steps if not step.observation.in_service or not step.baseline}
    changing = {step.stage for step in plan.steps}
    results = []
    for stage, check in checks_of(context, changing, also_affected=True):
        chosen = plan.selection.targets if stage in changing else context.desired[stage].keys()
        targets = [name for name in context.desired[stage] if name in chosen and name not in unsettled]
        scope = CheckScope(targets, frozenset(unsettled), patient=not before)
        results += run_check(context, stage, check, scope, "pre-check" if before else "check")
    return results


def _refuse_regressions(before: list[CheckResult], after: list[CheckResult]) -> None:
    """A check that the run broke undoes it. One that never passed, such as a wrong cable, is only reported."""
    passed = {(each.stage, each.check, each.target) for each in before if each.passed}
    passed -= {(each.stage, each.check, each.target) for each in before if not each.passed}
    lines = []
    for stage in dict.fromkeys(each.stage for each in after):
        broken = {
            each.target: f"check {each.check} passed before the run, and now: {each.detail}"
            for each in after
            if each.stage == stage and (stage, each.check, each.target) in passed
            if each.verdict in (Verdict.FAILED, Verdict.UNKNOWN)
        }
        lines += fold_reasons(stage, broken)
    if lines:
        raise ChangeFailedError("\n".join(lines))
