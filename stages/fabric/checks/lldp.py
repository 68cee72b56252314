"""From switches' LLDP tables to cables. A table keeps a neighbour for a while after its cable has been moved."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from lifecycle.stages.fabric.checks.cables import Cable, Sighting
from lifecycle.stages.fabric.checks.identify import Certainty, Directory, Identity, Plug
from lifecycle.stages.fabric.checks.nics import Nic
from lifecycle.stages.fabric.driver import Neighbour, PortState

# LLDP's usual hold time. Of two neighbours that were both first heard before that, neither is stale.
_HOLD_SECONDS = 120
# Ages come in whole seconds, from switches that are not read at the same moment.
_SAME_TIME_SECONDS = 1


@dataclass
class _Claim:
    near: Plug
    far: Identity
    age: float | None
    is_alone: bool = False
    """Whether its port has no other neighbour."""
    ends: Cable = field(init=False)

    def __post_init__(self) -> None:
        self.ends = frozenset((self.near, self.far.plug) if self.far.certainty is Certainty.PORT else (self.near,))

    def outdates(self, other: "_Claim") -> bool:
        if self.age is not None and other.age is not None and abs(self.age - other.age) > _SAME_TIME_SECONDS:
            return self.age < other.age
        # Without ages, only a neighbour that is known to be somewhere else is stale.
        return self.is_alone and not other.is_alone and other.far.plug in self.ends


def sighting_of(
    directory: Directory,
    ports: Mapping[str, Mapping[str, PortState]],
    neighbours: Mapping[str, Mapping[str, Sequence[Neighbour]]],
    nics: Mapping[str, Sequence[Nic]],
) -> Sighting:
    seen = Sighting(switches=ports.keys() & neighbours.keys())
    seen.is_up = {Plug(name, port): each.is_up for name in seen.switches for port, each in ports[name].items()}
    down = {plug for plug, is_up in seen.is_up.items() if not is_up} | _note_nics(seen, directory, nics)
    claims: list[_Claim] = []
    for switch in (name for name in neighbours if name in seen.switches):
        for port, heard in neighbours[switch].items():
            near = Plug(switch, port)
            its = [_Claim(near, directory.identify(each.device, each.port), each.age_seconds) for each in heard]
            claims += _of_one_port(directory, [each for each in its if down.isdisjoint(each.ends)])
    current = _without_outdated(claims)
    by_end: dict[Plug, list[_Claim]] = {}
    for claim in current:
        for end in claim.ends:
            by_end.setdefault(end, []).append(claim)
    for claim in current:
        if contested := [end for end in sorted(claim.ends) if not all(_agree(claim, each) for each in by_end[end])]:
            end = contested[0]
            others = sorted({str(each.far.plug if each.near == end else each.near) for each in by_end[end]})
            seen.doubts[claim.near] = f"LLDP has {end} on {' and on '.join(others)}, and does not tell which is stale"
        else:
            seen.cables.append((claim.near, claim.far))
    return seen


def _note_nics(seen: Sighting, directory: Directory, nics: Mapping[str, Sequence[Nic]]) -> set[Plug]:
    """Returns those without a link."""
    down = set()
    for node, its in nics.items():
        for nic in its:
            plug = Plug(node, directory.port(node, nic.names[0]))
            if not nic.is_enabled:
                seen.remarks[plug] = "is set down on the node"
            elif nic.has_carrier:
                seen.remarks[plug] = "has a link to somewhere else"
            if nic.has_carrier is False:
                down.add(plug)
    return down


def _of_one_port(directory: Directory, claims: list[_Claim]) -> list[_Claim]:
    """A NIC's firmware, a BMC or a guest may speak beside the host. Only a new one may have taken the host's place."""
    if len(claims) > 1 and (planned := [each for each in claims if directory.is_planned(each.far.plug)]):
        newest = min(each.age or 0 for each in planned)

        def may_have_replaced(claim: _Claim) -> bool:
            if claim.age is None:
                return claim.far.certainty is not Certainty.NAMELESS
            return claim.age < min(newest + _SAME_TIME_SECONDS, _HOLD_SECONDS)

        hosts = {each.far.plug.device for each in planned}
        strangers = (each for each in claims if each not in planned)
        strangers = (
            each for each in strangers if each.far.certainty is Certainty.PORT or each.far.plug.device not in hosts
        )
        claims = planned + list(filter(may_have_replaced, strangers))
    for claim in claims:
        claim.is_alone = len({each.far for each in claims}) == 1
    return claims


def _without_outdated(claims: list[_Claim]) -> list[_Claim]:
    """A port holds one cable. The newest claims go first, so that one which is itself stale displaces none."""
    kept: list[_Claim] = []
    by_end: dict[Plug, list[_Claim]] = {}
    for claim in sorted(claims, key=lambda each: (each.age or 0, not each.is_alone)):
        rivals = (each for end in claim.ends for each in by_end.get(end, ()) if not _agree(each, claim))
        if not any(rival.outdates(claim) for rival in rivals):
            kept.append(claim)
            for end in claim.ends:
                by_end.setdefault(end, []).append(claim)
    # One that came first only for its age may be as old as a rival that is better founded.
    return [
        claim
        for claim in kept
        if not any(
            each.outdates(claim) if not _agree(each, claim) else len(each.ends) > len(claim.ends)
            for end in claim.ends
            for each in by_end[end]
        )
    ]


def _agree(one: _Claim, other: _Claim) -> bool:
    """Also if one end of a trunk knows only the other's switch."""
    if len(one.ends) == len(other.ends):
        return one.ends == other.ends and (len(one.ends) == 2 or one.far == other.far)
    vague, exact = sorted((one, other), key=lambda each: len(each.ends))
    return vague.near == exact.far.plug and (
        vague.far.certainty is Certainty.NAMELESS or vague.far.plug.device == exact.near.device
    )
