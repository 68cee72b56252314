"""Parses the config that a switch prints into a tree.

hier-config's loader would stop at a line that comes twice, and take what follows a one-line banner for text.
"""

import functools
import marshal
import re
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec

from lifecycle.errors import TargetError
from lifecycle.stages.fabric.vendor_config import vlans
from lifecycle.stages.fabric.vendor_config.dialect import Dialect
from lifecycle.stages.fabric.vendor_config.tree import Path, Tree, from_lines, merge

# A banner ends with the character that it starts with or, if none is given, with `EOF`.
_BANNER = re.compile(
    r"^banner \S+(?:[ \t]+(\^C|\S).*?\1[^\n]*|[ \t]*\n.*?^EOF[ \t]*)$", re.MULTILINE | re.DOTALL | re.IGNORECASE
)
_NOISE = re.compile(r"\s*(!.*|exit|end)?\s*|[\w.:/()-]+[#>]( .*)?")
# The comments at the top, which say when the config was printed.
_HEADER = re.compile(r"\A(?:(?:![^\r\n]*)?\r*\n)+")
_CONFIGS_KEPT = 128
OptionsP = ParamSpec("OptionsP")


def once_for_each_text(read: Callable[Concatenate[str, OptionsP], Tree]) -> Callable[Concatenate[str, OptionsP], Tree]:
    """Keeps the latest results of `read`, since a change reads a config dozens of times. Each call gets a copy."""

    @functools.lru_cache(maxsize=_CONFIGS_KEPT)
    def packed(text: str, *arguments: Any, **keywords: Any) -> bytes:
        return marshal.dumps(read(text, *arguments, **keywords))

    @functools.wraps(read)
    def unpacked(text: str, /, *arguments: OptionsP.args, **keywords: OptionsP.kwargs) -> Tree:
        tree: Tree = marshal.loads(packed(_HEADER.sub("", text), *arguments, **keywords))  # type: ignore[arg-type]
        return tree

    return unpacked


def parse(dialect: Dialect, text: str, *, filled: bool = True) -> Tree:
    """Returns the config in the switch's own spelling, without prompts, comments and banners.

    If `filled`, it has the defaults that the switch does not print.
    """
    text = _BANNER.sub("", _with_newlines(text))
    if re.search(r"^banner ", text, re.MULTILINE):
        raise TargetError("its config ends within a banner")
    for block in dialect.opaque:
        text = re.sub(block, "", text, flags=re.MULTILINE | re.DOTALL)
    tree = canonical(dialect, from_lines(line for line in text.split("\n") if not _NOISE.fullmatch(line)))
    vlans.drop_defaults(tree)
    if filled:
        dialect.fill(tree)
    return tree


def banners_in(text: str) -> list[str]:
    """Returns each banner as one line."""
    return [" ".join(found[0].split()) for found in _BANNER.finditer(_with_newlines(text))]


def canonical(dialect: Dialect, tree: Tree, path: Path = ()) -> Tree:
    """Returns the tree with every line spelled as the switch prints it."""
    result: Tree = {}
    for text, under in tree.items():
        if line := dialect.canonical(path, text):
            merge(result, {line: canonical(dialect, under, (*path, line)) if under else {}})
    return result if path else vlans.normalised(result)


def _with_newlines(text: str) -> str:
    return re.sub(r"\r+\n?", "\n", text)
