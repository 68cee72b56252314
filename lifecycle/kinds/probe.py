"""Runs on the node, joined with the kinds' fragments. It only reads. Standard library, Python 3.6 and up."""

import os
import subprocess
import sys
from typing import Any, Callable, Dict, List, Optional

Readings = Dict[str, Dict[str, Any]]


class UnreadableError(Exception):
    pass


def output_of(argv: List[str], check: bool = True) -> str:
    environment = dict(os.environ, LC_ALL="C")
    try:
        done = subprocess.run(
            argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=environment, timeout=45
        )
    except FileNotFoundError:
        raise UnreadableError(argv[0] + " is not installed") from None
    except subprocess.TimeoutExpired:
        raise UnreadableError(argv[0] + " did not finish within 45 s") from None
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


def incarnation() -> Optional[str]:
    """Imaging gives every installation a machine id of its own, as distributions' installers do."""
    return (text_of("/etc/machine-id") or "").strip() or None


def answer(request: Dict[str, Any]) -> Dict[str, Any]:
    readings = {}
    for kind, keys in request["kinds"].items():
        try:
            readings[kind] = globals()["read_" + kind](keys, request["snapshot"])
        except (OSError, UnreadableError) as error:
            readings[kind] = {key: {"unreadable": str(error)} for key in keys}
    systemd = os.path.isdir("/run/systemd/system")
    return {"incarnation": incarnation(), "python": sys.version_info[:2], "systemd": systemd, "kinds": readings}
