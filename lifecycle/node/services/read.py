"""Reads services."""

import os

from lifecycle.node.reading import Readings, UnreadableError, output_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict


def read_services(keys: "Dict[str, Any]", snapshot: bool) -> Readings:
    if not os.path.isdir("/run/systemd/system"):
        raise UnreadableError("systemd is not running on this node")
    shown = output_of(["systemctl", "show", "--property=LoadState,ActiveState,UnitFileState,Job", "--", *keys])
    units = [dict(line.split("=", 1) for line in block.splitlines()) for block in shown.strip().split("\n\n")]
    if len(units) != len(keys):
        raise UnreadableError("systemctl did not answer for every unit")
    # While a node boots, a unit that is queued to start is neither stopped by hand nor known to be fine.
    if any(unit.get("Job") for unit in units) and _system_state() in ("initializing", "starting", "stopping"):
        units = [{"unreadable": "the node is starting or stopping"} if unit.get("Job") else unit for unit in units]
    return dict(zip(keys, units))


def _system_state() -> str:
    return output_of(["systemctl", "is-system-running"], check=False).strip()
