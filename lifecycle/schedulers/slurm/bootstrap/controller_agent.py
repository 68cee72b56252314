"""Reads what a change of slurm.conf could destroy. Runs on Slurm's hosts. Standard library, Python 3.6 and up."""

import os
from typing import Any, Dict

from lifecycle.schedulers.slurm.bootstrap.includes_agent import as_one_file, with_includes
from lifecycle.schedulers.slurm.commands_agent import SlurmError, scontrol, slurm_command, slurm_records, table
from lifecycle.sdk.probe import UnreadableError, output_of, text_of

_ON_A_NODE = "RUNNING,SUSPENDED,STOPPED,CONFIGURING,RESIZING"


def answer_of_controller(request: Dict[str, Any]) -> Dict[str, Any]:
    try:
        reading: Dict[str, Any] = {"files": {path: text_of(path) for path in request["files"]}}
        reading["saved_at"] = {path: int(os.path.getmtime(path)) for path in request["times"] if os.path.exists(path)}
        reading["whole"] = {path: as_one_file(with_includes(path, path, it)) for path, it in request["whole"].items()}
        # Without a slurm.conf, Slurm's commands would look for a controller in DNS.
        if request["work"] and os.path.exists("/etc/slurm/slurm.conf") and _is_running():
            jobs = slurm_command("squeue", "--all", "--noheader", "--states=" + _ON_A_NODE, "--format=%i|%N")
            reading["jobs"] = table(jobs, ["id", "nodes"])
            reading["has_queue"] = bool(slurm_command("squeue", "--all", "--noheader", "--format=%i").strip())
            reading["reservations"] = slurm_records(scontrol("--oneliner", "show", "reservation"), "ReservationName")
    except (OSError, SlurmError, UnreadableError) as error:
        return {"error": str(error)}
    return reading


def _is_running() -> bool:
    return output_of(["systemctl", "is-active", "slurmctld"], check=False).strip() == "active"
