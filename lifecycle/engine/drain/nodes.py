"""Drains nodes with reasons that a scheduler accepts, and reads their states."""

from collections.abc import Callable, Collection, Mapping

from lifecycle.names import fold
from lifecycle.sdk.scheduler import NodeState, Scheduler, SchedulerError

States = dict[str, NodeState]
_LONGEST_REASON = 200


def drain(scheduler: Scheduler, reasons: Mapping[str, str], read_back: Callable[[], States]) -> States:
    """Drains each node with its reason, and returns all nodes' states afterwards. Running jobs go on."""
    by_reason: dict[str, list[str]] = {}
    for node, reason in reasons.items():
        by_reason.setdefault(" ".join(reason.split())[:_LONGEST_REASON], []).append(node)
    for reason, nodes in by_reason.items():
        scheduler.drain(nodes, reason)
    return read_back()


def drain_reasons(states: States, nodes: Collection[str]) -> dict[str, str]:
    """Returns the nodes that are out of service, each with the scheduler's reason."""
    return {node: reason for node in nodes if node in states and (reason := states[node].reason)}


def states_of(scheduler: Scheduler, nodes: Collection[str]) -> States:
    """Returns the states of those nodes that belong to the scheduler.

    Raises SchedulerError for a node that it should know and does not: that may be running jobs under another name.
    """
    states = scheduler.states()
    if unknown := scheduler.expected.intersection(nodes) - states.keys():
        raise SchedulerError(
            f"the scheduler does not know {fold(unknown)}; name its nodes under `scheduler` in site.yaml"
        )
    return {node: states[node] for node in nodes if node in states and node in scheduler.nodes}
