"""Finds the one disk that some hints describe."""

import json
import os
import shutil
from fnmatch import fnmatchcase
from typing import Any, Dict, List, NamedTuple

from lifecycle.node.commands import run_to_end
from lifecycle.node.slots.disk import run

GIB = 2**30


class Drive(NamedTuple):
    path: str
    serial: str
    model: str
    size: int
    is_removable: bool

    def __str__(self) -> str:
        return f"{self.path} ({self.model or 'no model'}, serial {self.serial or 'none'}, {self.size / GIB:.1f} GiB)"


def list_drives() -> List[Drive]:
    columns = "NAME,TYPE,SIZE,MODEL,SERIAL,RO,RM,TRAN"
    listing = run("lsblk", "--json", "--bytes", "--nodeps", "--paths", "--output", columns)
    return drives_in(listing.decode(errors="replace"))


def drives_in(listing: str) -> List[Drive]:
    """Returns the writable disks in the output of lsblk. Before util-linux 2.33, numbers and flags are strings."""
    return [
        Drive(
            device["name"],
            (device["serial"] or "").strip(),
            (device["model"] or "").strip(),
            int(device["size"]),
            bool(int(device["rm"])) or device["tran"] == "usb",
        )
        for device in json.loads(listing or "{}").get("blockdevices", ())
        if device["type"] == "disk"
        and int(device["size"] or 0)
        and not int(device["ro"])
        and "/zram" not in device["name"]
    ]


def meets(drive: Drive, hints: Dict[str, Any]) -> bool:
    # The USB stick with the deploy image must not be chosen because its size fits.
    return (
        (not drive.is_removable or "serial" in hints or "path" in hints)
        and os.path.realpath(hints.get("path", drive.path)) == os.path.realpath(drive.path)
        and hints.get("serial", drive.serial).lower() == drive.serial.lower()
        and fnmatchcase(drive.model.lower(), hints.get("model", "*").lower().replace("[", "[[]"))
        and hints.get("min_gib", 0) <= drive.size / GIB <= hints.get("max_gib", float("inf"))
    )


def choose(drives: List[Drive], hints: Dict[str, Any]) -> str:
    """Returns the path of the one disk that meets the hints. Raises OSError if none or several do."""
    matching = [drive for drive in drives if meets(drive, hints)]
    if len(matching) == 1:
        return matching[0].path
    described = ", ".join(
        f"{name} {value:g}" if name.endswith("gib") else f"{name} {value}" for name, value in hints.items()
    )
    listed = "; ".join(map(str, matching or drives)) or "none"
    if matching:
        raise OSError(f"{len(matching)} disks meet the hints ({described}), so none was written: {listed}")
    raise OSError(f"no disk meets the hints ({described}). Its disks: {listed}")


def disk_by_hints(hints: Dict[str, Any]) -> str:
    # sshd answers before every controller's driver has loaded, and a disk that shows later may meet the hints too.
    settle = ["udevadm", "settle", "--timeout=100"]
    if shutil.which("udevadm") and run_to_end(settle, None, OSError).status:
        raise OSError("udev is still finding devices, so no disk was chosen")
    return choose(list_drives(), hints)
