"""YAML read as it was typed, with the line of every entry.

Scalars stay text and the models convert them, because YAML 1.1 would turn 550.90 into 550.9, 0644 into 420 and
`no` into false.
"""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from lifecycle.site.diagnostics import Diagnostic, Place, ProblemError, SiteError

MAX_FILE_BYTES = 16 * 2**20
MAX_DEPTH = 50
MAX_VALUES = 2_000_000

KeyPath = tuple[str | int, ...]
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_STANDARD_TAG = "tag:yaml.org,2002:"


@dataclass
class Source:
    name: str
    data: Any = None
    lines: dict[KeyPath, int] = field(default_factory=dict)
    diagnostics: list[Diagnostic] = field(default_factory=list)

    def place(self, *path: str | int) -> Place:
        """The line of `path`, or of its nearest parent that is in the file."""
        while path and path not in self.lines:
            path = path[:-1]
        return Place(self.name, self.lines.get(path, 1))

    def report(self, path: Sequence[str | int], cause: str, suggestion: str) -> None:
        self.report_at(self.place(*path), cause, suggestion)

    def report_at(self, place: Place, cause: str, suggestion: str) -> None:
        self.diagnostics.append(Diagnostic(place, cause, suggestion))


def read_source(path: Path, name: str) -> Source:
    """Raises SiteError if nothing can be made of the file. Lesser errors are left in `diagnostics`."""
    source = Source(name)
    line = 1
    try:
        text = _read_text(path)
        _refuse_deep_nesting(text)
        root = yaml.compose(text, Loader=_Loader)
        source.data = None if root is None else _Builder(source).build(root, ())
        return source
    except ProblemError as error:
        cause, suggestion = error.cause, error.suggestion
    except OSError as error:
        cause, suggestion = f"cannot be read: {error.strerror}", "Check the file and its permissions."
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        cause, suggestion = "is not UTF-8 or UTF-16 text", "Save the file as UTF-8."
    except yaml.MarkedYAMLError as error:
        # str(error) would quote the line, which may hold a secret.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        cause = "is not valid YAML: " + ", ".join(filter(None, (error.context, error.problem)))
        suggestion = "Indent with spaces, close every bracket and quote, and quote values that hold [ { : or #."
    except yaml.YAMLError:
        cause, suggestion = "holds a control character", "Remove it, or write it as an escape in double quotes."
    raise SiteError([Diagnostic(Place(name, line), cause, suggestion)])


def decode_text(raw: bytes) -> str:
    return raw.decode("utf-16" if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")


def _read_text(path: Path) -> str:
    with path.open("rb") as stream:
        raw = stream.read(MAX_FILE_BYTES + 1)
    if len(raw) > MAX_FILE_BYTES:
        raise ProblemError(f"is larger than {MAX_FILE_BYTES >> 20} MiB", "Use ranges, and `source:` for file content.")
    return decode_text(raw)


def _too_deep() -> ProblemError:
    return ProblemError(f"is nested more than {MAX_DEPTH} levels deep", "Look for an alias that contains itself.")


def _refuse_deep_nesting(text: str) -> None:
    # libyaml composes recursively in C, where very deep input would overflow the stack.
    depth = 0
    for event in yaml.parse(text, Loader=_Loader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise _too_deep()


class _Builder:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._values = 0

    def build(self, node: yaml.Node, path: KeyPath) -> Any:
        self._count(len(path))
        if not node.tag.startswith(_STANDARD_TAG):
            self._report(node, f"the tag {node.tag} is not supported", "Quote a value that starts with '!'.")
        if isinstance(node, yaml.ScalarNode):
            return None if node.tag == _STANDARD_TAG + "null" else node.value
        if isinstance(node, yaml.SequenceNode):
            entries = {index: (item, item) for index, item in enumerate(node.value)}
            return list(self._build_entries(entries, path).values())
        return self._build_entries(self._entries(node, len(path)), path)

    def _build_entries(self, entries: dict[Any, tuple[yaml.Node, yaml.Node]], path: KeyPath) -> dict[Any, Any]:
        built = {}
        for key, (marker, value) in entries.items():
            self._source.lines[(*path, key)] = marker.start_mark.line + 1
            built[key] = self.build(value, (*path, key))
        return built

    def _entries(self, node: yaml.Node, depth: int) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        self._count(depth)
        merged: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                self._report(key, "a key must be plain text", "Quote text that starts with { or [.")
            elif key.tag == _STANDARD_TAG + "merge":
                for parent in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    if isinstance(parent, yaml.MappingNode):
                        merged = self._entries(parent, depth + 1) | merged
                    else:
                        self._report(key, "only a mapping can be merged with <<", "Point the alias at a mapping.")
            elif key.value in own:
                first = own[key.value][0].start_mark.line + 1
                self._report(key, f"the key {key.value!r} is repeated (first on line {first})", "Merge the two.")
            else:
                own[key.value] = (key, value)
        return merged | own

    def _count(self, depth: int) -> None:
        self._values += 1
        if depth > MAX_DEPTH:
            raise _too_deep()
        if self._values > MAX_VALUES:
            raise ProblemError(f"expands to more than {MAX_VALUES:,} values", "Use fewer nested aliases.")

    def _report(self, node: yaml.Node, cause: str, suggestion: str) -> None:
        self._source.report_at(Place(self._source.name, node.start_mark.line + 1), cause, suggestion)
