"""Lists the work that an earlier command left running on this machine. It only reads."""

import os

from lifecycle.node.reading import output_of
from lifecycle.node.runtime import WORK_NAME, WORK_VARIABLE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, List

REBOOT_UNIT = "lifecycle-reboot"
REBOOT_TIMER = ("systemd-run", "--unit=" + REBOOT_UNIT, "--on-active=1", "--timer-property=AccuracySec=100ms")
"""Starts a command that reboots. Through a timer, so that the caller can answer before the node goes down."""
REVERT_FOLDER = "/var/lib/lifecycle-revert" if os.geteuid() == 0 else os.path.expanduser("~/.lifecycle-revert")


def running_work() -> "List[str]":
    """Returns the processes of our work that still run.

    A daemon that the work started has the variable too, but it has left the session that the variable names.
    """
    found = []
    for pid in filter(str.isdigit, os.listdir("/proc") if os.path.isdir("/proc") else ()):
        try:
            with open(f"/proc/{pid}/environ", "rb") as stream:
                variables = dict(entry.partition("=")[::2] for entry in stream.read().decode("latin-1").split("\0"))
            with open(f"/proc/{pid}/comm", "rb") as stream:
                name = stream.read().decode(errors="replace").strip()
            # apt gives dpkg a session of its own.
            is_marked = WORK_VARIABLE in variables and (
                variables[WORK_VARIABLE] == str(os.getsid(int(pid))) or name == "dpkg"
            )
            # One that has ended, and that nobody has waited for, has no variables.
            if is_marked or (name == WORK_NAME and any(variables)):
                found.append(f"{name} (pid {pid})")
        except OSError:
            continue
    return found


def _systemctl(*arguments: str) -> str:
    return output_of(["systemctl", *arguments], check=False).strip()


def activity(_: object) -> "Dict[str, Any]":
    state = "running"
    if os.path.isdir("/run/systemd/system"):
        state = (
            "stopping"
            if _systemctl("is-active", REBOOT_UNIT + ".timer") == "active"
            else _systemctl("is-system-running")
        )
    with open("/proc/sys/kernel/random/boot_id") as stream:
        return {
            "processes": running_work(),
            "system": state,
            "boot_id": stream.read().strip(),
            "has_revert_timer": os.path.exists(REVERT_FOLDER),
        }
