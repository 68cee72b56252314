"""The probe: the read-only program that reads a node, and the helpers for a kind's fragment of it.

A kind's probe.py defines `read_<name>(keys, snapshot)`. `keys` maps the key of each resource to its
`Kind.scan_request`, or to its `Kind.snapshot_request` if `snapshot` is true. The function returns a reading for each
key: a mapping of JSON data. Use `one_by_one` for that. If a resource cannot be read, raise `UnreadableError` or
`OSError`. The resource is then reported as unknown. Never return it as absent in that case.

The fragment must not print or change anything. It is sent as text, and runs with the rights of the site's SSH login on
the node's own Python, which may be 3.6. So it can import only:

- the standard library
- this module and the kind's other `probe_files`, as `from MODULE import NAME` at the top level, without `as`
"""

import _socket  # `socket` takes 7 ms to import.
import fcntl
import os
import subprocess
import sys
from typing import Any, Callable, Dict, List, Optional

Readings = Dict[str, Dict[str, Any]]
OS_FAMILY_BY_ID = {"debian": "debian", "ubuntu": "debian", "rhel": "rhel", "centos": "rhel", "fedora": "rhel"}
SIOCGIFHWADDR, ARPHRD_ETHER = 0x8927, 1


class UnreadableError(Exception):
    """A resource cannot be read. The message says why, and is shown to the user."""


def output_of(argv: List[str], check: bool = True, seconds: int = 45) -> str:
    """Runs a program in the C locale, and returns its standard output.

    Raises UnreadableError if it is missing, runs for more than `seconds`, or fails while `check` is true.
    """
    environment = dict(os.environ, LC_ALL="C")
    try:
        done = subprocess.run(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=environment,
            timeout=seconds,
        )
    except FileNotFoundError:
        raise UnreadableError(argv[0] + " is not installed") from None
    except subprocess.TimeoutExpired:
        raise UnreadableError(f"{argv[0]} did not finish within {seconds} s") from None
    if done.returncode and check:
        raise UnreadableError(argv[0] + " failed: " + done.stderr.decode(errors="replace").strip()[-300:])
    return done.stdout.decode(errors="replace")


def text_of(path: str) -> Optional[str]:
    """Returns a file's text, or None if there is no such file."""
    try:
        with open(path, "rb") as stream:
            return stream.read().decode(errors="replace")
    except FileNotFoundError:
        return None


def one_by_one(keys: Dict[str, Any], read: Callable[[str], Dict[str, Any]]) -> Readings:
    """Returns `read(key)` for each key. An OSError or UnreadableError makes only that key unreadable."""
    readings = {}
    for key in keys:
        try:
            readings[key] = read(key)
        except OSError as error:
            readings[key] = {"unreadable": error.strerror or str(error)}
        except UnreadableError as error:
            readings[key] = {"unreadable": str(error)}
    return readings


def os_release() -> Dict[str, str]:
    """Returns the variables in /etc/os-release."""
    text = text_of("/etc/os-release") or text_of("/usr/lib/os-release") or ""
    pairs = (line.strip().partition("=") for line in text.splitlines())
    return {name: value.strip("\"'") for name, _, value in pairs}


def os_family() -> str:
    """Returns `debian`, `rhel`, or else the system's own ID.

    It does not look for apt or dnf, since either can be installed on the other family.
    """
    release = os_release()
    ids = (release.get("ID", "") + " " + release.get("ID_LIKE", "")).lower().split()
    if not ids:
        raise UnreadableError("/etc/os-release is missing or has no ID")
    return next((OS_FAMILY_BY_ID[name] for name in ids if name in OS_FAMILY_BY_ID), ids[0])


def answer_family(_: Any) -> Dict[str, str]:
    try:
        return {"family": os_family()}
    except (OSError, UnreadableError) as error:
        return {"unreadable": str(error)}


def incarnation() -> Optional[str]:
    """Returns the ID of this installation of the system.

    A distribution's installer makes a new machine ID. Imaging keeps that one, so it writes an ID of its own.
    """
    return (text_of("/etc/lifecycle/installation") or text_of("/etc/machine-id") or "").strip() or None


def machine(_: Any = None) -> Dict[str, Any]:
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


def first_lines(paths: List[str]) -> List[str]:
    """Returns the first line of each file that can be read and is not empty."""
    lines = []
    for path in paths:
        try:
            lines += (text_of(path) or "").strip().splitlines()[:1]
        except OSError:
            continue
    return lines


def disk_ids(device: str) -> List[str]:
    """Returns the IDs of the disks under a block device in sysfs: a partition, a RAID or a logical volume."""
    if os.path.exists(device + "/partition"):
        device = os.path.dirname(os.path.realpath(device))
    below = sorted(os.listdir(device + "/slaves")) if os.path.isdir(device + "/slaves") else []
    if below:
        return sorted({disk for name in below for disk in disk_ids(device + "/slaves/" + name)})
    return first_lines([device + "/" + name for name in ("wwid", "device/wwid", "serial", "device/serial")])[:1]


def mac_addresses() -> List[str]:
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


def isolated_function(source: str, name: str) -> Callable[..., Any]:
    """Returns the function `name` of a fragment that runs in a namespace of its own.

    Any error in the fragment is raised as UnreadableError, so that the resources of other kinds can still be read.
    """
    scope: Dict[str, Any] = {"__name__": "fragment"}

    def call(*arguments: Any) -> Any:
        try:
            if name not in scope:
                exec(source, scope)
            return scope[name](*arguments)
        except Exception as error:
            is_expected = isinstance(error, (OSError, scope.get("UnreadableError", OSError)))
            cause = str(error) if is_expected else f"{name} failed with {type(error).__name__}: {error}"
            raise UnreadableError(cause) from None

    return call


def answer_listings(stamps: Dict[str, Any]) -> Dict[str, Any]:
    """Returns the result of each kind's `list_<name>`."""
    try:
        return {"kinds": {kind: globals()["list_" + kind](stamp) for kind, stamp in stamps.items()}}
    except (OSError, UnreadableError) as error:
        return {"unreadable": str(error)}


def answer(request: Dict[str, Any]) -> Dict[str, Any]:
    """Returns the readings for the request's keys of each kind, with the facts that identify the node."""
    readings = {}
    for kind, keys in request["kinds"].items():
        try:
            readings[kind] = globals()["read_" + kind](keys, request["snapshot"])
        except (OSError, UnreadableError) as error:
            readings[kind] = {key: {"unreadable": str(error)} for key in keys}
    systemd = os.path.isdir("/run/systemd/system")
    return {
        "incarnation": incarnation(),
        "machine": machine(),
        "python": sys.version_info[:2],
        "systemd": systemd,
        "kinds": readings,
    }
