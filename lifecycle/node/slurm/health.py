"""Slurm's HealthCheckProgram, which drains its node if a check fails.

It does not check a node that is out of service. Somebody else has drained that node and may be resetting its GPUs,
which nvidia-smi would hold open. For the same reason, it never undrains a node.
"""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from typing import Any, Callable, Dict, List, Optional, Tuple

from lifecycle.node.slurm.commands import SlurmError, slurm_command, slurm_records

LogCheck = Callable[[Dict[str, Any]], List[str]]
"""Takes the health check's settings, and returns the fatal events in the node's logs."""
HEALTH_SETTINGS = "/etc/slurm/lifecycle-health.json"
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_SCONTROL_SECONDS = 5
_LONGEST_REASON = 200


class Command:
    """A check that runs in the background."""

    def __init__(self, argv: List[str]) -> None:
        # A pipe would stay open for as long as a child that cannot be killed.
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            argv, stdin=subprocess.DEVNULL, stdout=self._output, stderr=subprocess.STDOUT, start_new_session=True
        )

    def result(self, deadline: float) -> Tuple[Optional[int], str]:
        """Returns the exit status and the output. At the deadline it kills the command, and the status is None."""
        try:
            status: Optional[int] = self._process.wait(max(0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            status = None
            with contextlib.suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)
        with self._output:
            self._output.seek(0)
            return status, self._output.read(1 << 20).decode(errors="replace")


def is_in_service(node: str) -> bool:
    shown = slurm_command("scontrol", "--oneliner", "show", "node", node, seconds=_SCONTROL_SECONDS)
    state = "".join(record.get("State", "") for record in slurm_records(shown, "NodeName").values())
    # A node that is down and not drained comes back by itself when slurmd registers, which is just after this check.
    return not re.search("DRAIN|FAIL|REBOOT_ISSUED", state)


def problems(settings: Dict[str, Any], check_logs: LogCheck) -> List[str]:
    """Returns what is wrong with the node. The checks run in parallel, under one time limit."""
    deadline, found = time.monotonic() + settings["timeout"], []
    listing = [("nvidia-smi", Command(["sh", "-c", "exec nvidia-smi -L"]))] if settings["gpus"] else []
    own = [(name, Command(["sh", "-c", script])) for name, script in settings["commands"].items()]
    logged = check_logs(settings)
    for name, command in listing + own:
        status, output = command.result(deadline)
        last_line, gpus = output.strip().rpartition("\n")[2], len(re.findall(r"(?m)^GPU \d+:", output))
        if status is None:
            found.append("{} did not finish within {:g} s".format(name, settings["timeout"]))
        elif (name, command) in listing and gpus < settings["gpus"] and (gpus or not status):
            found.append("nvidia-smi lists {} of {} GPUs".format(gpus, settings["gpus"]))
        elif status:
            found.append(f"{name} failed: " + (last_line or f"exit status {status}"))
    return found + logged


def drain_if_unhealthy(node: str, settings: Dict[str, Any], check_logs: LogCheck) -> None:
    found = problems(settings, check_logs) if is_in_service(node) else []
    # Ask again: somebody may have drained the node meanwhile, and their work may be what failed the check.
    if found and is_in_service(node):
        reason = " ".join(("health check: " + "; ".join(found)).replace('"', "'").split())[:_LONGEST_REASON]
        words = (f"NodeName={node}", "State=DRAIN", f"Reason={reason}")
        slurm_command("scontrol", "update", *words, seconds=_SCONTROL_SECONDS)
        sys.exit(reason)


def run_health_check(check_logs: LogCheck) -> None:
    os.environ.setdefault("PATH", _PATH)
    node = os.environ.get("SLURMD_NODENAME") or os.uname().nodename.partition(".")[0]
    with open(HEALTH_SETTINGS) as stream:
        settings = json.load(stream)
    try:
        drain_if_unhealthy(node, settings, check_logs)
    except SlurmError as error:
        sys.exit(str(error))
