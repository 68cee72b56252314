"""Renders a site's templates in a process of their own, within limits of time and memory."""

import contextlib
import pickle
import signal
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from lifecycle.host.programs import DEVNULL, PIPE, Process, start_program
from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.files import decode_text
from lifecycle.site.references import MAX_MANAGED_FILE_BYTES, References
from lifecycle.site.site import Site
from lifecycle.units import MIB

_FIELDS_OF_NODE = ("name", "address", "rack", "groups")
_LIMITS = {"seconds": 5, "seconds_in_all": 300, "memory": 512 * MIB, "size": MAX_MANAGED_FILE_BYTES}
_MAX_TOTAL_TEXT = 512 * MIB
_LIMIT_MESSAGES = {
    "seconds": f"takes over {_LIMITS['seconds']} s for one node",
    "seconds_in_all": f"takes over {_LIMITS['seconds_in_all']} s for its nodes",
    "memory": f"needs over {_LIMITS['memory'] // MIB} MiB of memory",
    "size": f"makes over {_LIMITS['size'] // MIB} MiB of text for one node",
    "text": f"brings the text of all templates, for all nodes, to over {_MAX_TOTAL_TEXT // MIB} MiB",
}


Pieces = tuple[str, ...]
"""A text in pieces. One that many nodes have is one object."""
_Keys = frozenset[str] | None


@dataclass(frozen=True, eq=False)
class Template:
    """A template with the values of its variables and secrets."""

    name: str
    request: dict[str, Any] = field(repr=False)
    fields_of_node: tuple[str, ...]
    """The fields of `node` that it may read. Nodes that agree in those get the same text."""
    texts: dict[object, Pieces] = field(default_factory=dict, repr=False)
    """What has been rendered, by `Templates.variant_of`."""


class Templates:
    """Renders templates in a child process, which starts when it is needed. Call `close` to end it."""

    def __init__(self, site: Site, references: References) -> None:
        self._site, self._references = site, references
        self._process: Process | None = None
        self._limit_errors: dict[str, ProblemError] = {}
        self._sources: dict[str, tuple[str, _Keys, _Keys]] = {}
        self._loaded: dict[object, Template] = {}
        self._last_received: Pieces = ()
        self._size = 0

    def load(self, name: str, variables: Mapping[str, Any], secrets: Mapping[str, str]) -> Template:
        """Returns the same object for all `variables` that it cannot tell apart. Raises ProblemError.

        `secrets` are references.
        """
        values = {key: self._references.text(reference) for key, reference in secrets.items()}
        text, of_node, of_variables = self._source(name)
        read = {key: value for key, value in variables.items() if of_variables is None or key in of_variables}
        if (key := (name, repr(read), *values.items())) not in self._loaded:
            fields = tuple(name for name in _FIELDS_OF_NODE if of_node is None or name in of_node)
            self._loaded[key] = Template(name, {"text": text, "vars": read, "secrets": values}, fields)
        return self._loaded[key]

    def variant_of(self, template: Template, node: str) -> object:
        """Returns a value that is equal for nodes which the template cannot tell apart."""
        if "name" in template.fields_of_node:
            return node
        facts = self._facts["nodes"][node]
        return repr([facts[name] for name in template.fields_of_node])

    def render(self, template: Template, nodes: Iterable[str]) -> None:
        """Adds the nodes' texts to `template.texts`, in one round trip. Raises ProblemError if any node fails."""
        missing: dict[object, str] = {}
        for node in nodes:
            if (variant := self.variant_of(template, node)) not in template.texts:
                missing.setdefault(variant, node)
        if not missing:
            return
        self._send(template.name, template.request | {"nodes": list(missing.values())})
        size, texts = self._size, {}
        for variant in missing:
            answer, last = self._receive(template.name), self._last_received
            self._last_received = tuple(last[piece] if isinstance(piece, int) else piece for piece in answer)
            texts[variant] = self._last_received
            if (size := size + sum(map(len, texts[variant]))) > _MAX_TOTAL_TEXT:
                raise self._problem(template.name, {"limit": "text"})
        self._size = size
        template.texts.update(texts)

    def text(self, template: Template, node: str) -> str:
        """Returns the node's text, which must have been rendered."""
        return "".join(template.texts[self.variant_of(template, node)])

    def close(self) -> None:
        if process := self._process:
            self._process = None
            with contextlib.suppress(BrokenPipeError), process:
                process.kill()

    @cached_property
    def _facts(self) -> dict[str, Any]:
        nodes = {
            name: dict(zip(_FIELDS_OF_NODE, (name, node.address or name, node.rack, node.groups), strict=True))
            for name, node in self._site.nodes.items()
        }
        return {"name": self._site.name, "nodes": nodes, "groups": self._site.groups}

    def _source(self, name: str) -> tuple[str, _Keys, _Keys]:
        """Returns the template's text, and the keys that it may read of `node` and of `vars`."""
        if name not in self._sources:
            try:
                text = decode_text(self._references.read_file(name))
            except UnicodeDecodeError:
                raise ProblemError(f"{name} is not UTF-8 or UTF-16 text", "Save the file as UTF-8.") from None
            self._send(name, {"text": text})
            of_node, of_variables = self._receive(name)
            self._sources[name] = text, of_node, of_variables
        return self._sources[name]

    def _send(self, name: str, request: object) -> None:
        if error := self._limit_errors.get(name):
            raise ProblemError(error.cause, error.suggestion)
        messages = [request]
        if not self._process:
            # In a session of its own, so that Ctrl-C reaches only us. Its stderr could quote a secret.
            self._process = start_program(
                [sys.executable, "-P", "-m", f"{__package__}.template_child"],
                stdin=PIPE,
                stdout=PIPE,
                stderr=DEVNULL,
                new_session=True,
            )
            messages.insert(0, (self._facts, _LIMITS))
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):  # `_receive` reports how the process ended.
            self._process.stdin.writelines(map(pickle.dumps, messages))
            self._process.stdin.flush()

    def _receive(self, name: str) -> Any:
        assert self._process
        assert self._process.stdout
        try:
            answer = pickle.load(self._process.stdout)
        except (EOFError, pickle.UnpicklingError):
            code = self._process.wait()
            self.close()
            answer = (
                {"limit": "seconds"} if code == -signal.SIGPROF else {"message": f"rendering ended with code {code}"}
            )
        if isinstance(answer, dict):
            raise self._problem(name, answer)
        return answer

    def _problem(self, name: str, failure: Mapping[str, Any]) -> ProblemError:
        place = f"{name}:{failure['line']}" if "line" in failure else name
        if "limit" in failure:
            self.close()
            advice = "Look for a loop or a repetition that is too long. Ship a large file in a package or image."
            return self._limit_errors.setdefault(
                name, ProblemError(f"{place} {_LIMIT_MESSAGES[failure['limit']]}", advice)
            )
        advice = failure.get("advice", "A template can use `node`, `site`, `vars` and its `secrets`.")
        if failure.get("has_no_value"):
            advice = 'Give it one (empty text is ""), or use `{% if %}` or `| default(...)` in the template.'
        return ProblemError(self._references.redact(f"{place}: {failure['message']}"), advice)
