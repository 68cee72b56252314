"""Slurm's HealthCheckProgram, which drains its node if a check fails.

It does not check a node that is out of service. Somebody else has drained that node and may be resetting its GPUs,
which nvidia-smi would hold open. For the same reason, it never undrains a node.
"""

import json
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Callable, Dict, List

from lifecycle.node.commands import run
from lifecycle.node.slurm.commands import SlurmError, slurm_command, slurm_records

LogCheck = Callable[[Dict[str, Any]], List[str]]
"""Takes the health check's settings, and returns the fatal events in the node's logs."""
HEALTH_SETTINGS = "/etc/slurm/lifecycle-health.json"
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_SCONTROL_SECONDS = 5
_LONGEST_REASON, _LONGEST_OUTPUT = 200, 2**20
_LIST_GPUS = "exec nvidia-smi -L"


def is_in_service(node: str) -> bool:
    shown = slurm_command("scontrol", "--oneliner", "show", "node", node, seconds=_SCONTROL_SECONDS)
    state = "".join(record.get("State", "") for record in slurm_records(shown, "NodeName").values())
    # A node that is down and not drained comes back by itself when slurmd registers, which is just after this check.
    return not re.search("DRAIN|FAIL|REBOOT_ISSUED", state)


def problems(settings: Dict[str, Any], check_logs: LogCheck) -> List[str]:
    """Returns what is wrong with the node. The checks run in parallel, under one time limit."""
    scripts = [("nvidia-smi", _LIST_GPUS)] if settings["gpus"] else []
    scripts += settings["commands"].items()
    options: Dict[str, Any] = {"merged": True, "env": os.environ, "last_bytes": _LONGEST_OUTPUT}
    with ThreadPoolExecutor(len(scripts) or 1) as pool:
        checks = [pool.submit(run, ["sh", "-c", script], settings["timeout"], **options) for _, script in scripts]
        found, logged = [], check_logs(settings)
    for (name, script), check in zip(scripts, checks):
        status, output = check.result().status, check.result().output
        last_line, gpus = output.strip().rpartition("\n")[2], len(re.findall(r"(?m)^GPU \d+:", output))
        if status is None:
            found.append("{} did not finish within {:g} s".format(name, settings["timeout"]))
        elif script == _LIST_GPUS and gpus < settings["gpus"] and (gpus or not status):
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
