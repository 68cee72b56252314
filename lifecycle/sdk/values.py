"""Compares two JSON values: whether they are the same, and if not, where inside them they differ.

The rules are JSON's, not Python's: 500 is 500.0 and a tuple is a list, but true is not 1.
"""

import functools
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

_PLAIN_KEY = re.compile(r"[\w-]+")
# deepdiff matches list items by `==`, for which True is 1. JSON has no bytes, so these cannot be confused with data.
_BOOLEAN_AS_BYTES = {True: b"true", False: b"false"}


@dataclass(frozen=True)
class NestedDifference:
    """One key or list item that differs inside two mappings or lists. The side that lacks it has None."""

    path: tuple[str | int, ...]
    """The keys and list indexes that lead to it."""
    desired: Any
    observed: Any

    def name_in(self, field: str) -> str:
        """Returns the path as text, such as `log-opts.max-file`, `args[2]` or `labels["example.com/gpu"]`."""
        parts = (
            f".{part}" if isinstance(part, str) and _PLAIN_KEY.fullmatch(part) else f"[{json.dumps(part)}]"
            for part in self.path
        )
        return field + "".join(parts)


def is_same(first: Any, second: Any) -> bool:
    """Returns whether two values mean the same in JSON."""
    if first == second:
        return not _mixes_booleans_with_numbers(first, second)
    if isinstance(first, str) or first is None or second is None:
        return False
    return _is_same_json(json.dumps(first), json.dumps(second))


def is_equal(first: Any, second: Any) -> bool:
    """Returns `first == second`, except that true is not 1. It is a quick test: `is_same` accepts more."""
    return first is second or (first == second and not _mixes_booleans_with_numbers(first, second))


def nested_differences(desired: Any, observed: Any) -> tuple[NestedDifference, ...]:
    """Returns the innermost keys and items in which two mappings, or two lists, differ. Other values have none."""
    for container in (dict, (list, tuple)):
        if isinstance(desired, container) and isinstance(observed, container):
            return _nested_differences(json.dumps(desired), json.dumps(observed))
    return ()


def _mixes_booleans_with_numbers(first: Any, second: Any) -> bool:
    """Returns whether two values are equal only because Python takes True for 1 and False for 0."""
    if isinstance(first, dict):
        # A scan calls this for every resource of every node. Most fields are strings, and a loop beats `any`.
        for key, value in first.items():
            if type(value) is not str and value is not second[key] and _mixes_booleans_with_numbers(value, second[key]):
                return True
        return False
    if isinstance(first, list | tuple):
        return any(map(_mixes_booleans_with_numbers, first, second))
    return isinstance(first, bool) is not isinstance(second, bool)


@functools.lru_cache(maxsize=4096)
def _is_same_json(first: str, second: str) -> bool:
    return first == second or bool(_comparable(first) == _comparable(second))


@functools.lru_cache(maxsize=4096)
def _nested_differences(desired_json: str, observed_json: str) -> tuple[NestedDifference, ...]:
    """Asks deepdiff once for each distinct pair. It is 1,000 times slower than `==`, and a fleet has few pairs."""
    from deepdiff import DeepDiff

    tree = DeepDiff(
        _comparable(observed_json),
        _comparable(desired_json),
        view="tree",
        threshold_to_diff_deeper=0,  # Or else mappings with few keys in common are reported as a whole.
        ignore_private_variables=False,  # Or else keys that begin with two underscores are skipped.
    )
    found = [
        NestedDifference(
            tuple(level.path(output_format="list")),
            desired=None if change.endswith("_removed") else _as_json_value(level.t2),
            observed=None if change.endswith("_added") else _as_json_value(level.t1),
        )
        for change, levels in tree.items()
        for level in levels
    ]
    if any(difference.desired is None and difference.observed is None for difference in found):
        return ()  # A null against a missing key shows only in the whole values.
    return tuple(sorted(found, key=lambda difference: difference.path))


def _comparable(text: str) -> Any:
    """Parses JSON into a value for which `==` and deepdiff follow JSON's rules."""

    def convert(scalar: Any) -> Any:
        if isinstance(scalar, bool):
            return _BOOLEAN_AS_BYTES[scalar]
        return int(scalar) if isinstance(scalar, float) and scalar.is_integer() else scalar

    return _map_scalars(convert, json.loads(text))


def _as_json_value(comparable: Any) -> Any:
    return _map_scalars(lambda scalar: json.loads(scalar) if isinstance(scalar, bytes) else scalar, comparable)


def _map_scalars(convert: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _map_scalars(convert, inner) for key, inner in value.items()}
    return [_map_scalars(convert, item) for item in value] if isinstance(value, list) else convert(value)
