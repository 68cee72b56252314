"""Acceptance tests on request. They need a node to themselves, so it is drained while they run."""

from collections.abc import Collection
from dataclasses import dataclass

from lifecycle.engine.drain.quarantine import (
    Quarantine,
    Why,
    all_of,
    lagging,
    put_back,
    states_of,
    still_out,
    take_out,
    too_many,
)
from lifecycle.engine.records.holds import describe_hold
from lifecycle.engine.scan.checks import CheckResult, run_check
from lifecycle.engine.workspace import Workspace
from lifecycle.errors import LifecycleError, NeedsAPersonError
from lifecycle.names import brief, fold
from lifecycle.sdk.scheduler import Scheduler
from lifecycle.sdk.stage import Check, CheckScope, Verdict


@dataclass(frozen=True)
class Tested:
    checks: list[CheckResult]
    quarantine: Quarantine


def _tests(workspace: Workspace, among: Collection[str]) -> list[tuple[str, Check, list[str]]]:
    return [
        (stage, check, [node for node in check.on_request(workspace.site) if node in among])
        for stage in workspace.desired
        for check in workspace.catalog[stage].behaviour.checks
        if check.on_request
    ]


def nodes_with_tests(workspace: Workspace, among: Collection[str]) -> list[str]:
    return list(dict.fromkeys(node for *_, nodes in _tests(workspace, among) for node in nodes))


def run_tests(workspace: Workspace, idle: Collection[str]) -> list[CheckResult]:
    return [
        result
        for stage, check, nodes in _tests(workspace, idle)
        for result in run_check(workspace, stage, check, CheckScope(nodes, patient=False), "test")
    ]


def put_to_the_test(workspace: Workspace, nodes: Collection[str]) -> Tested:
    """The caller holds the writer's lock. A node that fails stays out of service until it passes."""
    holds, scheduler = workspace.holds(), workspace.scheduler()
    passed_over = {node: describe_hold(hold) for node in nodes if (hold := holds.on_whole(node))}
    states = states_of(scheduler, set(nodes).difference(passed_over)) if scheduler else {}
    its = [node for node in nodes if node in states]
    reasons = {node: states[node].reason or "" for node in its}
    were_out = {node: why for node in its for why in (Why.TEST, Why.FAULT) if reasons[node].startswith(why)}
    free = [node for node in its if not states[node].jobs and not states[node].down and not states[node].reason]
    try:
        if scheduler:
            free = take_out(workspace, scheduler, Why.TEST, dict.fromkeys(free, "under test"))
            # Read again, since a job may have started before the drain.
            states = scheduler.states()
            jobs = {node: [job.description for job in states[node].jobs] for node in its if node in states}
            passed_over |= {node: f"busy with {brief(each)}" for node, each in jobs.items() if each}
        checks = run_tests(workspace, set(nodes).difference(passed_over))
        checks += [
            CheckResult(stage, check.name, node, Verdict.BUSY, f"not tested: {passed_over[node]}")
            for stage, check, untested in _tests(workspace, passed_over)
            for node in untested
        ]
        return Tested(checks, _conclude(workspace, scheduler, checks, free, were_out) if scheduler else Quarantine())
    except (KeyboardInterrupt, LifecycleError) as error:
        if not free:
            raise
        raise NeedsAPersonError(
            None,
            f"the tests have no result ({str(error) or 'interrupted'}), and {fold(free)} may still be drained and "
            "under test. Another `lifecycle acceptance` returns the nodes that pass.",
        ) from None


def _conclude(
    workspace: Workspace, scheduler: Scheduler, checks: list[CheckResult], drained: list[str], were_out: dict[str, Why]
) -> Quarantine:
    """A node has one reason at a time: a failed test outranks a fault, and a pass hands a fault back to `apply`."""
    failed = {each.target: each.detail for each in checks if each.verdict is Verdict.FAILED or each.may_have_broken}
    unproved = {each.target for each in checks if not each.passed}
    put_back(workspace, scheduler, [node for node in drained if node not in failed])
    proved = sorted(node for node, why in were_out.items() if why is Why.TEST and node not in unproved)
    behind = lagging(workspace, proved)
    take_out(workspace, scheduler, Why.FAULT, behind)
    back = put_back(workspace, scheduler, [node for node in proved if node not in behind])
    new = [node for node in drained if node in failed]
    if excess := too_many(workspace, scheduler, scheduler.states(), new):
        put_back(workspace, scheduler, new)
    out = {node: why for node, why in failed.items() if node in were_out or (node in new and not excess)}
    take_out(workspace, scheduler, Why.TEST, out)
    return Quarantine(out, back, all_of(excess, still_out(behind)))
