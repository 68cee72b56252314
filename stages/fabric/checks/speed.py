"""Checks that links run at their speed. A link that is down is left to the cabling check."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from lifecycle.errors import TargetError
from lifecycle.names import brief, count_of
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.stage import CheckScope, Finding, Verdict
from lifecycle.stages.fabric.checks.faults import Fault, findings_from, unread
from lifecycle.stages.fabric.checks.identify import Plug, plug_of
from lifecycle.stages.fabric.checks.infiniband import discover
from lifecycle.stages.fabric.checks.view import FabricView, readable
from lifecycle.stages.fabric.intent import Link

_LEAST_PEERS = 3


class _Rate(NamedTuple):
    gbps: float | None
    lanes: str = ""
    """InfiniBand's width and generation."""

    def __str__(self) -> str:
        return f"{self.gbps:g}G" + (f" ({self.lanes})" if self.lanes else "")


def speed(env: Environment, scope: CheckScope) -> list[Finding]:
    """Fails a switch with a link that does not run at the stated speed, or is slower than similar links."""
    view = FabricView(env, scope)
    rates, readings = _of_infiniband(view) if view.topology.is_infiniband else _of_ethernet(view)
    counts = {
        name: Counter(rates[plug] for link in view.topology.links_of(name) if (plug := plug_of(link.a)) in rates)
        for name in view.targets
    }
    dark = [name for name in view.targets if not counts[name] and not isinstance(readings.get(name), TargetError)]
    faults = [*unread(readings), *_faults(view, rates)]
    faults += [Fault("no link is up", [name], Verdict.UNKNOWN) for name in dark if view.should_have_a_link(name)]

    def summary(switch: str) -> str:
        groups = (f"{count_of(count, 'link')} at {rate}" for rate, count in counts[switch].items())
        return ", ".join(groups) or "no link is expected yet"

    return view.mark_partial(findings_from(view.targets, faults, summary))


def _of_ethernet(view: FabricView) -> tuple[dict[Plug, _Rate], Mapping[str, object]]:
    ports = view.ports(view.targets)
    states = ((name, *item) for name, reading in readable(ports).items() for item in reading.states.items())
    return {Plug(name, port): _Rate(state.speed_gbps) for name, port, state in states if state.is_up}, ports


def _of_infiniband(view: FabricView) -> tuple[dict[Plug, _Rate], Mapping[str, TargetError]]:
    found = discover(view)
    rates = {plug: _Rate(link.gbps, f"{link.lanes}x{link.generation}") for plug, link in found.links.items()}
    return rates, found.missing


def _faults(view: FabricView, rates: Mapping[Plug, _Rate]) -> Iterator[Fault]:
    measured: list[tuple[Link, _Rate]] = []
    unreported: dict[str, list[Link]] = {}
    for planned in view.links:
        links = (planned, Link(planned.b, planned.a, planned.rail))
        ends = [(link, rates[plug]) for link in links if (plug := plug_of(link.a)) in rates]
        if known := [end for end in ends if end[1].gbps]:
            measured.append(min(known, key=lambda end: end[1].gbps or 0))
        for link, rate in ends:
            if not rate.gbps:
                unreported.setdefault(link.a.device, []).append(link)
    usual = _usual_rates(measured)
    for link, rate in measured:
        stated, peers = view.topology.speed_of(link), usual[link.a.device, link.rail is None]
        start = f"{plug_of(link.a)} (for {plug_of(link.b)}) runs at {rate}"
        if stated and rate.gbps != stated:
            yield Fault(f"{start}, and should run at {stated:g}G", [link.a.device, link.b.device])
        elif not stated and (rate.gbps or 0) < (peers.gbps or 0):
            yield Fault(f"{start}, while similar links run at {peers}", [link.a.device, link.b.device])
    for switch, silent in unreported.items():
        yield Fault(f"it reports no speed for {brief([link.a.port for link in silent])}", [switch], Verdict.UNKNOWN)


def _usual_rates(measured: list[tuple[Link, _Rate]]) -> dict[tuple[str, bool], _Rate]:
    """Returns each switch's most common speed, for its trunks and for its nodes.

    A switch with few links gets that of the whole fabric.
    """
    own: dict[tuple[str, bool], Counter[_Rate]] = {}
    whole: dict[bool, Counter[_Rate]] = {False: Counter(), True: Counter()}
    for link, rate in measured:
        own.setdefault((link.a.device, link.rail is None), Counter())[rate] += 1
        whole[link.rail is None][rate] += 1

    def commonest(counts: Counter[_Rate]) -> _Rate:
        return max(counts, key=lambda rate: (counts[rate], rate.gbps))

    return {key: commonest(counts if counts.total() >= _LEAST_PEERS else whole[key[1]]) for key, counts in own.items()}
