"""Moves traffic off a switch with EOS's maintenance mode, which marks its routes with the community GSHUT.

The unit is our own, so that a person's maintenance is never ended, and so that no port is shut.
"""

from collections.abc import Iterable

from lifecycle.stages.fabric.vendor_config.tree import Tree

_GROUP, _UNIT = "group bgp lifecycle", "unit lifecycle"


def is_diverted(running: Tree) -> bool:
    return _UNIT in running.get("maintenance", {})


def without_diversion(running: Tree) -> Tree:
    """Returns the config without our unit and its group. The section that held the unit can stay behind, empty."""
    units = {line: under for line, under in running.get("maintenance", {}).items() if line != _UNIT}
    rest = {line: under for line, under in running.items() if line not in (_GROUP, "maintenance")}
    return rest | ({"maintenance": units} if units else {})


def entering(peers: Iterable[str]) -> list[str]:
    """Returns the commands that divert traffic from these BGP peers."""
    group = [_GROUP, *(f"neighbor {peer}" for peer in peers), "exit"]
    return [*group, "maintenance", _UNIT, _GROUP, "quiesce", "exit", "exit"]


def leaving(running: Tree) -> list[str]:
    """Returns the commands that end our diversion, or none if there is none."""
    unit = ["maintenance", _UNIT, "no quiesce", "exit", f"no {_UNIT}", "exit"] if is_diverted(running) else []
    return [*unit, f"no {_GROUP}"] if _GROUP in running else unit
