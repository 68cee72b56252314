"""Normalises a partition's settings, whether they come from the site, from slurm.conf or from scontrol."""

import functools
import math
import re
from collections.abc import Iterable, Mapping, Sequence

from lifecycle.names import expand_list, fold

Settings = dict[str, str]
NONE, UNLIMITED = "NONE", "UNLIMITED"

FIELDS = {
    "nodes": "Nodes",
    "default": "Default",
    "state": "State",
    "max_time": "MaxTime",
    "default_time": "DefaultTime",
    "max_nodes": "MaxNodes",
    "priority_tier": "PriorityTier",
    "allow_groups": "AllowGroups",
    "allow_accounts": "AllowAccounts",
}
"""The keys that every partition has in scheduling.yaml, with Slurm's names for them."""
ALWAYS_MANAGED = tuple(FIELDS.values())

_BOOLEANS = [
    "Default",
    "DisableRootJobs",
    "ExclusiveTopo",
    "ExclusiveUser",
    "Hidden",
    "LLN",
    "PowerDownOnIdle",
    "ReqResv",
    "RootOnly",
]
_MEMORY = ["DefMemPerCPU", "DefMemPerNode", "MaxMemPerCPU", "MaxMemPerNode"]
_POWER_SAVING = ("ResumeTimeout", "SuspendTime", "SuspendTimeout")
_JOB_DEFAULTS = ("DefCpuPerGPU", "DefMemPerGPU")
_LOWER_CASE_LISTS = ("AllowAccounts", "AllowQos", "DenyAccounts", "DenyQos")
_CLEARED_BY_EMPTY_VALUE = ("DenyAccounts", "DenyQos", "QOS", "Topology", "TRESBillingWeights")

DEFAULTS = {
    "Nodes": "",
    "State": "UP",
    **dict.fromkeys(_BOOLEANS, "NO"),
    **dict.fromkeys(("AllocNodes", "AllowAccounts", "AllowGroups", "AllowQos"), "ALL"),
    **dict.fromkeys(("MaxTime", "MaxNodes", "MaxCPUsPerNode", "MaxCPUsPerSocket", *_MEMORY), UNLIMITED),
    **dict.fromkeys(("DefaultTime", "Alternate", "CpuBind", "OverTimeLimit", "SelectTypeParameters"), NONE),
    **dict.fromkeys((*_CLEARED_BY_EMPTY_VALUE, *_JOB_DEFAULTS), NONE),
    **dict.fromkeys(_POWER_SAVING, "GLOBAL"),
    **dict.fromkeys(("GraceTime", "MinNodes"), "0"),
    **dict.fromkeys(("PriorityJobFactor", "PriorityTier"), "1"),
    "OverSubscribe": "NO",
    "PreemptMode": "OFF",
}
"""The settings of Slurm 22.05 to 26.05. Others pass through as they are written."""
OVERRIDDEN_BY = {
    "DenyAccounts": "AllowAccounts",
    "DenyQos": "AllowQos",
    "DefMemPerCPU": "DefMemPerNode",
    "MaxMemPerCPU": "MaxMemPerNode",
}
"""Slurm ignores the first if a partition has the second too."""
NOT_INHERITED = (
    *("DisableRootJobs", "ExclusiveTopo", "ExclusiveUser"),
    *("PowerDownOnIdle", "SelectTypeParameters", "SuspendTime"),
)
"""Slurm accepts these on PartitionName=DEFAULT, but no partition inherits them."""

_NAMES = {name.lower(): name for name in DEFAULTS} | {"shared": "OverSubscribe"}
_COMPUTED = ("partitionname", "totalcpus", "totalnodes", "tres", "nodesets", "jobdefaults", "nodeindices")
_YES_OR_NO = {"TRUE": "YES", "UP": "YES", "1": "YES", "FALSE": "NO", "DOWN": "NO", "0": "NO"}


def minutes_in(text: str) -> float | None:
    """Returns a time in any of Slurm's forms as minutes, or None if it is in none."""
    if text.upper() in (UNLIMITED, "INFINITE", "-1"):
        return math.inf
    found = re.fullmatch(r"(?:(\d{1,4})-)?(\d{1,7})(?::(\d\d?))?(?::(\d\d?))?", text)
    if not found:
        return None
    days, first, second, third = (int(part or 0) for part in found.groups())
    if found[1] or found[4]:
        return days * 1440 + first * 60 + second + math.ceil(third / 60)
    return first + math.ceil(second / 60)


def time_text(minutes: float) -> str:
    """Returns minutes as Slurm prints a time limit."""
    if minutes == math.inf:
        return UNLIMITED
    days, rest = divmod(int(minutes), 1440)
    clock = f"{rest // 60:02}:{rest % 60:02}:00"
    return f"{days}-{clock}" if days else clock


def setting_name(name: str) -> str:
    """Returns our spelling of a name. Slurm takes it in any case."""
    return _NAMES.get(name.lower(), name.lower())


def by_setting(pairs: Iterable[Sequence[str]]) -> Settings:
    """Returns the values as they are written, under our spelling of their names."""
    written = {setting_name(name): value for name, value in pairs}
    if both := written.pop("priority", None):
        written |= {"PriorityJobFactor": both, "PriorityTier": both}
    return written


@functools.lru_cache(maxsize=1024)
def folded(nodes: str) -> str:
    """Returns a list of nodes in our spelling. Cached, since partitions share theirs and each is read many times."""
    return fold(set(expand_list(nodes)))


def normal(name: str, value: str) -> str:
    """Returns our spelling of a value."""
    upper = value.upper()
    if value in ("", "N/A", DEFAULTS.get(name)) or upper == "ALL":
        return "ALL" if name == "Nodes" and value else DEFAULTS.get(name, upper or NONE)
    if name in ("Nodes", "AllocNodes"):
        return folded(",".join(value.split()))
    if name in ("MaxTime", "DefaultTime"):
        return upper if (minutes := minutes_in(value)) is None else time_text(minutes)
    if name in (*_LOWER_CASE_LISTS, "AllowGroups"):
        return ",".join(sorted((value if name == "AllowGroups" else value.lower()).split(",")))
    if name in ("Alternate", "QOS", "Topology", "TRESBillingWeights"):
        return value
    if name in _BOOLEANS:
        return _YES_OR_NO.get(upper, upper)
    if name == "OverSubscribe":
        return {"YES": "YES:4", "TRUE": "YES:4", "FORCE": "FORCE:4", "YES:1": "NO", "FALSE": "NO"}.get(upper, upper)
    if name == "PreemptMode":  # Gang scheduling is the cluster's, and shows in a partition that inherits the mode.
        return ",".join(sorted(set(upper.split(",")) - {"GANG", "CLUSTER"})) or "OFF"
    if name == "CpuBind":
        return NONE if upper == "OFF" else re.sub(r"\b(SOCKET|CORE|THREAD|LDOM)S\b", r"\1", upper).lower()
    if number := re.fullmatch(r"(\d+)(K?)", upper):
        upper = str(int(number[1]) * (1024 if number[2] else 1))
    return UNLIMITED if upper in ("INFINITE", "-1") or (upper == "0" and name in _MEMORY) else upper


def in_effect(written: Settings) -> Settings:
    """Returns all settings of a partition whose line has the `written` ones."""
    settings = DEFAULTS | {name: normal(name, value) for name, value in written.items()}
    settings |= {name: DEFAULTS[name] for name, other in OVERRIDDEN_BY.items() if settings[other] != DEFAULTS[other]}
    if settings["DefaultTime"] == NONE:  # Slurm then uses the maximum.
        settings["DefaultTime"] = settings["MaxTime"]
    return settings


def from_record(record: Mapping[str, str]) -> Settings:
    """Returns the settings in a record of `scontrol show partition`."""
    job_defaults = (pair.split("=") for pair in record.get("JobDefaults", "").split(",") if pair)
    shown = by_setting((*(pair for pair in record.items() if pair[0].lower() not in _COMPUTED), *job_defaults))
    # From 26.05, one field stands for three settings.
    exclusive = shown.get("exclusive")
    shown |= {"OverSubscribe": "EXCLUSIVE"} if exclusive in ("NODE", "TOPO") else {}
    shown |= {f"Exclusive{exclusive.title()}": "YES"} if exclusive in ("USER", "TOPO") else {}
    return in_effect(shown)


def as_written(name: str, value: str) -> str:
    """Returns a value as slurm.conf and scontrol take it."""
    if value != DEFAULTS.get(name):
        return "INFINITE" if value == UNLIMITED and name in _POWER_SAVING else value
    return "" if name in _CLEARED_BY_EMPTY_VALUE else "0" if name in _MEMORY else "off" if name == "CpuBind" else value


def needs_reconfigure(name: str, value: str) -> bool:
    """Returns whether only `scontrol reconfigure`, and not `scontrol update`, can give a partition this setting."""
    is_fixed = name not in DEFAULTS or name in (*_POWER_SAVING, "SelectTypeParameters")
    return is_fixed or (name, value) == ("OverTimeLimit", NONE)


def update_arguments(changes: Settings, whole: Settings) -> list[str]:
    """Returns the arguments for `scontrol update` that make `changes`, after which the partition is `whole`."""
    arguments = {}
    # Two settings can share a place in Slurm, so the one that goes is cleared before the other is set.
    for name, value in sorted(changes.items(), key=lambda pair: pair[1] != DEFAULTS.get(pair[0])):
        if name in _JOB_DEFAULTS:
            arguments["JobDefaults"] = ",".join(
                f"{default}={whole[default]}" for default in _JOB_DEFAULTS if whole[default] != NONE
            )
        elif name in _MEMORY and value == UNLIMITED:
            arguments[name.replace("CPU", "Node")] = "0"
        elif not needs_reconfigure(name, value):
            arguments[name] = as_written(name, value)
    return [f"{name}={value}" for name, value in arguments.items()]
