"""Reads what a change of slurm.conf could destroy. Runs on Slurm's hosts."""

import os
from typing import Any, Dict

from lifecycle.node.reading import UnreadableError, output_of, text_of
from lifecycle.node.slurm.commands import SlurmError, scontrol, slurm_command, slurm_records, table, with_commands_run
from lifecycle.node.slurm.includes import as_one_file, with_includes

_ON_A_NODE = "RUNNING,SUSPENDED,STOPPED,CONFIGURING,RESIZING"


def read_controller_host(request: Dict[str, Any]) -> Dict[str, Any]:
    try:
        return with_commands_run(_read_controller(request))
    except (OSError, SlurmError, UnreadableError) as error:
        return with_commands_run({"error": str(error)})


def _read_controller(request: Dict[str, Any]) -> Dict[str, Any]:
    reading: Dict[str, Any] = {
        "files": {path: text_of(path) for path in request["files"]},
        "saved_at": {path: int(os.path.getmtime(path)) for path in request["times"] if os.path.exists(path)},
        "whole": {path: as_one_file(with_includes(path, path, text)) for path, text in request["whole"].items()},
    }
    if request["work"] and _slurmctld_is_running():
        jobs = slurm_command("squeue", "--all", "--noheader", "--states=" + _ON_A_NODE, "--format=%i|%N")
        reading["jobs"] = table(jobs, ["id", "nodes"])
        reading["reservations"] = slurm_records(scontrol("--oneliner", "show", "reservation"), "ReservationName")
    if request["queue"] and _slurmctld_is_running():
        reading["has_queue"] = bool(slurm_command("squeue", "--all", "--noheader", "--format=%i").strip())
    return reading


def _slurmctld_is_running() -> bool:
    # Without a slurm.conf, Slurm's commands would look for a controller in DNS.
    if not os.path.exists("/etc/slurm/slurm.conf"):
        return False
    return output_of(["systemctl", "is-active", "slurmctld"], check=False).strip() == "active"
