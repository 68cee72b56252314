"""Runs Slurm's commands on its controller, for the client in scheduler.py. Standard library, Python 3.6 and up."""

from typing import Any, Dict

from lifecycle.access.parallel_commands import failures_of
from lifecycle.access.slurm_agent import SlurmError, run_slurm, slurm_environment, with_commands_run


def answer(request: Dict[str, Any]) -> Dict[str, Any]:
    if "commands" in request:
        return failures_of(request, env=slurm_environment("srun"))
    try:
        return with_commands_run({"done": run_slurm(request["argv"], request["timeout"])})
    except SlurmError as error:
        return with_commands_run({"error": str(error)})
