"""Runs acceptance tests on request. They need a node to themselves, so it is drained while they run."""

from collections.abc import Collection
from dataclasses import dataclass

from lifecycle.engine.drain.nodes import states_of
from lifecycle.engine.drain.quarantine import (
    Quarantine,
    QuarantineReason,
    describe_not_in_sync,
    end_quarantine,
    join_problems,
    not_in_sync,
    quarantine_nodes,
    why_too_many,
)
from lifecycle.engine.records.holds import describe_hold
from lifecycle.engine.scan.checks import CheckResult, run_check
from lifecycle.engine.workspace import Workspace
from lifecycle.errors import LifecycleError, NeedsAPersonError
from lifecycle.names import brief, fold
from lifecycle.sdk.scheduler import Scheduler
from lifecycle.sdk.stage import Check, CheckScope, Verdict


@dataclass(frozen=True)
class AcceptanceResult:
    """The results of acceptance tests, and the nodes that were quarantined or returned because of them."""

    checks: list[CheckResult]
    quarantine: Quarantine


def _tests(workspace: Workspace, among: Collection[str]) -> list[tuple[str, Check, list[str]]]:
    return [
        (stage, check, [node for node in check.on_request(workspace.site) if node in among])
        for stage in workspace.desired
        for check in workspace.catalog[stage].code.checks
        if check.on_request
    ]


def nodes_with_tests(workspace: Workspace, among: Collection[str]) -> list[str]:
    return list(dict.fromkeys(node for *_, nodes in _tests(workspace, among) for node in nodes))


def run_tests(workspace: Workspace, idle: Collection[str]) -> list[CheckResult]:
    """Runs the tests on nodes that the caller knows to be idle."""
    return [
        result
        for stage, check, nodes in _tests(workspace, idle)
        for result in run_check(workspace, stage, check, CheckScope(nodes, patient=False), "test")
    ]


def run_acceptance_tests(workspace: Workspace, nodes: Collection[str]) -> AcceptanceResult:
    """Drains the idle nodes, tests them, and returns those that pass. The caller holds the writer's lock.

    A node that fails stays drained until it passes.
    """
    holds, scheduler = workspace.holds(), workspace.scheduler()
    skipped = {node: describe_hold(hold) for node in nodes if (hold := holds.on_whole(node))}
    states = states_of(scheduler, set(nodes).difference(skipped)) if scheduler else {}
    scheduled = [node for node in nodes if node in states]
    reasons = {node: states[node].reason or "" for node in scheduled}
    already_quarantined = {
        node: why
        for node in scheduled
        for why in (QuarantineReason.TEST, QuarantineReason.FAULT)
        if reasons[node].startswith(why)
    }
    free = [node for node in scheduled if not states[node].jobs and not states[node].down and not states[node].reason]
    try:
        if scheduler:
            free = quarantine_nodes(workspace, scheduler, QuarantineReason.TEST, dict.fromkeys(free, "under test"))
            # Read again, since a job may have started before the drain.
            states = scheduler.states()
            jobs = {node: [job.description for job in states[node].jobs] for node in scheduled if node in states}
            skipped |= {node: f"busy with {brief(names)}" for node, names in jobs.items() if names}
        checks = run_tests(workspace, set(nodes).difference(skipped))
        checks += [
            CheckResult(stage, check.name, node, Verdict.BUSY, f"not tested: {skipped[node]}")
            for stage, check, untested in _tests(workspace, skipped)
            for node in untested
        ]
        return AcceptanceResult(
            checks,
            _act_on_results(workspace, scheduler, checks, free, already_quarantined) if scheduler else Quarantine(),
        )
    except (KeyboardInterrupt, LifecycleError) as error:
        if not free:
            raise
        raise NeedsAPersonError(
            None,
            f"the tests have no result ({str(error) or 'interrupted'}), and {fold(free)} may still be drained and "
            "under test. Another `lifecycle acceptance` returns the nodes that pass.",
        ) from None


def _act_on_results(
    workspace: Workspace,
    scheduler: Scheduler,
    checks: list[CheckResult],
    drained: list[str],
    already_quarantined: dict[str, QuarantineReason],
) -> Quarantine:
    """Quarantines the nodes that failed, and returns the others to service.

    A node has one reason at a time: a failed test outranks a fault, and a pass hands a fault back to `apply`.
    """
    failed = {
        result.target: result.detail for result in checks if result.verdict is Verdict.FAILED or result.may_have_broken
    }
    not_passed = {result.target for result in checks if not result.passed}
    end_quarantine(workspace, scheduler, [node for node in drained if node not in failed])
    passed = sorted(
        node for node, why in already_quarantined.items() if why is QuarantineReason.TEST and node not in not_passed
    )
    behind = not_in_sync(workspace, passed)
    quarantine_nodes(workspace, scheduler, QuarantineReason.FAULT, behind)
    back = end_quarantine(workspace, scheduler, [node for node in passed if node not in behind])
    new = [node for node in drained if node in failed]
    if excess := why_too_many(workspace, scheduler, scheduler.states(), new):
        end_quarantine(workspace, scheduler, new)
    out = {node: why for node, why in failed.items() if node in already_quarantined or (node in new and not excess)}
    quarantine_nodes(workspace, scheduler, QuarantineReason.TEST, out)
    return Quarantine(out, back, join_problems(excess, describe_not_in_sync(behind)))
