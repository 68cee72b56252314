"""Reads and writes QOS, accounts and users' associations through sacctmgr.

The database may serve other clusters too, so every command about associations names our cluster.
"""

import re
import time
from typing import Any, Callable, Dict, List, Optional, Sequence

from lifecycle.node.slurm.commands import SlurmError, scontrol, slurm_command, slurm_config, table
from lifecycle.node.slurm.gres import MIG_TYPE
from lifecycle.node.slurm.scheduling.further_limits import (
    FURTHER_OF_ASSOCIATIONS,
    FURTHER_OF_QOS,
    further_in,
)

Record = Dict[str, Any]
Rows = List[Dict[str, str]]
GPUS, NONE_OF, INHERITED = "gres/gpu", "none_of", "inherited"
ONLY_FOR, MOST_PER_JOB = "only_for", "most_per_job"
"""Fields of the QOS for one MIG profile: the GPU type that a job must name, and a limit on each job's GPUs."""
_FLAGS = {"deny_on_limit": "DenyOnLimit", "over_partition_qos": "OverPartQOS"}
_SECONDS_TO_ARRIVE = 15


def _show(entity: str, columns: List[str], *conditions: str) -> Rows:
    argv = ["sacctmgr", "--noheader", "--parsable2", "show", entity, *conditions, "format=" + ",".join(columns)]
    return table(slurm_command(*argv), columns)


def _change(*arguments: str) -> None:
    slurm_command("sacctmgr", "--immediate", *arguments)


def _together(*queries: Callable[[], Rows]) -> List[Rows]:
    """Makes the queries at the same time. Each spends a third of a second waiting for slurmdbd's packets."""
    from concurrent.futures import ThreadPoolExecutor  # A scan of a Slurm without accounting does not load it.

    with ThreadPoolExecutor(len(queries)) as threads:
        return list(threads.map(lambda query: query(), queries))


def running_config() -> Dict[str, str]:
    """Returns the settings of the running slurmctld that tenants depend on. It leaves out the password."""
    config = slurm_config(scontrol("show", "config"))
    return {name: config[name] for name in config if re.match("ClusterName|AccountingStorage(?!Pass)|Priority", name)}


def limit_fields(limits: Dict[str, int]) -> Record:
    """Returns a QOS's limits as fields. The GPU types with a limit of 0 are many, so they share one field."""
    forbidden = sorted(name.partition(":")[2] for name, most in limits.items() if not most and name != GPUS)
    fields: Record = {name: most for name, most in limits.items() if most or name == GPUS}
    return {**fields, NONE_OF: " ".join(forbidden)} if forbidden else fields


def _limits_of(fields: Record) -> Dict[str, int]:
    limits = {f"{GPUS}:{name}": 0 for name in fields.get(NONE_OF, "").split()}
    return {**limits, **{name: most for name, most in fields.items() if name.startswith(GPUS)}}


def _limits_in(tres: str) -> Dict[str, int]:
    """Returns the limits on GPUs in a TRES list. Slurm writes 2048 as 2K."""
    found = re.findall(r"(gres/gpu(?::[^=,]+)?)=(\d+)([KM]?)", tres)
    return {name: int(number) << {"": 0, "K": 10, "M": 20}[unit] for name, number, unit in found}


def is_mig_type(name: str) -> bool:
    return bool(re.match(MIG_TYPE, name))


def _job_limit_fields(row: Dict[str, str]) -> Record:
    types = [name.partition(":")[2] for name in _limits_in(row["MinTRES"])]
    profiles, most = sorted(filter(is_mig_type, types)), _limits_in(row["MaxTRES"]).get(GPUS)
    fields = {ONLY_FOR: " ".join(profiles), MOST_PER_JOB: most} if profiles else {}
    return {field: value for field, value in fields.items() if value is not None}


def _job_limit_settings(wanted: Record, current: Record) -> List[str]:
    least = {
        **dict.fromkeys(current.get(ONLY_FOR, "").split(), -1),
        **dict.fromkeys(wanted.get(ONLY_FOR, "").split(), 1),
    }
    settings = ["MinTRESPerJob=" + ",".join(f"{GPUS}:{name}={count}" for name, count in least.items())] if least else []
    if wanted.get(MOST_PER_JOB) != current.get(MOST_PER_JOB):
        settings.append(f"MaxTRESPerJob={GPUS}={wanted.get(MOST_PER_JOB, -1)}")
    return settings


def _limits_in_force() -> Dict[str, Dict[str, int]]:
    """Returns slurmctld's own copy of the limits, which misses a change if slurmdbd cannot reach it."""
    blocks = re.split(r"(?m)^QOS=", scontrol("show", "assoc_mgr", "flags=qos"))[1:]
    return {block.partition("(")[0]: _limits_in("".join(re.findall(r"\sGrpTRES=(\S+)", block))) for block in blocks}


def read_database(cluster: str, with_further: bool) -> Dict[str, Any]:
    """Returns the QOS, accounts and members, and on request their `further` settings, with one query for each table."""
    qos_rows, association_rows = _together(
        lambda: _qos_rows(FURTHER_OF_QOS if with_further else ()),
        lambda: _associations(f"Cluster={cluster}", further=FURTHER_OF_ASSOCIATIONS if with_further else ()),
    )
    reading = dict(_association_records(association_rows), qos=_qos_records(qos_rows))
    if with_further:
        reading["further"] = _further_settings(qos_rows, association_rows)
    return reading


def _qos_rows(further: Sequence[str] = ()) -> Rows:
    columns = ["Name", "Priority", "GrpTRES", "Flags", "MinTRES", "MaxTRES"]
    return _show("qos", columns + [name for name in further if name not in columns])


def _qos_records(rows: Rows) -> Dict[str, Record]:
    records, in_force = {}, _limits_in_force()
    for row in rows:
        limits = _limits_in(row["GrpTRES"])
        flags = {field: flag in row["Flags"].split(",") for field, flag in _FLAGS.items()}
        records[row["Name"]] = {**limit_fields(limits), "priority": int(row["Priority"] or 0), **flags}
        records[row["Name"]].update(_job_limit_fields(row))
        if in_force.get(row["Name"]) != limits:
            records[row["Name"]]["in_slurmctld"] = "other limits than in the database"
    return records


def _further_settings(qos_rows: Rows, association_rows: Rows) -> Dict[str, Any]:
    """Returns the settings that the site has no keys for, by kind and key."""
    found: Dict[str, Dict[str, Dict[str, str]]] = {"qos": {}, "accounts": {}, "members": {}}
    for row in map(dict, qos_rows):
        ours = {"GrpTRES": GPUS, "Flags": "|".join(_FLAGS.values())}
        if _job_limit_fields(row):
            ours.update(MinTRES=f"{GPUS}:{MIG_TYPE}", MaxTRES=GPUS + "=")
        for column, pattern in ours.items():
            row[column] = ",".join(item for item in row[column].split(",") if not re.match(pattern, item))
        found["qos"][row["Name"]] = further_in({name: row[name] for name in FURTHER_OF_QOS})
    for row in association_rows:
        further = further_in({name: row[name] for name in FURTHER_OF_ASSOCIATIONS})
        if row["User"]:
            found["members"]["{Account}/{User}".format(**row)] = further
        else:
            parent = {} if row["ParentName"] in ("", "root") else {"Parent": row["ParentName"]}
            found["accounts"][row["Account"]] = {**further, **parent}
    return found


def _sacctmgr_arguments(further: Dict[str, str]) -> List[str]:
    return [f"Flags+={value}" if name == "Flags" else f"{name}={value}" for name, value in further.items()]


def put_qos(name: str, wanted: Optional[Record], further: Dict[str, str]) -> None:
    """Creates or updates the QOS, or deletes it if `wanted` is None. Only a new one gets the `further` settings."""
    current = _qos_records(_qos_rows()).get(name)
    if wanted is None:
        if current is not None:
            _change("delete", "qos", "where", f"Name={name}")
        return
    limits = {**dict.fromkeys(_limits_of(current or {}), -1), **_limits_of(wanted)}
    settings = [f"Priority={wanted['priority']}", *_job_limit_settings(wanted, current or {})]
    settings += ["GrpTRES=" + ",".join(f"{tres}={most}" for tres, most in limits.items())] if limits else []
    if current is None:
        flags = ",".join(flag for field, flag in _FLAGS.items() if wanted[field])
        _change("add", "qos", f"Name={name}", *settings, *([f"Flags={flags}"] if flags else []))
        if further:
            _change("modify", "qos", "where", f"Name={name}", "set", *_sacctmgr_arguments(further))
    else:
        _change("modify", "qos", "where", f"Name={name}", "set", *settings)
        for field, flag in _FLAGS.items():
            if current[field] != wanted[field]:
                _change("modify", "qos", "where", f"Name={name}", "set", f"Flags{'+' if wanted[field] else '-'}={flag}")
    deadline = time.monotonic() + _SECONDS_TO_ARRIVE
    while _limits_in_force().get(name) != _limits_of(wanted):
        if time.monotonic() >= deadline:
            raise SlurmError("the database has the change, and slurmctld has not heard of it; see slurmdbd's log")
        time.sleep(0.3)


def _associations(*conditions: str, further: Sequence[str] = ()) -> Rows:
    """Returns the matching associations, each with only the settings that it does not inherit."""
    columns = ["Account", "User", "Partition", "ParentName", "QOS", "DefaultQOS", *further]
    return _show("association", columns, "WOPLimits", "WithRawQOSLevel", *conditions)


def _qos_fields(row: Dict[str, str]) -> Record:
    return {"qos": ",".join(sorted(row["QOS"].split(","))) or INHERITED, "default_qos": row["DefaultQOS"] or INHERITED}


def _qos_settings(wanted: Record, current: Optional[Record]) -> List[str]:
    """Returns the arguments that change the QOS list and its default. Slurm needs both in one command."""
    spellings = {"qos": ("QOS", ""), "default_qos": ("DefaultQOS", "-1")}
    return [
        f"{setting}={cleared if wanted[field] == INHERITED else wanted[field]}"
        for field, (setting, cleared) in spellings.items()
        if wanted[field] != (current[field] if current else INHERITED)
    ]


def _association_records(rows: Rows) -> Dict[str, Any]:
    """Returns the `accounts`, the `members`, and what is `below` each account."""
    accounts: Dict[str, Record] = {}
    members: Dict[str, Record] = {}
    below: Dict[str, List[str]] = {}
    for row in rows:
        if not row["User"]:
            accounts[row["Account"]] = _qos_fields(row)
            below.setdefault(row["ParentName"], []).append(row["Account"])
            continue
        key = "{Account}/{User}".format(**row)
        member = members.setdefault(key, _qos_fields(row))
        below.setdefault(row["Account"], []).append(key)
        if row["Partition"]:
            member["only_in"] = " ".join(sorted([*member.get("only_in", "").split(), row["Partition"]]))
    return {"accounts": accounts, "members": members, "below": below}


def read_entities(cluster: str) -> Dict[str, Any]:
    """Returns the accounts of all clusters in the database, and each user's default account in ours."""
    users, accounts = _together(
        lambda: _show("user", ["User", "DefaultAccount"], f"Cluster={cluster}"), lambda: _show("account", ["Account"])
    )
    return {
        "known_accounts": [row["Account"] for row in accounts],
        "default_accounts": {row["User"]: row["DefaultAccount"] for row in users},
    }


def put_account(cluster: str, name: str, wanted: Optional[Record], was_known: bool, further: Dict[str, str]) -> None:
    """Creates, updates or deletes the account. One that is deleted leaves the database too, unless it `was_known`."""
    associations = _association_records(_associations(f"Cluster={cluster}"))
    which = (f"Name={name}", f"Cluster={cluster}")
    current = associations["accounts"].get(name)
    if wanted is None:
        for key in associations["members"]:
            if key.partition("/")[0] == name:
                put_member(cluster, key, None, False, {})
        if current is not None:
            _change("delete", "account", "where", *which)
        if not was_known and not _associations(f"Account={name}") and _show("account", ["Account"], f"Name={name}"):
            _change("delete", "account", "where", f"Name={name}")
    elif current is None:
        _change("add", "account", *which, *_qos_settings(wanted, None), *_sacctmgr_arguments(further))
    elif _qos_settings(wanted, current):
        _change("modify", "account", "where", *which, "set", *_qos_settings(wanted, current))


def put_member(cluster: str, key: str, wanted: Optional[Record], is_default: bool, further: Dict[str, str]) -> None:
    """Creates, updates or deletes the association `account/user`. `is_default` applies only to a new one."""
    account, _, user = key.partition("/")
    rows = _associations(f"Cluster={cluster}", f"User={user}")
    current = next((_qos_fields(row) for row in rows if row["Account"] == account), None)
    others = sorted(row["Account"] for row in rows if row["Account"] != account)
    whose = (f"Name={user}", f"Cluster={cluster}")
    if wanted is None:
        if current is not None:
            # Otherwise the user's default account would be gone, and each of their jobs would have to name another.
            if others and _show("user", ["DefaultAccount"], *whose) == [{"DefaultAccount": account}]:
                _change("modify", "user", "where", *whose, "set", f"DefaultAccount={others[0]}")
            _change("delete", "user", "where", *whose, f"Account={account}")
    elif current is None:
        _change(
            "add", "user", *whose, f"Account={account}", *_qos_settings(wanted, None), *_sacctmgr_arguments(further)
        )
        if is_default and others:
            _change("modify", "user", "where", *whose, "set", f"DefaultAccount={account}")
    elif _qos_settings(wanted, current):
        _change("modify", "user", "where", *whose, f"Account={account}", "set", *_qos_settings(wanted, current))
