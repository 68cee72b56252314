"""Adds to scans and snapshots what the programs that read a node's files make of them."""

from collections.abc import Callable, Mapping
from typing import Any

from lifecycle.errors import TargetError
from lifecycle.kinds.configs.kind import CHECKS, KIND, activations, agent_program
from lifecycle.kinds.configs.validators import validators_for
from lifecycle.sdk.document import Document, Fields, Lacking, Observation, Resource, Snapshot, Work
from lifecycle.sdk.environment import Environment

NOT_IN_EFFECT = "not in effect"
"""The field that a declared file has, besides its own, while its program skips or overrides it."""
_QUESTION = (KIND.name, "in effect")
_CAN_BE_IGNORED = (
    "/etc/ssh/sshd_config",
    "/etc/sudoers",
    "/etc/NetworkManager/system-connections/",
    "/etc/netplan/",
    "/etc/systemd/network/",
)
_TIMEOUT = 240


class ConfigChecks:
    def __init__(self, env: Environment) -> None:
        self._env = env
        self.managed: dict[str, list[str]] = {}
        """By node, its declared files that can be ignored. A snapshot is given only those that change."""

    def observe(self, work: Work, read: Callable[[Work], dict[str, Observation]]) -> dict[str, Observation]:
        """Calls `read` with one more question, so that it takes no further round trip."""
        distinct = {id(document): document for document in work.values()}
        paths = {key: _declared(document) for key, document in distinct.items()}
        if not any(paths.values()):
            return read(work)
        asked = {
            key: document | {_QUESTION: Resource({}, {"paths": paths[key]})} if paths[key] else document
            for key, document in distinct.items()
        }
        observations = read({target: asked[id(document)] for target, document in work.items()})
        for target, found in observations.items():
            if its := paths[id(work[target])]:
                self.managed[target] = sorted({*self.managed.get(target, ()), *its})
                _move_answer_to_files(found, its)
        return observations

    def add_to(self, snapshots: dict[str, Snapshot], work: Work) -> dict[str, Snapshot]:
        """Refuses the files that their program would reject or ignore, and has the others checked once written."""
        requests = {
            target: self._request(target, document)
            for target, document in work.items()
            if not snapshots[target].error and (validators_for(document) or _declared(document))
        }
        answers = self._env.connections.ssh.ask_each(agent_program("answer"), requests, _TIMEOUT) if requests else {}
        for target, answer in answers.items():
            if isinstance(answer, TargetError):
                snapshots[target] = Snapshot(error=f"its configuration cannot be checked: {answer}")
            else:
                _add_verdicts(snapshots[target], work[target], answer)
        for target, document in work.items():
            for path in (path for _, paths in activations(document) for path in paths):
                _instruct(snapshots[target], path, [])
        return snapshots

    def _request(self, target: str, document: Document) -> dict[str, Any]:
        files = {path: resource for (kind, path), resource in document.items() if kind == "files"}
        unchanged = (path for path in self.managed.get(target, ()) if path not in files)
        return {
            "checks": [validator.to_json() for validator in validators_for(document)],
            "files": [
                {"path": path, "fields": each.fields, "data": each.payload.get("content")}
                for path, each in files.items()
            ],
            "managed": [*_declared(document), *unchanged],
        }


def _declared(document: Document) -> list[str]:
    """Returns the files that could be ignored. A snapshot, which has no claims, may put back one that was."""
    return [
        path
        for (kind, path), each in document.items()
        if path.startswith(_CAN_BE_IGNORED) and kind == "files" and each.claims and each.fields
        if _is_in_question(path, each.fields)
    ]


def _is_in_question(path: str, fields: Fields) -> bool:
    if path.startswith("/etc/ssh/"):
        return "content" in fields or "link" in fields
    if path.startswith("/etc/systemd/"):  # udev, which is root, reads the .link files.
        return ".link" not in path and not int(fields.get("mode", "0"), 8) & 0o004
    return not path.startswith("/etc/netplan/") or path.endswith(".yml")


def _move_answer_to_files(observation: Observation, paths: list[str]) -> None:
    observation.hidden.pop(_QUESTION, None)
    if why := observation.unreadable.pop(_QUESTION, None):
        for address in (("files", path) for path in paths):
            observation.state.pop(address, None)
            observation.unreadable.setdefault(address, why)
    for path, why in (observation.state.pop(_QUESTION, None) or {}).items():
        if fields := observation.state.get(("files", path)):
            observation.state["files", path] = fields | {NOT_IN_EFFECT: why}


def _add_verdicts(snapshot: Snapshot, document: Document, answer: Mapping[str, Any]) -> None:
    checks: dict[str, list[dict[str, Any]]] = {path: [] for path in _declared(document)}
    for validator, verdict in zip(validators_for(document), answer["checks"], strict=True):
        for path in validator.files_in(document):
            checks.setdefault(path, []).append(validator.to_json() | {"known": verdict["known"]})
            if verdict["error"] and not validator.must_wait_for(document):
                snapshot.refused.setdefault(
                    ("files", path), (Lacking if validator.names_accounts else str)(verdict["error"])
                )
            elif verdict["error"]:
                _note(snapshot, path, f"fails unless the rest of the change cures this: {verdict['error']}")
            elif verdict["known"]:
                _note(snapshot, path, f"{validator.program} has an error elsewhere already: {verdict['known'][0]}")
    for ignored, why in answer["ignored"].items():
        if ("files", ignored) in document:
            snapshot.refused.setdefault(("files", ignored), f"it would not be in effect: {why}")
        for path in (path for path in checks if path != ignored and f" of {path}," in why):
            snapshot.refused.setdefault(("files", path), f"{ignored} would not be in effect: {why}")
    for path, its in checks.items():
        _instruct(snapshot, path, its)


def _instruct(snapshot: Snapshot, path: str, checks: list[dict[str, Any]]) -> None:
    snapshot.instructions["files", path] = {CHECKS: checks} | snapshot.instructions.get(("files", path), {})


def _note(snapshot: Snapshot, path: str, text: str) -> None:
    snapshot.notes["files", path] = (*snapshot.notes.get(("files", path), ()), text)
