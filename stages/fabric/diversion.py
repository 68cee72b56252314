"""Moves traffic off a spine and back, and checks on the leaves that it has moved."""

import contextlib
import logging
from collections.abc import Collection, Mapping

from lifecycle.errors import TargetError
from lifecycle.host.waiting import pause
from lifecycle.log import logged
from lifecycle.names import fold
from lifecycle.sdk.environment import Environment
from lifecycle.stages.fabric.driver import Driver
from lifecycle.stages.fabric.intent import SwitchIntent
from lifecycle.stages.fabric.platforms import with_driver, with_drivers
from lifecycle.stages.fabric.waiting import CONVERGENCE_SECONDS, wait_for_convergence

log = logging.getLogger(__name__)

Flow = tuple[str, str]
"""The traffic from one leaf to another."""

# The loopbacks stand for all routes, and the others may be a moment behind.
SETTLING_SECONDS = 1.0
UNVERIFIED_SECONDS = 10.0


class LastSpineError(TargetError):
    """The spine cannot be diverted, because some traffic has no other path."""


def established(driver: Driver) -> set[str]:
    """Returns the peers whose BGP sessions are up."""
    return {peer for peer, state in driver.bgp_states().items() if state == "Established"}


def end_diversion(driver: Driver) -> None:
    with logged(log, driver.name, "end the diversion"):
        driver.end_diversion()


def _in_the_default_vrf(driver: Driver) -> set[str]:
    return {peer for peer in established(driver) if " vrf " not in peer}


class Diversion:
    """Diverts the traffic of one of several spines. Methods raise TargetError for what they cannot do or confirm."""

    def __init__(self, env: Environment, spine: str, intents: Mapping[str, SwitchIntent]) -> None:
        self._env, self._spine, self._intents = env, spine, intents
        self._peers = {far.ip or near.port: far.device for near, far, _ in intents[spine].links}
        held = env.held_targets()
        self._loopbacks = {
            name: intent.routing.loopback
            for name, intent in intents.items()
            if intent.role == "leaf" and intent.routing and name not in held
        }
        self._carried: set[Flow] = set()
        self._reached: set[str] = set()
        self.has_begun = False

    def begin(self, within: float) -> None:
        """Diverts the traffic, and waits until it has left the spine. Does nothing if no traffic can cross it."""
        if not self._intents[self._spine].routing:
            self._note("its routing is not handed over, so traffic is not moved off it")
            return
        before: dict[Flow, set[str]] = {}

        def stranded() -> set[str]:
            before.clear()
            # A leaf without a session sends the spine nothing, and may be dead.
            before.update(self._flows(self._linked_leaves()))
            alone = (flow for flow, spines in before.items() if spines == {self._spine})
            return {flow[0] for flow in alone if all(map(self._has_another_spine, flow))}

        if leaves := wait_for_convergence(stranded, share=1 / 3):
            raise LastSpineError(
                f"it is the last working spine for traffic from {fold(leaves)}. Repair the paths "
                "through another spine first (`lifecycle verify --stage fabric` names them), or `lifecycle hold` "
                "the leaves that may be cut off"
            )
        self._carried = {flow for flow, spines in before.items() if self._spine in spines}
        if not any(before.values()):
            self._begin_unverified(within)
            return
        with contextlib.suppress(TargetError):  # This change may be what gives it the loopback. The gates ping too.
            self._reached = self._answering({leaf for leaf, _ in self._carried})
        movable = {flow for flow, spines in before.items() if spines - {self._spine}}

        def unmoved() -> set[str]:
            now = self._flows({leaf for leaf, _ in movable})
            return {flow[0] for flow in movable if not now[flow] or self._spine in now[flow]}

        with self._env.events.activity("fabric", [self._spine], "move traffic off"):
            self._divert(within)
            with logged(log, self._spine, "wait until the leaves route around it"):
                if late := wait_for_convergence(unmoved):
                    raise TargetError(
                        f"traffic from {fold(late)} does not leave it; leaves must lower the preference of routes "
                        "with the community GRACEFUL_SHUTDOWN"
                    )
            pause(SETTLING_SECONDS)

    def _begin_unverified(self, within: float) -> None:
        """Diverts without checking the routes, on a fabric that uses other addresses than the planned ones.

        There, only sessions can be counted.
        """
        sessions = len(with_driver(self._env, self._spine, _in_the_default_vrf))
        if sessions < 2 or len(self._loopbacks) < 2:
            return
        others = [name for name, intent in self._intents.items() if intent.role == "spine" and name != self._spine]
        answers = with_drivers(self._env, others, _in_the_default_vrf).values()
        if not any(isinstance(peers, set) and len(peers) >= min(sessions, len(self._loopbacks)) for peers in answers):
            raise LastSpineError("it is the last working spine, since no other has as many BGP sessions up")
        self._note("the leaves have no routes to their planned loopbacks, so traffic cannot be seen to leave it")
        with self._env.events.activity("fabric", [self._spine], "move traffic off"):
            self._divert(within)
            pause(UNVERIFIED_SECONDS)

    def wait_until_healthy(self) -> None:
        """Raises unless the spine's sessions and pings are back, so that a broken spine gets no traffic."""
        leaves = {leaf for flow in self._carried for leaf in flow}
        with logged(log, self._spine, "wait until its BGP sessions are up and the leaves answer its pings"):
            if down := wait_for_convergence(lambda: leaves - self._linked_leaves()):
                raise TargetError(f"its BGP sessions to {fold(down)} did not come back after the change")
            if lost := wait_for_convergence(lambda: self._reached - self._answering(self._reached)):
                raise TargetError(f"it no longer reaches {fold(lost)}")

    def end(self) -> None:
        with_driver(self._env, self._spine, end_diversion)

    def wait_for_traffic(self, *, as_before: bool) -> None:
        """Waits until traffic crosses the spine again.

        With `as_before`, that is the traffic that it carried before. Otherwise it is that between all leaves to which
        it has a session.
        """
        with self._env.events.activity("fabric", [self._spine], "give traffic back"):
            leaves = {leaf for leaf, _ in self._carried} if as_before else self._linked_leaves()

            def missing() -> set[str]:
                now = self._flows(leaves)
                due = self._carried if as_before else {flow for flow in now if flow[1] in leaves and now[flow]}
                return {flow[0] for flow in due if self._spine not in now[flow]}

            with logged(log, self._spine, "wait until the leaves route through it again"):
                if late := wait_for_convergence(missing):
                    raise TargetError(f"traffic from {fold(late)} has not come back to it")

    def _divert(self, within: float) -> None:
        def divert(driver: Driver) -> None:
            seconds = min(within + CONVERGENCE_SECONDS, driver.longest_timer)
            with logged(log, driver.name, f"divert its traffic, for {seconds:g} s at most"):
                driver.divert(seconds)

        self.has_begun = True
        with_driver(self._env, self._spine, divert)

    def _has_another_spine(self, leaf: str) -> bool:
        """Returns whether the plan cables the leaf to another spine. If not, its nodes have been drained."""
        return any(far.device != self._spine for _, far, rail in self._intents[leaf].links if rail is None)

    def _note(self, text: str) -> None:
        self._env.events.note("fabric", self._spine, text)

    def _linked_leaves(self) -> set[str]:
        """Returns the leaves to which the spine has a BGP session up."""
        peers = with_driver(self._env, self._spine, established)
        return {leaf for peer, leaf in self._peers.items() if peer in peers and leaf in self._loopbacks}

    def _answering(self, leaves: Collection[str]) -> set[str]:
        """Returns the leaves whose loopbacks answer the spine's ping."""
        routing, names = self._intents[self._spine].routing, {self._loopbacks[leaf]: leaf for leaf in leaves}
        if not (routing and names):
            return set()
        answered = with_driver(self._env, self._spine, lambda driver: driver.reaches(names, routing.loopback))
        return {names[address] for address in answered}

    def _flows(self, leaves: Collection[str]) -> dict[Flow, set[str]]:
        """Returns the spines that traffic takes from each of these leaves to every other."""

        def flows_from(driver: Driver) -> dict[Flow, set[str]]:
            trunks = [link for link in self._intents[driver.name].links if link.rail is None]
            spines = {hop: far.device for near, far, _ in trunks for hop in (near.port, far.ip)}
            others = {ip: name for name, ip in self._loopbacks.items() if name != driver.name}
            paths = driver.paths(others)
            return {
                (driver.name, name): {spines[hop] for hop in paths.get(ip, ()) if hop in spines}
                for ip, name in others.items()
            }

        flows: dict[Flow, set[str]] = {}
        for leaf, seen in with_drivers(self._env, sorted(leaves), flows_from).items():
            if isinstance(seen, TargetError):
                raise TargetError(
                    f"cannot see where {leaf} sends its traffic ({seen}); put that leaf on hold to go on without it"
                )
            flows |= seen
        return flows
