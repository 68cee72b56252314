"""Runs Slurm's commands and parses what they print. Runs on Slurm's hosts."""

import os
import re
import time
from typing import Any, Dict, List, Tuple

from lifecycle.node.commands import run

SlurmRecord = Dict[str, str]

# A login may set formats, filters and options, such as SLURM_TIME_FORMAT, SQUEUE_USERS or SLURM_PARTITION.
_SLURM_VARIABLE = r"(SLURMD?|SCONTROL|SQUEUE|SINFO|SCANCEL|SACCT|SACCTMGR|SRUN|SBATCH|SALLOC|SSHARE|SPRIO|SSTAT)_"
_FINDS_THE_CLUSTER = r"SLURM_(CONF|CONF_SERVER|JWT|SACK_\w+)$"
_HARMLESS_WARNING = "s_p_parse_file"
# These come last in a record, and hold whatever somebody typed.
_FREE_TEXT = r" (?=(?:Reason|Comment|Extra)=)"
# Slurm adds who gave the reason, and when, to its first line.
_REASON = r"Reason=(.*?)(?: \[[^][]*@[^][]*\](?= [A-Z]\w*=| {8}|\s*$)| Comment=| Extra=|\s*$)"

_LOGGED_STDERR = 2000
_COMMANDS_RUN: List[Dict[str, Any]] = []


class SlurmError(Exception):
    """One of Slurm's commands failed, or its answer cannot be used."""


def slurm_environment(program: str) -> Dict[str, str]:
    """Returns our environment without the variables that change what Slurm's commands do or print."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if not re.match(_SLURM_VARIABLE, name) or re.match(_FINDS_THE_CLUSTER, name)
    }
    # srun hands its environment to the job.
    return environment if program == "srun" else dict(environment, TZ="UTC", LC_ALL="C")


def run_slurm(argv: List[str], seconds: float) -> Tuple[int, str, str]:
    """Returns a command's exit status, output and error output. Raises SlurmError if it does not start or end."""
    record: Dict[str, Any] = {"argv": argv, "result": "did not finish", "stderr": ""}
    began = time.monotonic()
    try:
        done = run(argv, seconds, env=slurm_environment(argv[0]))
    except FileNotFoundError:
        raise SlurmError(f"Slurm is not installed: there is no {argv[0]}") from None
    except OSError as error:
        raise SlurmError(f"cannot run {argv[0]}: {error.strerror}") from None
    finally:
        record["seconds"] = time.monotonic() - began
        _COMMANDS_RUN.append(record)
    if done.status is None:
        raise SlurmError(f"{argv[0]} did not finish within {seconds:g} s")
    stdout, stderr = done.output, done.errors
    # sacctmgr prints some of its errors on stdout. Other output is not logged: it can hold the whole config.
    said = stderr or (stdout if done.status else "")
    record.update(result=f"exit {done.status}", stderr=said[-_LOGGED_STDERR:])
    return done.status, stdout, stderr


def with_commands_run(answer: Dict[str, Any]) -> Dict[str, Any]:
    """Adds to an answer the commands that have run since the last one, for the log."""
    commands = list(_COMMANDS_RUN)
    del _COMMANDS_RUN[:]
    return dict(answer, commands_run=commands)


def slurm_complaint(status: int, stdout: str, stderr: str) -> str:
    """Returns why a command failed, in one line."""
    lines = [line.strip() for line in stderr.splitlines() if line.strip() and _HARMLESS_WARNING not in line]
    return " ".join(lines[-3:] or stdout.split())[:400] or f"exit status {status}"


def slurm_command(*argv: str, seconds: float = 45) -> str:
    """Returns a command's output. Raises SlurmError if it fails."""
    status, stdout, stderr = run_slurm(list(argv), seconds)
    if status:
        raise SlurmError(f"{argv[0]}: {slurm_complaint(status, stdout, stderr)}")
    return stdout


def scontrol(*arguments: str) -> str:
    """Returns the output of scontrol. Raises SlurmError if it fails."""
    return slurm_command("scontrol", *arguments)


def slurm_records(text: str, key: str) -> Dict[str, SlurmRecord]:
    """Parses the output of `scontrol --oneliner show`. Records start with `key`, and are listed by its value."""
    records = {}
    for line in text.splitlines():
        if line.startswith(key + "="):
            fields, *free_text = re.split(_FREE_TEXT, line, maxsplit=1)
            pairs = [field.partition("=") for field in re.split(r" (?=[A-Z]\w*=)", fields)]
            record = {name: value.strip() for name, _, value in reversed(pairs)}
            record.update((name, "") for name, value in list(record.items()) if value == "(null)")
            reason = re.match(_REASON, "".join(free_text))
            if reason:
                record["Reason"] = reason.group(1)
            records[record[key]] = record
    return records


def slurm_config(text: str) -> SlurmRecord:
    """Parses the output of `scontrol show config`."""
    return {name: value.strip() for name, value in re.findall(r"(?m)^(\S+) *= (.*)", text)}


def table(text: str, columns: List[str]) -> List[SlurmRecord]:
    """Parses lines whose fields are separated by `|`."""
    rows = [line.split("|") for line in text.splitlines() if line.strip()]
    if any(len(row) != len(columns) for row in rows):
        raise SlurmError("Slurm's answer is not a table of " + ", ".join(columns))
    return [dict(zip(columns, row)) for row in rows]
