"""Removes what may be secret from the texts of a bug report.

A site's file can have a secret anywhere: in a file's content, a command, a comment, or by mistake. So a value is kept
only if it is a single word in a harmless place. Keys and line numbers stay, so errors still point at the right line.
"""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass

import yaml

REMOVED = "(removed)"
_SECRET_WORD = r"pass(?:w|phrase|\b)|pwd|psk|secret|token|credential|community|auth|key|hash"
_SECRET_KEY = re.compile(rf"(?i){_SECRET_WORD}")
# What is below these keys is the user's own text, which we cannot judge.
_FREE_FORM_KEY = re.compile(
    r"(?i)content|template|vars?|env\w*|lines?|set|settings|values|\w*data|\w*config|conf|spec|extra\w*|\w*args|"
    r"options|run|command|script|validate|on_change|webhook|apprise|headers|bios|params|parameters"
)
_WORD = re.compile(r"[\w./\[\],:%*&!+-]{0,100}", re.ASCII)
_REFERENCE = re.compile(r"env:\w+|(file|ansible-vault):[\w./~#-]+", re.ASCII)
_URL = re.compile(r"(?i)([a-z][a-z0-9+.-]*://)(?:\S*@)?([\w.:\[\]-]*)(\S*)")
_KEY_WITH_VALUE = re.compile(rf"(?i)((?:{_SECRET_WORD})\w*[:=]).")
_IN_ANY_TEXT = (
    (re.compile(r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(-----END [A-Z ]*-----|\Z)"), REMOVED),
    (re.compile(r"(?<=://)[^\s/]*@"), f"{REMOVED}@"),
    (re.compile(r"(?<=[?&])([\w.-]+=)[^\s&\"']+"), rf"\1{REMOVED}"),
)


@dataclass(frozen=True)
class _Scalar:
    start: int
    end: int
    value: str
    keys: tuple[str, ...]
    """The keys that lead to it."""
    anchors: frozenset[str]
    """Its own anchor and those of the collections around it."""
    is_key: bool
    alias_of: str | None
    is_free_text: bool
    """Whether it is a block of text, or has a tag such as `!vault`."""


@dataclass
class _Collection:
    keys: tuple[str, ...]
    anchors: frozenset[str]
    is_mapping: bool
    key: str | None = None
    """The key whose value comes next."""


def scrub_text(text: str) -> str:
    """Returns `text` without private keys, and without the logins and query values of URLs."""
    for pattern, replacement in _IN_ANY_TEXT:
        text = pattern.sub(replacement, text)
    return text


def references_in(text: str) -> list[str]:
    """Returns the `env:` and `file:` references of a YAML file."""
    return [scalar.value for scalar in _read(text)[0] if scalar.value.startswith(("env:", "file:"))]


def scrub_yaml(text: str) -> str:
    """Returns a YAML file without comments and without the values that may be secret. It ends at a syntax error."""
    scalars, is_whole = _read(text)
    secret_anchors = {scalar.alias_of for scalar in scalars if scalar.alias_of and _is_private(scalar.keys)}
    parts, position = [], 0
    for scalar in scalars:
        source = text[scalar.start : scalar.end]
        shown = _shown(scalar, is_aliased_as_secret=not secret_anchors.isdisjoint(scalar.anchors))
        parts += [_without_comments(text[position : scalar.start])]
        parts += [source if shown == scalar.value and "#" not in source else f'"{shown}"' + "\n" * source.count("\n")]
        position = scalar.end
    parts += [_without_comments(text[position:]) if is_whole else "\n# The rest is left out: it is not valid YAML.\n"]
    return "".join(parts)


def _shown(scalar: _Scalar, *, is_aliased_as_secret: bool) -> str:
    value = scalar.value
    if scalar.is_free_text:
        return REMOVED
    if scalar.is_key:
        # A value whose colon lacks its space, as in `{password:hunter2}`, is part of the key.
        if joined := _KEY_WITH_VALUE.search(value):
            return f"{value[: joined.end(1)]}{REMOVED}" if _WORD.fullmatch(value[: joined.end(1) - 1]) else REMOVED
        return value if _WORD.fullmatch(value.replace(", ", ",")) and not _URL.search(value) else REMOVED
    if scalar.alias_of or not value or _REFERENCE.fullmatch(value):
        return value
    if is_aliased_as_secret or _is_private(scalar.keys) or value.startswith("cmd:") or _KEY_WITH_VALUE.search(value):
        return REMOVED
    if url := _URL.fullmatch(value):
        return url[1] + url[2] + (f"/{REMOVED}" if url[3].strip("/") else "")
    return value if _WORD.fullmatch(value) and scalar.keys and not _URL.search(value) else REMOVED


def _is_private(keys: tuple[str, ...]) -> bool:
    return any(_SECRET_KEY.search(key) or _FREE_FORM_KEY.fullmatch(key) for key in keys)


def _without_comments(text: str) -> str:
    return re.sub(r" *#.*", "", text)


def _read(text: str) -> tuple[list[_Scalar], bool]:
    """Returns the scalars up to the first syntax error, and whether there is none."""
    scalars: list[_Scalar] = []
    with contextlib.suppress(yaml.YAMLError):
        for scalar in _scalars(text):
            scalars.append(scalar)  # One by one, so that an error loses none of them.
        return scalars, True
    return scalars, False


def _scalars(text: str) -> Iterator[_Scalar]:
    stack = [_Collection((), frozenset(), is_mapping=False)]
    for event in yaml.parse(text, yaml.SafeLoader):
        if isinstance(event, yaml.CollectionEndEvent):
            stack.pop()
        if not isinstance(event, yaml.NodeEvent):
            continue
        parent, value = stack[-1], getattr(event, "value", "")
        is_key = parent.is_mapping and parent.key is None
        keys = parent.keys if parent.key is None else (*parent.keys, parent.key)
        anchors = parent.anchors | {event.anchor} if event.anchor else parent.anchors
        parent.key = value if is_key else None
        if isinstance(event, yaml.CollectionStartEvent):
            stack.append(_Collection(keys, anchors, isinstance(event, yaml.MappingStartEvent)))
        else:
            alias_of = event.anchor if isinstance(event, yaml.AliasEvent) else None
            is_free_text = isinstance(event, yaml.ScalarEvent) and (event.style in ("|", ">") or bool(event.tag))
            assert event.start_mark
            assert event.end_mark
            yield _Scalar(
                event.start_mark.index, event.end_mark.index, value, keys, anchors, is_key, alias_of, is_free_text
            )
