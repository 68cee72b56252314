"""Proves, without changing anything, that another apply would do nothing, and runs the checks."""

from dataclasses import dataclass, replace

from lifecycle.engine.scan.checks import CheckResult, checks_of, run_check
from lifecycle.engine.scan.result import Status, TargetResult
from lifecycle.engine.scan.scan import scan
from lifecycle.engine.scan.selection import Selection
from lifecycle.engine.workspace import Workspace
from lifecycle.sdk import answers
from lifecycle.sdk.document import without_triggers
from lifecycle.sdk.stage import CheckScope, Verdict


@dataclass(frozen=True)
class Verification:
    """The scan and the checks of one `verify`."""

    results: list[TargetResult]
    checks: list[CheckResult]

    @property
    def passed(self) -> bool:
        return all(result.is_settled for result in self.results) and not any(check.is_finding for check in self.checks)


def verify(workspace: Workspace, selection: Selection) -> Verification:
    """Scans the selection, asks each owner for a dry run, and runs the routine checks."""
    results = scan(workspace, selection)
    checks = [check for stage in selection.stages for check in _dry_run(workspace, stage, results)]
    unreachable = {result.target for result in results if result.status in (Status.UNKNOWN, Status.WAITING)}
    unreachable |= {hold.target for hold in workspace.store.holds() if not hold.kind}
    not_checked = unreachable | {result.target for result in results if result.failed_validation}
    scope = CheckScope((), patient=False, is_asked_for=True)
    for stage, check in checks_of(workspace, selection.stages, also_affected=False):
        targets = [name for name in workspace.desired[stage] if name in selection.targets and name not in not_checked]
        # A node may have failed its validation for a cable, which a check of the switches can name.
        unsettled = unreachable if workspace.catalog[stage].manifest.scope == "switch" else not_checked
        checks += run_check(workspace, stage, check, replace(scope, targets=targets, unsettled=frozenset(unsettled)))
    return Verification(results, checks)


def _dry_run(workspace: Workspace, stage: str, results: list[TargetResult]) -> list[CheckResult]:
    """Asks the stage's owner what it would change on the targets that are in sync. Any change is a failure."""
    in_sync = (result for result in results if result.stage == stage and result.status is Status.IN_SYNC)
    work = {result.target: document for result in in_sync if (document := without_triggers(result.wanted))}
    if not work or stage in workspace.site.observe_only:
        return []
    owner = workspace.catalog[stage].manifest.owner
    checks = []
    with workspace.events.activity(stage, work, "dry run") as failed:
        for target, outcome in answers.outcomes(workspace.owner(stage).dry_run, work).items():
            if outcome.error:
                verdict, detail = Verdict.UNKNOWN, outcome.error
            elif outcome.changed:
                verdict, detail = Verdict.FAILED, f"{owner} would change {', '.join(outcome.changed)}"
            else:
                verdict, detail = Verdict.PASSED, f"{owner} would change nothing"
            checks.append(CheckResult(stage, "idempotent", target, verdict, detail))
        failed.update(check.target for check in checks if not check.passed)
    return checks
