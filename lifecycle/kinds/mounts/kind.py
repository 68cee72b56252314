"""Mounts as resources."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, ClassVar

from lifecycle.kinds.dependent_files import files_changing
from lifecycle.kinds.mounts.declared import DECLARATION
from lifecycle.kinds.mounts.resource import NAME, at_boot_text, line_texts, mount_resource, required_by_field
from lifecycle.names import brief
from lifecycle.node.mounts.matching import Spec, could_result_in, is_mounted_as, spec_text
from lifecycle.node.mounts.read import read_mounts
from lifecycle.node.mounts.table import (
    fstab_entry,
    is_in_folder,
    mount_drop_in,
)
from lifecycle.node.mounts.write import write_mounts
from lifecycle.sdk.document import Address, Document, Fields, Resource
from lifecycle.sdk.kind import Kind, Probe, Reading, ResourceSnapshot, Writer
from lifecycle.sdk.snapshot import MissingPrerequisite


def _drop_ins(resource: Resource) -> dict[str, str]:
    """Returns the text of the drop-in for each service. Resources that the first release stored have none."""
    return dict(json.loads(resource.payload.get("drop_ins", "{}")))


def _mounted_as(wanted: Resource, reading: Reading) -> Spec | None:
    """Returns the live mount as `wanted` spells it, or else as fstab does, or else as the kernel does."""
    if not reading["live"]:
        return None
    live, spec = reading["live"][-1], wanted.payload["spec"]
    in_fstab = next(map(fstab_entry, line_texts(reading["lines"])), None)
    if spec and is_mounted_as(spec, live, in_fstab):
        return dict(spec)
    if in_fstab and could_result_in(in_fstab, live):
        return in_fstab
    if live["root"] != "/" and live["aliases"] and not live["type"].startswith(("nfs", "btrfs")):
        flags = [option for option in live["options"] if option in ("ro", "nosuid", "nodev", "noexec", "noatime")]
        return {"source": live["aliases"][0], "type": "none", "options": ["bind", *flags]}
    return {name: live[name] for name in ("source", "type", "options")}


def _refusal(wanted: Resource, reading: Reading) -> str | None:
    if any(mount["type"] == "autofs" for mount in reading["live"]):
        return "an automounter manages this folder"
    if len(reading["live"]) > 1:
        return "several file systems are mounted here, one over another; unmount the spare ones"
    if at_boot_text(reading["lines"]) != (wanted.fields or {})["at_boot"] and not reading["is_fstab_writable"]:
        return "/etc/fstab is read-only, or the login may not write it"
    return reading.get("obstacle") if wanted.payload.get("declared") and wanted.payload["spec"] else None


def _may_bring(change: Address, what: str, spec: Spec) -> bool:
    """Returns whether another change in the same apply may provide a mount's `client` or its `source`."""
    kind, key = change
    if kind in ("packages", "modules"):
        return True
    if what == "client":
        return kind == "files" and "/mount." in key
    return kind == "users" or (
        kind in ("files", "mounts") and (is_in_folder(spec["source"], key) or is_in_folder(key, spec["source"]))
    )


def _out_of_order(path: str, work: Document, readings: Mapping[Address, Reading]) -> str | None:
    """Returns why files or homes inside a mount cannot change with it: they are always written before mounts."""
    payload, is_mounted = work["mounts", path].payload, bool(readings["mounts", path]["live"])
    files = [file for file in files_changing(work, readings) if is_in_folder(file, path)]
    if payload["spec"] and not is_mounted:
        users = (
            readings[address] for address, other in work.items() if address[0] == "users" and other.fields is not None
        )
        homes = [user["home"] for user in users if user["fields"] is None and is_in_folder(user["home"], path)]
        if early := [*(file for file in files if work["files", file].fields is not None), *homes]:
            return f"{brief(early)} would be written before it is mounted; apply the mount first, and then add the rest"
    elif is_mounted and not payload["spec"] and (inside := sorted({*files, *payload.get("dependent_files", ())})):
        return f"it holds {brief(inside)} under `files`; drop those in one apply, and the mount in the next"
    return None


def _notes(wanted: Resource, reading: Reading) -> Iterator[str]:
    path, now, drop_ins = reading["path"], reading["drop_ins"], _drop_ins(wanted)
    if wanted.payload["spec"] and reading.get("missing_folders"):
        yield f"also makes {', '.join(reading['missing_folders'])}"
    if written := [mount_drop_in(service, path) for service, text in drop_ins.items() if now.get(service) != text]:
        yield f"also writes {', '.join(written)}"
    if removed := [mount_drop_in(service, path) for service in now if service not in drop_ins]:
        yield f"also removes {', '.join(removed)}"


class Mounts(Kind):
    name = NAME
    declaration = DECLARATION
    probe = Probe(read_mounts)
    # After the packages, files and modules that a client needs, and before the services that use it.
    tasks: ClassVar = {52: Writer("Mount and unmount", write_mounts)}

    def scan_request(self, wanted: Resource) -> Fields:
        payload, is_declared = wanted.payload, wanted.payload.get("declared")
        return {
            # A rollback restores a mount whether or not its server answers.
            "spec": payload["spec"] if is_declared else None,
            "services": list(_drop_ins(wanted)) if is_declared else [],
            "known_lines": payload.get("known_lines", []),
        }

    snapshot_request = scan_request

    def observed(self, wanted: Resource, reading: Reading) -> Fields | None:
        fields: Fields = {"mounted": bool(reading["live"]), "at_boot": at_boot_text(reading["lines"])}
        # A rollback must see which mount it would remove.
        if spec := wanted.payload["spec"] or (not wanted.payload.get("declared") and _mounted_as(wanted, reading)):
            fields["as"] = spec_text(_mounted_as(wanted, reading) or spec)
        if "error" in reading:
            fields["error"] = reading["error"]
        # A service that the node lacks cannot start too early.
        needless = {
            name: text for name, text in _drop_ins(wanted).items() if name in reading.get("missing_services", ())
        }
        return fields | required_by_field(reading.get("path", ""), needless | reading.get("drop_ins", {}))

    def hidden_fields(self, reading: Reading) -> frozenset[str]:
        has_secret = any(word in at_boot_text(reading["lines"]) for word in ("pass=", "password=", "secret="))
        return frozenset({"as", "at_boot"} if has_secret else ())

    def is_damaged(self, reading: Reading) -> bool:
        """Returns whether the mount is dead or missing while fstab is as before or after the change."""
        return (not reading["live"] or "error" in reading) and at_boot_text(reading["lines"]) in reading["known_lines"]

    def snapshot(self, wanted: Resource, reading: Reading) -> ResourceSnapshot:
        known_lines = [at_boot_text(reading["lines"]), at_boot_text(wanted.payload["lines"])]
        before = mount_resource(
            reading["path"],
            _mounted_as(wanted, reading),
            reading["lines"],
            reading["drop_ins"],
            remove_folders=reading.get("missing_folders", []),
            timeout=wanted.payload["timeout"],
            known_lines=known_lines,
        )
        return ResourceSnapshot(
            replace(before, hidden=self.hidden_fields(reading)),
            refused=_refusal(wanted, reading),
            notes=tuple(_notes(wanted, reading)),
            instructions={"known_lines": known_lines, "found_dead": "error" in reading},
        )

    def refusals(self, work: Document, readings: Mapping[Address, Reading]) -> dict[Address, str]:
        refused: dict[Address, str] = {}
        for path, resource in self.resources_in(work).items():
            reading, spec = readings[self.name, path], resource.payload["spec"]
            if reading["lacks"] and (_mounted_as(resource, reading) != spec or "error" in reading):
                what, why = reading["lacks"]
                coming = (
                    address
                    for address, other in work.items()
                    if other.fields is not None and address != (self.name, path)
                )
                if not any(_may_bring(address, what, spec) for address in coming):
                    refused[self.name, path] = MissingPrerequisite(why)
            if why_not := _out_of_order(path, work, readings):
                refused[self.name, path] = why_not
        return refused

    def variables(self, work: Document) -> list[dict[str, Any]]:
        defaults = {"declared": False, "remove_folders": [], "drop_ins": "{}", "found_dead": False}
        return [{"path": path} | defaults | resource.payload for path, resource in self.resources_in(work).items()]


KIND = Mounts()
