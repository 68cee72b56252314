"""Sets a NIC, and installs the unit that does so after a boot or a reload of the driver."""

import contextlib
import json
import os
from typing import Any, Dict, List

from lifecycle.node.atomic import replace_file
from lifecycle.node.changes import NotWrittenError, converge_all, python_for_boot, run_tool
from lifecycle.node.nics.live import nic_differences, set_nic
from lifecycle.node.nics.read import (
    nic_at_boot,
    nic_boot_digest,
    nic_boot_files,
    nic_boot_paths,
    nic_links,
    nic_live,
    nic_mtus_above,
)

UNIT_TEXT = """[Unit]
Description=RoCE settings of {name}
After=network.target openibd.service
Before=slurmd.service kubelet.service

[Service]
Type=oneshot
ExecStart={python} -I -B {program}

[Install]
WantedBy=multi-user.target {device}
"""


def write_nics(items: List[Dict[str, Any]], check: bool) -> List[str]:
    return converge_all(converge, items, check)


def converge(item: Dict[str, Any], check: bool) -> bool:
    name, settings, at_boot = item["name"], item["settings"], item["at_boot"]
    links = nic_links()
    live = nic_live(name, links)
    if live is None and not item["going_back"]:
        raise NotWrittenError("there is no such NIC")
    differing = nic_differences(settings, live) if live else {}
    files = item["boot_files"]
    boot_differs = nic_at_boot(name)["settings"] != at_boot if files is None else nic_boot_files(name) != files
    above = nic_mtus_above(name, links)
    lowered = {link: mtu for link, mtu in item["mtus_above"].items() if above.get(link, mtu) != mtu}
    if not check:
        # The NIC goes first, so that what it rejects is not saved.
        set_nic(name, differing)
        for link, mtu in lowered.items():
            run_tool("ip", "link", "set", "dev", link, "mtu", str(mtu))
        if boot_differs:
            remove_unit(name)
            if files is not None:
                put_back_files(name, files)
            elif at_boot:
                install_unit(name, at_boot, item["at_boot_program"], "traffic_class" in (live or {}))
            if os.path.isdir("/run/systemd/system"):
                run_tool("systemctl", "daemon-reload")
    return boot_differs or bool(differing or lowered)


def remove_unit(name: str) -> None:
    paths = nic_boot_paths(name)
    for path in filter(os.path.lexists, paths.values()):
        os.unlink(path)
    for part in ("settings", "with_device"):
        with contextlib.suppress(OSError):
            os.rmdir(os.path.dirname(paths[part]))


def put_back_files(name: str, files: Dict[str, Any]) -> None:
    """Restores the boot files of a unit that had been edited or disabled."""
    paths = nic_boot_paths(name)
    os.umask(0o022)
    for part in sorted(files, key="settings".__eq__):
        kind, content = files[part]
        os.makedirs(os.path.dirname(paths[part]), exist_ok=True)
        if kind == "link":
            os.symlink(content, paths[part])
        else:
            replace_file(paths[part], content.encode("latin-1"))


def install_unit(name: str, settings: Dict[str, Any], program: str, has_rdma: bool) -> None:
    paths = nic_boot_paths(name)
    os.umask(0o022)
    for path in paths.values():
        os.makedirs(os.path.dirname(path), exist_ok=True)
    device = os.path.basename(os.path.dirname(paths["with_device"]))[: -len(".wants")]
    replace_file(paths["program"], program)
    replace_file(
        paths["unit"], UNIT_TEXT.format(name=name, python=python_for_boot(), program=paths["program"], device=device)
    )
    for link in ("at_boot", "with_device"):
        os.symlink(paths["unit"], paths[link])
    saved = {"settings": settings, "marks_rdma": has_rdma and "traffic_class" in settings}
    replace_file(paths["settings"], json.dumps(dict(saved, digest=nic_boot_digest(name))))
