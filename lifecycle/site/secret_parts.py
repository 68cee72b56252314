"""Finds the parts of a secret that may be printed on their own, and the values that hold one."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import yaml

_SHORTEST = 4
"""Shorter parts occur by chance in every message."""
_CONSTANTS = ("true", "false", "null")
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def lines_of(secret: str) -> set[str]:
    """Returns the secret and each of its lines, except those that are too short to mask."""
    return {part for part in map(str.strip, (secret, *secret.splitlines())) if len(part) >= _SHORTEST}


def values_of(document: str) -> set[str]:
    """Returns `lines_of` each value in a YAML or JSON document. Keys, booleans and nulls are not secrets."""
    values: set[str] = set()
    is_key = False
    # Reading tokens expands no alias, accepts every tag, and finds the values before a syntax error.
    with contextlib.suppress(yaml.YAMLError, UnicodeError):
        for token in yaml.scan(document, Loader=_Loader):
            if isinstance(token, yaml.ScalarToken) and not is_key and token.value.lower() not in _CONSTANTS:
                values |= lines_of(token.value)
            if not isinstance(token, yaml.TagToken | yaml.AnchorToken):
                is_key = isinstance(token, yaml.KeyToken)
    return values


def holds_any(value: Any, secrets: Iterable[str]) -> bool:
    """Returns whether one of `secrets` occurs anywhere in a JSON value."""
    text = "\0".join(_texts_in(value))
    return any(secret in text for secret in secrets)


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for inner in (*value, *value.values()) if isinstance(value, dict) else value:
            yield from _texts_in(inner)
    elif value is not None:
        yield str(value)
