"""The probe's fragment for services."""

import os
from typing import Any, Dict

from lifecycle.kinds.probe import Readings, UnreadableError, output_of


def read_services(keys: Dict[str, Any], snapshot: bool) -> Readings:
    if not os.path.isdir("/run/systemd/system"):
        raise UnreadableError("systemd is not running on this node")
    shown = output_of(["systemctl", "show", "--property=LoadState,ActiveState,UnitFileState", "--", *keys])
    units = [dict(line.split("=", 1) for line in block.splitlines()) for block in shown.strip().split("\n\n")]
    if len(units) != len(keys):
        raise UnreadableError("systemctl did not answer for every unit")
    return dict(zip(keys, units))
