"""Whether each zone's worker is alive, and takes this checkout's work."""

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
    """With the targets that can be looked at. The findings' targets are zones."""
    zone_of = workspace.zones.zone_of
    one_in = {zone_of[name]: name for name in targets if name in zone_of}
    if has_state:
        answers = workspace.env.call_in_zones(_host, list(one_in.values()), lost=TargetError)
    else:
        answers = dict.fromkeys(one_in.values(), TargetError("no worker has run yet"))
    found, silent = [], set()
    for zone, name in one_in.items():
        if isinstance(answer := answers[name], TargetError):
            remedy = f"Run `lifecycle worker --zone {zone}` near its devices, with this release and these site files."
            found.append(Diagnosis.problem(_CHECK, zone, f"its devices are not looked at, as {answer}", remedy))
            silent.add(zone)
        else:
            found.append(Diagnosis.ok(_CHECK, zone, f"it runs on {answer}, and takes work"))
    return found, [name for name in targets if zone_of.get(name) not in silent]


def _host(_env: ZoneEnvironment, targets: Sequence[str]) -> dict[str, str | TargetError]:
    return dict.fromkeys(targets, socket.gethostname())
