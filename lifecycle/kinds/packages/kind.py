"""Packages as resources.

A snapshot's payload says how to undo the change:

- `earlier`: the builds (name, version, architecture) to return to, and whether they were `automatic`
- `purge`: for a package that was absent, whether the node had no data of it either
- `along`: the other packages that changed with it, which are restored when it is dropped
- `unsimulated`: its change was not simulated, so there is no `along`
- `dependency`: it changed only because another package needed that, and stays if something else needs it

A change's payload gets the `move` that was simulated (see node/packages/moves.py).
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Annotated, Any, ClassVar

from lifecycle.node.packages.builds import builds_in, describe_builds, version_text, versions_met
from lifecycle.node.packages.foresee import foresee_packages
from lifecycle.node.packages.listing import list_packages
from lifecycle.node.packages.read import read_packages
from lifecycle.node.packages.write import write_packages
from lifecycle.sdk.document import Address, Disruption, Document, Fields, Resource
from lifecycle.sdk.kind import (
    BuildInputs,
    Declaration,
    Entry,
    Kind,
    Probe,
    Reading,
    ResourceSnapshot,
    Settings,
    SideEffect,
    Writer,
)
from lifecycle.sdk.snapshot import MissingPrerequisite
from lifecycle.site.fields import matching

_OWN_ARCH = r"(:(amd64|arm64|all)|\.(x86_64|aarch64|noarch))$"
_REQUESTED = ("earlier", "automatic", "purge", "along", "dependency", "only_from")

PackageName = Annotated[
    str,
    matching(
        r"\w([\w+.-]*[\w+])?(?<!\.rpm)(?<!\.deb)(:[a-z]\w*)?(?<!:any)",
        "a package name",
        "Use letters, digits, '_', '+', '.' and '-', perhaps with ':ARCH', and name a package, not a file.",
    ),
]


class PackageEntry(Entry):
    state: Annotated[
        str,
        matching(r"present|absent|\d[\w.+:~^-]*", "a package's state", "Write present, absent or an exact version."),
    ] = "present"

    @classmethod
    def from_text(cls, text: str) -> Any:
        return {"state": text}


def package_resource(name: str, state: str = "present") -> Resource:
    """Returns the resource for a package. `state` is `present`, `absent` or an exact version."""
    version = {} if state == "present" else {"version": state}
    claim = "package:" + re.sub(_OWN_ARCH, "", name)
    return Resource(None if state == "absent" else {"state": "present", **version}, claims=(claim,))


class _FoundVersion(str):
    """An installed version that equals its shorter spellings, so `2.0-1.el9` is no drift from an applied `2.0`."""

    spellings: set[str]
    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, str) and (str(self) == str(other) or other in self.spellings)

    def __ne__(self, other: object) -> bool:
        return not self == other


def _installed_fields(builds: list[Any]) -> Fields | None:
    """Returns the fields of a package that has these builds."""
    return {"state": "present", "version": version_text(builds)} if builds else None


def _request(resource: Resource) -> dict[str, Any]:
    asked = {name: resource.payload[name] for name in _REQUESTED if name in resource.payload}
    return asked | _request_of(resource.fields)


def _request_of(fields: Fields | None) -> dict[str, Any]:
    return {"present": fields is not None, "version": (fields or {}).get("version")}


def _declared(resource: Resource) -> dict[str, Any]:
    return {key: _request_of(fields) for key, fields in resource.payload.get("managed", {}).get("packages", {}).items()}


def _undo_payload(move: Mapping[str, Any], key: str) -> dict[str, Any]:
    effect = move["effects"][key]
    if not effect["earlier"]:
        return {"purge": effect["purge"], "automatic": True}
    return {"earlier": effect["earlier"], "automatic": any(build in move["automatic"] for build in effect["earlier"])}


def _as_dependency(move: Mapping[str, Any], key: str) -> Resource:
    return Resource(_installed_fields(move["effects"][key]["earlier"]), _undo_payload(move, key) | {"dependency": True})


def side_effects(move: Mapping[str, Any], keys: Iterable[str]) -> dict[Address, SideEffect]:
    """Returns what a move does to these packages."""
    return {
        (Packages.name, key): SideEffect(_as_dependency(move, key), _installed_fields(move["effects"][key]["after"]))
        for key in keys
    }


def _outermost(paths: list[str]) -> list[str]:
    return [path for path in paths if set(map(str, PurePosixPath(path).parents)).isdisjoint(paths)]


def _predates_dependencies(payload: Mapping[str, Any]) -> bool:
    """Returns whether a snapshot is from the first release, which did not record the other packages that changed."""
    has_undo_payload = not payload.keys().isdisjoint(("purge", "to_keep"))
    return has_undo_payload and payload.keys().isdisjoint(("along", "dependency", "unsimulated"))


def _build(key: str, settings: Settings, _: BuildInputs) -> Document:
    return {(Packages.name, key): package_resource(key, **settings)}


class Packages(Kind):
    name = "packages"
    declaration = Declaration(PackageName, PackageEntry, _build)
    probe = Probe(read_packages, foresee_packages, list_packages)
    # Before files, so that those win over what a package ships.
    tasks: ClassVar = {20: Writer("Change packages", write_packages)}

    def snapshot_request(self, wanted: Resource) -> dict[str, Any]:
        return _request(wanted) | {"declared": _declared(wanted)}

    def scan_request(self, wanted: Resource) -> dict[str, Any] | None:
        return _request(wanted) if wanted.payload else None

    def observed(self, wanted: Resource, reading: Reading) -> Fields | None:
        if reading.get("stays"):
            return wanted.fields
        builds = reading["builds"]
        if not builds:
            return None
        state = "present" if reading["status"] == "installed" else reading["status"]
        if wanted.fields is not None and "version" not in wanted.fields:
            return {"state": state}
        asked = (wanted.fields or {}).get("version")
        met = versions_met(reading["family"], builds)
        if "earlier" in wanted.payload:
            earlier = {build for build in builds_in(wanted.payload["earlier"]) if build.name == builds[0][0]}
            is_as_asked = earlier == set(builds_in(builds))
        else:
            is_as_asked = asked in met
        if is_as_asked:
            return {"state": state, "version": asked}
        found = _FoundVersion(version_text(builds))
        found.spellings = met - {asked}
        return {"state": state, "version": found}

    def is_damaged(self, reading: Reading) -> bool:
        return bool(reading["builds"]) and reading["status"] != "installed"

    def data_left(self, wanted: Resource, reading: Reading) -> str | None:
        if why := reading.get("stays"):
            return f"{version_text(reading['builds']) or 'absent'}, since {why}"
        if (wanted.fields is None) != (not reading["builds"]):
            return None
        left = _outermost(reading.get("left", []))
        has_purge_script = reading["status"] == "config-files" and wanted.payload.get("purge")
        if reading.get("had_scripts") or (has_purge_script and not left):
            left.append("whatever its scripts made")
        if _predates_dependencies(wanted.payload):
            left.append("any dependency that moved with it (the release that made this step did not record them)")
        return ", ".join(left) or None

    def snapshot(self, wanted: Resource, reading: Reading) -> ResourceSnapshot:
        builds, move = reading["builds"], reading.get("move")
        if other := reading.get("moved_by"):
            resource = _as_dependency(other, reading["key"])
            after = version_text(other["effects"][reading["key"]]["after"])
            return ResourceSnapshot(replace(resource, payload=resource.payload | {"only_from": after}))
        if not builds:
            before = Resource(
                None, {"purge": reading["status"] == "not-installed"} | ({} if move else {"unsimulated": True})
            )
        elif wanted.fields is None or "version" in wanted.fields:
            automatic = any(build in move["automatic"] for build in builds) if move else False
            before = Resource(_installed_fields(builds), {"earlier": builds, "automatic": automatic})
        else:
            before = Resource({"state": "present"})
        if self.is_damaged(reading) and "refused" not in reading:
            return ResourceSnapshot(
                before, refused=f"dpkg left it {reading['status']}; run `dpkg --configure -a` first"
            )
        if reading.get("needs_repository"):
            return ResourceSnapshot(before, refused=MissingPrerequisite(reading["refused"]))
        return (
            self._with_move(wanted, before, reading)
            if move
            else ResourceSnapshot(before, refused=reading.get("refused"))
        )

    def _with_move(self, wanted: Resource, before: Resource, reading: Reading) -> ResourceSnapshot:
        move = reading["move"]
        others = {key: move["effects"][key] for key in reading["causes"]}
        along = {
            key: {"earlier": effect["earlier"], "after": effect["after"]} | _undo_payload(move, key)
            for key, effect in others.items()
        }
        own = move["effects"].get(reading["key"], {}).get("after")
        notes = [f"{verb} {', '.join(reading[verb])}" for verb in ("restarts", "stops") if reading[verb]]
        disruption = Disruption.RESTART if notes else Disruption.HARMLESS
        if own == []:
            can_purge = reading["family"] == "debian" and bool(wanted.payload.get("purge", True))
            note = "its data and edited files stay"
            notes.append(f"{note}; --force-delete deletes the data" if can_purge else note)
        # An installation that recorded no dependencies may have brought any of them.
        dependencies = wanted.payload.get("along", move["staying"] if wanted.payload.get("purge") else ())
        notes += [f"{key} stays as it is, since {why}" for key, why in move["staying"].items() if key in dependencies]
        lost = describe_builds(builds_in(reading["lost"]))
        return ResourceSnapshot(
            replace(before, payload=before.payload | {"along": along}),
            irreversible=f"no repository offers {lost}, and the node has no copy" if lost else None,
            side_effects=side_effects(move, others),
            disruption=disruption,
            notes=tuple(notes),
            expected={"version": version_text(own)} if own and not before.fields else {},
            instructions={"move": move},
        )

    def with_data_deletion(self, resource: Resource) -> Resource:
        return replace(resource, payload=resource.payload | {"deletes_data": True})

    def variables(self, work: Document) -> dict[str, Any]:
        packages = self.resources_in(work)
        if not packages:
            return {}
        payloads = [resource.payload for resource in packages.values()]
        requests = {key: _request(resource) for key, resource in packages.items()}
        # A package that was put on hold since is no longer in the work, and the rest is then solved again.
        moves = (
            payload["move"]
            for payload in payloads
            if "move" in payload and packages.keys() >= {*payload["move"]["for"]}
        )
        managed = {path for payload in payloads for path in payload.get("managed", {}).get("files", ())}
        absent = dict(
            item for payload in payloads for item in payload.get("managed", {}).get("absent_files", {}).items()
        )
        return {
            "requests": requests,
            "named": [key for key, request in requests.items() if not request.get("dependency")],
            "move": next(moves, None),
            "keep": [build for payload in payloads for build in payload.get("keep_first", ())],
            "declared": {
                key: request for resource in packages.values() for key, request in _declared(resource).items()
            },
            "managed_files": sorted(managed),
            "absent_files": absent,
            "files_going": [
                key for (kind, key), resource in work.items() if kind == "files" and resource.fields is None
            ],
            "deletes_data": any(payload.get("deletes_data") for payload in payloads),
        }


KIND = Packages()
