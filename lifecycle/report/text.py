"""The reports of plan, drift, verify, apply and rollback, as text."""

from collections import Counter
from collections.abc import Iterator, Sequence

from lifecycle.engine.apply import Applied
from lifecycle.engine.checks import CheckResult
from lifecycle.engine.diff import Cause
from lifecycle.engine.plan import Plan
from lifecycle.engine.rollback import Rollback
from lifecycle.engine.stage import Verdict
from lifecycle.engine.survey import Result, Status
from lifecycle.engine.verify import Verification
from lifecycle.names import count_of, fold
from lifecycle.report.differences import stage_lines
from lifecycle.report.lines import Line, brief, folded, grouped
from lifecycle.state.store import RunStatus


def result_lines(results: Sequence[Result], *, as_plan: bool = False) -> Iterator[Line]:
    for of_stage in grouped(results, lambda result: result.stage).values():
        yield from stage_lines(of_stage, as_plan=as_plan)
    yield Line()


def plan_lines(plan: Plan) -> Iterator[Line]:
    yield from result_lines(plan.results, as_plan=True)
    for wave in plan.waves:
        yield Line(f"Wave {wave.number}: {fold(wave.all_targets)} ({', '.join(wave.targets)})")
    if not plan.steps:
        summary = "No changes."
    else:
        counts = Counter(
            "to add"
            if each.field is None and each.observed is None
            else "to remove"
            if each.desired is None and each.field is None
            else "to change"
            for step in plan.steps
            for each in {difference.address: difference for difference in step.differences}.values()
        )
        totals = [f"{counts[what]} {what}" for what in ("to add", "to change", "to remove")]
        if waiting := sum(len(step.wanted) for step in plan.steps if step.status is Status.WAITING):
            totals.append(f"{waiting} after an earlier stage")
        summary = f"Plan: {', '.join(totals)}, on {count_of(len({step.target for step in plan.steps}), 'target')}."
    if plan.left_out:
        summary += f" Left out: {fold({result.target for result in plan.left_out})}."
    elif not plan.steps:
        summary += f" {_all_match(plan.results)}"
    yield Line(summary, "bold")


def _all_match(results: Sequence[Result]) -> str:
    resources = count_of(sum(len(result.wanted) for result in results), "resource")
    return f"As declared: {resources} on {count_of(len({result.target for result in results}), 'target')}."


def drift_lines(results: Sequence[Result]) -> Iterator[Line]:
    yield from result_lines(results)
    if all(result.status is Status.IN_SYNC for result in results):
        yield Line(f"No drift. {_all_match(results)}", "bold green")
        return
    resources = {(each.stage, each.target, one.address, one.cause) for each in results for one in each.differences}
    causes, statuses = Counter(cause for *_, cause in resources), Counter(result.status for result in results)
    totals = [f"{count_of(causes[Cause.DRIFT], 'resource')} drifted", f"{causes[Cause.PENDING]} pending"]
    totals += [f"{statuses[status]} {status}" for status in (Status.UNKNOWN, Status.WAITING) if statuses[status]]
    yield Line(f"Drift: {', '.join(totals)}.", "bold")


def check_lines(checks: Sequence[CheckResult]) -> Iterator[Line]:
    rows = folded(((each.stage, each.check, each.verdict, each.detail), each.target) for each in checks)
    for (stage, check, verdict, detail), targets in rows.items():
        yield Line(
            f"{verdict:<7} {stage} {check}  {targets}: {detail}", "green" if verdict is Verdict.PASSED else "red"
        )


def verify_lines(verification: Verification) -> Iterator[Line]:
    yield from result_lines(verification.results)
    yield from check_lines(verification.checks)
    passed, total = sum(each.passed for each in verification.checks), len(verification.checks)
    unsettled = {each.target for each in verification.results if each.status is not Status.IN_SYNC}
    if verification.passed:
        yield Line(f"Verified: an apply would change nothing, and {count_of(total, 'check')} passed.", "bold green")
    else:
        not_in_sync = f" Not in sync: {fold(unsettled)}." if unsettled else ""
        yield Line(f"Not verified: {passed} of {count_of(total, 'check')} passed.{not_in_sync}", "bold red")


def applied_lines(plan: Plan, applied: Applied) -> Iterator[Line]:
    if applied.rollback:
        yield Line(f"Run {applied.run} failed:", "bold red")
        yield from (Line(f"  {line}", "red") for line in (applied.failure or "").splitlines())
        yield from rollback_lines(applied.rollback)
        return
    if not plan.steps:
        return
    yield from check_lines(applied.checks)
    resources = count_of(sum(len(step.changes) for step in applied.changed), "resource")
    targets = count_of(len({step.target for step in applied.changed}), "target")
    yield Line(f"Run {applied.run}: changed {resources} on {targets}, and read them back as declared.", "bold green")
    if failing := sum(not each.passed for each in applied.checks):
        yield Line(
            f"{count_of(failing, 'check')} did not pass. The changes stay; `lifecycle rollback` undoes them.", "red"
        )
    if plan.left_out:
        yield Line(f"Left out, for the reasons above: {fold({result.target for result in plan.left_out})}.", "red")


def rollback_lines(rollback: Rollback) -> Iterator[Line]:
    for (stage, changes), targets in folded(
        ((row.stage, tuple(row.changes)), row.target) for row in rollback.restored
    ).items():
        yield Line(f"Restored {stage} on {targets}: {brief(changes)}")
    run = rollback.run
    if rollback.status is RunStatus.ROLLED_BACK:
        seen = "Every target was read back as it was before." if rollback.restored else "There was nothing to restore."
        yield Line(f"Run {run} is rolled back. {seen}", "bold")
        yield Line("The source of truth still asks for the change, so the next apply would make it again.")
        return
    yield Line(f"Run {run} is not wholly rolled back. Left as it is:", "bold red")
    yield from (Line(f"  {line}", "red") for line in rollback.left)
    if rollback.status is RunStatus.STUCK:
        yield Line(f"Remove the cause and run `lifecycle rollback {run}` again, or give up on it with --abandon.")
