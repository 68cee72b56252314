"""Counts the nodes that are already out of service against the budgets of rollout.yaml."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial

from lifecycle.engine.plan.availability import Availability
from lifecycle.engine.plan.waves import Limit, Wave, budgets
from lifecycle.engine.records.plan import Role
from lifecycle.engine.scan.result import Status
from lifecycle.engine.scan.scan import scan_stage
from lifecycle.engine.workspace import Workspace
from lifecycle.errors import TargetError
from lifecycle.host.waiting import poll
from lifecycle.names import fold
from lifecycle.sdk.document import Disruption, validates
from lifecycle.site.site import Site

TakenOut = Mapping[str, Collection[str]]
"""For each target, the nodes that its change takes out of service."""

_ATTEMPTS, _PAUSE_SECONDS = 3, 1


def already_out(workspace: Workspace, taken: TakenOut, availability: Availability) -> set[str]:
    """Returns the nodes that are out of service in the budgets that these changes use. Blank nodes do not count."""
    members = {node for limit in _budgets_used(workspace.site, taken) for node in limit.members}
    if not members:
        return set()
    members -= workspace.env.not_installed(members)
    unscheduled = members.difference(availability.states, availability.drainable)
    return (members & availability.out_of_service) | _unreachable(workspace, unscheduled)


def budget_obstacles(site: Site, taken: TakenOut, out: set[str]) -> list[str]:
    """Returns why some targets cannot be changed at all while the nodes in `out` are out of service."""
    limits = [limit for limit in _budgets_used(site, taken) if not out.isdisjoint(limit.members)]
    by_reason: dict[str, list[str]] = {}
    for target, nodes in taken.items():
        if why := _why_over_budget(limits, nodes, out):
            by_reason.setdefault(why, []).append(target)
    remedy = "return those nodes to service, use --limit, or raise the budget"
    return [f"{fold(targets)} cannot be changed: {why}; {remedy}" for why, targets in by_reason.items()]


def beyond_budgets(workspace: Workspace, wave: Wave, targets: Sequence[str]) -> dict[str, str]:
    """Returns the wave's targets that must wait because the others use up a budget, each with the reason."""
    if wave.disruption < Disruption.DRAIN or wave.role is Role.NEW or not budgets(workspace.site):
        return {}
    scheduler = workspace.scheduler()
    unscheduled = workspace.site.nodes.keys() - (scheduler.nodes if scheduler else ())
    # The wave does not say which of the nodes outside the scheduler it disturbs, so all count.
    taken = {target: {*wave.drains.get(target, ()), *unscheduled.intersection([target])} for target in targets}
    if not (limits := _budgets_used(workspace.site, taken)):
        return {}
    availability = Availability()
    if scheduler:
        read = partial(Availability.read, workspace, scheduler)
        availability = poll(read, until=lambda answer: not answer.error, every=_PAUSE_SECONDS, attempts=_ATTEMPTS)
    if availability.error and wave.drains:
        return {target: f"its budgets cannot be counted: {availability.error}" for target in targets if taken[target]}
    out, waiting = already_out(workspace, taken, availability), {}
    for target in targets:
        if why := _why_over_budget(limits, taken[target], out):
            waiting[target] = why
        else:
            out.update(taken[target])
    return waiting


def _budgets_used(site: Site, taken: TakenOut) -> list[Limit]:
    nodes = {node for drained in taken.values() for node in drained}
    limits = (limit for limit in budgets(site) if not nodes.isdisjoint(limit.members)) if nodes else ()
    return [Limit(limit.name, frozenset(limit.members), limit.most) for limit in limits]


def _why_over_budget(limits: Sequence[Limit], nodes: Collection[str], out: set[str]) -> str | None:
    for limit in limits:
        more = [node for node in nodes if node in limit.members and node not in out]
        if more and (gone := out.intersection(limit.members)) and len(gone) + len(more) > limit.most:
            return f"the budget of {limit.name} is {limit.most}, and {fold(gone)} is out of service already"
    return None


def _unreachable(workspace: Workspace, nodes: set[str]) -> set[str]:
    """Returns the nodes that cannot be seen to be up. That includes held ones, which are not contacted."""
    found = set()
    for stage, documents in workspace.desired.items():
        if nodes and workspace.catalog[stage].manifest.scope == "node" and not validates(documents):
            results = scan_stage(workspace, stage, sorted(node for node in nodes if documents.get(node)))
            found |= {
                result.target
                for result in results
                if result.observation.error or (result.status is Status.HELD and not result.held)
            }
            nodes = nodes - {result.target for result in results}
    logins = workspace.connections.ssh.run_each(dict.fromkeys(nodes, ("true",))) if nodes else {}
    return found | {node for node, login in logins.items() if isinstance(login, TargetError)}
