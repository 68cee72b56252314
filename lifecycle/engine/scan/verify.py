"""Proves, without changing anything, that another apply would do nothing, and runs the checks."""

from dataclasses import dataclass, replace

from lifecycle.engine.scan.checks import CheckResult, checks_of, run_check
from lifecycle.engine.scan.scan import Result, Status, scan
from lifecycle.engine.scan.selection import Selection
from lifecycle.engine.workspace import Workspace
from lifecycle.sdk import answers
from lifecycle.sdk.document import without_triggers
from lifecycle.sdk.stage import CheckScope, Verdict


@dataclass(frozen=True)
class Verification:
    results: list[Result]
    checks: list[CheckResult]

    @property
    def passed(self) -> bool:
        return all(each.is_settled for each in self.results) and not any(each.is_finding for each in self.checks)


def verify(workspace: Workspace, selection: Selection) -> Verification:
    results = scan(workspace, selection)
    checks = [each for stage in selection.stages for each in _rehearse(workspace, stage, results)]
    away = {each.target for each in results if each.status in (Status.UNKNOWN, Status.WAITING)}
    away |= {hold.target for hold in workspace.store.holds() if not hold.kind}
    unseen = away | {each.target for each in results if each.failed_validation}
    scope = CheckScope((), patient=False, is_asked_for=True)
    for stage, check in checks_of(workspace, selection.stages, also_affected=False):
        targets = [name for name in workspace.desired[stage] if name in selection.targets and name not in unseen]
        # A node may have failed its validation for a cable, which a check of the switches can name.
        unsettled = away if workspace.catalog[stage].manifest.scope == "switch" else unseen
        checks += run_check(workspace, stage, check, replace(scope, targets=targets, unsettled=frozenset(unsettled)))
    return Verification(results, checks)


def _rehearse(workspace: Workspace, stage: str, results: list[Result]) -> list[CheckResult]:
    in_sync = (each for each in results if each.stage == stage and each.status is Status.IN_SYNC)
    work = {each.target: document for each in in_sync if (document := without_triggers(each.wanted))}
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
        failed.update(each.target for each in checks if not each.passed)
    return checks
