"""Checks the well-known files that a change has written, and makes their programs load them."""

from collections.abc import Mapping
from typing import Any, ClassVar

from lifecycle.kinds.files.well_known import ACTIVATIONS, NOT_LOADED_AUTOMATICALLY
from lifecycle.names import matches
from lifecycle.node.configs.read import read_configs
from lifecycle.node.configs.validation import check_and_activate
from lifecycle.sdk.document import REBOOTS, Address, Document, Fields, Resource
from lifecycle.sdk.kind import Kind, Probe, Reading, ResourceSnapshot, Writer

CHECKS = "checks"
"""In a file's payload, the checks that must pass once it is written. A snapshot has none, so none stops a rollback."""


def activations(work: Document) -> list[tuple[str, list[str]]]:
    """Returns the programs that have to load files of the work, each with its files. The network comes first."""
    by_program = (
        (program, [path for (_, path), resource in work.items() if trigger in resource.triggers])
        for program, trigger in ACTIVATIONS.items()
    )
    return [(program, paths) for program, paths in by_program if paths]


def _reboots(work: Document) -> bool:
    """Returns whether the work reboots. A reboot loads every file, also those that cannot be loaded live."""
    return any(REBOOTS in resource.triggers for resource in work.values())


class Configs(Kind):
    """Has one read-only resource, which a scan adds to the managed files. It lists those that are not in effect."""

    name = "configs"
    probe = Probe(read_configs)
    tasks: ClassVar = {31: Writer("Check and load the configuration", check_and_activate)}

    def scan_request(self, wanted: Resource) -> Any:
        return wanted.payload["paths"]

    def observed(self, wanted: Resource, reading: Reading) -> Fields | None:
        return dict(reading["ignored"])

    def snapshot(self, wanted: Resource, reading: Reading) -> ResourceSnapshot:
        return ResourceSnapshot(Resource(None), refused="it can only be read")

    def notes(self, work: Document, readings: Mapping[Address, Reading]) -> dict[Address, tuple[str, ...]]:
        if _reboots(work):
            return {}
        loaded = {path: f"{program} loads it, if in use" for program, paths in activations(work) for path in paths}
        waiting = {
            path: "not loaded before the next boot; add `reload`, `restart` or `disruption: reboot` to test it now"
            for (kind, path), resource in work.items()
            if kind == "files"
            and matches(path, NOT_LOADED_AUTOMATICALLY)
            and not any(unit for _, unit in resource.triggers)
        }
        return {("files", path): (note,) for path, note in (loaded | waiting).items()}

    def variables(self, work: Document) -> dict[str, Any]:
        checked = {path: resource.payload[CHECKS] for (_, path), resource in work.items() if CHECKS in resource.payload}
        checks = {tuple(check["command"]): check for of_file in checked.values() for check in of_file}
        to_load = [] if _reboots(work) else activations(work)
        if not (checks or to_load):
            return {}
        return {"checks": list(checks.values()), "activations": to_load, "is_rollback": not checked}


KIND = Configs()
