"""Answers the backend's requests on Slurm's controllers."""

from typing import Any, Dict, List

from lifecycle.node.identity import machine
from lifecycle.node.slurm.commands import SlurmError, with_commands_run
from lifecycle.node.slurm.scheduling.accounting import (
    put_account,
    put_member,
    put_qos,
    read_database,
    read_entities,
    running_config,
)
from lifecycle.node.slurm.scheduling.config import checked_text, read_config
from lifecycle.node.slurm.scheduling.jobs import clear_jobs, read_jobs
from lifecycle.node.slurm.scheduling.partitions import (
    files_not_loaded,
    put_partition,
    reconfigure,
    running_partitions,
    save_partitions,
)
from lifecycle.node.slurm.scheduling.reservations import put_reservation, read_reservations, time_now


def _read(file: str, parts: List[str]) -> Dict[str, Any]:
    """Returns the partitions and the `parts` that are asked for. If slurmctld is down, `no_answer` says why."""
    reading: Dict[str, Any] = {"machine": machine(), "saved": read_config(file)}
    try:
        reading["running"] = running_partitions()
    except SlurmError as error:
        return dict(reading, no_answer=str(error))
    if "accounting" in parts:
        config = reading["config"] = running_config()
        if config["AccountingStorageType"].endswith("slurmdbd"):
            reading.update(read_database(config["ClusterName"], "further" in parts))
            if "entities" in parts:
                reading.update(read_entities(config["ClusterName"]))
    if "reservations" in parts:
        found = read_reservations()
        reading.setdefault("further", {})["reservations"] = {
            name: record.pop("further") for name, record in found.items()
        }
        reading.update(reservations=found, now=time_now())
    if "jobs" in parts:
        reading["jobs"] = read_jobs()
    return reading


def _put(kind: str, key: str, fields: Any, payload: Dict[str, Any], may_cancel: Any) -> None:
    """Writes one resource. `may_cancel` is None unless the change would end jobs."""
    further = payload.get("further", {})
    if may_cancel is not None:
        clear_jobs(kind, key, may_cancel)
    if kind == "partitions":
        put_partition(payload["file"], key, fields, payload["lines"])
    elif kind == "reservations":
        put_reservation(key, fields, further)
    elif kind == "qos":
        put_qos(key, fields, further)
    elif kind == "accounts":
        put_account(running_config()["ClusterName"], key, fields, payload.get("was_known", True), further)
    else:
        put_member(running_config()["ClusterName"], key, fields, payload.get("is_default", False), further)


def _rejected(file: str, lines: Dict[str, Any]) -> Dict[str, str]:
    """Returns the reason for each of the partitions' new lines that Slurm would not start with."""
    try:
        checked_text(file, lines)
    except SlurmError as error:
        if len(lines) == 1:
            return dict.fromkeys(lines, str(error))
        return {name: why for name in lines for why in _rejected(file, {name: lines[name]}).values()}
    return {}


def run_call(request: Dict[str, Any]) -> Dict[str, Any]:
    calls: Dict[str, Any] = {
        "read": _read,
        "read_config": read_config,
        "files_not_loaded": files_not_loaded,
        "rejected": _rejected,
        "put": _put,
        "save": save_partitions,
        "reconfigure": reconfigure,
    }
    try:
        return with_commands_run({"result": calls[request["call"]](**request["arguments"])})
    except (SlurmError, OSError) as error:
        return with_commands_run({"error": str(error)})
