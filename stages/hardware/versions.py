"""Compares firmware versions, which vendors wrap in platform names and dates."""

import re

_NUMBER = r"\d{1,18}"
_PLAIN = re.compile(rf"[vV]?{_NUMBER}([.-]{_NUMBER})*")
_DOTTED = re.compile(rf"(?<![A-Za-z\d.])[vV]?({_NUMBER}(?:\.{_NUMBER})+(?:-{_NUMBER})?)")
_REVISION = re.compile(r"(?<=\d)[a-z]$")


def is_at_least(found: str, least: str) -> bool | None:
    """Returns whether `found` is at least that version, or None if it is unclear which numbers to compare."""
    if _shape(found) == _shape(least):
        return (_numbers(found), _REVISION.findall(found)) >= (_numbers(least), _REVISION.findall(least))
    candidates = _DOTTED.findall(found) or re.findall(_NUMBER, found)
    if not _PLAIN.fullmatch(least) or len(candidates) != 1:
        return None
    return _numbers(candidates[0]) >= _numbers(least)


def _shape(version: str) -> str:
    return re.sub(r"\d+", "0", _REVISION.sub("", version))


def _numbers(version: str) -> list[int]:
    """Returns the numbers without trailing zeros, so that 2.1 equals 2.1.0."""
    numbers = list(map(int, re.findall(_NUMBER, version)))
    while numbers[-1:] == [0]:
        numbers.pop()
    return numbers
