"""Errors in a site's files, each with its file, its line and a suggestion."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from lifecycle.errors import LifecycleError
from lifecycle.site.typos import correct_typo

_MAX_KEY_LENGTH = 200
_MAX_CHOICES_SHOWN = 12


@dataclass(frozen=True, order=True)
class Place:
    """A line in one of the site's files."""

    file: str
    line: int = 1

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True, order=True)
class Diagnostic:
    """An error or warning: where it is, what is wrong, and how to fix it."""

    place: Place
    cause: str
    suggestion: str

    def __str__(self) -> str:
        return f"{self.place}: {self.cause}\n    {self.suggestion}"

    def to_json(self) -> dict[str, object]:
        return {"file": self.place.file, "line": self.place.line, "cause": self.cause, "suggestion": self.suggestion}


class SiteError(LifecycleError):
    """The site is not valid. It carries every error that was found."""

    def __init__(self, diagnostics: Iterable[Diagnostic]) -> None:
        self.diagnostics = sorted(set(diagnostics))
        super().__init__("\n".join(map(str, self.diagnostics)))


class ProblemError(ValueError):
    """A value is not valid. The caller, which knows the file and line, turns it into a Diagnostic."""

    def __init__(self, cause: str, suggestion: str) -> None:
        super().__init__(cause)
        self.cause = cause
        self.suggestion = suggestion


class UnknownNameError(ProblemError):
    """The site has no such name. The message quotes it, while other values are hidden as possible secrets."""


def shown_key(key: str) -> str:
    """Returns a key for use in a message. A value that lacks its space, as in `password:hunter2`, is cut off."""
    cut = None if key.startswith("/") else re.search(r"[:=](?![^\[]*\])", key[:_MAX_KEY_LENGTH])
    length = cut.end() if cut else _MAX_KEY_LENGTH
    return key if len(key) <= length else f"{key[:length]}..."


def suggest(word: str, choices: Iterable[str]) -> str:
    """Returns the advice for an unknown name: the choice of which it is a typo, or else a list of the choices."""
    known = sorted(choices)
    if intended := correct_typo(word, known):
        return f"Did you mean {intended!r}?"
    shown = ", ".join(known[:_MAX_CHOICES_SHOWN]) + (", ..." if len(known) > _MAX_CHOICES_SHOWN else "")
    return f"Use one of: {shown}." if known else "Remove it."


class NoChoiceError(ProblemError):
    """An entry has none of the keys of which it needs one."""


def require_one_of(what: str, given: Mapping[str, bool], if_several: str) -> None:
    """Raises ProblemError unless exactly one of the keys is given. `if_several` is the advice for more than one."""
    cause = f"{what} needs exactly one of {', '.join(given)}"
    if not any(given.values()):
        raise NoChoiceError(cause, "Add one of these keys.")
    if sum(given.values()) > 1:
        raise ProblemError(cause, if_several)
