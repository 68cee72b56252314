"""Reads and writes reservations. Times are in UTC, and compare as text."""

import time
from typing import Any, Dict, Optional

from lifecycle.node.slurm.commands import scontrol, slurm_records

# To Slurm, an unlimited reservation lasts one year.
_NEVER = "2099-01-01T00:00:00Z"
_WHO = {"accounts": "Accounts", "users": "Users", "groups": "Groups"}
_FURTHER = ("Features", "Licenses", "BurstBuffer", "MaxStartDelay", "AllowedPartitions", "QOS")
# The fields stand for these, or Slurm derives them from the nodes.
_OWN_FLAGS = ("", "MAGNETIC", "PART_NODES", "IGNORE_JOBS", "SPEC_NODES", "ALL_NODES")


def time_now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


def read_reservations() -> Dict[str, Dict[str, Any]]:
    """Returns the fields of each reservation. One that follows a partition has `partition` instead of `nodes`.

    `further` has the settings that the site has no keys for.
    """
    found = {}
    for line in scontrol("--oneliner", "show", "reservation").splitlines():
        shown = next(iter(slurm_records(line, "ReservationName").values()), None)
        if not shown:
            continue
        comment = line.partition(" Comment=")[2]
        flags = shown["Flags"].split(",")
        fields = {
            "partition": shown["PartitionName"] if "PART_NODES" in flags else "",
            "nodes": "" if "PART_NODES" in flags else shown["Nodes"],
            **{field: ",".join(sorted(shown.get(name, "").split(","))) for field, name in _WHO.items()},
            "start": shown["StartTime"] + "Z",
            "end": (shown["EndTime"] + "Z").replace(_NEVER, ""),
        }
        further = {name: shown.get(name, "") for name in _FURTHER}
        further.update(Flags=",".join(flag for flag in flags if flag not in _OWN_FLAGS), Comment=comment.strip())
        found[shown["ReservationName"]] = {
            "magnetic": "MAGNETIC" in flags,
            **_non_empty(fields),
            "further": _non_empty(further),
        }
    return found


def _non_empty(settings: Dict[str, str]) -> Dict[str, str]:
    return {name: value for name, value in settings.items() if value}


def is_over(fields: Dict[str, Any], now: str) -> bool:
    """Returns whether the reservation has ended."""
    return bool(fields.get("end", _NEVER) <= now)


def put_reservation(name: str, wanted: Optional[Dict[str, Any]], further: Dict[str, str]) -> None:
    """Creates or updates the reservation, or deletes it if `wanted` is None. Only a new one gets `further`."""
    found, now, which = read_reservations().get(name), time_now(), f"ReservationName={name}"
    if found and (wanted is None or is_over(wanted, now) or is_over(found, now)):
        scontrol("delete", which)
        found = None
    if wanted is None or is_over(wanted, now):
        return
    before = found or {}
    arguments = [
        f"{key}={wanted.get(field, '')}" for field, key in _WHO.items() if wanted.get(field) != before.get(field)
    ]
    flags = [] if found else ["IGNORE_JOBS", *further.get("Flags", "").split()]
    arguments += [f"{key}={value}" for key, value in further.items() if not found and key != "Flags"]
    if wanted.get("partition") != before.get("partition") and "partition" in wanted:
        arguments += [f"PartitionName={wanted['partition']}", "Nodes=ALL"]
        flags.append("PART_NODES")
    elif wanted.get("nodes") != before.get("nodes"):
        arguments.append(f"Nodes={wanted['nodes']}")
    start = wanted.get("start", now)
    if not found or (start != found["start"] and max(start, found["start"]) > now):
        arguments.append("StartTime=" + (start[:-1] if start > now else "now"))
    arguments.append("EndTime=" + wanted.get("end", _NEVER)[:-1])
    flags += ["MAGNETIC"] if wanted["magnetic"] else []
    arguments += [("Flags+=" if found else "Flags=") + ",".join(flags)] if flags else []
    scontrol(*(("update",) if found else ("create", "reservation")), which, *arguments)
    if found and found["magnetic"] and not wanted["magnetic"]:
        scontrol("update", which, "Flags-=MAGNETIC")
