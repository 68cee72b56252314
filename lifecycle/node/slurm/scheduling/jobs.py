"""Finds and cancels the jobs that depend on a tenant's resources."""

import time
from typing import Dict, List

from lifecycle.node.slurm.commands import SlurmError, slurm_command, table

_COLUMNS = ["id", "state", "accounts", "user", "qos", "partitions", "reservations"]
# Longer than Slurm's default KillWait and UnkillableStepTimeout together.
SECONDS_TO_END = 100


def read_jobs() -> List[Dict[str, str]]:
    """Returns the jobs that have not ended."""
    return table(slurm_command("squeue", "--all", "--noheader", "--format=%F|%T|%a|%u|%q|%P|%v"), _COLUMNS)


def jobs_of(jobs: List[Dict[str, str]], kind: str, key: str) -> List[Dict[str, str]]:
    """Returns the jobs that use the resource."""
    if kind == "members":
        return [job for job in jobs if "{accounts}/{user}".format(**job) == key]
    return [job for job in jobs if key in job[kind].split(",")]


def clear_jobs(kind: str, key: str, may_cancel: bool) -> None:
    """Waits until no job uses a resource that is to be removed. Jobs may have come since the plan was made.

    It cancels them if it `may_cancel`, and otherwise raises SlurmError.
    """
    deadline = time.monotonic() + SECONDS_TO_END
    while True:
        jobs = jobs_of(read_jobs(), kind, key)
        live = sorted({job["id"] for job in jobs if job["state"] != "COMPLETING"})
        if not jobs:
            return
        if live and not may_cancel:
            raise SlurmError(f"{kind} {key} has job {', '.join(live[:3])}; --force-delete would cancel it")
        if time.monotonic() >= deadline:
            raise SlurmError(f"job {jobs[0]['id']} has not ended {SECONDS_TO_END} s after it was cancelled")
        for start in range(0, len(live), 1000):
            slurm_command("scancel", "--quiet", *live[start : start + 1000])
        time.sleep(0.5)
