"""Errors in a site's files, as values that carry their place."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass

from lifecycle.errors import LifecycleError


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


def suggest(word: str, choices: Iterable[str]) -> str:
    known = sorted(choices)
    if close := difflib.get_close_matches(word.lower(), known, n=1):
        return f"Did you mean {close[0]!r}?"
    shown = ", ".join(known[:12]) + (", ..." if len(known) > 12 else "")
    return f"Use one of: {shown}." if known else "Remove it."
