"""Reads YAML as it was typed, and records the line of every entry.

Scalars stay text and the models convert them, because YAML 1.1 would turn 550.90 into 550.9, 0644 into 420 and
`no` into false.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from lifecycle.site.diagnostics import Diagnostic, Place, SiteError, shown_key
from lifecycle.site.files import decode_text, read_at_most
from lifecycle.site.yaml_syntax import YamlError, compose

MAX_FILE_BYTES = 16 * 2**20

KeyPath = tuple[str | int, ...]
_Entry = tuple[yaml.Node, yaml.Node]
_STANDARD_TAG = "tag:yaml.org,2002:"
_PLAIN_TAGS = {
    _STANDARD_TAG + name
    for name in ("str", "int", "float", "bool", "null", "timestamp", "value", "merge", "seq", "map")
}


@dataclass
class Source:
    """A YAML file: its data, the line of each entry, and the errors found in it."""

    name: str
    data: Any = None
    lines: dict[KeyPath, int] = field(default_factory=dict)
    diagnostics: list[Diagnostic] = field(default_factory=list)
    unreadable: set[KeyPath] = field(default_factory=set)
    """Values with a YAML error. It is reported already, so the model's error for them is skipped."""
    left_out: set[KeyPath] = field(default_factory=set)
    """The paths that were removed because of an error, and that later checks do not see."""

    def place(self, *path: str | int) -> Place:
        """Returns the line of `path`, or of its nearest parent that is in the file."""
        while path and path not in self.lines:
            path = path[:-1]
        return Place(self.name, self.lines.get(path, 1))

    def report(self, path: Sequence[str | int], cause: str, suggestion: str) -> None:
        """Adds an error at the line of `path`."""
        self.report_at(self.place(*path), cause, suggestion)

    def report_at(self, place: Place, cause: str, suggestion: str) -> None:
        self.diagnostics.append(Diagnostic(place, cause, suggestion))

    def alias(self, path: KeyPath, key: str, value: Any) -> None:
        """Records the lines of `value`, which is at `path`, under the sibling `key` too."""

        def copy_lines(tail: KeyPath, inner: Any) -> None:
            self.lines.setdefault((*path[:-1], key, *tail), self.place(*path, *tail).line)
            if isinstance(inner, dict | list):
                for part in inner if isinstance(inner, dict) else range(len(inner)):
                    copy_lines((*tail, part), inner[part])

        copy_lines((), value)


def read_source(path: Path, name: str) -> Source:
    """Reads a YAML file. Raises SiteError if it cannot be parsed, and leaves other errors in `diagnostics`."""
    source = Source(name)
    try:
        root = compose(read_text(path))
    except YamlError as error:
        raise SiteError([Diagnostic(Place(name, error.line), error.cause, error.suggestion)]) from None
    source.data = None if root is None else _Builder(source).build(root, ())
    return source


def read_text(path: Path) -> str:
    """Returns the text of a file that is within the size limit. Raises YamlError."""
    try:
        raw = read_at_most(path, MAX_FILE_BYTES + 1)
    except OSError as error:
        raise YamlError(1, f"cannot be read: {error.strerror}", "Put a YAML file here that you may read.") from None
    if len(raw) > MAX_FILE_BYTES:
        raise YamlError(1, f"is larger than {MAX_FILE_BYTES >> 20} MiB", "Use ranges, and `source:` for file content.")
    try:
        return decode_text(raw)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise YamlError(line, "is not UTF-8 or UTF-16 text", "Save the file as UTF-8.") from None


class _Builder:
    """Turns YAML nodes into dicts, lists and text."""

    def __init__(self, source: Source) -> None:
        self._source = source

    def build(self, node: yaml.Node, path: KeyPath) -> Any:
        if node.tag not in _PLAIN_TAGS:
            # The tag is not named: it may be a password that starts with an exclamation mark.
            advice = "Remove it, or quote a value that starts with '!'. A secret is an env: or file: reference."
            self._refuse(node, path, "YAML tags are not supported", advice)
            return None
        if isinstance(node, yaml.ScalarNode):
            return None if node.tag == _STANDARD_TAG + "null" else node.value
        if isinstance(node, yaml.SequenceNode):
            return [self._build_entry((item, item), (*path, index)) for index, item in enumerate(node.value)]
        entries, repeats = self._entries(node, path)
        built = {key: self._build_entry(entry, (*path, key)) for key, entry in entries.items()}
        for entry in repeats:
            key = entry[0].value
            self._join(built[key], self._build_entry(entry, (*path, key)), (*path, key))
        return built

    def _build_entry(self, entry: _Entry, path: KeyPath) -> Any:
        self._source.lines.setdefault(path, entry[0].start_mark.line + 1)
        return self.build(entry[1], path)

    def _join(self, first: Any, second: Any, path: KeyPath) -> None:
        """Merges the second value of a repeated key into the first, so that the errors in it are found too."""
        if isinstance(first, dict) and isinstance(second, dict):
            for key, value in second.items():
                if first.setdefault(key, value) is not value:
                    self._join(first[key], value, (*path, key))
        elif first != second:
            self._source.left_out.add(path)

    def _entries(self, node: yaml.Node, path: KeyPath) -> tuple[dict[str, _Entry], list[_Entry]]:
        merged: dict[str, _Entry] = {}
        own: dict[str, _Entry] = {}
        repeats: list[_Entry] = []
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode) or key.tag not in _PLAIN_TAGS:
                self._refuse(key, path, "a key must be plain text", "Quote text that starts with {, [ or !.")
            elif key.tag == _STANDARD_TAG + "merge":
                for parent in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    if isinstance(parent, yaml.MappingNode):
                        merged = self._entries(parent, path)[0] | merged
                    else:
                        self._refuse(key, path, "only a mapping can be merged with <<", "Point the alias at a mapping.")
            elif key.value in own:
                first = own[key.value][0].start_mark.line + 1
                cause = f"the key {shown_key(key.value)!r} is repeated (first on line {first})"
                self._report(key, cause, "Merge the two.")
                repeats.append((key, value))
            else:
                own[key.value] = (key, value)
        return merged | own, repeats

    def _refuse(self, node: yaml.Node, path: KeyPath, cause: str, suggestion: str) -> None:
        self._report(node, cause, suggestion)
        self._source.unreadable.add(path)
        self._source.left_out.add(path)

    def _report(self, node: yaml.Node, cause: str, suggestion: str) -> None:
        self._source.report_at(Place(self._source.name, node.start_mark.line + 1), cause, suggestion)
