"""Quarantines nodes: keeps them drained for longer than a run, for a fault, a test or a replacement."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum

from lifecycle.engine.drain.nodes import drain, drain_reasons, states_of
from lifecycle.engine.scan.result import Status, TargetResult
from lifecycle.engine.scan.scan import scan
from lifecycle.engine.scan.selection import Selection
from lifecycle.engine.workspace import Workspace
from lifecycle.names import count_of, fold
from lifecycle.sdk.diff import list_differences
from lifecycle.sdk.scheduler import NodeState, Scheduler, SchedulerError
from lifecycle.site.rollout import Amount

_LEFT_OUT_SHARE, _LEFT_OUT_ALWAYS = Amount(10, is_share=True), 2
TOPIC = "sidelined"


class QuarantineReason(StrEnum):
    """Why a node is quarantined. The drain reason begins with it, and it decides which command may return the node."""

    FAULT = "lifecycle fault"
    TEST = "lifecycle acceptance"
    SWAP = "lifecycle replace"
    RETIRED = "lifecycle retire"


@dataclass(frozen=True)
class Quarantine:
    """Nodes that go into quarantine or come out of it: as planned, or as done."""

    out: dict[str, str] = field(default_factory=dict)
    """Nodes to take out of service, with their faults."""
    back: list[str] = field(default_factory=list)
    """Nodes to return to service."""
    trouble: str | None = None
    """Why that cannot be done, or not for all."""

    def __bool__(self) -> bool:
        return bool(self.out or self.back)

    def then(self, later: "Quarantine") -> "Quarantine":
        """Returns the net effect of this and a later one."""
        out = {node: why for node, why in self.out.items() if node not in later.back} | later.out
        return Quarantine(out, [node for node in later.back if node not in self.out], later.trouble or self.trouble)


def quarantined(workspace: Workspace, *reasons: QuarantineReason) -> set[str]:
    """Returns the nodes that are quarantined for one of these reasons. Without reasons, returns all."""
    notes = workspace.store.notes(TOPIC)
    return {
        node
        for node, why in notes.items()
        if node in workspace.site.nodes and why in (reasons or tuple(QuarantineReason))
    }


def is_quarantined(state: NodeState) -> bool:
    """Returns whether the scheduler's reason for the drain is a quarantine's."""
    return (state.reason or "").startswith(tuple(QuarantineReason))


def may_be_faulty(result: TargetResult) -> bool:
    """Returns whether the node has a fault, or may have one. A hold or a server that is off can hide a fault."""
    may_hide_fault = not result.observation.in_service or (
        result.status is Status.HELD and any(not resource.writable for resource in result.held.values())
    )
    return may_hide_fault or result.status is Status.UNKNOWN or result.failed_validation or bool(result.why_unfit)


def not_in_sync(workspace: Workspace, nodes: Collection[str]) -> dict[str, str]:
    """Scans the nodes in all stages. Returns those that should not return to service yet, with the reason."""
    stages = tuple(stage for stage in workspace.desired if stage not in workspace.site.observe_only)
    found: dict[str, str] = {}
    for result in scan(workspace, Selection(stages, frozenset(nodes))) if nodes else ():
        if may_be_faulty(result) or result.is_unread or result.changes:
            found.setdefault(result.target, f"{result.stage}: {result.reason or list_differences(result.differences)}")
    return found


def plan_quarantine(workspace: Workspace, results: Sequence[TargetResult], *, returning: bool = True) -> Quarantine:
    """Returns which nodes to quarantine and which to return, given the results of validation. Changes nothing."""
    validated = [
        result
        for result in results
        if result.stage not in workspace.site.observe_only and result.target in workspace.site.nodes
        if any(not resource.writable for resource in result.wanted.values())
    ]
    unfit = {result.target: why for result in validated if (why := result.why_unfit)}
    healthy = {result.target for result in validated} - {result.target for result in validated if may_be_faulty(result)}
    repaired = healthy & quarantined(workspace, QuarantineReason.FAULT) if healthy and returning else set()
    if not (unfit or repaired) or not (scheduler := workspace.scheduler()):
        return Quarantine()
    try:
        states = {node: state for node, state in scheduler.states().items() if node in scheduler.nodes}
    except SchedulerError as error:
        return Quarantine(
            trouble=f"the scheduler cannot say whether {fold({*unfit, *repaired})} is in service: {error}"
        )
    out = {node: why for node, why in unfit.items() if node in states and states[node].reason is None}
    back = [node for node in sorted(repaired) if node in states and is_quarantined(states[node])]
    excess = why_too_many(workspace, scheduler, states, out, besides=back)
    unknown_nodes = scheduler.expected.intersection(unfit) - states.keys()
    unknown = f"{fold(unknown_nodes)} cannot be drained: the scheduler does not know it" if unknown_nodes else None
    return Quarantine({} if excess else out, back, join_problems(excess, unknown))


def join_problems(*problems: str | None) -> str | None:
    return ". ".join(filter(None, problems)) or None


def describe_not_in_sync(behind: Mapping[str, str]) -> str | None:
    if not behind:
        return None
    node, why = min(behind.items())
    return f"{fold(behind)} stays out of service until an apply has brought it in sync ({node}: {why})"


def why_too_many(
    workspace: Workspace,
    scheduler: Scheduler,
    states: Mapping[str, NodeState],
    more: Collection[str],
    besides: Collection[str] = (),
) -> str | None:
    """Returns why `more` nodes cannot be quarantined, if that would exceed the limit.

    Many faults at once are more likely a wrong profile or a dead management network than broken servers.
    """
    already = {
        node
        for node in quarantined(workspace, QuarantineReason.FAULT, QuarantineReason.TEST)
        if node in states and is_quarantined(states[node])
    }
    total, limit = len(already.difference(besides).union(more)), most_left_out(workspace, len(scheduler.nodes))
    if not more or total <= limit:
        return None
    return (
        f"{fold(more)} stays in service: that would make {count_of(total, 'node')} out for faults, and the limit is "
        f"{limit}. If the faults are real, raise `max_left_out` in rollout.yaml"
    )


def apply_quarantine(workspace: Workspace, decided: Quarantine) -> Quarantine:
    """Drains and returns the nodes as decided. Returns what was seen to happen."""
    done = Quarantine(trouble=decided.trouble)
    if not decided or not (scheduler := workspace.scheduler()):
        return done
    try:
        taken = quarantine_nodes(workspace, scheduler, QuarantineReason.FAULT, decided.out)
        done = replace(done, out={node: decided.out[node] for node in taken})
        behind = not_in_sync(workspace, decided.back)
        back = end_quarantine(workspace, scheduler, [node for node in decided.back if node not in behind])
        return replace(done, back=back, trouble=join_problems(done.trouble, describe_not_in_sync(behind)))
    except SchedulerError as error:
        return replace(done, trouble=f"{fold({*decided.out, *decided.back} - set(done.out))}: {error}")


def quarantine_nodes(
    workspace: Workspace,
    scheduler: Scheduler,
    why: QuarantineReason,
    details: Mapping[str, str],
    *,
    take_over: bool = False,
) -> list[str]:
    """Drains the nodes, and returns those that it drained. One that somebody else has drained needs `take_over`."""
    if not details:
        return []
    with workspace.events.activity("scheduler", details, "drain"):
        states = states_of(scheduler, details)
        theirs = {node: state.reason for node, state in states.items() if state.reason and not is_quarantined(state)}
        nodes = [node for node in states if take_over or node not in theirs]
        workspace.store.set_notes(TOPIC, dict.fromkeys(nodes, why.value))
        workspace.events.changing("drain", nodes)
        reasons = {
            node: workspace.references.redact(
                f"{why}: {details[node]}" + (f" (before: {theirs[node]})" if node in theirs else "")
            )
            for node in nodes
        }
        states = drain(scheduler, reasons, scheduler.states)
        if in_service := [node for node in nodes if node in states and not states[node].reason]:
            raise SchedulerError(f"{fold(in_service)} does not read as drained")
    return nodes


def end_quarantine(workspace: Workspace, scheduler: Scheduler, nodes: Collection[str]) -> list[str]:
    """Undrains those of the nodes that are still drained for a quarantine, and returns them."""
    if not nodes:
        return []
    with workspace.events.activity("scheduler", nodes, "return"):
        states = scheduler.states()
        ours = [node for node in nodes if node in states and is_quarantined(states[node])]
        scheduler.undrain(ours)
        if still_out := drain_reasons(scheduler.states(), ours):
            raise SchedulerError(f"{fold(still_out)} is still out of service ({next(iter(still_out.values()))})")
    workspace.store.set_notes(TOPIC, dict.fromkeys(nodes))
    return ours


def most_left_out(workspace: Workspace, whole: int) -> int:
    """Returns how many of `whole` nodes may be left out or quarantined."""
    stated = workspace.site.rollout.max_left_out
    return stated.at_most(whole) if stated else max(_LEFT_OUT_ALWAYS, _LEFT_OUT_SHARE.at_most(whole))
