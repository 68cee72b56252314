"""Runs the stages' checks."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial

from lifecycle.engine.records.undo import UndoRecord
from lifecycle.engine.workspace import Workspace
from lifecycle.sdk.document import Document
from lifecycle.sdk.stage import Check, CheckScope, Finding, Verdict
from lifecycle.state.rows import RunStatus


@dataclass(frozen=True)
class CheckResult:
    """A `Finding`, with the stage and the check that it came from."""

    stage: str
    check: str
    target: str
    verdict: Verdict
    detail: str
    is_partial: bool = False
    may_have_broken: bool = False

    @property
    def passed(self) -> bool:
        return self.verdict is Verdict.PASSED

    @property
    def is_finding(self) -> bool:
        """Whether it failed or is unknown. A check that was skipped on a busy node is neither."""
        return self.verdict not in (Verdict.PASSED, Verdict.BUSY)


def checks_of(workspace: Workspace, stages: Collection[str], *, also_affected: bool) -> list[tuple[str, Check]]:
    """Returns the routine checks of `stages`. With `also_affected`, also other stages' checks that they affect."""
    return [
        (stage, check)
        for stage in workspace.desired
        for check in workspace.catalog[stage].code.checks
        if check.is_routine and check.applies_to(workspace.site)
        if stage in stages or (also_affected and any(other in stages for other in check.affected_by))
    ]


def run_check(
    workspace: Workspace, stage: str, check: Check, scope: CheckScope, label: str = "check"
) -> list[CheckResult]:
    """Runs one check, and returns its results. `label` goes before the check's name in progress events."""
    if not scope.targets:
        return []
    skipped: set[str] = set()
    with workspace.events.activity(stage, scope.targets, f"{label} {check.name}", skipped=skipped) as failed:
        findings = check.run(
            workspace.env, replace(scope, snapshots=partial(_snapshots, workspace, stage, scope.targets))
        )
        if check.gate or check.on_request:
            unanswered = set(scope.targets) - {finding.target for finding in findings}
            findings += [Finding(target, Verdict.UNKNOWN, "the check gave no answer") for target in sorted(unanswered)]
        skipped.update(
            [finding.target for finding in findings if finding.verdict is Verdict.BUSY] if findings else scope.targets
        )
        failed.update(finding.target for finding in findings if finding.verdict not in (Verdict.PASSED, Verdict.BUSY))
    return [
        CheckResult(
            stage,
            check.name,
            finding.target,
            finding.verdict,
            finding.detail,
            finding.is_partial,
            finding.may_have_broken,
        )
        for finding in findings
    ]


def _snapshots(workspace: Workspace, stage: str, targets: Collection[str]) -> dict[str, Document]:
    """Returns the snapshots that the run in progress took of these targets in this stage."""
    store = workspace.store
    runs = [run.id for run in store.runs()[:1] if run.status is RunStatus.RUNNING]
    steps = [row for run in runs for row in store.steps(run, targets) if row.stage == stage and row.changes]
    return {row.target: UndoRecord.load(store.vault, row.undo_record).snapshot for row in steps}
