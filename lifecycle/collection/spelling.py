"""Finds how a number or a date was typed, by the origin that Ansible has tagged it with."""

import ast
import contextlib
import functools
import re
from collections.abc import Callable
from typing import Any

import yaml
from ansible._internal._datatag._tags import Origin
from ansible.errors import AnsibleError


class SpellingLostError(Exception):
    """The value was typed as text, which cannot be read again."""


class Spellings:
    def __init__(self, read: Callable[[str], str]) -> None:
        """`read` returns a file's text, decrypted if it is in a vault."""
        self._read = functools.cache(read)
        self._scalars = functools.cache(self._find_scalars)

    def of(self, value: Any) -> str | None:
        """Returns the text that Ansible made `value` of, or None if it was computed or is from JSON."""
        origin = Origin.get_tag(value)
        if not (origin and origin.line_num):
            return None
        with contextlib.suppress(AnsibleError, yaml.YAMLError, LookupError):
            if origin.path and origin.col_num:
                typed = self._scalars(origin.path)[origin.line_num, origin.col_num]
                if "{{" in typed or "{%" in typed:  # What an expression computes gets the expression's origin.
                    return None
                if is_spelling_of(value, typed):
                    return typed
            elif origin.path:  # An INI inventory gives only the line, and its values are Python's literals.
                words = re.findall(r"[\w.+-]+", self._read(origin.path).splitlines()[origin.line_num - 1])
                if len(found := {word for word in words if is_spelling_of(value, word, ast.literal_eval)}) == 1:
                    return str(found.pop())
        raise SpellingLostError

    def _find_scalars(self, path: str) -> dict[tuple[int, int], str]:
        events = yaml.parse(str(self._read(path)), Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        return {
            (event.start_mark.line + 1, event.start_mark.column + 1): event.value
            for event in events
            if isinstance(event, yaml.ScalarEvent) and event.start_mark
        }


def is_spelling_of(value: Any, text: str, parse: Callable[[str], Any] = yaml.safe_load) -> bool:
    with contextlib.suppress(yaml.YAMLError, ValueError, SyntaxError):
        parsed = parse(text)
        return isinstance(value, type(parsed)) and bool(parsed == value)
    return False
