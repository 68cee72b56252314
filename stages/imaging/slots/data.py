"""Finds the data on a node's slots: the files that came neither with the image nor from a stage."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from lifecycle.access.programs import Program
from lifecycle.errors import TargetError
from lifecycle.names import brief
from lifecycle.node.slots.data import find_data
from lifecycle.sdk.baseline import BaselineEntry
from lifecycle.sdk.document import Address, Resource
from lifecycle.sdk.environment import Environment
from lifecycle.stages.imaging.model import ImagingFile
from lifecycle.stages.imaging.slots import data_paths
from lifecycle.stages.imaging.slots.document import Status

RUNNING, IDLE = "running", "idle"
MANAGED = "managed_files"
"""The key in a snapshot's payload for the stages' files. A rollback replaces the baselines that list them."""
_SECONDS = 600
_MAX_PLACES = 12


class SlotData:
    def __init__(self, env: Environment, config: ImagingFile) -> None:
        self._env = env
        self._request = {
            "of_the_system": data_paths.OF_THE_SYSTEM,
            "disposable": [*data_paths.DISPOSABLE, *config.disposable],
        }

    def managed_files(self, nodes: Collection[str]) -> dict[str, list[str]]:
        """Returns the files whose content a stage has written, or is to write."""
        env = self._env
        paths: dict[str, set[str]] = {node: set() for node in nodes}
        for stage in env.stages if nodes else ():
            applied = env.baselines(stage, nodes)
            declared = {} if env.despite_file_errors else env.desired.get(stage, {})
            for node in nodes:
                entries = applied[node].entries if node in applied else {}
                paths[node] |= _written_by(entries) | _written_by(declared.get(node, {}))
        return {node: sorted(files) for node, files in paths.items()}

    def find(
        self, managed: Mapping[str, list[str]], slots: Sequence[str], statuses: Mapping[str, Status] | None = None
    ) -> dict[str, dict[str, str]]:
        """Returns a description of the data by node and slot, or "" for none. A slot that cannot be read has data."""
        queues = {node: status["slurm_state"] for node, status in (statuses or {}).items() if status.get("slurm_state")}
        names = dict.fromkeys(managed, data_paths.NOTABLE)
        names |= {node: {folder.rstrip("/"): data_paths.QUEUE} | data_paths.NOTABLE for node, folder in queues.items()}
        requests = {
            node: self._request | {"managed": files, "slots": slots, "notable": list(names[node])}
            for node, files in managed.items()
        }
        program = Program.of(find_data)
        found = {}
        for node, answer in self._env.connections.ssh.ask_each(program, requests, _SECONDS).items():
            places = (
                {slot: {"unreadable": str(answer)} for slot in slots} if isinstance(answer, TargetError) else answer
            )
            found[node] = {slot: _describe_places(places[slot], names[node]) for slot in slots}
        return found


def _written_by(resources: Mapping[Address, BaselineEntry | Resource]) -> set[str]:
    """Returns the files that these claim. One with only a mode or an owner has somebody else's content."""
    return {
        claim.removeprefix("file:")
        for (kind, _), resource in resources.items()
        if kind != "files" or "content" in (resource.fields or ())
        for claim in resource.claims
        if claim.startswith("file:")
    }


def _describe_places(places: Any, names: Mapping[str, str]) -> str:
    if isinstance(places, dict):
        return f"files that cannot be searched ({places['unreadable']})"
    named = [f"{name} in {place}" for place, name in names.items() if place in places]
    others = [place if place.isprintable() else ascii(place) for place in places if place not in names]
    return brief([*named, *others], _MAX_PLACES)
