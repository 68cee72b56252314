"""Unplugs, swaps and restores the cables of a running lab."""

from pathlib import Path
from typing import NamedTuple

from lifecycle.errors import LifecycleError
from lifecycle.host.locking import locked
from lifecycle.lab.launcher import running_lab
from lifecycle.lab.spec import LabSpec, Port
from lifecycle.lab.supervisor_client import ask_supervisor
from lifecycle.site.diagnostics import suggest

_PORTS_PER_ACTION = {"unplug": 1, "swap": 2, "mend": 0}


class Misplaced(NamedTuple):
    """A port that does not hold the planned cable."""

    port: str
    holds: str | None
    """The port whose cable is in it, or None if it is empty."""


def recable(site_root: Path, action: str | None, ports: list[str]) -> list[Misplaced]:
    """Carries out the action, if there is one, and returns the ports that are not cabled as planned."""
    if action is not None and action not in _PORTS_PER_ACTION:
        raise LifecycleError(f"{action!r} is not a cable action. {suggest(action, _PORTS_PER_ACTION)}")
    if len(ports) != _PORTS_PER_ACTION.get(action or "", 0):
        usage = " DEVICE:PORT" * _PORTS_PER_ACTION[action or "mend"]
        raise LifecycleError(f"Write `lifecycle lab cable {action}{usage}`.")
    if len(set(ports)) < len(ports):
        raise LifecycleError(f"{ports[0]} cannot be swapped with itself.")
    folder = running_lab(site_root)
    cabled = {_label(port): port for cable in LabSpec.read(folder.spec).cables for port in cable}
    for port in ports:
        if port not in cabled:
            hint = suggest(port, cabled) if cabled else "Its cables come from fabric.yaml."
            raise LifecycleError(f"The lab has no cable at {port!r}. {hint}")
    with locked(site_root):
        answer = ask_supervisor(folder, "cables", action, [vars(cabled[port]) for port in ports])
    return [Misplaced(_label(Port(**port)), home and _label(Port(**home))) for port, home in answer["misplaced"]]


def _label(port: Port) -> str:
    return f"{port.device}:{port.name}"
