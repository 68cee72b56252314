"""The checks of error and PFC counters. Only their rise counts, since a total may be years old."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence

from lifecycle.errors import TargetError
from lifecycle.host.waiting import pause
from lifecycle.names import brief, count_of
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.stage import CheckScope, Finding, Verdict
from lifecycle.stages.fabric.checks.faults import Fault, findings_from, unread
from lifecycle.stages.fabric.checks.identify import plug_of
from lifecycle.stages.fabric.checks.view import Look, Ports, readable
from lifecycle.stages.fabric.driver import PortState
from lifecycle.stages.fabric.platforms import platform_named, with_drivers

_Counter = Callable[[PortState], int | None]


def errors(env: Environment, scope: CheckScope) -> list[Finding]:
    look = Look(env, scope)
    return _judge(look, look.targets, lambda state: state.errors, look.settings.max_errors, "errors")


def pauses(env: Environment, scope: CheckScope) -> list[Finding]:
    look = Look(env, scope)
    switches = [name for name in look.targets if platform_named(look.site.switches[name].platform).has_pfc]
    return _judge(look, switches, lambda state: state.pauses, look.settings.max_pauses, "PFC pauses")


def _judge(look: Look, switches: Sequence[str], counter: _Counter, most: float, noun: str) -> list[Finding]:
    first = look.ports(switches)
    second = _a_window_later(look, "second", readable(first))
    before, after = readable(first), readable(second)
    rates = {name: _rates(before[name], each, counter) for name, each in after.items()}
    # A counter that has wrapped cannot be told from one that was cleared, so neither is guessed at.
    again = {name: after[name] for name, its in rates.items() if any((each or 0) < 0 for each in its.values())}
    third = _a_window_later(look, "third", again)
    for name, later in readable(third).items():
        for port, rate in _rates(again[name], later, counter).items():
            earlier = rates[name].get(port)
            rates[name][port] = earlier if rate is None else rate if earlier is None else max(earlier, rate)
    watched = {name: _watched(look, name, its) for name, its in rates.items()}

    def summary(switch: str) -> str:
        if not (its := watched[switch]):
            return "no link is expected yet"
        return f"at most {_text(max(each or 0 for each in its.values()))} {noun}/s on {count_of(len(its), 'port')}"

    faults = [fault for name, its in watched.items() for fault in _faults(look, name, its, most, noun)]
    return look.marking_partial(
        findings_from(switches, [*unread(first), *unread(second), *unread(third), *faults], summary)
    )


def _a_window_later(look: Look, which: str, earlier: Mapping[str, Ports]) -> dict[str, Ports | TargetError]:
    def read(switches: list[str]) -> dict[str, Ports | TargetError]:
        pause(max(earlier[name].read_at for name in switches) + look.settings.window - time.monotonic())
        return with_drivers(look.env, switches, look.read_ports)

    return look.once(f"{which} ports", earlier, read)


def _rates(before: Ports, after: Ports, counter: _Counter) -> dict[str, float | None]:
    """For ports that were up at either time, or that counted. None if unreported, and negative if started again."""
    rates: dict[str, float | None] = {}
    for port, now in after.states.items():
        then = before.states.get(port, PortState(is_up=False))
        old, new = counter(then), counter(now)
        rate = None if old is None or new is None else (new - old) / (after.read_at - before.read_at)
        if then.is_up or now.is_up or rate:
            rates[port] = rate
    return rates


def _watched(look: Look, switch: str, rates: dict[str, float | None]) -> dict[str, float | None]:
    """The planned ports. Without a plan, those that have such a counter, or all if none has."""
    if links := look.topology.links_of(switch):
        return {link.a.port: rates[link.a.port] for link in links if link.a.port in rates}
    return {port: rate for port, rate in rates.items() if rate is not None} or rates


def _faults(look: Look, switch: str, rates: Mapping[str, float | None], most: float, noun: str) -> Iterator[Fault]:
    far_ends = {link.a.port: f" (for {plug_of(link.b)})" for link in look.topology.links_of(switch)}
    over = sorted(((rate, port) for port, rate in rates.items() if rate is not None and rate > most), reverse=True)
    if over:
        listed = ", ".join(f"{_text(rate)} on {port}{far_ends.get(port, '')}" for rate, port in over)
        yield Fault(f"more than {_text(most)} {noun}/s: {listed}", [switch])
    if unreported := [port for port, rate in rates.items() if rate is None]:
        yield Fault(f"it reports no count of {noun} for {brief(unreported)}", [switch], Verdict.UNKNOWN)
    if unsteady := [port for port, rate in rates.items() if rate is not None and rate < 0]:
        yield Fault(f"the count of {noun} keeps starting again on {brief(unsteady)}", [switch], Verdict.UNKNOWN)
    if not rates and look.should_have_a_link(switch):
        yield Fault("no link is up", [switch], Verdict.UNKNOWN)


def _text(rate: float) -> str:
    return f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}"
