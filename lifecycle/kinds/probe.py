"""Runs on the node, joined with the kinds' fragments. It only reads. Standard library, Python 3.6 and up."""

import os
import subprocess
import sys
from typing import Any, Callable, Dict, List, Optional

Readings = Dict[str, Dict[str, Any]]
OS_FAMILY_BY_ID = {"debian": "debian", "ubuntu": "debian", "rhel": "rhel", "centos": "rhel", "fedora": "rhel"}


class UnreadableError(Exception):
    pass


def output_of(argv: List[str], check: bool = True, seconds: int = 45) -> str:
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
    try:
        with open(path, "rb") as stream:
            return stream.read().decode(errors="replace")
    except FileNotFoundError:
        return None


def one_by_one(keys: Dict[str, Any], read: Callable[[str], Dict[str, Any]]) -> Readings:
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
    text = text_of("/etc/os-release") or text_of("/usr/lib/os-release") or ""
    pairs = (line.strip().partition("=") for line in text.splitlines())
    return {name: value.strip("\"'") for name, _, value in pairs}


def os_family() -> str:
    """`debian`, `rhel`, or else the system's own ID. Either family's programs can be installed on the other."""
    release = os_release()
    ids = (release.get("ID", "") + " " + release.get("ID_LIKE", "")).lower().split()
    if not ids:
        raise UnreadableError("/etc/os-release is missing or has no ID")
    return next((OS_FAMILY_BY_ID[each] for each in ids if each in OS_FAMILY_BY_ID), ids[0])


def answer_family(_: Any) -> Dict[str, str]:
    try:
        return {"family": os_family()}
    except (OSError, UnreadableError) as error:
        return {"unreadable": str(error)}


def incarnation() -> Optional[str]:
    """A distribution's installer makes a new machine id. Imaging keeps that, and gives each installation an id."""
    return (text_of("/etc/lifecycle/installation") or text_of("/etc/machine-id") or "").strip() or None


def answer_listings(stamps: Dict[str, Any]) -> Dict[str, Any]:
    try:
        return {"kinds": {kind: globals()["list_" + kind](stamp) for kind, stamp in stamps.items()}}
    except (OSError, UnreadableError) as error:
        return {"unreadable": str(error)}


def answer(request: Dict[str, Any]) -> Dict[str, Any]:
    readings = {}
    for kind, keys in request["kinds"].items():
        try:
            readings[kind] = globals()["read_" + kind](keys, request["snapshot"])
        except (OSError, UnreadableError) as error:
            readings[kind] = {key: {"unreadable": str(error)} for key in keys}
    systemd = os.path.isdir("/run/systemd/system")
    return {"incarnation": incarnation(), "python": sys.version_info[:2], "systemd": systemd, "kinds": readings}
