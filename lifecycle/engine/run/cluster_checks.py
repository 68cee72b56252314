"""Runs the checks that a run could affect, before its first change and after its last."""

from collections.abc import Collection
from dataclasses import replace

from lifecycle.engine.drain.quarantine import quarantined
from lifecycle.engine.failures import RegressionError, fold_reasons
from lifecycle.engine.plan.stored_plan import StoredPlan
from lifecycle.engine.plan.waves import Wave
from lifecycle.engine.scan.checks import CheckResult, checks_of, run_check
from lifecycle.engine.scan.selection import Selection
from lifecycle.engine.workspace import Workspace
from lifecycle.sdk.stage import Check, CheckScope

Passed = frozenset[tuple[str, ...]]
"""Stage, check and target."""
_Due = list[tuple[str, Check, list[str]]]


def passing_before(workspace: Workspace, selection: Selection, waves: list[Wave], unsettled: frozenset[str]) -> Passed:
    """Returns the checks that pass before the run."""
    scope = CheckScope((), unsettled, patient=False)
    results = _run(workspace, _due(workspace, selection, waves, unsettled), scope, "pre-check")
    passed = {
        (result.stage, result.check, result.target) for result in results if result.passed and not result.is_partial
    }
    return frozenset(passed - {(result.stage, result.check, result.target) for result in results if not result.passed})


def check_after(workspace: Workspace, stored_plan: StoredPlan, unsettled: frozenset[str]) -> list[CheckResult]:
    """Runs the checks after the run's last wave."""
    return _run(workspace, _due_after(workspace, stored_plan, unsettled), CheckScope((), unsettled), "check")


def with_returned(
    workspace: Workspace,
    stored_plan: StoredPlan,
    unsettled: frozenset[str],
    results: list[CheckResult],
    returned: Collection[str],
) -> list[CheckResult]:
    """Returns `results`, after repeating the checks that had to leave out nodes which are now back in service."""
    due = [
        (stage, check, targets)
        for stage, check, targets in _due_after(workspace, stored_plan, unsettled)
        if check.needs_service and not set(returned).isdisjoint(targets)
    ]
    repeated = {(stage, check.name) for stage, check, _ in due}
    kept = [result for result in results if (result.stage, result.check) not in repeated]
    return kept + _run(workspace, due, CheckScope((), unsettled), "check")


def refuse_regressions(passed_before: Passed, after: list[CheckResult]) -> None:
    """Raises RegressionError for checks that the run broke. One that never passed is only reported."""
    lines: list[str] = []
    targets: set[str] = set()
    for stage in dict.fromkeys(result.stage for result in after):
        broken = {
            result.target: f"check {result.check} passed before the run, and now: {result.detail}"
            for result in after
            if result.stage == stage and (stage, result.check, result.target) in passed_before
            if result.is_finding
        }
        lines += fold_reasons(stage, broken)
        targets.update(broken)
    if lines:
        raise RegressionError("\n".join(lines), targets)


def _due(workspace: Workspace, selection: Selection, waves: list[Wave], unsettled: frozenset[str]) -> _Due:
    """Returns the checks that the waves could affect, each with its stage and targets."""
    changing, due = _changing(waves), []
    for stage, check in checks_of(workspace, changing, also_affected=True):
        chosen = selection.targets if stage in changing else workspace.desired[stage].keys()
        absent = unsettled.union(quarantined(workspace)) if check.needs_service else unsettled
        due.append((stage, check, [name for name in workspace.desired[stage] if name in chosen and name not in absent]))
    return due


def _due_after(workspace: Workspace, stored_plan: StoredPlan, unsettled: frozenset[str]) -> _Due:
    """As `_due`, without targets that a stage has yet to be applied to, unless its check passed there before."""
    due = []
    for stage, check, targets in _due(workspace, stored_plan.selection, stored_plan.waves, unsettled):
        if stage in _changing(stored_plan.waves) or stage in workspace.site.observe_only:
            due.append((stage, check, targets))
        else:
            known = workspace.env.applied_to(stage).union(
                passed[2] for passed in stored_plan.passed_before if passed[0] == stage
            )
            due.append((stage, check, [name for name in targets if name in known]))
    return due


def _changing(waves: list[Wave]) -> set[str]:
    return {stage for wave in waves for stage in wave.targets}


def _run(workspace: Workspace, due: _Due, scope: CheckScope, label: str) -> list[CheckResult]:
    return [
        result
        for stage, check, targets in due
        for result in run_check(workspace, stage, check, replace(scope, targets=targets), label)
    ]
