"""Compares a partition with its resource, in slurmctld and in each controller's files, and finds what must change."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from lifecycle.names import expand_list, fold
from lifecycle.node.slurm.syntax import pair_text
from lifecycle.schedulers.slurm.scheduling.partition_lines import PartitionLine
from lifecycle.schedulers.slurm.scheduling.partition_settings import (
    ALWAYS_MANAGED,
    DEFAULTS,
    NONE,
    Settings,
    as_written,
    folded,
    from_record,
    needs_reconfigure,
    update_arguments,
)
from lifecycle.schedulers.slurm.scheduling.partitions import BY_HAND, DECLARED, fields_of, settings_in
from lifecycle.schedulers.slurm.scheduling.saved_partitions import SavedPartitions
from lifecycle.sdk.document import Fields, Resource

WATCHED = "watched"
"""The key, in a journalled payload, of the partition's settings that the change must leave alone."""


@dataclass(frozen=True)
class Cluster:
    """All partitions, as they run and as they are saved."""

    controller: str
    saved: Mapping[str, SavedPartitions]
    """The config of each node that slurmctld may run on, with `controller` first."""
    records: Mapping[str, Mapping[str, str]] | None
    """The running partitions. None if slurmctld does not answer."""

    def running(self, name: str) -> Settings | None:
        """Returns a partition's settings. While slurmctld is down, it returns those that it would start with."""
        saved = self.saved[self.controller]
        after_restart = saved.after_restart(name)
        if self.records is None or name not in self.records:
            return after_restart if self.records is None else None
        # scontrol need not show a setting that we do not know.
        unknown = {key: value for key, value in (after_restart or {}).items() if key not in DEFAULTS}
        settings, line = unknown | from_record(self.records[name]), saved.line(name)
        return settings | {"Nodes": folded(",".join((settings["Nodes"], *line.departed)))} if line else settings


class PartitionChange:
    """The change that takes one partition to the `wanted` resource, which is declared or a snapshot."""

    def __init__(self, cluster: Cluster, name: str, wanted: Resource) -> None:
        self.name, self.wanted, self._cluster = name, wanted, cluster
        self.saved = cluster.saved[cluster.controller]
        self.running = cluster.running(name)
        self.old_line = self.saved.line(name)
        self._stated = settings_in(wanted.fields) if wanted.fields else {}
        self._managed = [*self._stated, *(self.old_line.replaced if self.old_line else ())]

    @cached_property
    def new_line(self) -> PartitionLine | None:
        return self._line_for(self._cluster.controller)

    @cached_property
    def lines(self) -> dict[str, list[str | None]]:
        """The old and the new line on each controller."""
        return {
            node: [line.text if line else None for line in (saved.line(self.name), self._line_for(node))]
            for node, saved in self._cluster.saved.items()
        }

    @property
    def fields(self) -> Fields | None:
        """The fields of the running partition."""
        return self._fields(self.running)

    @property
    def is_partly_applied(self) -> bool:
        """Whether slurmctld has what the site declares and a file does not, as when an apply is killed between them."""
        is_running = DECLARED in self.wanted.payload and self.fields == self.wanted.fields
        return is_running and any(old != new for old, new in self.lines.values())

    def observed(self) -> Fields | None:
        """Returns the running partition, with a further field wherever a restart would bring something else."""
        now = self.fields
        if now is None and self.wanted.fields is not None:
            return None
        found = dict(now or {})
        for node in self._cluster.saved:
            if problem := self._saved_problem(node):
                found["saved" if node == self._cluster.controller else f"saved on {node}"] = problem
        if self.new_line is None and (by_hand := " ".join(self._settings_made_by_hand())):
            found[BY_HAND] = by_hand
        return found or None

    def snapshot(self) -> Resource:
        """Returns the resource that restores the partition as it is now."""
        lines = {node: old for node, (old, _) in self.lines.items()}
        own = {name: value for name, value in self.wanted.payload.items() if name != DECLARED}
        line = lines.pop(self._cluster.controller)
        return Resource(
            self.fields, own | {"line": line, "backups": lines, "running": self.running} | self.watched_settings
        )

    @cached_property
    def target(self) -> Settings | None:
        """All the settings that the running partition is to have."""
        if not self._stated:
            return None
        after = self.saved.settings_of(self.new_line) if self.new_line else DEFAULTS
        if self.running is None:
            return after | (self.wanted.payload.get("running") or {}) | self._stated
        if not (self.old_line and self.new_line):
            added = self.old_line.replaced if self.old_line else {}
            earlier = self.wanted.payload.get("running") or {}
            return self.running | {name: earlier.get(name, DEFAULTS.get(name, NONE)) for name in added} | self._stated
        before = self.saved.settings_of(self.old_line)
        affected = [name for name in before | after if before.get(name) != after.get(name) or name in self._managed]
        return self.running | {name: after.get(name, NONE) for name in affected} | self._stated

    @cached_property
    def changes(self) -> Settings:
        """The settings of the running partition that are to change."""
        now = self.running or self.saved.defaults
        return {name: value for name, value in (self.target or {}).items() if now.get(name, NONE) != value}

    @property
    def watched_settings(self) -> dict[str, Settings]:
        """The settings that must not change. For a new or deleted partition, only those whose defaults we know."""
        exists_throughout = self.running and self.target
        changing = {*self.changes, *self._managed} if exists_throughout else {*ALWAYS_MANAGED}
        settings = self.running or self.target or {}
        known = (name for name in settings if exists_throughout or name in DEFAULTS)
        return {WATCHED: {name: settings[name] for name in known if name not in changing}}

    def scontrol_arguments(self) -> list[str] | None:
        """Returns the arguments for scontrol, or None to delete the partition."""
        if self.target is None:
            return None
        changes, default_time = dict(self.changes), self.target["DefaultTime"]
        if self.running is None:
            changes["MinNodes"] = self.target["MinNodes"]  # Left out, it would be 1 until the next restart.
            follows_the_maximum = not self.new_line or "DefaultTime" not in self.new_line.settings
        else:
            follows_the_maximum = (self._cluster.records or {})[self.name]["DefaultTime"] == NONE
        # Once a partition has a default time, scontrol cannot take it away.
        if follows_the_maximum and default_time == self.target["MaxTime"]:
            changes.pop("DefaultTime", None)
        elif "MaxTime" in changes or self.running is None:
            changes["DefaultTime"] = default_time
        if "Nodes" in changes and self.new_line:
            is_as_saved = self.saved.settings_of(self.new_line)["Nodes"] == changes["Nodes"]
            as_saved = is_as_saved and ",".join(self.new_line.settings.get("Nodes", "").split())
            changes["Nodes"] = as_saved or fold(set(expand_list(changes["Nodes"])).difference(self.new_line.departed))
        return update_arguments(changes, self.target)

    @property
    def reconfigured_for(self) -> list[str]:
        """The changes that only `scontrol reconfigure` makes."""
        return [name for name, value in self.changes.items() if needs_reconfigure(name, value)]

    def _line_for(self, node: str) -> PartitionLine | None:
        saved, payload = self._cluster.saved[node], self.wanted.payload
        line, text = saved.line(self.name), payload.get("backups", {}).get(node, payload["line"])
        if text is None:
            return None
        asked = PartitionLine.parse(text)
        if DECLARED in payload:
            if line is None and node != self._cluster.controller:
                line = self.new_line
            return saved.with_settings(line or self._first_line(asked), self._stated)
        if line and "running" not in payload:
            # The snapshot is from a release that replaced whole lines, and so dropped their other settings.
            lost = {
                name: value for name, value in asked.settings.items() if name not in (*line.settings, *ALWAYS_MANAGED)
            }
            whole = replace(line, settings=line.settings | lost, comment=line.comment or asked.comment, written=None)
            line = line if whole == line else whole
        return line.restored_to(asked) if line else asked

    def _first_line(self, declared: PartitionLine) -> PartitionLine:
        """Returns a line for a partition that has none, with what only the running slurmctld knows of it."""
        unsaved = self.saved.unsaved(declared, self.running).items()
        further = {name: as_written(name, value) for name, value in unsaved if name not in ALWAYS_MANAGED}
        return replace(declared, settings=declared.settings | further, written=None)

    def _fields(self, settings: Settings | None) -> Fields | None:
        further = (name for name in self._managed if name not in ALWAYS_MANAGED)
        return settings and fields_of(settings) | {name: settings.get(name, NONE) for name in further}

    def _saved_problem(self, node: str) -> str | None:
        """Returns how the node's config would give another partition after a restart, if it would."""
        saved = self._cluster.saved[node]
        files, (old, new) = saved.files_defining(self.name), self.lines[node]
        if len(files) > 1:
            return f"in both {files[0]} and {files[1]}, so slurmctld would not start"
        if old == new and (files == [saved.file] or DECLARED not in self.wanted.payload):
            return None
        after_restart = self._fields(saved.after_restart(self.name))
        if after_restart and after_restart in (self.fields, self.wanted.fields):
            return None
        return "differs from the running state" if after_restart else "nowhere, so a reconfigure would delete it"

    def _settings_made_by_hand(self) -> Iterator[str]:
        """Yields the further settings that the partition has got since its snapshot, and that are not the site's."""
        if not self.old_line:
            return
        bare = PartitionLine(self.name, {name: self.old_line.settings[name] for name in self.old_line.replaced})
        earlier = self.wanted.payload.get("running") or self.saved.settings_of(bare)
        on_the_line = self.saved.settings_of(self.old_line)
        only_running = self.saved.unsaved(self.old_line, self.running)
        for name, value in (*on_the_line.items(), *only_running.items()):
            if name not in (*ALWAYS_MANAGED, *self.old_line.replaced) and value != earlier.get(name):
                yield pair_text(name, value)
