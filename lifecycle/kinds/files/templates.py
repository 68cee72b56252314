"""Renders a site's templates in a process of their own, within limits of time and memory."""

import contextlib
import pickle
import signal
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lifecycle.host.programs import DEVNULL, PIPE, Process, start_program
from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.files import decode_text
from lifecycle.site.references import MAX_MANAGED_FILE_BYTES, References
from lifecycle.site.site import Site
from lifecycle.units import MIB

_LIMITS = {"seconds": 5, "seconds_in_all": 300, "memory": 512 * MIB, "size": MAX_MANAGED_FILE_BYTES}
_MAX_TOTAL_TEXT = 512 * MIB
_LIMIT_MESSAGES = {
    "seconds": f"takes over {_LIMITS['seconds']} s for one node",
    "seconds_in_all": f"takes over {_LIMITS['seconds_in_all']} s for its nodes",
    "memory": f"needs over {_LIMITS['memory'] // MIB} MiB of memory",
    "size": f"makes over {_LIMITS['size'] // MIB} MiB of text for one node",
    "text": f"brings the text of all templates, for all nodes, to over {_MAX_TOTAL_TEXT // MIB} MiB",
}


class Templates:
    """Renders templates in a child process, which starts with the first one. Call `close` to end it."""

    def __init__(self, site: Site, references: References) -> None:
        self._site, self._references = site, references
        self._process: Process | None = None
        self._limit_errors: dict[str, ProblemError] = {}
        self._size = 0

    def render(
        self, name: str, nodes: Sequence[str], variables: Mapping[str, Any], secrets: Mapping[str, str]
    ) -> dict[str, str]:
        """Returns the text for each node. `secrets` are references. Raises ProblemError if any node fails."""
        if name in self._limit_errors:
            raise self._limit_errors[name]
        secrets = {key: self._references.text(reference) for key, reference in secrets.items()}
        try:
            text = decode_text(self._references.read_file(name))
        except UnicodeDecodeError:
            raise ProblemError(f"{name} is not UTF-8 or UTF-16 text", "Save the file as UTF-8.") from None
        texts: dict[str, str] = {}
        size = self._size
        self._send({"text": text, "nodes": nodes, "vars": variables, "secrets": secrets})
        for node in nodes:
            answer = self._receive()
            if isinstance(answer, dict):
                raise self._problem(name, answer)
            is_for_all = isinstance(answer, tuple)
            texts[node] = answer[0] if is_for_all else answer
            if (size := size + len(texts[node])) > _MAX_TOTAL_TEXT:
                raise self._problem(name, {"limit": "text"})
            if is_for_all:
                texts = dict.fromkeys(nodes, texts[node])
                break
        self._size = size
        return texts

    def close(self) -> None:
        if process := self._process:
            self._process = None
            with contextlib.suppress(BrokenPipeError), process:
                process.kill()

    def _send(self, request: object) -> None:
        messages = [request]
        if not self._process:
            # In a session of its own, so that Ctrl-C reaches only us. Its stderr could quote a secret.
            self._process = start_program(
                [sys.executable, "-P", Path(__file__).with_name("template_child.py")],
                stdin=PIPE,
                stdout=PIPE,
                stderr=DEVNULL,
                new_session=True,
            )
            messages.insert(0, (_facts(self._site), _LIMITS))
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):  # `_receive` reports how the process ended.
            self._process.stdin.writelines(map(pickle.dumps, messages))
            self._process.stdin.flush()

    def _receive(self) -> Any:
        assert self._process
        assert self._process.stdout
        try:
            return pickle.load(self._process.stdout)
        except (EOFError, pickle.UnpicklingError):
            code = self._process.wait()
        self.close()
        return {"limit": "seconds"} if code == -signal.SIGPROF else {"message": f"rendering ended with code {code}"}

    def _problem(self, name: str, failure: Mapping[str, Any]) -> ProblemError:
        place = f"{name}:{failure['line']}" if "line" in failure else name
        if "limit" in failure:
            self.close()
            advice = "Look for a loop or a repetition that is too long. Ship a large file in a package or image."
            return self._limit_errors.setdefault(
                name, ProblemError(f"{place} {_LIMIT_MESSAGES[failure['limit']]}", advice)
            )
        advice = "A template can use `node`, `site`, `vars` and its `secrets`."
        if failure.get("has_no_value"):
            advice = 'Give it one (empty text is ""), or use `{% if %}` or `| default(...)` in the template.'
        return ProblemError(self._references.redact(f"{place}: {failure['message']}"), advice)


def _facts(site: Site) -> dict[str, Any]:
    nodes = {
        name: {"name": name, "address": node.address or name, "rack": node.rack, "groups": node.groups}
        for name, node in site.nodes.items()
    }
    return {"name": site.name, "nodes": nodes, "groups": site.groups}
