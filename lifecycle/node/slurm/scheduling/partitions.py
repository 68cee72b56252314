"""Reads and changes partitions on Slurm's controller.

A partition is changed in the running slurmctld, and in a file that slurm.conf includes, so that it outlasts a restart.
"""

import calendar
import contextlib
import fcntl
import os
import re
import time
from typing import Dict, Iterator, List, Optional

from lifecycle.node.slurm.commands import SlurmError, SlurmRecord, scontrol, slurm_records
from lifecycle.node.slurm.includes import config_text
from lifecycle.node.slurm.scheduling.config import checked_text, save_text, whole_config


def running_partitions() -> Dict[str, SlurmRecord]:
    """Returns what `scontrol show partition` prints, by partition."""
    return slurm_records(scontrol("--all", "--oneliner", "show", "partition"), "PartitionName")


def files_not_loaded(file: str) -> List[str]:
    """Returns the config files besides `file` that were edited after slurmctld read them."""
    found = re.match(r"Configuration data as of (\S+)", scontrol("show", "config"))
    if not found:
        raise SlurmError("scontrol does not say when the config was read")
    loaded = calendar.timegm(time.strptime(found.group(1), "%Y-%m-%dT%H:%M:%S"))
    paths = {path for path, _ in whole_config(file, config_text(file))} - {file}
    return sorted(path for path in paths if os.path.exists(path) and int(os.path.getmtime(path)) > loaded)


@contextlib.contextmanager
def _locked(file: str) -> Iterator[None]:
    folder = os.open(os.path.dirname(os.path.realpath(file)), os.O_RDONLY)
    with contextlib.suppress(OSError):  # NFS locks no folder.
        fcntl.flock(folder, fcntl.LOCK_EX)
    try:
        yield
    finally:
        os.close(folder)


def save_partitions(file: str, lines: Dict[str, List[Optional[str]]]) -> None:
    """Replaces partitions' lines in the file, and leaves slurmctld alone. `lines` has each old and new line."""
    with _locked(file):
        save_text(file, checked_text(file, lines))


def put_partition(file: str, name: str, arguments: Optional[List[str]], lines: List[Optional[str]]) -> None:
    """Sends `arguments` to the running partition, or deletes it for None. Then replaces its old line by the new one.

    slurmctld goes first, since only it can tell an unknown node, QOS or resource, or that there are jobs.
    """
    with _locked(file):
        text, which = checked_text(file, {name: lines}), f"PartitionName={name}"
        exists = name in running_partitions()
        if arguments is None and exists:
            scontrol("delete", which)
        elif arguments:
            scontrol("update" if exists else "create", which, *arguments)
        save_text(file, text)


def reconfigure() -> None:
    scontrol("reconfigure")
    running_partitions()  # This raises if slurmctld has stopped.
