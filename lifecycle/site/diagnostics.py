"""Errors in a site's files, as values that carry their place."""

import bisect
import difflib
import re
from collections.abc import Iterable
from dataclasses import dataclass

from lifecycle.errors import LifecycleError

_MOST_COMPARED = 200
_LONGEST_SHOWN = 200


@dataclass(frozen=True, order=True)
class Place:
    file: str
    line: int = 1

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True, order=True)
class Diagnostic:
    place: Place
    cause: str
    suggestion: str

    def __str__(self) -> str:
        return f"{self.place}: {self.cause}\n    {self.suggestion}"

    def to_json(self) -> dict[str, object]:
        return {"file": self.place.file, "line": self.place.line, "cause": self.cause, "suggestion": self.suggestion}


class SiteError(LifecycleError):
    def __init__(self, diagnostics: Iterable[Diagnostic]) -> None:
        self.diagnostics = sorted(set(diagnostics))
        super().__init__("\n".join(map(str, self.diagnostics)))


class ProblemError(ValueError):
    """Raised by validators and helpers that know the cause and the remedy, but not the place."""

    def __init__(self, cause: str, suggestion: str) -> None:
        super().__init__(cause)
        self.cause = cause
        self.suggestion = suggestion


class UnknownNameError(ProblemError):
    """A name that the site does not have. Unlike other values, it is quoted."""


def shown_key(key: str) -> str:
    """A key, less any value that ran into it for want of a space, as in `password:hunter2`."""
    cut = None if key.startswith("/") else re.search(r"[:=](?![^\[]*\])", key[:_LONGEST_SHOWN])
    length = cut.end() if cut else _LONGEST_SHOWN
    return key if len(key) <= length else f"{key[:length]}..."


def closest(word: str, choices: Iterable[str], likeness: float = 0.6) -> str | None:
    by_folded, word = {choice.lower(): choice for choice in choices}, word.lower()
    known = sorted(by_folded)
    # Comparing is slow, so among thousands of nodes only the neighbours in the alphabet are tried.
    start = max(0, min(bisect.bisect(known, word) - _MOST_COMPARED // 2, len(known) - _MOST_COMPARED))
    close = difflib.get_close_matches(word[:_LONGEST_SHOWN], known[start : start + _MOST_COMPARED], 1, likeness)
    return by_folded[close[0]] if close else None


def suggest(word: str, choices: Iterable[str]) -> str:
    known = sorted(choices)
    if close := closest(word, known):
        return f"Did you mean {close!r}?"
    shown = ", ".join(known[:12]) + (", ..." if len(known) > 12 else "")
    return f"Use one of: {shown}." if known else "Remove it."
