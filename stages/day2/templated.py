"""Files from templates. Thousands of nodes can each have a long text, so it is encoded only when it is read."""

import contextlib
import dataclasses
import threading
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from lifecycle.kinds.files.templates import Template, Templates
from lifecycle.sdk.document import Document, Resource
from lifecycle.sdk.kind import BuildInputs
from lifecycle.site.diagnostics import ProblemError, SiteError
from lifecycle.stages.day2.entry import MergedEntry

_ATTRIBUTES = tuple(field.name for field in dataclasses.fields(Resource))
_OF_THE_CONTENT = ("fields", "payload")


class _DeferredFile(Resource):
    """A file's resource that is built when its content is first read. Its other attributes are those of `outline`."""

    __slots__ = ("_build", "_outline")
    _build: Callable[[], Resource] | None
    _outline: Resource

    @classmethod
    def of(cls, outline: Resource, build: Callable[[], Resource]) -> Resource:
        deferred = object.__new__(cls)
        object.__setattr__(deferred, "_outline", outline)
        object.__setattr__(deferred, "_build", build)
        return deferred

    def __getattr__(self, name: str) -> Any:
        """Python calls this for an attribute that is not set yet."""
        if name == "_build":  # `replace` makes a copy that is whole.
            return None
        if name not in _ATTRIBUTES:
            raise AttributeError(name)
        if name not in _OF_THE_CONTENT:
            return getattr(self._outline, name)
        if build := self._build:  # Otherwise another thread has just built it.
            built = build()
            for attribute in _ATTRIBUTES:
                object.__setattr__(self, attribute, getattr(built, attribute))
            object.__setattr__(self, "_build", None)
        return object.__getattribute__(self, name)

    @property
    def is_deferred(self) -> bool:
        return self._build is not None

    def to_json(self) -> dict[str, Any]:
        return build().to_json() if (build := self._build) else super().to_json()

    def __reduce__(self) -> tuple[Any, ...]:
        return Resource, tuple(getattr(self, name) for name in _ATTRIBUTES)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Resource) and all(getattr(self, name) == getattr(other, name) for name in _ATTRIBUTES)


class TemplatedFiles:
    """Renders templates for the nodes in `focus` at once, and for all others when one of their files is read."""

    def __init__(self, inputs: BuildInputs, templates: Templates, focus: Collection[str] | None) -> None:
        self._inputs, self._templates, self._focus = inputs, templates, focus
        self._outlines: dict[MergedEntry, Resource] = {}
        self._put_off: list[tuple[MergedEntry, Template, list[str]]] = []
        self._lock = threading.Lock()

    def documents(self, entry: MergedEntry, template: Template, nodes: list[str]) -> list[Document]:
        """Returns the entry's file for each node. Nodes with the same text share one. Raises ProblemError."""
        if entry not in self._outlines:
            self._outlines[entry] = self._with_text(entry, "")
        wanted = nodes if self._focus is None else [node for node in nodes if node in self._focus]
        self._templates.render(template, wanted)
        if len(wanted) < len(nodes):
            self._put_off.append((entry, template, nodes))
        documents = []
        for node in nodes:
            variant = self._templates.variant_of(template, node)
            if (key := template.texts.get(variant, (template, variant))) not in entry.cache:
                file = _DeferredFile.of(self._outlines[entry], partial(self._build, entry, template, node))
                entry.cache[key] = {("files", entry.key): file}
            documents.append(entry.cache[key])
        return documents

    def _build(self, entry: MergedEntry, template: Template, node: str) -> Resource:
        if self._templates.variant_of(template, node) not in template.texts:
            self._render_the_rest()
        return self._with_text(entry, self._templates.text(template, node))

    def _with_text(self, entry: MergedEntry, text: str) -> Resource:
        return entry.build(dataclasses.replace(self._inputs, render=lambda *_: text))["files", entry.key]

    def _render_the_rest(self) -> None:
        errors = []
        with self._lock, contextlib.closing(self._templates):
            for entry, template, nodes in self._put_off:
                try:
                    self._templates.render(template, nodes)
                except ProblemError as error:
                    errors.append(entry.diagnostic(error))
        if errors:
            raise SiteError(errors)
