"""Keeps nodes out of the scheduler's service for longer than a run: for a fault, a test, or a swap."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum

from lifecycle.engine.scan.scan import Result, Status, scan
from lifecycle.engine.scan.selection import Selection
from lifecycle.engine.workspace import Workspace
from lifecycle.names import count_of, fold
from lifecycle.sdk.diff import list_differences
from lifecycle.sdk.scheduler import NodeState, Scheduler, SchedulerError
from lifecycle.site.rollout import Amount

_LEFT_OUT_SHARE, _LEFT_OUT_ALWAYS = Amount(10, is_share=True), 2
TOPIC = "sidelined"
_LONGEST_REASON = 200


class Why(StrEnum):
    """Each is how the scheduler's reason begins, and decides which command may return the node."""

    FAULT = "lifecycle fault"
    TEST = "lifecycle acceptance"
    SWAP = "lifecycle replace"
    RETIRED = "lifecycle retire"


@dataclass(frozen=True)
class Quarantine:
    out: dict[str, str] = field(default_factory=dict)
    """Nodes to take out of service, with their faults."""
    back: list[str] = field(default_factory=list)
    trouble: str | None = None
    """Why that cannot be done, or not for all."""

    def __bool__(self) -> bool:
        return bool(self.out or self.back)

    def then(self, later: "Quarantine") -> "Quarantine":
        out = {node: why for node, why in self.out.items() if node not in later.back} | later.out
        return Quarantine(out, [node for node in later.back if node not in self.out], later.trouble or self.trouble)


def quarantined(workspace: Workspace, *reasons: Why) -> set[str]:
    """For any of these reasons, or for any at all."""
    notes = workspace.store.notes(TOPIC)
    return {node for node, why in notes.items() if node in workspace.site.nodes and why in (reasons or tuple(Why))}


def is_ours(state: NodeState) -> bool:
    return (state.reason or "").startswith(tuple(Why))


def states_of(scheduler: Scheduler, nodes: Collection[str]) -> dict[str, NodeState]:
    """Of those that are the scheduler's. One that it should know and does not may be running jobs by another name."""
    states = scheduler.states()
    if strangers := scheduler.expected.intersection(nodes) - states.keys():
        raise SchedulerError(
            f"the scheduler does not know {fold(strangers)}; name its nodes under `scheduler` in site.yaml"
        )
    return {node: states[node] for node in nodes if node in states and node in scheduler.nodes}


def is_in_doubt(result: Result) -> bool:
    """A hold can hide a fault, as can a server that is off, and neither mends one."""
    hides_one = not result.observation.in_service or (
        result.status is Status.HELD and any(not each.writable for each in result.held.values())
    )
    return hides_one or result.status is Status.UNKNOWN or result.failed_validation or bool(result.why_unfit)


def lagging(workspace: Workspace, nodes: Collection[str]) -> dict[str, str]:
    """Why a fresh scan of all stages says that these nodes should not return yet."""
    stages = tuple(stage for stage in workspace.desired if stage not in workspace.site.observe_only)
    found: dict[str, str] = {}
    for result in scan(workspace, Selection(stages, frozenset(nodes))) if nodes else ():
        if is_in_doubt(result) or result.is_unread or result.changes:
            found.setdefault(result.target, f"{result.stage}: {result.reason or list_differences(result.differences)}")
    return found


def decide(workspace: Workspace, results: Sequence[Result], *, returning: bool = True) -> Quarantine:
    """From validation's results. Changes nothing."""
    judged = [
        each
        for each in results
        if each.stage not in workspace.site.observe_only and each.target in workspace.site.nodes
        if any(not resource.writable for resource in each.wanted.values())
    ]
    unfit = {each.target: why for each in judged if (why := each.why_unfit)}
    sound = {each.target for each in judged} - {each.target for each in judged if is_in_doubt(each)}
    mended = sound & quarantined(workspace, Why.FAULT) if sound and returning else set()
    if not (unfit or mended) or not (scheduler := workspace.scheduler()):
        return Quarantine()
    try:
        states = {node: state for node, state in scheduler.states().items() if node in scheduler.nodes}
    except SchedulerError as error:
        return Quarantine(trouble=f"the scheduler cannot say whether {fold({*unfit, *mended})} is in service: {error}")
    out = {node: why for node, why in unfit.items() if node in states and states[node].reason is None}
    back = [node for node in sorted(mended) if node in states and is_ours(states[node])]
    excess = too_many(workspace, scheduler, states, out, besides=back)
    strangers = scheduler.expected.intersection(unfit) - states.keys()
    unknown = f"{fold(strangers)} cannot be drained: the scheduler does not know it" if strangers else None
    return Quarantine({} if excess else out, back, all_of(excess, unknown))


def all_of(*troubles: str | None) -> str | None:
    return ". ".join(filter(None, troubles)) or None


def still_out(behind: Mapping[str, str]) -> str | None:
    if not behind:
        return None
    node, why = min(behind.items())
    return f"{fold(behind)} stays out of service until an apply has brought it in sync ({node}: {why})"


def too_many(
    workspace: Workspace,
    scheduler: Scheduler,
    states: Mapping[str, NodeState],
    more: Collection[str],
    besides: Collection[str] = (),
) -> str | None:
    """So many at once is more likely a wrong profile or a dead management network than broken servers."""
    already = {node for node in quarantined(workspace, Why.FAULT, Why.TEST) if node in states and is_ours(states[node])}
    total, limit = len(already.difference(besides).union(more)), most_left_out(workspace, len(scheduler.nodes))
    if not more or total <= limit:
        return None
    return (
        f"{fold(more)} stays in service: that would make {count_of(total, 'node')} out for faults, and the limit is "
        f"{limit}. If the faults are real, raise `max_left_out` in rollout.yaml"
    )


def enact(workspace: Workspace, decided: Quarantine) -> Quarantine:
    """Returns what was seen to happen."""
    done = Quarantine(trouble=decided.trouble)
    if not decided or not (scheduler := workspace.scheduler()):
        return done
    try:
        taken = take_out(workspace, scheduler, Why.FAULT, decided.out)
        done = replace(done, out={node: decided.out[node] for node in taken})
        behind = lagging(workspace, decided.back)
        back = put_back(workspace, scheduler, [node for node in decided.back if node not in behind])
        return replace(done, back=back, trouble=all_of(done.trouble, still_out(behind)))
    except SchedulerError as error:
        return replace(done, trouble=f"{fold({*decided.out, *decided.back} - set(done.out))}: {error}")


def take_out(
    workspace: Workspace, scheduler: Scheduler, why: Why, details: Mapping[str, str], *, take_over: bool = False
) -> list[str]:
    """Running jobs go on. Unless it is to `take_over`, a node that somebody else has out stays theirs."""
    if not details:
        return []
    with workspace.events.activity("scheduler", details, "drain"):
        states = states_of(scheduler, details)
        theirs = {node: state.reason for node, state in states.items() if state.reason and not is_ours(state)}
        nodes = [node for node in states if take_over or node not in theirs]
        workspace.store.set_notes(TOPIC, dict.fromkeys(nodes, why.value))
        workspace.events.changing("drain", nodes)
        by_reason: dict[str, list[str]] = {}
        for node in nodes:
            said = f"{why}: {details[node]}" + (f" (before: {theirs[node]})" if node in theirs else "")
            reason = " ".join(workspace.references.redact(said).split())[:_LONGEST_REASON]
            by_reason.setdefault(reason, []).append(node)
        for reason, same in by_reason.items():
            scheduler.drain(same, reason)
        states = scheduler.states()
        if serving := [node for node in nodes if node in states and not states[node].reason]:
            raise SchedulerError(f"{fold(serving)} does not read as drained")
    return nodes


def put_back(workspace: Workspace, scheduler: Scheduler, nodes: Collection[str]) -> list[str]:
    """Those that are out for a reason of ours. Returns them."""
    if not nodes:
        return []
    with workspace.events.activity("scheduler", nodes, "return"):
        states = scheduler.states()
        ours = [node for node in nodes if node in states and is_ours(states[node])]
        scheduler.undrain(ours)
        states = scheduler.states()
        if still := [node for node in ours if node in states and states[node].reason]:
            raise SchedulerError(f"{fold(still)} is still out of service ({states[still[0]].reason})")
    workspace.store.set_notes(TOPIC, dict.fromkeys(nodes))
    return ours


def most_left_out(workspace: Workspace, whole: int) -> int:
    stated = workspace.site.rollout.max_left_out
    return stated.at_most(whole) if stated else max(_LEFT_OUT_ALWAYS, _LEFT_OUT_SHARE.at_most(whole))
