"""The diffs of files and of long values in a report. Each distinct one is computed once."""

import base64
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lifecycle.names import count_of
from lifecycle.report.lines import Line
from lifecycle.report.unified_diff import unified_diff
from lifecycle.sdk.document import Resource

MAX_DIFF_LINES = 200
_MAX_WIDTH = 1000
_STYLE = {"+": "green", "-": "red"}


class TextDiff(NamedTuple):
    """A whole unified diff, so that hosts count as alike only if they are so beyond the part that is shown."""

    text: str
    indent: str
    folded: tuple[str, int] | None = None
    """If it stands for several hosts' diffs, the first host and their number."""


@dataclass(frozen=True)
class TextDiffs:
    """Makes and shows the diffs of one report."""

    redact: Callable[[str], str] = str
    """Masks secrets. That comes first, since a secret that is cut or folded would no longer be recognised."""
    show_all: bool = False
    """Whether each host's diff is shown, and in full."""
    _of_files: dict[tuple[str, str], Line | TextDiff] = field(default_factory=dict)
    _of_values: dict[tuple[str, str], Line | TextDiff] = field(default_factory=dict)

    def of_value(self, name: str | None, observed: Any, desired: Any) -> list[Line | TextDiff]:
        """Returns a field's name and a diff of its values, or nothing unless they are texts with several lines."""
        old, new = ("" if value is None else value for value in (observed, desired))
        if not (isinstance(old, str) and isinstance(new, str) and ("\n" in old or "\n" in new)):
            return []
        # Unlike files, values often lack the last line feed. That matters only if the other one has it.
        if not (old.endswith("\n") or new.endswith("\n")):
            old, new = old and f"{old}\n", new and f"{new}\n"
        if (old, new) not in self._of_values:
            self._of_values[old, new] = self._compare(old, new, indent=" " * 8)
        return [Line(f"      {name}:"), self._of_values[old, new]]

    def of_file(self, before: Resource | None, after: Resource, hidden: frozenset[str]) -> Line | TextDiff | None:
        """Returns the diff of a file's content, or a line that says why there is none. None if nothing may be shown."""
        if before is None or "content" in hidden | before.hidden or (after.fields and "content" not in after.payload):
            return None
        old, new = (resource.payload.get("content", "") for resource in (before, after))
        if old == new:
            return None
        if (old, new) not in self._of_files:
            self._of_files[old, new] = self._compare_bytes(base64.b64decode(old), base64.b64decode(new))
        return self._of_files[old, new]

    def lines(self, diff: TextDiff, *, as_plan: bool) -> Iterator[Line]:
        """Yields the diff's lines. Each line of the texts has the indent and a diff's sign before it."""
        lines = diff.text.split("\n", -1 if self.show_all else MAX_DIFF_LINES)
        rest = lines.pop() if len(lines) > MAX_DIFF_LINES and not self.show_all else None
        flag = "--all-diffs" if as_plan else "`plan --all-diffs`"
        for line in lines:
            is_cut = len(line) > _MAX_WIDTH and not self.show_all
            shown = f"{line[:_MAX_WIDTH]} ... (cut; {flag} shows the rest)" if is_cut else line
            yield Line(diff.indent + shown, _STYLE.get(line[:1], "dim"))
        if rest is not None:
            more = count_of(rest.count("\n") + 1, "more line")
            yield Line(f"{diff.indent}... and {more} ({flag} shows them)", "dim")
        if diff.folded:
            yield Line(
                f"{diff.indent}folded: the same lines change on {diff.folded[1]} targets, each with its own values "
                "in <...>. --all-diffs shows each diff.",
                "cyan",
            )

    def _compare_bytes(self, old: bytes, new: bytes) -> Line | TextDiff:
        try:
            if b"\0" in old or b"\0" in new:
                raise ValueError
            old_text, new_text = old.decode(), new.decode()
        except ValueError:
            return Line(f"      binary content: {len(old)} -> {len(new)} bytes")
        return self._compare(old_text, new_text, indent=" " * 6)

    def _compare(self, old: str, new: str, indent: str) -> Line | TextDiff:
        if (diff := unified_diff(old, new)) is None:
            before, after = old.count("\n"), new.count("\n")
            return Line(f"{indent}{before} -> {after} lines, with too many changes to compare here")
        return TextDiff(self.redact(diff), indent)
