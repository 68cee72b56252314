"""Injects faults into the servers of a running lab, clears them, and swaps parts.

Each change returns once the node and its BMC both see it.
"""

import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from lifecycle.errors import LifecycleError
from lifecycle.host.locking import locked
from lifecycle.lab import credentials, factory, faults
from lifecycle.lab.launcher import is_running, running_lab
from lifecycle.lab.layout import LabFolder
from lifecycle.lab.spec import Hardware, LabSpec, Node
from lifecycle.lab.supervisor_client import ask_supervisor
from lifecycle.site.diagnostics import suggest

_SERIALS: dict[str, Callable[[Hardware], str | None]] = {
    "server": lambda hardware: hardware.serial,
    "gpu-tray": lambda hardware: hardware.tray_serial,
    "disk": lambda hardware: hardware.drives[-1].serial if len(hardware.drives) > 1 else None,
}


def injected(site_root: Path, name: str | None) -> dict[str, list[faults.Injected]]:
    """Returns the faults of one node, or of all nodes if `name` is None."""
    folder = LabFolder.of_site(site_root)
    if name is not None:
        nodes: tuple[Node, ...] = (_node(running_lab(site_root), name),)
    else:
        nodes = LabSpec.read(folder.spec).nodes if is_running(folder) else ()
    return {
        node.name: list(faults.faults_in(_read(folder.hardware(node.name)), _read(folder.healthy_hardware(node.name))))
        for node in nodes
    }


def inject(site_root: Path, name: str, fault: str, slot: int | None, code: int | None) -> None:
    """Gives a node a fault. Raises LifecycleError if it cannot have that one."""
    with _locked_node(site_root, name, f"inject {fault!r} on") as (folder, node):
        is_on = _request(folder, "refresh", name)
        with locked(folder.machine(name)):
            hardware, healthy = _read(folder.hardware(name)), _read(folder.healthy_hardware(name))
            broken = faults.with_fault(hardware, healthy, fault, slot, code)
            if fault in faults.BMC_FAULTS and not node.bmc:
                raise LifecycleError("site.yaml gives the node no `bmc`.")
            if faults.FAULTS[fault].ends_at_boot and not is_on:
                raise LifecycleError("the node is off, and its boot would end this fault. Power it on first.")
            broken.write(folder.hardware(name))
        _request(folder, "refresh", name)


def clear_faults(site_root: Path, name: str) -> None:
    with _locked_node(site_root, name, "clear the faults of") as (folder, _):
        with locked(folder.machine(name)):
            _read(folder.healthy_hardware(name)).write(folder.hardware(name))
        _request(folder, "refresh", name)


def swap(site_root: Path, name: str, part: str) -> tuple[str | None, str | None]:
    """Replaces a part with a new one, and returns the serials of the old and the new part."""
    with _locked_node(site_root, name, f"swap {part!r} on") as (folder, node):
        if part not in _SERIALS:
            raise LifecycleError(f"there is no such part. {suggest(part, _SERIALS)}")
        with locked(folder.machine(name)):
            old = _read(folder.healthy_hardware(name))
            if not _SERIALS[part](old):
                raise LifecycleError(f"the node has no {'data drive' if part == 'disk' else 'GPU tray'}.")
            spare = factory.with_serials(old, uuid.uuid4())
            for file in (folder.hardware(name), folder.healthy_hardware(name)):
                _with_part_of(spare, part, _read(file)).write(file)
        if part == "server":
            credentials.renew(folder, node)
        _request(folder, "replace" if part == "server" else "refresh", name)
        return _SERIALS[part](old), _SERIALS[part](spare)


def boot_from_stick(site_root: Path, name: str) -> None:
    """Boots a node once from a USB stick with the deploy image, and returns when that answers."""
    with _locked_node(site_root, name, "boot a USB stick on") as (folder, _):
        _request(folder, "usb", name)


def _with_part_of(spare: Hardware, part: str, hardware: Hardware) -> Hardware:
    if part == "server":
        return spare
    if part == "disk":
        return replace(hardware, drives=(*hardware.drives[:-1], spare.drives[-1]))
    return replace(
        hardware,
        tray_serial=spare.tray_serial,
        gpus=spare.gpus,
        kernel_log=(),
        nvidia_smi_hangs=False,
        bus_bandwidth=spare.bus_bandwidth,
    )


@contextmanager
def _locked_node(site_root: Path, name: str, action: str) -> Iterator[tuple[LabFolder, Node]]:
    """Locks the lab, yields its folder and the node, and adds the action to any error's message."""
    folder = running_lab(site_root)
    node = _node(folder, name)
    try:
        with locked(site_root):
            yield folder, node
    except LifecycleError as error:
        raise LifecycleError(f"Cannot {action} {name}: {error}") from None


def _node(folder: LabFolder, name: str) -> Node:
    nodes = {node.name: node for node in LabSpec.read(folder.spec).nodes}
    if name not in nodes:
        raise LifecycleError(f"The lab has no node {name!r}. {suggest(name, nodes)}")
    return nodes[name]


def _read(file: Path) -> Hardware:
    try:
        return Hardware.read(file)
    except (ValueError, TypeError, KeyError) as error:
        raise LifecycleError(f"{file} is damaged ({error}). `lifecycle lab fault NODE --clear` restores it.") from None


def _request(folder: LabFolder, action: str, name: str) -> bool:
    """Has the supervisor carry out an action on a server, and returns whether the server is on afterwards."""
    return bool(ask_supervisor(folder, action, name)["powered"])
