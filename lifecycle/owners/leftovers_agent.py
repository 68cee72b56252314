"""Lists the work that an earlier command left running on this machine. It only reads. Standard library only."""

import os
import subprocess
from typing import Any, Dict, List

WORK_VARIABLE = "LIFECYCLE_WORK"
REBOOT_UNIT = "lifecycle-reboot"


def running_work() -> List[str]:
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
            if WORK_VARIABLE in variables and (variables[WORK_VARIABLE] == str(os.getsid(int(pid))) or name == "dpkg"):
                found.append(f"{name} (pid {pid})")
        except OSError:
            continue
    return found


def _systemctl(*arguments: str) -> str:
    with subprocess.Popen(["systemctl", *arguments], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        return process.communicate()[0].decode().strip()


def answer(_: Any) -> Dict[str, Any]:
    state = "running"
    if os.path.isdir("/run/systemd/system"):
        state = (
            "stopping"
            if _systemctl("is-active", REBOOT_UNIT + ".timer") == "active"
            else _systemctl("is-system-running")
        )
    with open("/proc/sys/kernel/random/boot_id") as stream:
        return {"processes": running_work(), "system": state, "boot_id": stream.read().strip()}
