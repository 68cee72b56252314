"""Reads what switches report, whether or not the site has a fabric.yaml."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from lifecycle.errors import TargetError
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.stage import CheckScope
from lifecycle.stages.fabric.checks.infiniband import discover
from lifecycle.stages.fabric.checks.view import ESTABLISHED, FabricView
from lifecycle.stages.fabric.driver import Driver, PortState
from lifecycle.stages.fabric.platforms import has_driver, with_drivers

_Facts = tuple[dict[str, Any], str | None]
_NOTHING = dict.fromkeys(("version", "ports_up", "ports", "neighbour_count", "neighbours", "bgp_established", "bgp"))


def switch_facts(env: Environment, switches: Sequence[str]) -> dict[str, _Facts]:
    """Returns each switch's facts, and the reason if some could not be read."""
    infiniband = [name for name in switches if env.site.switches[name].is_infiniband]
    platforms = {name: env.site.switches[name].platform for name in switches if name not in infiniband}
    found = with_drivers(env, [name for name, platform in platforms.items() if has_driver(platform)], _of_switch)
    found |= _of_infiniband(env, infiniband) if infiniband else {}
    for name, platform in platforms.items():
        found.setdefault(name, TargetError(f"there is no driver for its platform, {platform}"))
    return {
        name: (dict(_NOTHING), str(facts)) if isinstance(facts, TargetError) else facts for name, facts in found.items()
    }


def _of_switch(driver: Driver) -> _Facts:
    """Returns a switch's facts. If one part cannot be read, such as LLDP, the others are still returned."""
    facts, reasons = _NOTHING | {"version": driver.version()}, []
    parts: dict[str, Callable[[], dict[str, Any]]] = {
        "ports": lambda: _ports(driver.ports()),
        "neighbours": lambda: _neighbours(
            [
                (port, neighbour.device, neighbour.port)
                for port, heard in driver.neighbours().items()
                for neighbour in heard
            ]
        ),
        "bgp": lambda: _sessions(driver.bgp_states()),
    }
    for name, read in parts.items():
        try:
            facts |= read()
        except TargetError as error:
            reasons.append(f"{name}: {error}")
    return facts, "; ".join(reasons) or None


def _of_infiniband(env: Environment, switches: list[str]) -> Mapping[str, _Facts | TargetError]:
    scope = CheckScope([name for name in env.desired["fabric"] if name in switches], is_asked_for=True)
    found = discover(FabricView(env, scope))
    ports: dict[str, dict[str, PortState]] = {name: {} for name in found.cabling.switches}
    heard: dict[str, list[tuple[str, str, str]]] = {name: [] for name in ports}
    for plug, is_up in found.cabling.is_up.items():
        ports[plug.device][plug.port] = PortState(is_up, found.links[plug].gbps if is_up else None)
    for near, far in found.cabling.cables:
        heard[near.device].append((near.port, *far.plug))
    return {
        name: found.missing.get(name) or (_NOTHING | _ports(ports[name]) | _neighbours(heard[name]), None)
        for name in switches
    }


def _ports(states: Mapping[str, PortState]) -> dict[str, Any]:
    return {
        "ports_up": sum(state.is_up for state in states.values()),
        "ports": {port: asdict(state) for port, state in states.items()},
    }


def _neighbours(heard: Sequence[tuple[str, str, str]]) -> dict[str, Any]:
    return {"neighbour_count": len(heard), "neighbours": [f"{port}={device}:{far}" for port, device, far in heard]}


def _sessions(states: dict[str, str]) -> dict[str, Any]:
    return {"bgp_established": sum(state == ESTABLISHED for state in states.values()), "bgp": states}
