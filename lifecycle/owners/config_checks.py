"""Asks the programs that read a node's config files whether they accept and use them, for scans and snapshots."""

from collections.abc import Mapping
from typing import Any

from lifecycle.access.caller import Caller
from lifecycle.access.programs import Program
from lifecycle.errors import TargetError
from lifecycle.kinds.configs.kind import CHECKS, KIND, activations
from lifecycle.kinds.configs.validators import validators_for
from lifecycle.node.configs.validation import preview
from lifecycle.sdk.document import Document, Fields, Resource, Work
from lifecycle.sdk.observation import Observation
from lifecycle.sdk.snapshot import MissingPrerequisite, Snapshot

NOT_IN_EFFECT = "not in effect"
"""An extra field that a declared file has while its program skips or overrides it."""
_IN_EFFECT = (KIND.name, "in effect")
_CAN_BE_IGNORED = (
    "/etc/ssh/sshd_config",
    "/etc/sudoers",
    "/etc/NetworkManager/system-connections/",
    "/etc/netplan/",
    "/etc/systemd/network/",
)
_TIMEOUT = 240


class ConfigChecks:
    def __init__(self) -> None:
        self.managed: dict[str, list[str]] = {}
        """Each node's declared files that a program could ignore. A snapshot is given only the files that change."""

    def with_question(self, work: Work) -> Work:
        """Returns the work to observe, so that the same round trip finds which declared files are not in effect."""
        distinct = {id(document): document for document in work.values()}
        asked = {
            key: document | {_IN_EFFECT: Resource({}, {"paths": paths})}
            for key, document in distinct.items()
            if (paths := _declared(document))
        }
        return {target: asked.get(id(document), document) for target, document in work.items()} if asked else work

    def take_answers(self, asked: Work, observations: Mapping[str, Observation]) -> None:
        """Moves the answers to that question into the files' fields."""
        for target, document in asked.items():
            if question := document.get(_IN_EFFECT):
                paths = question.payload["paths"]
                self.managed[target] = sorted({*self.managed.get(target, ()), *paths})
                _move_answer_to_files(observations[target], paths)

    def add_to(self, caller: Caller, snapshots: dict[str, Snapshot], work: Work) -> dict[str, Snapshot]:
        """Refuses the files that their program would reject or ignore, and has the others checked once written."""
        requests = {
            target: self._request(target, document)
            for target, document in work.items()
            if not snapshots[target].error and (validators_for(document) or _declared(document))
        }
        answers = caller.ask_each(Program.of(preview), requests, _TIMEOUT) if requests else {}
        for target, answer in answers.items():
            if isinstance(answer, TargetError):
                snapshots[target] = Snapshot(error=f"its configuration cannot be checked: {answer}")
            else:
                _add_verdicts(snapshots[target], work[target], answer)
        for target, document in work.items():
            for path in (path for _, paths in activations(document) for path in paths):
                _attach_checks(snapshots[target], path, [])
        return snapshots

    def _request(self, target: str, document: Document) -> dict[str, Any]:
        files = {path: resource for (kind, path), resource in document.items() if kind == "files"}
        unchanged = (path for path in self.managed.get(target, ()) if path not in files)
        return {
            "checks": [validator.to_json() for validator in validators_for(document)],
            "files": [
                {"path": path, "fields": resource.fields, "data": resource.payload.get("content")}
                for path, resource in files.items()
            ],
            "managed": [*_declared(document), *unchanged],
        }


def _declared(document: Document) -> list[str]:
    """Returns the files that could be ignored. A snapshot, which has no claims, may put back one that was."""
    return [
        path
        for (kind, path), resource in document.items()
        if path.startswith(_CAN_BE_IGNORED) and kind == "files" and resource.claims and resource.fields
        if _could_be_ignored(path, resource.fields)
    ]


def _could_be_ignored(path: str, fields: Fields) -> bool:
    if path.startswith("/etc/ssh/"):
        return "content" in fields or "link" in fields
    if path.startswith("/etc/systemd/"):  # udev, which is root, reads the .link files.
        return ".link" not in path and not int(fields.get("mode", "0"), 8) & 0o004
    return not path.startswith("/etc/netplan/") or path.endswith(".yml")


def _move_answer_to_files(observation: Observation, paths: list[str]) -> None:
    observation.hidden.pop(_IN_EFFECT, None)
    if why := observation.unreadable.pop(_IN_EFFECT, None):
        for address in (("files", path) for path in paths):
            observation.state.pop(address, None)
            observation.unreadable.setdefault(address, why)
    for path, why in (observation.state.pop(_IN_EFFECT, None) or {}).items():
        if fields := observation.state.get(("files", path)):
            observation.state["files", path] = fields | {NOT_IN_EFFECT: why}


def _add_verdicts(snapshot: Snapshot, document: Document, answer: Mapping[str, Any]) -> None:
    checks: dict[str, list[dict[str, Any]]] = {path: [] for path in _declared(document)}
    for validator, verdict in zip(validators_for(document), answer["checks"], strict=True):
        for path in validator.files_in(document):
            checks.setdefault(path, []).append(validator.to_json() | {"known": verdict["known"]})
            if verdict["error"] and not validator.must_wait_for(document):
                snapshot.refused.setdefault(
                    ("files", path), (MissingPrerequisite if validator.names_accounts else str)(verdict["error"])
                )
            elif verdict["error"]:
                _add_note(snapshot, path, f"fails unless the rest of the change cures this: {verdict['error']}")
            elif verdict["known"]:
                _add_note(snapshot, path, f"{validator.program} has an error elsewhere already: {verdict['known'][0]}")
    for ignored, why in answer["ignored"].items():
        if ("files", ignored) in document:
            snapshot.refused.setdefault(("files", ignored), f"it would not be in effect: {why}")
        if (winner := answer["overridden_by"].get(ignored)) in checks and winner != ignored:
            snapshot.refused.setdefault(("files", winner), f"{ignored} would not be in effect: {why}")
    for path, file_checks in checks.items():
        _attach_checks(snapshot, path, file_checks)


def _attach_checks(snapshot: Snapshot, path: str, checks: list[dict[str, Any]]) -> None:
    snapshot.instructions["files", path] = {CHECKS: checks} | snapshot.instructions.get(("files", path), {})


def _add_note(snapshot: Snapshot, path: str, text: str) -> None:
    snapshot.notes["files", path] = (*snapshot.notes.get(("files", path), ()), text)
