"""Turns pydantic's errors into plain messages. Values are not quoted, because a misplaced one may be a secret."""

import re
from collections.abc import Collection, Sequence

from pydantic_core import ErrorDetails

from lifecycle.site.diagnostics import ProblemError, UnknownNameError, shown_key
from lifecycle.site.typos import correct_typo
from lifecycle.site.yaml_source import KeyPath

_MAPPING = ("must be a mapping", "Write indented `key: value` lines under it, with a space after each colon.")
_LIST = ("must be a list", "Write it like [first, second].")
_WHOLE_NUMBER = ("must be a whole number", "Write digits only.")
_YES_OR_NO = ("must be true or false", "Write true or false.")
_MESSAGES = {
    "model_type": _MAPPING,
    "dict_type": _MAPPING,
    "list_type": _LIST,
    "tuple_type": _LIST,
    "int_parsing": _WHOLE_NUMBER,
    "int_parsing_size": _WHOLE_NUMBER,
    "int_type": _WHOLE_NUMBER,
    "int_from_float": _WHOLE_NUMBER,
    "bool_parsing": _YES_OR_NO,
    "bool_type": _YES_OR_NO,
    "string_type": ("must be text", "Give a value, in quotes if it starts with [ or {."),
    "ip_v4_network": ("must be an IPv4 network", "Write its first address and its prefix, like 10.128.0.0/12."),
    "literal_error": ("has a value that is not supported", "Use {expected}."),
    "greater_than_equal": ("is too small", "Use {ge} or more."),
    "less_than_equal": ("is too large", "Use {le} or less."),
}


def explain(error: ErrorDetails, path: KeyPath) -> tuple[str, str]:
    """Returns the cause and the suggestion for an error at `path`."""
    where, context = _format_path(path) or "the file", error.get("ctx", {})
    if error["type"] == "missing":
        return f"the key {path[-1]!r} is missing{_in_parent(path)}", f"Add `{path[-1]}:`."
    if isinstance(problem := context.get("error"), ProblemError):
        may_quote = isinstance(problem, UnknownNameError) or (error["loc"] != path and _can_be_shown(path[-1]))
        cause = problem.cause if may_quote else problem.cause.replace(repr(error["input"]), "this")
        return f"{where}: {cause}", problem.suggestion
    if error["type"] == "string_type" and error["input"] is None:
        return f"{where} has no value", 'Give one or remove the key. Empty text is "", and the word null needs quotes.'
    if error["type"] in _MESSAGES:
        cause, suggestion = _MESSAGES[error["type"]]
        return f"{where} {cause}", suggestion.format_map(context) if context else suggestion
    return f"{where}: {error['msg'].removeprefix('Value error, ')}", "Correct the value."


def intended_key(key: str, known: Sequence[str]) -> str | None:
    """Returns the known key of which `key` is a typo. Another number, as in `ipv6` for `ipv4`, is another key."""
    return correct_typo(key, [name for name in known if re.findall(r"\d+", name) == re.findall(r"\d+", key)])


def explain_unknown_key(
    path: KeyPath, value: object, known: Sequence[str], present: Collection[str]
) -> tuple[str, str]:
    """Returns the cause and the suggestion for a key that is not in `known`. `present` has the mapping's own keys."""
    key, where = str(path[-1]), _in_parent(path)
    start = re.split(r"[:=\s]", key.strip())[0]
    if start != key and start in known and key.strip() != start:
        return f"{start!r} runs into its value{where}", f"Write `{start}: VALUE`, with a colon and a space."
    intended = intended_key(key, known)
    # Renaming it to a key that is already set would only repeat that key.
    if intended and intended not in present:
        return f"unknown key {shown_key(key)!r}{where}", f"Did you mean {intended!r}?"
    supported = f"The supported keys are: {', '.join(sorted(set(known)))}." if known else "Remove it."
    if value is None and not intended:
        # In { }, a comma in an unquoted password makes a key of the rest.
        return f"unknown key with no value{where}", f"Quote a value that holds a comma. {supported}"
    return f"the key {shown_key(key)!r} is not supported{where}", supported


def _can_be_shown(part: str | int) -> bool:
    return shown_key(str(part)) == part


def _format_path(path: KeyPath) -> str:
    return " > ".join(f"item {part + 1}" if isinstance(part, int) else shown_key(part) for part in path)


def _in_parent(path: KeyPath) -> str:
    return f" in {_format_path(path[:-1])}" if len(path) > 1 else ""
