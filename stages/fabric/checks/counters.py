"""Checks the error and PFC counters. Only their rise counts, since a total may be years old."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence

from lifecycle.errors import TargetError
from lifecycle.host.waiting import pause
from lifecycle.names import brief, count_of
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.stage import CheckScope, Finding, Verdict
from lifecycle.stages.fabric.checks.faults import Fault, findings_from, unread
from lifecycle.stages.fabric.checks.identify import plug_of
from lifecycle.stages.fabric.checks.view import FabricView, Ports, readable
from lifecycle.stages.fabric.driver import PortState
from lifecycle.stages.fabric.platforms import platform_named, with_drivers

_Counter = Callable[[PortState], int | None]


def errors(env: Environment, scope: CheckScope) -> list[Finding]:
    """Fails a switch on which a port's errors rise faster than `checks.max_errors`."""
    view = FabricView(env, scope)
    return _judge(view, view.targets, lambda state: state.errors, view.settings.max_errors, "errors")


def pauses(env: Environment, scope: CheckScope) -> list[Finding]:
    """Fails a switch on which a port's PFC pauses rise faster than `checks.max_pauses`."""
    view = FabricView(env, scope)
    switches = [name for name in view.targets if platform_named(view.site.switches[name].platform).has_pfc]
    return _judge(view, switches, lambda state: state.pauses, view.settings.max_pauses, "PFC pauses")


def _judge(view: FabricView, switches: Sequence[str], counter: _Counter, most: float, noun: str) -> list[Finding]:
    """Returns a finding for each switch, which fails if a port's counter rises by more than `most` a second."""
    first = view.ports(switches)
    second = _read_after_a_window(view, "second", readable(first))
    before, after = readable(first), readable(second)
    rates = {name: _rates(before[name], reading, counter) for name, reading in after.items()}
    # A counter that has wrapped cannot be told from one that was cleared, so neither is guessed at.
    again = {
        name: after[name] for name, port_rates in rates.items() if any((rate or 0) < 0 for rate in port_rates.values())
    }
    third = _read_after_a_window(view, "third", again)
    for name, later in readable(third).items():
        for port, rate in _rates(again[name], later, counter).items():
            earlier = rates[name].get(port)
            rates[name][port] = earlier if rate is None else rate if earlier is None else max(earlier, rate)
    watched = {name: _watched(view, name, port_rates) for name, port_rates in rates.items()}

    def summary(switch: str) -> str:
        if not (port_rates := watched[switch]):
            return "no link is expected yet"
        highest = max(rate or 0 for rate in port_rates.values())
        return f"at most {_text(highest)} {noun}/s on {count_of(len(port_rates), 'port')}"

    faults = [fault for name, port_rates in watched.items() for fault in _faults(view, name, port_rates, most, noun)]
    return view.mark_partial(
        findings_from(switches, [*unread(first), *unread(second), *unread(third), *faults], summary)
    )


def _read_after_a_window(view: FabricView, which: str, earlier: Mapping[str, Ports]) -> dict[str, Ports | TargetError]:
    """Reads the ports again, one `checks.window` after the earlier reading."""

    def read(switches: list[str]) -> dict[str, Ports | TargetError]:
        pause(max(earlier[name].read_at for name in switches) + view.settings.window - time.monotonic())
        return with_drivers(view.env, switches, view.read_ports)

    return view.once(f"{which} ports", earlier, read)


def _rates(before: Ports, after: Ports, counter: _Counter) -> dict[str, float | None]:
    """Returns the counter's rise per second, for ports that were up or that counted.

    It is None if the counter is not reported, and negative if it was reset.
    """
    rates: dict[str, float | None] = {}
    for port, now in after.states.items():
        then = before.states.get(port, PortState(is_up=False))
        old, new = counter(then), counter(now)
        rate = None if old is None or new is None else (new - old) / (after.read_at - before.read_at)
        if then.is_up or now.is_up or rate:
            rates[port] = rate
    return rates


def _watched(view: FabricView, switch: str, rates: dict[str, float | None]) -> dict[str, float | None]:
    """Returns the rates of the planned ports.

    Without a plan, it returns those that have the counter, or all if none has.
    """
    if links := view.topology.links_of(switch):
        return {link.a.port: rates[link.a.port] for link in links if link.a.port in rates}
    return {port: rate for port, rate in rates.items() if rate is not None} or rates


def _faults(
    view: FabricView, switch: str, rates: Mapping[str, float | None], most: float, noun: str
) -> Iterator[Fault]:
    far_ends = {link.a.port: f" (for {plug_of(link.b)})" for link in view.topology.links_of(switch)}
    over = sorted(((rate, port) for port, rate in rates.items() if rate is not None and rate > most), reverse=True)
    if over:
        listed = ", ".join(f"{_text(rate)} on {port}{far_ends.get(port, '')}" for rate, port in over)
        yield Fault(f"more than {_text(most)} {noun}/s: {listed}", [switch])
    if unreported := [port for port, rate in rates.items() if rate is None]:
        yield Fault(f"it reports no count of {noun} for {brief(unreported)}", [switch], Verdict.UNKNOWN)
    if unsteady := [port for port, rate in rates.items() if rate is not None and rate < 0]:
        yield Fault(f"the count of {noun} keeps being reset on {brief(unsteady)}", [switch], Verdict.UNKNOWN)
    if not rates and view.should_have_a_link(switch):
        yield Fault("no link is up", [switch], Verdict.UNKNOWN)


def _text(rate: float) -> str:
    return f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}"
