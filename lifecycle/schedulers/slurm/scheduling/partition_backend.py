"""Reads and changes partitions on all of Slurm's controllers."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from lifecycle.errors import TargetError
from lifecycle.names import brief
from lifecycle.schedulers.slurm.scheduling import partition_planning as planning
from lifecycle.schedulers.slurm.scheduling.controller import ask, tell
from lifecycle.schedulers.slurm.scheduling.partition_changes import Cluster, PartitionChange
from lifecycle.schedulers.slurm.scheduling.partition_settings import ALWAYS_MANAGED
from lifecycle.schedulers.slurm.scheduling.saved_partitions import SavedPartitions
from lifecycle.sdk.document import Address, Document, Fields, Resource
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.snapshot import Snapshot
from lifecycle.site.site import Site

KIND = "partitions"


class Partitions:
    """The partitions of a document, as one reading of the controller found them. Its methods raise TargetError."""

    def __init__(self, env: Environment, node: str, file: str, document: Document, reading: Mapping[str, Any]) -> None:
        self._env, self._node, self._file, self._reading = env, node, file, reading
        self._wanted = {name: resource for (kind, name), resource in document.items() if kind == KIND}

    @cached_property
    def changes(self) -> dict[str, PartitionChange]:
        return {name: PartitionChange(self._cluster, name, wanted) for name, wanted in self._wanted.items()}

    def add_to_snapshot(self, snapshot: Snapshot) -> None:
        """Adds the partitions as they are now, with the refusals and the plan's notes for changing them."""
        refused = {name: planning.refusal(change, self._cluster, self.changes) for name, change in self.changes.items()}
        possible = [change for name, change in self.changes.items() if not refused[name]]
        for node in self._cluster.saved if possible else ():
            if lines := _differing_lines(possible, node):
                refused |= ask(self._env.connections.ssh, node, "rejected", file=self._file, lines=lines)
        for name, change in self.changes.items():
            if reason := refused[name] or self._why_not_reconfigure(change):
                snapshot.refused[KIND, name] = reason
                continue
            snapshot.resources[KIND, name] = change.snapshot()
            snapshot.instructions[KIND, name] = change.watched_settings
            snapshot.notes[KIND, name] = tuple(planning.notes(change))
            if further := {key: value for key, value in change.changes.items() if key not in ALWAYS_MANAGED}:
                snapshot.expected[KIND, name] = further

    def listing(self) -> dict[Address, Fields]:
        """Returns the settings of all partitions that the changes must leave alone."""
        return planning.listing(self._cluster, self.changes.values())

    def compared(self, name: str) -> tuple[Any, Any]:
        """Returns the wanted and the found partition, each with its saved lines, so that a difference there counts."""
        change = self.changes[name]
        found, wanted = ({node: pair[side] for node, pair in change.lines.items() if pair[side]} for side in (0, 1))
        return _with_lines(change.wanted.fields, wanted), _with_lines(change.fields, found)

    def put(self, name: str, wanted: Resource, may_cancel: bool | None) -> None:
        """Changes the partition in slurmctld and in all files. `may_cancel` is None unless jobs would end."""
        change, transport = PartitionChange(self._cluster, name, wanted), self._env.connections.ssh
        if reason := self._why_not_reconfigure(change):
            raise TargetError(reason)
        payload = {"file": self._file, "lines": change.lines[self._node]}
        arguments = {
            "kind": KIND,
            "key": name,
            "fields": change.scontrol_arguments(),
            "payload": payload,
            "may_cancel": may_cancel,
        }
        tell(transport, self._node, "put", **arguments)
        for node in self._cluster.saved.keys() - {self._node}:
            self._save([change], node)
        if change.reconfigured_for:
            tell(transport, self._node, "reconfigure")

    def restore_lines(self) -> list[str]:
        """Restores the saved lines without slurmctld, and returns the partitions whose lines it restored.

        A partition that would be defined nowhere keeps its line. It may have jobs, which slurmctld would kill at its
        start.
        """
        safe = [
            change
            for change in self.changes.values()
            if (change.new_line and not change.saved.unknown_nodes(change.new_line))
            or set(change.saved.files_defining(change.name)) - {self._file}
        ]
        for node in self._cluster.saved if safe else ():
            self._save(safe, node)
        return [change.name for change in safe]

    def _save(self, changes: Sequence[PartitionChange], node: str) -> None:
        try:
            if lines := _differing_lines(changes, node):
                tell(self._env.connections.ssh, node, "save", file=self._file, lines=lines)
        except TargetError as error:
            raise TargetError(f"{node}: {error}") from None

    def _why_not_reconfigure(self, change: PartitionChange) -> str | None:
        if not (names := change.reconfigured_for) or not self._reconfigure_side_effect:
            return None
        return (
            f"only `scontrol reconfigure` sets {brief(names)}, and that {self._reconfigure_side_effect}; "
            "save what is to stay, and run it yourself first"
        )

    @cached_property
    def _reconfigure_side_effect(self) -> str | None:
        """What else `scontrol reconfigure` would do now, if anything."""
        if edited := ask(self._env.connections.ssh, self._node, "files_not_loaded", file=self._file):
            return f"would also load the edits in {brief(edited)}"
        return planning.lost_in_a_reconfigure(self._cluster)

    @cached_property
    def _cluster(self) -> Cluster:
        records, configs = self._reading.get("running"), {self._node: self._reading["saved"]}
        for node in other_controllers(self._env.site, self._node, self._reading["saved"]):
            try:
                configs[node] = ask(self._env.connections.ssh, node, "read_config", file=self._file)
            except TargetError as error:
                raise TargetError(f"slurmctld can run on {node} too, whose config cannot be read: {error}") from None
        saved = {node: SavedPartitions(self._file, config, records or {}) for node, config in configs.items()}
        return Cluster(self._node, saved, records)


def other_controllers(site: Site, node: str, config: Mapping[str, Any]) -> list[str]:
    """Returns the other nodes that slurmctld can run on. Raises TargetError if site.yaml lacks one of them."""
    found = []
    for host, address in config["controllers"]:
        if _short(host) in (_short(node), _short(config["hostname"])):
            continue
        by_name = (name for name in site.nodes if _short(name) == _short(host))
        by_address = (
            name for name, device in site.nodes.items() if device.address and device.address in (host, address)
        )
        if other := host if host in site.nodes else next(by_address, None) or next(by_name, None):
            found.append(other)
        elif len(config["controllers"]) > 1:
            raise TargetError(
                f"slurmctld can run on {host} too, where partitions have to be saved as well; add it to site.yaml"
            )
    return [name for name in dict.fromkeys(found) if name != node]


def _short(host: str) -> str:
    return host.partition(".")[0].lower()


def _differing_lines(changes: Sequence[PartitionChange], node: str) -> dict[str, list[str | None]]:
    return {change.name: pair for change in changes if len({*(pair := change.lines[node])}) > 1}


def _with_lines(fields: Fields | None, lines: Mapping[str, str | None]) -> Fields | None:
    return {"settings": fields, "lines": lines} if fields or lines else None
