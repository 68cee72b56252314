"""Checks that each zone's worker is alive, and accepts tasks from this release and these site files."""

import socket
from collections.abc import Sequence

from lifecycle.engine.workspace import Workspace
from lifecycle.engine.zones.environment import ZoneEnvironment
from lifecycle.errors import TargetError
from lifecycle.sdk.diagnosis import Diagnosis

_CHECK = "worker"


def check_workers(
    workspace: Workspace, targets: Sequence[str], *, has_state: bool
) -> tuple[list[Diagnosis], list[str]]:
    """Returns a finding for each zone, and the targets that are not behind a worker that is down."""
    zone_of = workspace.zones.zone_of
    device_of_zone = {zone_of[name]: name for name in targets if name in zone_of}
    if has_state:
        answers = workspace.env.call_in_zones(_host, list(device_of_zone.values()), lost=TargetError)
    else:
        answers = dict.fromkeys(device_of_zone.values(), TargetError("no worker has run yet"))
    found, down = [], set()
    for zone, name in device_of_zone.items():
        if isinstance(answer := answers[name], TargetError):
            remedy = f"Run `lifecycle worker --zone {zone}` near its devices, with this release and these site files."
            found.append(Diagnosis.problem(_CHECK, zone, f"its devices are not checked, because {answer}", remedy))
            down.add(zone)
        else:
            found.append(Diagnosis.ok(_CHECK, zone, f"it runs on {answer}, and takes work"))
    return found, [name for name in targets if zone_of.get(name) not in down]


def _host(_env: ZoneEnvironment, targets: Sequence[str]) -> dict[str, str | TargetError]:
    return dict.fromkeys(targets, socket.gethostname())
