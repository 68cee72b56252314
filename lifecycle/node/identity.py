"""Reads what tells this installation of a node from others, and from its clones."""

import _socket  # `socket` takes 7 ms to import.
import fcntl
import os
import sys

from lifecycle.node.reading import text_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, List, Optional

SIOCGIFHWADDR, ARPHRD_ETHER = 0x8927, 1


def incarnation() -> "Optional[str]":
    """Returns the ID of this installation of the system.

    A distribution's installer makes a new machine ID. Imaging keeps that one, so it writes an ID of its own.
    """
    return (text_of("/etc/lifecycle/installation") or text_of("/etc/machine-id") or "").strip() or None


def machine(_: object = None) -> "Dict[str, Any]":
    """Returns the installation's ID, and the IDs of the parts that tell it from its clones. Any may be missing."""
    device = os.stat("/etc").st_dev
    keys = first_lines(["/etc/ssh/ssh_host_" + kind + "_key.pub" for kind in ("ed25519", "ecdsa", "rsa")])
    return {
        "installation": incarnation(),
        "parts": {
            "disks": disk_ids(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}"),
            "board": first_lines(["/sys/class/dmi/id/product_uuid"]),
            "nics": mac_addresses(),
            "host keys": ["".join(line.split()[1:2])[-32:] for line in keys],
        },
    }


def first_lines(paths: "List[str]") -> "List[str]":
    """Returns the first line of each file that can be read and is not empty."""
    lines = []
    for path in paths:
        try:
            lines += (text_of(path) or "").strip().splitlines()[:1]
        except OSError:
            continue
    return lines


def disk_ids(device: str) -> "List[str]":
    """Returns the IDs of the disks under a block device in sysfs: a partition, a RAID or a logical volume."""
    if os.path.exists(device + "/partition"):
        device = os.path.dirname(os.path.realpath(device))
    below = sorted(os.listdir(device + "/slaves")) if os.path.isdir(device + "/slaves") else []
    if below:
        return sorted({disk for name in below for disk in disk_ids(device + "/slaves/" + name)})
    return first_lines([device + "/" + name for name in ("wwid", "device/wwid", "serial", "device/serial")])[:1]


def mac_addresses() -> "List[str]":
    """Returns the addresses of the physical Ethernet ports. In a container, that of the first interface."""
    found, handle = {}, _socket.socket(_socket.AF_UNIX)
    try:
        for _, name in sorted(_socket.if_nameindex()):
            reply = fcntl.ioctl(handle, SIOCGIFHWADDR, os.fsencode(name).ljust(40, b"\0"))
            if int.from_bytes(reply[16:18], sys.byteorder) == ARPHRD_ETHER and any(reply[18:24]):
                found["/sys/class/net/" + name + "/device"] = reply[18:24].hex()
    except OSError:
        return []
    finally:
        handle.close()
    ports = [mac for device, mac in found.items() if os.path.exists(device) and not os.path.exists(device + "/physfn")]
    return sorted(set(ports)) or list(found.values())[:1]
