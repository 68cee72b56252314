"""Finds the refusals and the plan's notes for a change of a partition."""

from collections.abc import Collection, Iterator

from lifecycle.names import brief, fold
from lifecycle.schedulers.slurm.scheduling.partition_changes import WATCHED, Cluster, PartitionChange
from lifecycle.schedulers.slurm.scheduling.partition_settings import (
    ALWAYS_MANAGED,
    DEFAULTS,
    NONE,
    OVERRIDDEN_BY,
    Settings,
)
from lifecycle.schedulers.slurm.scheduling.partitions import DECLARED, settings_in
from lifecycle.sdk.document import Address, Fields
from lifecycle.sdk.snapshot import MissingPrerequisite

_LISTED = "settings of partition"


def refusal(change: PartitionChange, cluster: Cluster, changing: Collection[str]) -> str | None:
    """Returns why the change must not be made. `changing` are the partitions that change along with it."""
    for node, saved in cluster.saved.items():
        where = f" on {node}" if len(cluster.saved) > 1 else ""
        if not saved.is_included:
            return f"slurm.conf{where} lacks the line `Include {saved.file}`, so a restart would lose it"
        files = saved.files_defining(change.name)
        if len(files) > 1:
            return f"it is defined in both {files[0]} and {files[1]}{where}; keep only one line, in {saved.file}"
        if files not in ([], [saved.file]):
            return f"{files[0]}{where} defines it; move its line to {saved.file}"
    if not change.new_line or not change.wanted.fields:
        return None
    if unknown := change.saved.unknown_nodes(change.new_line):
        return MissingPrerequisite(f"slurm.conf has no node {fold(unknown)}")
    if DECLARED in change.wanted.payload:
        after = change.saved.settings_of(change.new_line)
        for name, value in settings_in(change.wanted.fields).items():
            if after.get(name, NONE) != value:
                other = OVERRIDDEN_BY.get(name, "another setting")
                return f"Slurm would ignore {name}, because of {other} on its line or on PartitionName=DEFAULT"
    if change.changes.get("Default") == "YES":
        others = (name for name in cluster.records or () if name not in changing)
        if present := next((name for name in others if (cluster.running(name) or {})["Default"] == "YES"), None):
            return f"{present} would stop being the default partition; declare {present} too, without `default`"
    return None


def lost_in_a_reconfigure(cluster: Cluster) -> str | None:
    """Returns what `scontrol reconfigure` would undo."""
    saved, found = cluster.saved[cluster.controller], []
    for name in cluster.records or ():
        running, after = cluster.running(name) or {}, saved.after_restart(name)
        differing = [key for key in DEFAULTS if after and running[key] != after[key]]
        found += [f"{key} of {name}" for key in differing] if after else [f"the partition {name}"]
    return f"would undo what was set with scontrol and is not saved ({brief(found)})" if found else None


def notes(change: PartitionChange) -> Iterator[str]:
    """Yields what the change does, or leaves open, besides its differences."""
    if not (change.wanted.fields and change.new_line):
        return
    stated = settings_in(change.wanted.fields)
    for name, value in change.changes.items():
        if name not in stated and change.running:
            yield f"{name} becomes {value} (it is {change.running.get(name, NONE)})"
        elif name not in stated:
            yield f"gets {name}={value}"
    if change.old_line is None and change.running:
        if kept := _pairs_text({name: value for name, value in change.new_line.settings.items() if name not in stated}):
            yield f"also saves {kept}, which only the running slurmctld has"
    else:
        saved = change.saved.settings_of(change.new_line)
        for name, value in change.saved.unsaved(change.new_line, change.target).items():
            if name not in ALWAYS_MANAGED:
                yield f"{name} runs as {value} and is saved as {saved[name]}, which the next reconfigure will load"
    if names := change.reconfigured_for:
        yield f"runs `scontrol reconfigure`, since only that sets {brief(names)}"
    if backups := [node for node, (old, new) in list(change.lines.items())[1:] if old != new]:
        yield f"also saved on {fold(backups)}"


def listing(cluster: Cluster, changes: Collection[PartitionChange]) -> dict[Address, Fields]:
    """Returns every partition's whole record, without what the changes are to alter."""
    saved = cluster.saved[cluster.controller]
    found = {name: cluster.running(name) or {} for name in cluster.records or ()}
    for name, settings in found.items():
        if not saved.names_its_nodes(name):
            del settings["Nodes"]
    for change in changes:
        watched: Settings = change.wanted.payload.get(WATCHED, {})
        staying = change.running if change.wanted.fields else None
        found[change.name] = {name: (staying or watched).get(name, NONE) for name in watched}
    return {(_LISTED, name): settings for name, settings in found.items()}


def _pairs_text(settings: Settings) -> str:
    return " ".join(f"{name}={value}" for name, value in settings.items())
