"""A user's authorized keys as one resource, with a field for each key: its fingerprint, and its options."""

import base64
import json
from collections.abc import Sequence
from typing import Any, ClassVar

from lifecycle.node.ssh_keys.read import added_keys, options_by_key, our_key_lines, read_ssh_keys
from lifecycle.node.ssh_keys.write import write_keys
from lifecycle.sdk.document import Document, Fields, Resource
from lifecycle.sdk.kind import Kind, Probe, Reading, ResourceSnapshot, RevertScope, Writer

_USUAL_FILE = ".ssh/authorized_keys"


def keys_resource(user: str, lines: Sequence[str], *, exclusive: bool, account: Fields | None = None) -> Resource:
    """Returns the resource for a user's keys. `account` has the user's `uid` and `home`, if those are declared."""
    home = "/root" if user == "root" else f"/home/{user}"
    payload = {"lines": json.dumps(list(dict.fromkeys(lines))), "exclusive": exclusive, "paths": None}
    return Resource(
        options_by_key(list(lines)),
        payload | ({"account": account} if account else {}),
        claims=(f"file:{home}/{_USUAL_FILE}",),
    )


def _is_snapshot(resource: Resource) -> bool:
    return "covers" in resource.payload


def _paths(resource: Resource) -> list[str] | None:
    """Returns the files that the resource is limited to, or None for all that sshd reads.

    Resources that the first release stored have only the usual file.
    """
    if _is_snapshot(resource):
        return list(json.loads(_undo_payload(resource)["saved"]))
    paths: list[str] | None = resource.payload.get("paths", [_USUAL_FILE])
    return paths


def _undo_payload(snapshot: Resource) -> dict[str, Any]:
    """Returns a snapshot's payload. One that the first release stored is converted: it has only the usual file."""
    payload = snapshot.payload
    if "saved" in payload:
        return payload
    saved = json.dumps({_USUAL_FILE: json.loads(payload["lines"])})
    return {"covers": payload["covers"], "saved": saved, "missing_folders": [] if payload["has_folder"] else [".ssh"]}


def _lines_of(file: Reading) -> list[str]:
    """Returns a file's lines. For a file that the snapshot does not have, only the keys that we added count."""
    lines: list[str] = file["lines"] or []
    return our_key_lines(lines) if file.get("is_unsaved") else lines


def _covered(wanted: Resource, reading: Reading) -> set[str]:
    """Returns the fingerprints of the keys that the resource manages. Other keys are the user's own."""
    lines = [line for file in reading["files"] for line in _lines_of(file)]
    others = options_by_key(lines) if wanted.payload.get("exclusive") else ()
    return {*(wanted.fields or ()), *wanted.payload.get("covers", ()), *added_keys(lines), *others}


def _keys_in(files: Sequence[Reading], covered: set[str]) -> Fields:
    keys = options_by_key([line for file in files for line in _lines_of(file)])
    return {fingerprint: options for fingerprint, options in keys.items() if fingerprint in covered}


def _problem(wanted: Resource, reading: Reading) -> str | None:
    """Returns why the keys cannot be read, or are not those that sshd accepts."""
    files, keys = reading["files"], set(wanted.fields or ())
    reasons = [file.get("problem") for file in files if not file.get("is_unsaved")]
    if keys and not _is_snapshot(wanted):
        missing = keys - _keys_in([file for file in files if not file.get("ignored")], keys).keys()
        needed_files = (file for file in files if missing and (file is files[0] or _keys_in([file], missing)))
        reasons += [reading.get("unused"), *(file.get("ignored") for file in needed_files)]
    return next(filter(None, reasons), None)


def _files_to_write(wanted: Resource, reading: Reading) -> list[Reading]:
    files, keys, covered = reading["files"], wanted.fields or {}, _covered(wanted, reading)
    present = _keys_in(files, covered)
    wrong = {fingerprint for fingerprint in covered if present.get(fingerprint) != keys.get(fingerprint)}
    return [file for file in files if _keys_in([file], wrong) or (file is files[0] and wrong & keys.keys())]


class SshKeys(Kind):
    name = "ssh_keys"
    probe = Probe(read_ssh_keys)
    # After mounts, which may hold the homes.
    tasks: ClassVar = {56: Writer("Write SSH keys", write_keys)}
    keys_are_accounts = True

    def revert_scope(self, work: Document) -> RevertScope:
        """Returns the key files. `~NAME/PATH` tells the timer to handle a file with that user's rights."""
        timed = (resource.payload.get("timed", [f"~{user}"]) for user, resource in self.resources_in(work).items())
        return RevertScope(files=[path for paths in timed for path in paths])

    def scan_request(self, wanted: Resource) -> Fields:
        paths = _paths(wanted)
        return dict(wanted.payload.get("account", {})) if paths is None else {"saved": paths}

    snapshot_request = scan_request

    def snapshot_requests(self, work: Document) -> dict[str, Any]:
        """Adds the sshd config files that the same apply writes, since they can move the key files."""
        sshd_files = {
            path: base64.b64decode(resource.payload.get("content", "")).decode(errors="replace")
            for (kind, path), resource in work.items()
            if kind == "files" and path.startswith("/etc/ssh/sshd_config")
            if resource.fields is None or "content" in resource.payload
        }
        return {
            user: self.scan_request(resource) | {"sshd_files": sshd_files}
            for user, resource in self.resources_in(work).items()
        }

    def observed(self, wanted: Resource, reading: Reading) -> Fields | None:
        if not reading["has_account"]:
            # If the account is gone, there are no keys to restore.
            return wanted.fields if _is_snapshot(wanted) else None
        if problem := _problem(wanted, reading):
            return {"file": problem}
        return _keys_in(reading["files"], _covered(wanted, reading))

    def snapshot(self, wanted: Resource, reading: Reading) -> ResourceSnapshot:
        files, covered = reading["files"], _covered(wanted, reading)
        timed = [f"~{reading['name']}/{file['path']}" if file["is_users"] else file["path"] for file in files]
        payload = {
            # As JSON, since the lines need not be valid Unicode.
            "saved": json.dumps({file["path"]: file["lines"] for file in files}),
            "covers": sorted(covered),
            "missing_folders": sorted(
                {folder for file in files for folder in file.get("missing_folders", ())}, reverse=True
            ),
            "timed": timed,
        }
        before = Resource(_keys_in([file | {"is_unsaved": False} for file in files], covered), payload)
        written = _files_to_write(wanted, reading)
        unwritable = next(filter(None, (file.get("unwritable") for file in written)), None)
        notes = [f"writes {file['path']}" for file in written if not file["path"].endswith(f"/{_USUAL_FILE}")]
        if wanted.payload.get("exclusive"):
            notes += [
                f"leaves {path}, from which sshd takes keys for all accounts" for path in reading.get("shared", ())
            ]
        return ResourceSnapshot(
            before,
            refused=_problem(wanted, reading) or unwritable,
            notes=tuple(notes),
            instructions={"paths": [file["path"] for file in files], "timed": timed},
        )

    def variables(self, work: Document) -> list[dict[str, Any]]:
        return [
            {"name": user, "keys": resource.fields, "paths": _paths(resource)}
            | (_undo_payload(resource) if _is_snapshot(resource) else resource.payload)
            for user, resource in self.resources_in(work).items()
        ]


KIND = SshKeys()
