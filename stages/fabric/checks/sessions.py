"""Checks the BGP sessions."""

from collections.abc import Iterable, Mapping

from lifecycle.errors import TargetError
from lifecycle.names import brief, count_of, fold
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.findings import as_findings, finding
from lifecycle.sdk.stage import CheckScope, Finding
from lifecycle.stages.fabric.checks.view import ESTABLISHED, FabricView, peer_of


def bgp(env: Environment, scope: CheckScope) -> list[Finding]:
    """Fails a switch on which an expected BGP session is down."""
    view = FabricView(env, scope)
    judge = _as_planned if "routing" in view.fabric.manage else _as_before

    def findings() -> list[Finding]:
        readings = view.sessions(view.targets).items()
        return as_findings(
            {
                name: states if isinstance(states, TargetError) else judge(view, name, states)
                for name, states in readings
            }
        )

    return view.until_converged(findings)


def _as_planned(view: FabricView, switch: str, states: Mapping[str, str]) -> Finding:
    """Fails unless sessions are up to every configured peer, and wherever they were up before the change."""
    before, trunks = view.sessions_before.get(switch, ()), view.trunks(switch)
    due = [link for link in trunks if link.b.device in view.routers or peer_of(link) in before]
    down = [
        f"the session to {link.b.device} on {link.a.port} is {states.get(peer_of(link), 'not configured')}"
        for link in due
        if states.get(peer_of(link)) != ESTABLISHED
    ]
    planned = set(map(peer_of, trunks))
    # One that is no longer configured was removed by the plan.
    down += _lost(states, (peer for peer in before if peer in states and peer not in planned))
    if before and trunks and not down and ESTABLISHED not in states.values():
        down.append(
            f"it had {count_of(len(before), 'session')} before the change, and has none. A running fabric cannot be "
            "renumbered switch by switch: state its addresses, or remove its BGP neighbours first"
        )
    absent = {link.b.device for link in trunks} - {link.b.device for link in due}
    summary = f"{count_of(len(due), 'session')} established"
    return finding(switch, down, summary + (f"; none is expected yet to {fold(absent)}" if absent else ""))


def _as_before(view: FabricView, switch: str, states: Mapping[str, str]) -> Finding:
    """Checks routing that we do not manage, whose sessions we cannot know.

    A change must lose no session, and at least one must be up.
    """
    down = [peer for peer, state in states.items() if state != ESTABLISHED]
    if switch in view.sessions_before:
        problems = _lost(states, view.sessions_before[switch])
    else:
        problems = ["none of its sessions is established"] if down and len(down) == len(states) else []
    summary = f"{count_of(len(states) - len(down), 'session')} established" if states else "it has no BGP sessions"
    return finding(switch, problems, summary + (f"; not handed over, and down: {brief(down)}" if down else ""))


def _lost(states: Mapping[str, str], peers: Iterable[str]) -> list[str]:
    return [
        f"the session to {peer} was established before the change, and is {states.get(peer, 'not configured')}"
        for peer in sorted(peers)
        if states.get(peer) != ESTABLISHED
    ]
