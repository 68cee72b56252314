"""Files as resources."""

import base64
import hashlib
from collections.abc import Sequence
from typing import Any, ClassVar

from lifecycle.engine.document import Disruption, Document, Fields, Resource
from lifecycle.kinds.files.probe import LARGEST_FILE
from lifecycle.kinds.files.well_known import LOCK_OUT_PATHS, with_implied_triggers
from lifecycle.kinds.kind import Footprint, Kind, Reading, Taken
from lifecycle.site.diagnostics import ProblemError

_NUMBERS = {"owner": "uid", "group": "gid"}
_ATTRIBUTES = ("type", "mode", "uid", "gid", "xattrs")
_NOTHING: frozenset[str] = frozenset()
_CONTENT, _HIDDEN = frozenset({"content"}), frozenset({"xattrs"})
_HIDDEN_IF_PRIVATE = _HIDDEN | _CONTENT
_EXACT = {"file": (*_ATTRIBUTES, "content"), "symlink": ("type", "link", "uid", "gid", "xattrs")}


def file_resource(
    path: str,
    content: bytes | None = None,
    *,
    link: str | None = None,
    absent: bool = False,
    mode: str | None = None,
    owner: str | None = None,
    group: str | None = None,
    secret: bool = False,
    restart: Sequence[str] = (),
    reload: Sequence[str] = (),
    also: Sequence[tuple[str, str]] = (),
) -> Resource:
    """What is None is not managed: an existing file keeps it. `also` has further triggers."""
    if content is not None and len(content) > LARGEST_FILE:
        raise ProblemError(f"the content of {path} is over {LARGEST_FILE >> 20} MiB", "Ship it in a package or image.")
    mode = None if link else mode or ("0600" if secret else None)
    given = {
        "type": "symlink" if link else "file",
        "link": link,
        "content": None if content is None else f"sha256:{hashlib.sha256(content).hexdigest()}",
        "mode": mode,
        "owner": owner,
        "group": group,
    }
    triggers = [*(("restart", unit) for unit in restart), *(("reload", unit) for unit in reload), *also]
    return Resource(
        fields=None if absent else {name: value for name, value in given.items() if value is not None},
        payload={} if content is None else {"content": base64.b64encode(content).decode()},
        triggers=with_implied_triggers(path, triggers),
        hidden=_CONTENT if secret or (mode and not _world_readable(mode)) else _NOTHING,
        disruption=Disruption.RESTART if restart else Disruption.HARMLESS,
        claims=(f"file:{path}",),
    )


def _world_readable(mode: str) -> bool:
    return bool(int(mode, 8) & 0o004)


class Files(Kind):
    name = "files"
    phases: ClassVar = {30: "tasks.yaml"}
    is_one_task = True
    lock_out_keys = LOCK_OUT_PATHS

    def footprint(self, work: Document) -> Footprint:
        return Footprint(files=self.touched(work))

    def observed(self, wanted: Resource, reading: Reading) -> Fields | None:
        if reading["type"] is None:
            return None
        names = wanted.fields or ("type", "link", "content", "mode")
        fields = {name: reading[name] for name in names if name in reading}
        for name, number in _NUMBERS.items():
            if name in fields and wanted.fields and wanted.fields[name].isdigit():
                fields[name] = reading[number]
        return fields

    def hidden(self, reading: Reading) -> frozenset[str]:
        private = reading["type"] == "file" and not _world_readable(reading["mode"])
        return _HIDDEN_IF_PRIVATE if private else _HIDDEN

    def snapshot(self, wanted: Resource, reading: Reading) -> Taken:
        if reading["type"] is None:
            blocker = reading["blocked_by"] if wanted.fields else None
            absent = Resource(None, {"remove_parents": reading["missing_parents"]})
            return Taken(absent, refused=blocker and f"{blocker} is not a directory")
        if reading["type"] not in _EXACT:
            return Taken(Resource(None), refused=f"a {reading['type']} is in its place; move that away first")
        if reading.get("too_large"):
            limit = f"{LARGEST_FILE >> 20} MiB"
            return Taken(Resource(None), refused=f"the file in its place is over {limit}, too large to keep a copy of")
        # Content that was never ours must not be turned back when the resource is dropped.
        attributes_only = wanted.fields is not None and not wanted.fields.keys() & {"content", "link"}
        if attributes_only and reading["type"] == "symlink":
            return Taken(Resource(None), refused="it is a symbolic link; name its target, or give it content")
        names = _ATTRIBUTES if attributes_only else _EXACT[reading["type"]]
        fields = {name: reading[name] for name in names}
        # Kept as `owner` and `group` too, so that a rollback can tell the run's work from a later hand edit.
        declared, observed = wanted.fields or {}, self.observed(wanted, reading) or {}
        for name in _NUMBERS:
            if name in declared and declared[name].isdigit() == observed[name].isdigit():
                fields[name] = observed[name]
        payload = {"content": reading["data"]} if "content" in fields else {}
        return Taken(Resource(fields, payload, hidden=self.hidden(reading)))

    def variables(self, work: Document) -> list[dict[str, Any]]:
        return [
            {
                "path": path,
                "type": (resource.fields or {}).get("type", "absent"),
                "data": resource.payload.get("content"),
                "remove_parents": resource.payload.get("remove_parents", []),
            }
            | _attributes(resource.fields or {})
            for path, resource in self.mine(work).items()
        ]


def _attributes(fields: Fields) -> dict[str, Any]:
    link = fields.get("link")
    return {
        "link": link and base64.b64encode(link.encode(errors="surrogateescape")).decode(),
        "mode": fields.get("mode"),
        "owner": fields.get("uid", fields.get("owner")),
        "group": fields.get("gid", fields.get("group")),
        "xattrs": fields.get("xattrs"),
    }


KIND = Files()
