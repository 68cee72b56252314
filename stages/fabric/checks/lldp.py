"""Turns switches' LLDP tables into cables. A table keeps a neighbour for a while after its cable was moved."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from lifecycle.stages.fabric.checks.cables import Cable, ObservedCabling
from lifecycle.stages.fabric.checks.identify import Certainty, Identity, NameResolver, Plug
from lifecycle.stages.fabric.checks.nics import Nic
from lifecycle.stages.fabric.driver import Neighbour, PortState

# LLDP's usual hold time. Of two neighbours that were both first heard before that, neither is stale.
_HOLD_SECONDS = 120
# Ages come in whole seconds, from switches that are not read at the same moment.
_SAME_TIME_SECONDS = 1


@dataclass
class _Entry:
    """One entry of an LLDP table, which may be stale."""

    near: Plug
    far: Identity
    age: float | None
    is_alone: bool = False
    """Whether its port has no other neighbour."""
    ends: Cable = field(init=False)

    def __post_init__(self) -> None:
        self.ends = frozenset((self.near, self.far.plug) if self.far.certainty is Certainty.PORT else (self.near,))

    def outdates(self, other: "_Entry") -> bool:
        """Returns whether this entry shows that a conflicting one is stale."""
        if self.age is not None and other.age is not None and abs(self.age - other.age) > _SAME_TIME_SECONDS:
            return self.age < other.age
        # Without ages, only a neighbour that is known to be somewhere else is stale.
        return self.is_alone and not other.is_alone and other.far.plug in self.ends


def observed_cabling(
    resolver: NameResolver,
    ports: Mapping[str, Mapping[str, PortState]],
    neighbours: Mapping[str, Mapping[str, Sequence[Neighbour]]],
    nics: Mapping[str, Sequence[Nic]],
) -> ObservedCabling:
    """Returns the cabling that the LLDP tables show, without stale entries."""
    seen = ObservedCabling(switches=ports.keys() & neighbours.keys())
    seen.is_up = {Plug(name, port): state.is_up for name in seen.switches for port, state in ports[name].items()}
    down = {plug for plug, is_up in seen.is_up.items() if not is_up} | _note_nics(seen, resolver, nics)
    entries: list[_Entry] = []
    for switch in (name for name in neighbours if name in seen.switches):
        for port, heard in neighbours[switch].items():
            near = Plug(switch, port)
            on_port = [
                _Entry(near, resolver.identify(neighbour.device, neighbour.port), neighbour.age_seconds)
                for neighbour in heard
            ]
            entries += _of_one_port(resolver, [entry for entry in on_port if down.isdisjoint(entry.ends)])
    current = _without_outdated(entries)
    by_end: dict[Plug, list[_Entry]] = {}
    for entry in current:
        for end in entry.ends:
            by_end.setdefault(end, []).append(entry)
    for entry in current:
        if contested := [end for end in sorted(entry.ends) if not all(_agree(entry, other) for other in by_end[end])]:
            end = contested[0]
            others = sorted({str(other.far.plug if other.near == end else other.near) for other in by_end[end]})
            seen.doubts[entry.near] = f"LLDP has {end} on {' and on '.join(others)}, and does not tell which is stale"
        else:
            seen.cables.append((entry.near, entry.far))
    return seen


def _note_nics(seen: ObservedCabling, resolver: NameResolver, nics: Mapping[str, Sequence[Nic]]) -> set[Plug]:
    """Adds remarks on the nodes' NICs to `seen`, and returns the NICs that have no link."""
    down = set()
    for node, node_nics in nics.items():
        for nic in node_nics:
            plug = Plug(node, resolver.port(node, nic.names[0]))
            if not nic.is_enabled:
                seen.remarks[plug] = "is set down on the node"
            elif nic.has_carrier:
                seen.remarks[plug] = "has a link to somewhere else"
            if nic.has_carrier is False:
                down.add(plug)
    return down


def _of_one_port(resolver: NameResolver, entries: list[_Entry]) -> list[_Entry]:
    """Returns the entries of one port that count.

    A NIC's firmware, a BMC or a guest may send LLDP beside the host, and only a new sender may have replaced it.
    """
    if len(entries) > 1 and (planned := [entry for entry in entries if resolver.is_planned(entry.far.plug)]):
        newest = min(entry.age or 0 for entry in planned)

        def may_have_replaced(entry: _Entry) -> bool:
            if entry.age is None:
                return entry.far.certainty is not Certainty.NAMELESS
            return entry.age < min(newest + _SAME_TIME_SECONDS, _HOLD_SECONDS)

        hosts = {entry.far.plug.device for entry in planned}
        strangers = (entry for entry in entries if entry not in planned)
        strangers = (
            entry for entry in strangers if entry.far.certainty is Certainty.PORT or entry.far.plug.device not in hosts
        )
        entries = planned + list(filter(may_have_replaced, strangers))
    for entry in entries:
        entry.is_alone = len({entry.far for entry in entries}) == 1
    return entries


def _without_outdated(entries: list[_Entry]) -> list[_Entry]:
    """Returns the entries that no newer one contradicts.

    The newest are handled first, so that a stale entry displaces none.
    """
    kept: list[_Entry] = []
    by_end: dict[Plug, list[_Entry]] = {}
    for entry in sorted(entries, key=lambda entry: (entry.age or 0, not entry.is_alone)):
        rivals = (other for end in entry.ends for other in by_end.get(end, ()) if not _agree(other, entry))
        if not any(rival.outdates(entry) for rival in rivals):
            kept.append(entry)
            for end in entry.ends:
                by_end.setdefault(end, []).append(entry)
    # An entry that sorted first may be about as old as a conflicting one with better evidence.
    return [
        entry
        for entry in kept
        if not any(
            other.outdates(entry) if not _agree(other, entry) else len(other.ends) > len(entry.ends)
            for end in entry.ends
            for other in by_end[end]
        )
    ]


def _agree(one: _Entry, other: _Entry) -> bool:
    """Returns whether two entries describe the same cable, even if one knows only the switch at its far end."""
    if len(one.ends) == len(other.ends):
        return one.ends == other.ends and (len(one.ends) == 2 or one.far == other.far)
    vague, exact = sorted((one, other), key=lambda entry: len(entry.ends))
    return vague.near == exact.far.plug and (
        vague.far.certainty is Certainty.NAMELESS or vague.far.plug.device == exact.near.device
    )
