"""Unified diffs of texts. rapidfuzz matches the lines, since difflib takes quadratic time for that."""

import difflib
import io
from collections.abc import Iterator

_ALWAYS_COMPARED = 50_000**2
"""Up to this product of their lines, even texts that differ throughout take less than a second."""
_MOST_CHANGES = 10_000
"""Longer texts are compared if no more than this many lines change."""


class _Matcher(difflib.SequenceMatcher[str]):
    """Has difflib group the matches that were found elsewhere into hunks."""

    def __init__(self, matches: list[difflib.Match]) -> None:
        super().__init__()
        self._matches = matches

    def get_matching_blocks(self) -> list[difflib.Match]:
        return self._matches


def unified_diff(old: str, new: str) -> str | None:
    """Returns the diff from `old`, which was observed, to `new`. Returns None if that would take too long."""
    from rapidfuzz.distance import Indel, Levenshtein

    # Only a line feed ends a line, as for diff(1). `splitlines` knows more endings.
    before, after = (io.StringIO(text, newline="\n").readlines() for text in (old, new))
    if len(before) * len(after) <= _ALWAYS_COMPARED:
        edits = Indel.editops(before, after)
    elif (changes := Levenshtein.distance(before, after, score_cutoff=_MOST_CHANGES)) <= _MOST_CHANGES:
        # It may keep a few lines less than Indel, but its time depends on the number of changes.
        edits = Levenshtein.editops(before, after, score_hint=changes)
    else:
        return None
    matches = [difflib.Match(*block) for block in edits.as_matching_blocks()]
    lines = _hunks(_Matcher(matches), before, after)
    body = "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)
    return f"--- observed\n+++ desired\n{body}".removesuffix("\n")


def _hunks(matcher: _Matcher, before: list[str], after: list[str]) -> Iterator[str]:
    for hunk in matcher.get_grouped_opcodes():
        yield f"@@ -{_span(hunk[0][1], hunk[-1][2])} +{_span(hunk[0][3], hunk[-1][4])} @@\n"
        for tag, old_start, old_end, new_start, new_end in hunk:
            if tag == "equal":
                yield from (f" {line}" for line in before[old_start:old_end])
            else:
                yield from (f"-{line}" for line in before[old_start:old_end])
                yield from (f"+{line}" for line in after[new_start:new_end])


def _span(start: int, end: int) -> str:
    length = end - start
    return str(end) if length == 1 else f"{start + bool(length)},{length}"
