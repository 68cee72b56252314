"""The partitions that one controller's config files define, and how their lines are to change."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from lifecycle.names import expand_list
from lifecycle.schedulers.slurm.scheduling.partition_lines import PartitionLine
from lifecycle.schedulers.slurm.scheduling.partition_settings import (
    DEFAULTS,
    NOT_INHERITED,
    Settings,
    as_written,
    by_setting,
    folded,
    in_effect,
    normal,
    setting_name,
)


class SavedPartitions:
    def __init__(self, file: str, config: Mapping[str, Any], running: Mapping[str, Mapping[str, str]]) -> None:
        """`config` is from the node's `read_config`. `running` tells which nodes have a feature."""
        self.file, self._config, self._running = file, config, running
        self.is_included: bool = config["is_included"]

    @cached_property
    def defaults(self) -> Settings:
        """The settings of a partition that scontrol creates."""
        return in_effect(by_setting(self._config["cluster_wide"]))

    def line(self, name: str) -> PartitionLine | None:
        """Returns the partition's line in the stage's own file."""
        text = self._config["lines"].get(name)
        return PartitionLine.parse(text) if text else None

    def files_defining(self, name: str) -> list[str]:
        return [definition["file"] for definition in self._config["definitions"].get(name, ())]

    def after_restart(self, name: str) -> Settings | None:
        """Returns the settings that slurmctld would start the partition with."""
        first = next(iter(self._config["definitions"].get(name, ())), None)
        return first and self.settings_of(PartitionLine.parse(first["line"]))

    def settings_of(self, line: PartitionLine) -> Settings:
        """Returns the settings of a partition with this line, those of `PartitionName=DEFAULT` included."""
        place = next(iter(self._config["definitions"].get(line.name, ())), self._config)
        inherited = (pair for pair in place["inherited"] if setting_name(pair[0]) not in NOT_INHERITED)
        settings = in_effect(by_setting([*self._config["cluster_wide"], *inherited, *line.settings.items()]))
        return settings | {"Nodes": folded(",".join((*self._node_lists(line.name, settings["Nodes"]), *line.departed)))}

    def _node_lists(self, partition: str, written: str) -> list[str]:
        """Returns the lists of nodes that `Nodes=` stands for, which can name all nodes, or node sets."""
        if written == "ALL":
            return [nodes for nodes in self._config["nodes"] if nodes != "DEFAULT"]
        sets, record = self._config["node_sets"], self._running.get(partition, {})
        names = expand_list(written) if sets else []
        if not (named := {name for name in names if name in sets}):
            return [written]
        if named == set(expand_list(record.get("NodeSets", ""))):
            return [*(name for name in names if name not in sets), record["Nodes"]]
        return [sets.get(name) or name for name in names]

    def names_its_nodes(self, name: str) -> bool:
        """Returns whether the partition lists its nodes. `ALL` and node sets can grow without any change to it."""
        lines = (PartitionLine.parse(definition["line"]) for definition in self._config["definitions"].get(name, ()))
        is_all = any(line.settings.get("Nodes", "").upper() == "ALL" for line in lines)
        return not is_all and not self._running.get(name, {}).get("NodeSets")

    def unknown_nodes(self, line: PartitionLine) -> list[str]:
        """Returns the nodes on the line that slurm.conf does not define."""
        names = expand_list(normal("Nodes", line.settings.get("Nodes", "")))
        return [name for name in names if name not in self._nodes and name not in ("ALL", *self._config["node_sets"])]

    def with_settings(self, line: PartitionLine, wanted: Settings) -> PartitionLine:
        """Returns the line with as few edits as give it these settings."""
        for name in [setting for setting in line.replaced if setting not in wanted]:
            line = line.with_original(name)
        present = self.settings_of(line)
        for name, value in wanted.items():
            if present.get(name) == value:
                continue
            # Going back to the original value is best, then leaving the setting out, and then stating it.
            edits = [line.with_original(name)] if name in line.replaced else []
            if value == DEFAULTS.get(name):
                edits.append(line.with_setting(name, None))
            stated = line.with_setting(name, as_written(name, value))
            line = next((edit for edit in edits if self.settings_of(edit).get(name) == value), stated)
            present = self.settings_of(line)
        return line

    def unsaved(self, line: PartitionLine, running: Settings | None) -> Settings:
        """Returns the running settings that differ from the line's."""
        saved = self.settings_of(line)
        return {name: running[name] for name in DEFAULTS if running[name] != saved[name]} if running else {}

    @cached_property
    def _nodes(self) -> frozenset[str]:
        return frozenset(name for nodes in self._config["nodes"] for name in expand_list(nodes)) - {"DEFAULT"}
