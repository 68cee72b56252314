"""Runs Slurm's commands on its controller, for the client in scheduler.py."""

from typing import Any, Dict

from lifecycle.node.parallel_commands import failures_of
from lifecycle.node.slurm.commands import SlurmError, run_slurm, slurm_environment, with_commands_run


def run_call(request: Dict[str, Any]) -> Dict[str, Any]:
    if "commands" in request:
        return failures_of(request, env=slurm_environment("srun"))
    try:
        return with_commands_run({"done": run_slurm(request["argv"], request["timeout"])})
    except SlurmError as error:
        return with_commands_run({"error": str(error)})
