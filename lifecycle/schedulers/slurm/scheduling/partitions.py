"""Partitions as resources.

Their fields are the keys that every partition has, and the further settings that the site states, by Slurm's names.
The payload has the `file` that they are saved in, and their `line` there.
"""

from lifecycle.names import fold
from lifecycle.schedulers.slurm.scheduling.model import Partition
from lifecycle.schedulers.slurm.scheduling.partition_lines import PartitionLine
from lifecycle.schedulers.slurm.scheduling.partition_settings import FIELDS, UNLIMITED, Settings, normal, time_text
from lifecycle.sdk.document import Fields, Resource

DECLARED = "declared"
"""This key in a payload means that the resource comes from the site, and is not a snapshot."""
BY_HAND = "settings made by hand"
"""The field that a resource gets if it is to be deleted, and has settings that the site did not give it."""


def partition_resource(name: str, partition: Partition, nodes: list[str], file: str) -> Resource:
    settings = {
        "Nodes": fold(nodes),
        "Default": "YES" if partition.default else "NO",
        "State": partition.state.upper(),
        "MaxTime": time_text(partition.max_time),
        "DefaultTime": time_text(partition.default_time or partition.max_time),
        "MaxNodes": UNLIMITED if partition.max_nodes is None else str(partition.max_nodes),
        "PriorityTier": str(partition.priority_tier),
        "AllowGroups": ",".join(sorted(partition.allow_groups)) or "ALL",
    }
    if partition.allow_accounts:
        settings["AllowAccounts"] = normal("AllowAccounts", ",".join(partition.allow_accounts))
    further = {key: normal(key, value) for key, value in partition.settings.items()}
    payload = {"file": file, "line": PartitionLine(name, settings).text, DECLARED: True}
    return Resource(fields_of(settings) | further, payload, claims=(f"partition:{name}",))


def fields_of(settings: Settings) -> Fields:
    """Returns the fields that every partition has."""
    fields = {field: settings.get(name, "ALL") for field, name in FIELDS.items()}
    return {field: value for field, value in fields.items() if (field, value) != ("allow_accounts", "ALL")}


def settings_in(fields: Fields) -> Settings:
    """Returns the settings that the fields of a resource ask for, in the order in which they are to be set."""
    further = {name: value for name, value in fields.items() if name not in FIELDS}
    return {name: fields.get(field, "ALL") for field, name in FIELDS.items()} | further
