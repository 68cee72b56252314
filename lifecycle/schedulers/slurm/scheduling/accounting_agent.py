"""Reads and writes QOS, accounts and users' associations through sacctmgr. Standard library only.

The database may serve other clusters too, so all that is about associations names ours.
"""

import re
import time
from typing import Any, Dict, List, Optional

from lifecycle.access.slurm_agent import SlurmError, scontrol, slurm_command, slurm_config, table
from lifecycle.kinds.gpus.gres_agent import MIG_TYPE
from lifecycle.schedulers.slurm.scheduling.further_limits_agent import (
    FURTHER_OF_ASSOCIATIONS,
    FURTHER_OF_QOS,
    further_in,
)

Record = Dict[str, Any]
GPUS, NONE_OF, INHERITED = "gres/gpu", "none_of", "inherited"
ONLY_FOR, MOST_PER_JOB = "only_for", "most_per_job"
"""Of a QOS for one MIG profile: the type that a job must name, and perhaps a limit on its GPUs."""
_FLAGS = {"deny_on_limit": "DenyOnLimit", "over_partition_qos": "OverPartQOS"}
_SECONDS_TO_ARRIVE = 15


def _show(entity: str, columns: List[str], *conditions: str) -> List[Dict[str, str]]:
    argv = ["sacctmgr", "--noheader", "--parsable2", "show", entity, *conditions, "format=" + ",".join(columns)]
    return table(slurm_command(*argv), columns)


def _change(*arguments: str) -> None:
    slurm_command("sacctmgr", "--immediate", *arguments)


def running_config() -> Dict[str, str]:
    config = slurm_config(scontrol("show", "config"))
    return {name: config[name] for name in config if re.match("ClusterName|AccountingStorage(?!Pass)|Priority", name)}


def limit_fields(limits: Dict[str, int]) -> Record:
    """The types of which it may have none are many, and share a field."""
    barred = sorted(name.partition(":")[2] for name, most in limits.items() if not most and name != GPUS)
    fields: Record = {name: most for name, most in limits.items() if most or name == GPUS}
    return {**fields, NONE_OF: " ".join(barred)} if barred else fields


def _limits_of(fields: Record) -> Dict[str, int]:
    limits = {f"{GPUS}:{name}": 0 for name in fields.get(NONE_OF, "").split()}
    return {**limits, **{name: most for name, most in fields.items() if name.startswith(GPUS)}}


def _limits_in(tres: str) -> Dict[str, int]:
    """Those on GPUs. Slurm writes 2048 as 2K."""
    found = re.findall(r"(gres/gpu(?::[^=,]+)?)=(\d+)([KM]?)", tres)
    return {name: int(number) << {"": 0, "K": 10, "M": 20}[unit] for name, number, unit in found}


def is_mig_type(name: str) -> bool:
    return bool(re.match(MIG_TYPE, name))


def _job_limit_fields(row: Dict[str, str]) -> Record:
    types = [name.partition(":")[2] for name in _limits_in(row["MinTRES"])]
    profiles, most = sorted(filter(is_mig_type, types)), _limits_in(row["MaxTRES"]).get(GPUS)
    fields = {ONLY_FOR: " ".join(profiles), MOST_PER_JOB: most} if profiles else {}
    return {field: value for field, value in fields.items() if value is not None}


def _job_limit_settings(wanted: Record, now: Record) -> List[str]:
    least = {**dict.fromkeys(now.get(ONLY_FOR, "").split(), -1), **dict.fromkeys(wanted.get(ONLY_FOR, "").split(), 1)}
    settings = ["MinTRESPerJob=" + ",".join(f"{GPUS}:{name}={count}" for name, count in least.items())] if least else []
    if wanted.get(MOST_PER_JOB) != now.get(MOST_PER_JOB):
        settings.append(f"MaxTRESPerJob={GPUS}={wanted.get(MOST_PER_JOB, -1)}")
    return settings


def _limits_in_force() -> Dict[str, Dict[str, int]]:
    """slurmctld keeps a copy, which misses a change if slurmdbd cannot reach it."""
    blocks = re.split(r"(?m)^QOS=", scontrol("show", "assoc_mgr", "flags=qos"))[1:]
    return {each.partition("(")[0]: _limits_in("".join(re.findall(r"\sGrpTRES=(\S+)", each))) for each in blocks}


def read_qos() -> Dict[str, Record]:
    records, in_force = {}, _limits_in_force()
    for row in _show("qos", ["Name", "Priority", "GrpTRES", "Flags", "MinTRES", "MaxTRES"]):
        limits = _limits_in(row["GrpTRES"])
        flags = {field: flag in row["Flags"].split(",") for field, flag in _FLAGS.items()}
        records[row["Name"]] = {**limit_fields(limits), "priority": int(row["Priority"] or 0), **flags}
        records[row["Name"]].update(_job_limit_fields(row))
        if in_force.get(row["Name"]) != limits:
            records[row["Name"]]["in_slurmctld"] = "other limits than in the database"
    return records


def read_further(cluster: str) -> Dict[str, Dict[str, Dict[str, str]]]:
    """Returns, by kind and key, the settings that the records above leave out."""
    found: Dict[str, Dict[str, Dict[str, str]]] = {"qos": {}, "accounts": {}, "members": {}}
    for row in _show("qos", ["Name", *FURTHER_OF_QOS]):
        ours = {"GrpTRES": GPUS, "Flags": "|".join(_FLAGS.values())}
        if _job_limit_fields(row):
            ours.update(MinTRES=f"{GPUS}:{MIG_TYPE}", MaxTRES=GPUS + "=")
        for column, pattern in ours.items():
            row[column] = ",".join(each for each in row[column].split(",") if not re.match(pattern, each))
        found["qos"][row["Name"]] = further_in({name: row[name] for name in FURTHER_OF_QOS})
    columns = ["Account", "User", "ParentName", *FURTHER_OF_ASSOCIATIONS]
    for row in _show("association", columns, "WOPLimits", f"Cluster={cluster}"):
        further = further_in({name: row[name] for name in FURTHER_OF_ASSOCIATIONS})
        if row["User"]:
            found["members"]["{Account}/{User}".format(**row)] = further
        else:
            parent = {} if row["ParentName"] in ("", "root") else {"Parent": row["ParentName"]}
            found["accounts"][row["Account"]] = {**further, **parent}
    return found


def _as_arguments(further: Dict[str, str]) -> List[str]:
    return [f"{name}{'+' * (name == 'Flags')}={value}" for name, value in further.items()]


def put_qos(name: str, wanted: Optional[Record], further: Dict[str, str]) -> None:
    """`further` is for one that is created again, as with accounts and members."""
    now = read_qos().get(name)
    if wanted is None:
        if now is not None:
            _change("delete", "qos", "where", f"Name={name}")
        return
    limits = {**dict.fromkeys(_limits_of(now or {}), -1), **_limits_of(wanted)}
    settings = [f"Priority={wanted['priority']}", *_job_limit_settings(wanted, now or {})]
    settings += ["GrpTRES=" + ",".join(f"{tres}={most}" for tres, most in limits.items())] if limits else []
    if now is None:
        flags = ",".join(flag for field, flag in _FLAGS.items() if wanted[field])
        _change("add", "qos", f"Name={name}", *settings, *([f"Flags={flags}"] if flags else []))
        if further:
            _change("modify", "qos", "where", f"Name={name}", "set", *_as_arguments(further))
    else:
        _change("modify", "qos", "where", f"Name={name}", "set", *settings)
        for field, flag in _FLAGS.items():
            if now[field] != wanted[field]:
                _change("modify", "qos", "where", f"Name={name}", "set", f"Flags{'+' if wanted[field] else '-'}={flag}")
    deadline = time.monotonic() + _SECONDS_TO_ARRIVE
    while _limits_in_force().get(name) != _limits_of(wanted):
        if time.monotonic() >= deadline:
            raise SlurmError("the database has the change, and slurmctld has not heard of it; see slurmdbd's log")
        time.sleep(0.3)


def _associations(*conditions: str) -> List[Dict[str, str]]:
    """With only what each sets itself."""
    columns = ["Account", "User", "Partition", "ParentName", "QOS", "DefaultQOS"]
    return _show("association", columns, "WOPLimits", "WithRawQOSLevel", *conditions)


def _qos_fields(row: Dict[str, str]) -> Record:
    return {"qos": ",".join(sorted(row["QOS"].split(","))) or INHERITED, "default_qos": row["DefaultQOS"] or INHERITED}


def _qos_settings(wanted: Record, now: Optional[Record]) -> List[str]:
    """In one command, since Slurm takes no list that lacks the default."""
    spelt = {"qos": ("QOS", ""), "default_qos": ("DefaultQOS", "-1")}
    return [
        f"{setting}={cleared if wanted[field] == INHERITED else wanted[field]}"
        for field, (setting, cleared) in spelt.items()
        if wanted[field] != (now[field] if now else INHERITED)
    ]


def read_associations(cluster: str) -> Dict[str, Any]:
    accounts: Dict[str, Record] = {}
    members: Dict[str, Record] = {}
    below: Dict[str, List[str]] = {}
    for row in _associations(f"Cluster={cluster}"):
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
    users = _show("user", ["User", "DefaultAccount"], f"Cluster={cluster}")
    return {
        "known_accounts": [row["Account"] for row in _show("account", ["Account"])],
        "default_accounts": {row["User"]: row["DefaultAccount"] for row in users},
    }


def put_account(cluster: str, name: str, wanted: Optional[Record], was_known: bool, further: Dict[str, str]) -> None:
    associations, which = read_associations(cluster), (f"Name={name}", f"Cluster={cluster}")
    now = associations["accounts"].get(name)
    if wanted is None:
        for key in associations["members"]:
            if key.partition("/")[0] == name:
                put_member(cluster, key, None, False, {})
        if now is not None:
            _change("delete", "account", "where", *which)
        if not was_known and not _associations(f"Account={name}") and _show("account", ["Account"], f"Name={name}"):
            _change("delete", "account", "where", f"Name={name}")
    elif now is None:
        _change("add", "account", *which, *_qos_settings(wanted, None), *_as_arguments(further))
    elif _qos_settings(wanted, now):
        _change("modify", "account", "where", *which, "set", *_qos_settings(wanted, now))


def put_member(cluster: str, key: str, wanted: Optional[Record], is_default: bool, further: Dict[str, str]) -> None:
    account, _, user = key.partition("/")
    rows = _associations(f"Cluster={cluster}", f"User={user}")
    now = next((_qos_fields(row) for row in rows if row["Account"] == account), None)
    others = sorted(row["Account"] for row in rows if row["Account"] != account)
    whose = (f"Name={user}", f"Cluster={cluster}")
    if wanted is None:
        if now is not None:
            # Or the user would be left with a default that is gone, and could submit no job without naming another.
            if others and _show("user", ["DefaultAccount"], *whose) == [{"DefaultAccount": account}]:
                _change("modify", "user", "where", *whose, "set", f"DefaultAccount={others[0]}")
            _change("delete", "user", "where", *whose, f"Account={account}")
    elif now is None:
        _change("add", "user", *whose, f"Account={account}", *_qos_settings(wanted, None), *_as_arguments(further))
        if is_default and others:
            _change("modify", "user", "where", *whose, "set", f"DefaultAccount={account}")
    elif _qos_settings(wanted, now):
        _change("modify", "user", "where", *whose, f"Account={account}", "set", *_qos_settings(wanted, now))
