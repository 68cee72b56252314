"""Files as resources."""

import base64
import hashlib
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, ClassVar

from lifecycle.kinds.files.declared import DECLARATION
from lifecycle.kinds.files.resource import is_world_readable
from lifecycle.kinds.files.well_known import LOCK_OUT_PATHS
from lifecycle.node.copies import BROUGHT, OVERWRITTEN
from lifecycle.node.files.read import LARGEST_FILE, read_files
from lifecycle.node.files.write import write_files
from lifecycle.sdk.document import ANY_VALUE, Address, Document, Fields, Presumed, Resource
from lifecycle.sdk.kind import Kind, Probe, Reading, ResourceSnapshot, RevertScope, Writer
from lifecycle.sdk.snapshot import MissingPrerequisite
from lifecycle.units import KIB, MIB

_CONTENT_IN_ANSWER = 128 * KIB
_NUMBERS = {"owner": "uid", "group": "gid"}
_ATTRIBUTES = ("type", "mode", "uid", "gid", "xattrs")
_BODY = ("type", "content", "link")
_EMPTY = f"sha256:{hashlib.sha256().hexdigest()}"
_HIDDEN = frozenset({"xattrs"})
_HIDDEN_IF_PRIVATE = _HIDDEN | {"content"}
_EXACT = {"file": (*_ATTRIBUTES, "content"), "symlink": ("type", "link", "uid", "gid", "xattrs")}


def _changing_first(work: Document) -> set[str]:
    """Returns the kinds in `work` that can write files before the files' own task runs."""
    return {
        kind
        for (kind, _), resource in work.items()
        if kind in ("packages", "users") or (kind == "services" and (resource.fields or {}).get("state") != "running")
    }


def _write_guard(resource: Resource, changing_first: set[str]) -> dict[str, str]:
    """Returns the digest of the only content that a write may overwrite.

    With `else_copy_to`, other content is copied there and overwritten. Without it, the write fails.
    """
    if resource.payload.get("only_if_empty"):
        return {"only_if": _EMPTY}
    if resource.last_observed is None:
        return {}
    guard = {"only_if": str(resource.last_observed.get("content", "none"))}
    # A package or a new home comes with files, and a package's script or a service that stops may write any.
    if not resource.last_observed and changing_first - {"services"}:
        return guard | {"else_copy_to": BROUGHT}
    return guard | {"else_copy_to": OVERWRITTEN} if changing_first - {"users"} else guard


class Files(Kind):
    name = "files"
    declaration = DECLARATION
    probe = Probe(read_files)
    tasks: ClassVar = {30: Writer("Write files", write_files, at_once=64)}
    lock_out_keys = LOCK_OUT_PATHS

    def revert_scope(self, work: Document) -> RevertScope:
        return RevertScope(files=[_real_path(path, resource) for path, resource in self.resources_in(work).items()])

    def scan_request(self, wanted: Resource) -> dict[str, Any] | None:
        payload = wanted.payload
        if "real_path" not in payload and not payload.get("remove_parents"):
            return None
        place = {"real_path": payload["real_path"]} if "real_path" in payload else {}
        return place | {"made_parents": payload.get("remove_parents", [])}

    def snapshot_request(self, wanted: Resource) -> dict[str, Any]:
        fields = wanted.fields or {}
        accounts = {name: fields.get(number, fields.get(name)) for name, number in _NUMBERS.items()}
        return (self.scan_request(wanted) or {}) | accounts

    def snapshot_requests(self, work: Document) -> dict[str, Any]:
        """Asks only for the content of small files. owners/file_contents.py fetches the rest, once for all nodes."""
        requests = super().snapshot_requests(work)
        return {
            path: request | {"data_up_to": _CONTENT_IN_ANSWER // len(requests)} for path, request in requests.items()
        }

    def observed(self, wanted: Resource, reading: Reading) -> Fields | None:
        if reading["type"] is None or _holds_others_data(wanted, reading):
            return None
        names: Collection[str] = wanted.fields or ("type", "link", "content", "mode")
        # Restoring a snapshot replaces all that is there, so all of it counts.
        is_snapshot = wanted.last_written is None and ("remove_parents" in wanted.payload or "uid" in names)
        if is_snapshot and reading["type"] != (wanted.fields or {}).get("type"):
            names = dict.fromkeys((*names, *_EXACT.get(reading["type"], ())))
        fields = {name: reading[name] for name in names if name in reading}
        for name, number in _NUMBERS.items():
            if name in fields and wanted.fields and wanted.fields[name].isdigit():
                fields[name] = reading[number]
        return fields

    def hidden_fields(self, reading: Reading) -> frozenset[str]:
        private = reading.get("is_private") or (reading["type"] == "file" and not is_world_readable(reading["mode"]))
        return _HIDDEN_IF_PRIVATE if private else _HIDDEN

    def data_left(self, wanted: Resource, reading: Reading) -> str | None:
        if wanted.fields is None and reading.get("parents"):
            return f"the folder {reading['parents'][0]}, which holds something else by now"
        return None

    def snapshot(self, wanted: Resource, reading: Reading) -> ResourceSnapshot:
        """Returns the file under its real path, so that a link that changes later cannot redirect the restore."""
        place = {"real_path": reading["real_path"]} if reading["links"] or "real_path" in wanted.payload else {}
        if reading["type"] is None:
            absent = Resource(None, place | {"remove_parents": reading["missing_parents"]})
            return ResourceSnapshot(absent, expected=_defaults(wanted, reading), instructions=place)
        if reading["type"] not in _EXACT:
            return ResourceSnapshot(
                Resource(None), refused=f"a {reading['type']} is in its place; move that away first"
            )
        if reading.get("too_large"):
            limit = f"{LARGEST_FILE // MIB} MiB"
            return ResourceSnapshot(
                Resource(None), refused=f"the file in its place is over {limit}, too large to keep a copy of"
            )
        # Content that we never managed must not be restored when the resource is dropped.
        attributes_only = wanted.fields is not None and _is_attributes_only(wanted.fields)
        if attributes_only and reading["type"] == "symlink":
            return ResourceSnapshot(
                Resource(None), refused="it is a symbolic link; name its target, or give it content"
            )
        names = _ATTRIBUTES if attributes_only else _EXACT[reading["type"]]
        fields = {name: reading[name] for name in names}
        # Kept as `owner` and `group` too, so that a rollback can tell the run's work from a later hand edit.
        declared, observed = wanted.fields or {}, self.observed(wanted, reading) or {}
        for name in _NUMBERS:
            if name in declared and declared[name].isdigit() == observed[name].isdigit():
                fields[name] = observed[name]
        payload = {"content": reading["data"]} if "content" in fields else {}
        return ResourceSnapshot(
            Resource(fields, payload | place, hidden=self.hidden_fields(reading)), instructions=place
        )

    def refusals(self, work: Document, readings: Mapping[Address, Reading]) -> dict[Address, str]:
        found = {path: readings[self.name, path] for path in self.resources_in(work)}
        changing = {
            path: reading
            for path, reading in found.items()
            if self.observed(work[self.name, path], reading) != work[self.name, path].fields
        }
        by_real_path = {reading["real_path"]: path for path, reading in changing.items()}
        may_bring_accounts = any(kind in ("users", "groups", "packages") for kind, _ in work)
        refused: dict[str, str] = {}
        for path, reading in changing.items():
            fields = work[self.name, path].fields
            is_replaced = fields is None or any(
                fields.get(name, reading.get(name)) != reading.get(name) for name in _BODY
            )
            if link := next((by_real_path[hop] for hop in reading["links"] if hop in by_real_path), None):
                refused[path] = f"it is reached through {link}, a link that this apply changes; apply that alone first"
            elif (duplicate := by_real_path[reading["real_path"]]) != path:
                refused[path] = f"it is the same file as {duplicate}; keep one of the two"
            elif why := reading.get("cannot_change") or (is_replaced and reading.get("cannot_replace")):
                refused[path] = why
            elif fields and reading["unknown"] and not may_bring_accounts:
                name = reading["unknown"][0]
                refused[path] = MissingPrerequisite(f"there is no {'user' if name == 'owner' else name} {fields[name]}")
        return {(self.name, path): why for path, why in refused.items()}

    def implied_fields(self, changes: Document, before: Document) -> dict[Address, Fields]:
        # A package or a new account may create the file first, and a service that starts may touch its own.
        may_exist_by_then = any(kind in ("packages", "users") for kind, _ in changes)
        is_alone = all(
            kind in (self.name, "sysctl") and not resource.triggers for (kind, _), resource in changes.items()
        )
        implied: dict[Address, Fields] = {}
        for address, resource in changes.items():
            if address[0] != self.name or not (fields := resource.fields) or address not in before:
                continue
            earlier = before[address].fields
            unpredictable_fields = [number for name, number in _NUMBERS.items() if name in fields]
            if earlier and earlier["type"] != fields["type"]:
                unpredictable_fields += _ATTRIBUTES
            # The kernel keeps some extended attributes up to date by itself.
            known = {
                name: value
                for name, value in (earlier or {}).items()
                if name not in (*unpredictable_fields, "xattrs", *_BODY)
            }
            implied[address] = dict.fromkeys(unpredictable_fields, ANY_VALUE) | (known | fields if is_alone else {})
            if earlier is None and _is_attributes_only(fields):
                implied[address]["content"] = Presumed(_EMPTY) if may_exist_by_then else _EMPTY
        return implied

    def when_dropped(self, original: Resource, declared: Fields | None) -> Resource:
        """Returns the snapshot with `last_written`, so that a hand edit of a field that was not declared is seen."""
        original = replace(original, last_written={})
        if declared is None:
            return original
        if original.fields is None:
            return replace(original, payload=original.payload | {"only_if_empty": _is_attributes_only(declared)})
        if original.fields["type"] != declared["type"] or declared.keys() >= {"content", "link"}:
            return original
        # A mode also sets the mask of an access control list, which is an extended attribute.
        also_set = {"owner": "uid", "group": "gid", "mode": "xattrs"}
        unpredictable_fields = {other for name, other in also_set.items() if name in declared}
        last_written = original.fields | declared
        return replace(
            original,
            last_written={name: last_written[name] for name in original.fields if name not in unpredictable_fields},
        )

    def variables(self, work: Document) -> list[dict[str, Any]]:
        first = _changing_first(work)
        return [
            {
                "name": path,
                "path": _encoded(_real_path(path, resource)),
                "type": (resource.fields or {}).get("type", "absent"),
                "data": resource.payload.get("content"),
                "remove_parents": list(map(_encoded, resource.payload.get("remove_parents", ()))),
            }
            | _write_guard(resource, first)
            | _attributes(resource.fields or {})
            for path, resource in self.resources_in(work).items()
        ]


def keeps_content(wanted: Resource, reading: Reading) -> bool:
    """Returns whether the snapshot of this reading needs the file's content."""
    return "size" in reading and (wanted.fields is None or not _is_attributes_only(wanted.fields))


def _is_attributes_only(fields: Fields) -> bool:
    return fields.keys().isdisjoint(("content", "link"))


def _holds_others_data(wanted: Resource, reading: Reading) -> bool:
    """Returns whether somebody has filled a dropped file that we created empty. We must not remove it then."""
    return bool(wanted.payload.get("only_if_empty")) and reading.get("content") != _EMPTY


def _defaults(wanted: Resource, reading: Reading) -> Fields:
    """Returns the attributes that a new file gets where none are declared."""
    if not (fields := wanted.fields) or "new" not in reading:
        return {}
    owners = {number: reading["new"][number] for name, number in _NUMBERS.items() if name not in fields}
    return owners | ({"mode": "0644"} if fields["type"] == "file" else {})


def _real_path(path: str, resource: Resource) -> str:
    return str(resource.payload.get("real_path", path))


def _encoded(path: str) -> str:
    return base64.b64encode(path.encode(errors="surrogateescape")).decode()


def _attributes(fields: Fields) -> dict[str, Any]:
    link = fields.get("link")
    return {
        "link": link and _encoded(link),
        "mode": fields.get("mode"),
        "owner": fields.get("uid", fields.get("owner")),
        "group": fields.get("gid", fields.get("group")),
        "xattrs": fields.get("xattrs"),
    }


KIND = Files()
