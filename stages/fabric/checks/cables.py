"""Compares the observed cables with the plan, and describes each fault for the person at the rack."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from lifecycle.names import count_of, fold
from lifecycle.sdk.stage import Verdict
from lifecycle.stages.fabric.checks.faults import Fault
from lifecycle.stages.fabric.checks.identify import Certainty, Identity, Plug, plug_of
from lifecycle.stages.fabric.intent import Link
from lifecycle.stages.fabric.topology import Topology

Cable = frozenset[Plug]


@dataclass
class ObservedCabling:
    """The cabling that LLDP or ibnetdiscover shows."""

    switches: set[str] = field(default_factory=set)
    """The switches that were read."""
    is_up: dict[Plug, bool] = field(default_factory=dict)
    """Whether each port of those switches is up."""
    cables: list[tuple[Plug, Identity]] = field(default_factory=list)
    """Each switch port, with what it leads to."""
    doubts: dict[Plug, str] = field(default_factory=dict)
    """For some ports, the reason why their far end is not known."""
    remarks: dict[Plug, str] = field(default_factory=dict)
    """What else is known of a node's port that is not where it belongs."""


class Comparison:
    """The differences between the observed and the planned cabling.

    `links` are the cables to check, and `linked` the devices whose ports should be up.
    """

    def __init__(
        self, topology: Topology, links: Sequence[Link], linked: Collection[str], seen: ObservedCabling
    ) -> None:
        self._topology, self._linked, self._seen = topology, linked, seen
        self._plan = {plug_of(near): plug_of(far) for a, b, _ in topology.links for near, far in ((a, b), (b, a))}
        self._nodes = {node for unit in topology.units for node in unit}
        self._switches = {device for device, _ in self._plan} - self._nodes
        self._doubts = dict(seen.doubts)
        self._right: set[Plug] = set()
        self._wrong: dict[Plug, Plug] = {}
        self._named: set[Plug] = set()
        self._unjudged: set[Plug] = set()
        self.faults = [*self._misplaced(self._sort_cables()), *self._missing(links)]

    def summary(self, switch: str) -> str:
        links = self._topology.links_of(switch)
        right = sum(plug_of(link.a) in self._right for link in links)
        absent = {link.b.device for link in links if plug_of(link.a) in self._unjudged}
        return f"{count_of(right, 'cable')} as planned" + (
            f"; none is expected yet to {fold(absent)}" if absent else ""
        )

    def _sort_cables(self) -> list[tuple[Plug, Plug]]:
        """Sorts the cables into right, wrong and doubtful. Returns the wrong ones, each once and in a stable order."""
        wrong: dict[Cable, tuple[Plug, Plug]] = {}
        for near, (far, certainty) in sorted(self._seen.cables):
            planned = self._plan.get(near)
            if certainty is Certainty.PORT and far == planned:
                self._right |= {near, far}
            elif certainty is Certainty.NAMELESS:
                self._doubts[near] = f"{near} leads to {far}, which is not identified, and should lead to {planned}"
            elif certainty is Certainty.DEVICE and planned and far.device == planned.device:
                self._doubts[near] = f"{near} leads to {far}, which may or may not be its {planned.port}"
            elif planned or far in self._plan or self._is_extra_trunk(far):
                wrong.setdefault(frozenset((near, far)), (near, far))
                self._wrong |= {near: far, far: near}
        return list(wrong.values())

    def _is_extra_trunk(self, far: Plug) -> bool:
        """Returns whether an unplanned cable between switches matters.

        A subnet manager routes over every cable, while an Ethernet port that we do not configure carries nothing.
        """
        return self._topology.is_infiniband and far.device in self._switches

    def _misplaced(self, cables: list[tuple[Plug, Plug]]) -> Iterator[Fault]:
        reported: set[Cable] = set()
        for near, far in cables:
            if frozenset((near, far)) in reported:
                continue
            if not (stray := self._stray_end(near, far)):
                yield self._unplanned(near, far)
                continue
            place, home = near if stray == far else far, self._plan[stray]
            text, devices = f"{stray} is on {place}, belongs on {home}", [place.device, home.device, stray.device]
            self._named |= {stray, home}
            if (partner := self._plan.get(place)) and self._wrong.get(partner) == home:
                reported.add(frozenset((partner, home)))
                self._named |= {partner, place}
                one, other = sorted((stray, partner) if stray.device == partner.device else (place, home))
                text = f"swap the cables in {one} and {other}: {text}, and {partner} is on {home}, belongs on {place}"
                devices = [one.device, *devices, partner.device]
            yield Fault(text, devices)

    def _stray_end(self, near: Plug, far: Plug) -> Plug | None:
        """Returns the end that names the cable: a node's, or else the one that is at least on the right switch."""
        if far.device in self._nodes:
            return far if far in self._plan else None
        if far.device not in self._switches:
            return None
        trunk_ends = [
            (self._plan[end].device != other.device, end)
            for end, other in ((near, far), (far, near))
            if end in self._plan and self._plan[end].device in self._switches
        ]
        return min(trunk_ends)[1] if trunk_ends else None

    def _unplanned(self, near: Plug, far: Plug) -> Fault:
        """Returns the fault for a cable that the plan has no other place for."""
        if near not in self._plan:
            near, far = far, near
        if not (planned := self._plan.get(near)):
            one, other = sorted((near, far))
            return Fault(f"the plan has no cable from {one} to {other}", [one.device, other.device])
        self._named |= {near, planned}
        return Fault(f"{far} is on {near}, where {planned} belongs", [near.device, planned.device, far.device])

    def _missing(self, links: Sequence[Link]) -> Iterator[Fault]:
        silent: dict[str, list[str]] = {}
        for link in links:
            ends = home, stray = plug_of(link.a), plug_of(link.b)
            devices = [home.device, stray.device]
            read = [end for end in ends if end.device in self._seen.switches]
            taken = [end for end in ends if end in self._wrong]
            if home in self._right or home in self._named or len(taken) == 2 or not read:
                continue
            if not all(device in self._linked for device in devices):
                self._unjudged.update(ends)
            elif absent := [end for end in read if end not in self._seen.is_up]:
                yield Fault(f"{absent[0].device} has no port {absent[0].port}, for {self._plan[absent[0]]}", devices)
            elif taken:
                lost = self._plan[taken[0]]
                yield Fault(f"{lost} {self._seen.remarks.get(lost, 'is not seen')}, belongs on {taken[0]}", devices)
            elif not all(self._seen.is_up[end] for end in read):
                state = self._seen.remarks.get(stray, "is unplugged or has no link")
                yield Fault(f"{stray} {state}, belongs on {home}", devices)
            elif doubts := [self._doubts[end] for end in ends if end in self._doubts]:
                yield Fault(doubts[0], devices, Verdict.UNKNOWN)
            else:
                silent.setdefault(read[0].device, []).append(self._plan[read[0]].device)
        for switch, others in silent.items():
            text = f"the ports for {fold(others)} are up, but no LLDP is heard on them"
            yield Fault(text, [switch, *others], Verdict.UNKNOWN)
