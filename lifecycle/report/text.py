"""The reports of plan, drift and verify, as text."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from lifecycle.engine.plan.plan import Plan
from lifecycle.engine.scan.checks import CheckResult
from lifecycle.engine.scan.result import Status, TargetResult
from lifecycle.engine.scan.verify import Verification
from lifecycle.names import count_of, fold
from lifecycle.report.differences import HistoryLines, stage_lines
from lifecycle.report.faults import fault_lines, quarantine_lines
from lifecycle.report.lines import Line, folded, grouped
from lifecycle.report.text_diffs import TextDiffs
from lifecycle.report.waves import wave_lines
from lifecycle.sdk.diff import Cause, Difference
from lifecycle.sdk.stage import Verdict
from lifecycle.site.rollout import RolloutFile


def result_lines(
    results: Sequence[TargetResult],
    *,
    as_plan: bool = False,
    history: HistoryLines | None = None,
    diffs: TextDiffs | None = None,
) -> Iterator[Line]:
    for stage_results in grouped(results, lambda result: result.stage).values():
        yield from stage_lines(stage_results, as_plan=as_plan, history=history, diffs=diffs)
    yield Line()
    yield from fault_lines(results)


def plan_lines(plan: Plan, rollout: RolloutFile, diffs: TextDiffs) -> Iterator[Line]:
    yield from result_lines(plan.results, as_plan=True, diffs=diffs)
    yield from _command_lines(plan)
    yield from wave_lines(plan, rollout)
    yield from quarantine_lines(plan.quarantine, is_done=False)
    yield Line(plan_summary(plan), "bold")


def _command_lines(plan: Plan) -> Iterator[Line]:
    for (stage, sent), names in folded(
        ((stage, outcome), name) for (stage, name), outcome in plan.commands.items()
    ).items():
        if sent.error:
            yield Line(f"{stage}  {names}  commands unknown: {sent.error}", "red")
        else:
            yield Line(f"{stage}  {names}  {'commands:' if sent.changed else 'no commands'}", "bold")
            yield from (Line(f"    {command}") for command in sent.changed)


def plan_summary(plan: Plan) -> str:
    if not plan.steps:
        summary = "No changes."
    else:
        counts = Counter(
            _action(last)
            for step in plan.steps
            for last in {difference.address: difference for difference in step.differences}.values()
            if step.wanted[last.address].writable
        )
        totals = [f"{counts[what]} {what}" for what in ("to add", "to change", "to remove")]
        if waiting := sum(len(step.wanted) for step in plan.steps if step.status is Status.WAITING):
            totals.append(f"{waiting} after an earlier stage")
        summary = f"Plan: {', '.join(totals)}, on {count_of(len({step.target for step in plan.steps}), 'target')}."
    if plan.left_out:
        summary += f" Left out: {fold({result.target for result in plan.left_out})}."
    elif not plan.steps:
        summary += f" {_all_match(plan.results)}"
    return summary


def _action(difference: Difference) -> str:
    if difference.field is None and difference.observed is None:
        return "to add"
    return "to remove" if difference.field is None and difference.desired is None else "to change"


def _all_match(results: Sequence[TargetResult]) -> str:
    if not any(result.wanted or result.held or result.status is Status.HELD for result in results):
        return "Nothing is declared to compare, and nothing was read. `lifecycle verify` runs the checks."
    ignored = len(
        {(result.stage, result.target, difference.address) for result in results for difference, _ in result.ignored}
    )
    resources = count_of(sum(len(result.wanted) for result in results) - ignored, "resource")
    targets = count_of(len({result.target for result in results if result.wanted or not result.reason}), "target")
    held = {result.target for result in results if result.status is Status.HELD}
    return (
        f"As declared: {resources} on {targets}."
        + (f" Held: {fold(held)}." if held else "")
        + (f" Ignored: {ignored}." if ignored else "")
    )


def drift_lines(
    results: Sequence[TargetResult], redact: Callable[[str], str], history: HistoryLines | None = None
) -> Iterator[Line]:
    yield from result_lines(results, history=history, diffs=TextDiffs(redact))
    if all(result.is_settled for result in results):
        yield Line(f"No drift. {_all_match(results)}", "bold green")
        return
    resources = {
        (result.stage, result.target, difference.address, difference.cause)
        for result in results
        for difference in result.differences
    }
    causes, statuses = Counter(cause for *_, cause in resources), Counter(result.status for result in results)
    totals = [f"{count_of(causes[Cause.DRIFT], 'resource')} drifted", f"{causes[Cause.PENDING]} pending"]
    totals += [
        f"{statuses[status]} {status}" for status in (Status.UNKNOWN, Status.WAITING, Status.HELD) if statuses[status]
    ]
    yield Line(f"Drift: {', '.join(totals)}.", "bold")


def check_lines(checks: Sequence[CheckResult]) -> Iterator[Line]:
    rows = folded(((check.stage, check.check, check.verdict, check.detail), check.target) for check in checks)
    for (stage, check, verdict, detail), targets in rows.items():
        style = {Verdict.PASSED: "green", Verdict.BUSY: "yellow"}.get(verdict, "red")
        yield Line(f"{verdict:<7} {stage} {check}  {targets}: {detail}", style)


def busy_lines(checks: Sequence[CheckResult]) -> Iterator[Line]:
    if busy := [check.target for check in checks if check.verdict is Verdict.BUSY]:
        yield Line(f"{count_of(len(busy), 'check')} did not run, as {fold(set(busy))} is busy.", "yellow")


def verify_lines(verification: Verification, redact: Callable[[str], str]) -> Iterator[Line]:
    yield from result_lines(verification.results, diffs=TextDiffs(redact))
    yield from check_lines(verification.checks)
    passed = sum(check.passed for check in verification.checks)
    total = passed + sum(check.is_finding for check in verification.checks)
    unsettled = {result.target for result in verification.results if not result.is_settled}
    if verification.passed:
        yield Line(f"Verified: an apply would change nothing, and {count_of(total, 'check')} passed.", "bold green")
    else:
        not_in_sync = f" Not in sync: {fold(unsettled)}." if unsettled else ""
        yield Line(f"Not verified: {passed} of {count_of(total, 'check')} passed.{not_in_sync}", "bold red")
    yield from busy_lines(verification.checks)
