"""Counts the nodes that are already out of service against the budgets of rollout.yaml."""

import time
from collections.abc import Collection, Mapping, Sequence

from lifecycle.engine.plan.availability import Availability
from lifecycle.engine.plan.waves import Limit, Role, Wave, budgets
from lifecycle.engine.scan.scan import Status, assess
from lifecycle.engine.workspace import Workspace
from lifecycle.errors import TargetError
from lifecycle.names import fold
from lifecycle.sdk.document import Disruption, validates
from lifecycle.site.site import Site

Taken = Mapping[str, Collection[str]]
"""For each target, the nodes that its change takes out of service."""

_TRIES, _PAUSE_SECONDS = 3, 1


def already_out(workspace: Workspace, taken: Taken, availability: Availability) -> set[str]:
    """Of the budgets that these changes draw on, the members that do no work now. Blank ones never did."""
    members = {node for limit in _drawn_on(workspace.site, taken) for node in limit.members}
    if not members:
        return set()
    members -= workspace.env.not_installed(members)
    unscheduled = members.difference(availability.states, availability.drainable)
    return (members & availability.out_of_service) | _silent(workspace, unscheduled)


def no_room(site: Site, taken: Taken, out: set[str]) -> list[str]:
    """Why targets cannot be changed at all while those nodes are out."""
    limits = [limit for limit in _drawn_on(site, taken) if not out.isdisjoint(limit.members)]
    by_reason: dict[str, list[str]] = {}
    for target, nodes in taken.items():
        if why := _why_not(limits, nodes, out):
            by_reason.setdefault(why, []).append(target)
    remedy = "see to that first, use --limit, or raise the budget"
    return [f"{fold(targets)} cannot be changed: {why}; {remedy}" for why, targets in by_reason.items()]


def beyond_budgets(workspace: Workspace, wave: Wave, targets: Sequence[str]) -> dict[str, str]:
    """Those of a wave's targets that must wait if the others are taken out now, and why."""
    if wave.disruption < Disruption.DRAIN or wave.role is Role.NEW or not budgets(workspace.site):
        return {}
    scheduler = workspace.scheduler()
    unscheduled = workspace.site.nodes.keys() - (scheduler.nodes if scheduler else ())
    # The wave does not say which of the nodes outside the scheduler it disturbs, so all count.
    taken = {target: {*wave.drains.get(target, ()), *unscheduled.intersection([target])} for target in targets}
    if not (limits := _drawn_on(workspace.site, taken)):
        return {}
    availability = Availability.read(workspace, scheduler) if scheduler else Availability()
    for _ in range(_TRIES - 1):
        if scheduler and availability.error:
            time.sleep(_PAUSE_SECONDS)
            availability = Availability.read(workspace, scheduler)
    if availability.error and wave.drains:
        return {target: f"its budgets cannot be counted: {availability.error}" for target in targets if taken[target]}
    out, waiting = already_out(workspace, taken, availability), {}
    for target in targets:
        if why := _why_not(limits, taken[target], out):
            waiting[target] = why
        else:
            out.update(taken[target])
    return waiting


def _drawn_on(site: Site, taken: Taken) -> list[Limit]:
    nodes = {node for each in taken.values() for node in each}
    limits = (limit for limit in budgets(site) if not nodes.isdisjoint(limit.members)) if nodes else ()
    return [Limit(limit.name, frozenset(limit.members), limit.most) for limit in limits]


def _why_not(limits: Sequence[Limit], nodes: Collection[str], out: set[str]) -> str | None:
    for limit in limits:
        more = [node for node in nodes if node in limit.members and node not in out]
        if more and (gone := out.intersection(limit.members)) and len(gone) + len(more) > limit.most:
            return f"the budget of {limit.name} is {limit.most}, and {fold(gone)} is out of service already"
    return None


def _silent(workspace: Workspace, nodes: set[str]) -> set[str]:
    """Those that cannot be seen to be up. One that is held as a whole is not asked, and so is among them."""
    found = set()
    for stage, documents in workspace.desired.items():
        if nodes and workspace.catalog[stage].manifest.scope == "node" and not validates(documents):
            results = assess(workspace, stage, sorted(node for node in nodes if documents.get(node)))
            found |= {
                each.target
                for each in results
                if each.observation.error or (each.status is Status.HELD and not each.held)
            }
            nodes = nodes - {each.target for each in results}
    logins = workspace.connections.ssh.run_each(dict.fromkeys(nodes, ("true",))) if nodes else {}
    return found | {node for node, login in logins.items() if isinstance(login, TargetError)}
