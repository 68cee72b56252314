"""Gets the content of nodes' files for their snapshots. Content that nodes share is fetched and held once."""

import base64
import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

from lifecycle.access.caller import Caller
from lifecycle.errors import TargetError
from lifecycle.kinds.files.kind import keeps_content
from lifecycle.kinds.probe import probe_program, probe_request
from lifecycle.sdk.document import Work
from lifecycle.sdk.kind import Reading
from lifecycle.units import MIB

_AT_ONCE = 24 * MIB
_TIMEOUT = 300

Files = Mapping[str, Reading]
"""The readings of one node's files, by path."""


class FileContents:
    """Contents in base64, by digest. Each is checked against its digest, since other nodes' rollbacks rely on it."""

    def __init__(self) -> None:
        self._known: dict[str, str] = {}

    def take(self, answer: Mapping[str, Any]) -> Files:
        """Returns the files in a probe's answer, without their contents. Call it at once, so that no copies pile up."""
        files: Files = answer["kinds"].get("files", {})
        for reading in files.values():
            if (data := reading.pop("data", None)) is not None:
                self._add(reading["content"], data)
        return files

    def fill(self, caller: Caller, work: Work, found: Mapping[str, Files]) -> dict[str, TargetError]:
        """Gives `data` to each reading whose snapshot needs it. Returns the nodes for which that failed."""
        by_node: dict[str, dict[str, Reading]] = {}
        for node, files in found.items():
            for path, reading in files.items():
                if keeps_content(wanted := work[node]["files", path], reading):
                    by_node.setdefault(node, {})[path] = reading
                    if "content" in wanted.payload and (wanted.fields or {}).get("content") == reading["content"]:
                        self._add(reading["content"], wanted.payload["content"])
        errors: dict[str, TargetError] = {}
        # After a failure more nodes are asked for the same content, so that they do not time out one after another.
        while due := self._next_round(by_node, errors, copies=1 + len(errors)):
            errors |= self._fetch(caller, due)
        for node in by_node.keys() - errors.keys():
            for reading in by_node[node].values():
                reading["data"] = self._known[reading["content"]]
        return errors

    def _add(self, digest: str, data: str) -> None:
        if digest not in self._known and digest == f"sha256:{hashlib.sha256(base64.b64decode(data)).hexdigest()}":
            self._known[digest] = data

    def _missing(self, files: Files) -> Iterator[tuple[str, Reading]]:
        return ((path, reading) for path, reading in files.items() if reading["content"] not in self._known)

    def _next_round(
        self, by_node: Mapping[str, Files], errors: Mapping[str, TargetError], copies: int
    ) -> dict[str, dict[str, Reading]]:
        """Returns which files to fetch from which nodes, up to a number of bytes."""
        work: dict[str, dict[str, Reading]] = {}
        asked: dict[str, int] = {}
        size = 0
        for node in (node for node in by_node if node not in errors):
            for path, reading in self._missing(by_node[node]):
                if (times := asked.get(reading["content"], 0)) < copies:
                    size += reading["size"]
                    if work and size > _AT_ONCE:
                        return work
                    asked[reading["content"]] = times + 1
                    work.setdefault(node, {})[path] = reading
        return work

    def _fetch(self, caller: Caller, work: Mapping[str, Files]) -> dict[str, TargetError]:
        program = probe_program(["files"], snapshot=True)

        async def fetch(node: str) -> None:
            requests = {
                path: {"real_path": reading["real_path"], "data_up_to": reading["size"]}
                for path, reading in work[node].items()
            }
            request = probe_request({"files": requests}, snapshot=True)
            files = self.take(await caller.answer_of(node, program, request, _TIMEOUT))
            if path := next((path for path, _ in self._missing(work[node])), None):
                raise TargetError(f"files {path}: {files[path].get('unreadable', 'it changed while it was read')}")

        return {node: error for node, error in caller.each(work, fetch).items() if error}
