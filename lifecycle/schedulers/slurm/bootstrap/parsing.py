"""Reads settings and nodes from the text of a slurm.conf or slurmdbd.conf."""

import base64
import contextlib
import functools
from typing import NamedTuple

from lifecycle.names import expand_list
from lifecycle.node.slurm.includes import included_by
from lifecycle.node.slurm.syntax import controllers_in, pairs_in, statements_in
from lifecycle.sdk.document import Resource


class _Parsed(NamedTuple):
    lines: list[dict[str, str]]
    """The settings of each line, with their names in lower case."""
    includes: frozenset[str]


def text_in(file: Resource | None) -> str:
    """Returns the content of a file resource. It is empty if there is none."""
    return base64.b64decode(file.payload.get("content", "")).decode(errors="surrogateescape") if file else ""


def values_in(conf: str, name: str) -> list[str]:
    """Returns every value that a setting is given, in order."""
    return [line[name.lower()] for line in _parse(conf).lines if name.lower() in line]


def setting_in(conf: str, name: str, default: str = "") -> str:
    """Returns the value of a setting. If it is given twice, Slurm takes the last one."""
    return [default, *values_in(conf, name)][-1]


def controller_in(conf: str) -> str:
    """Returns the name of the primary controller. It is empty if there is none."""
    controllers = controllers_in([pair for line in _parse(conf).lines for pair in line.items()])
    return controllers[0][0] if controllers else ""


def nodes_in(conf: str) -> dict[str, str]:
    """Returns the Gres of each node."""
    nodes: dict[str, str] = {}
    default = ""
    for line in _parse(conf).lines:
        names, gres = line.get("nodename", ""), line.get("gres", default)
        if names.upper() == "DEFAULT":
            default = gres
        elif names:
            with contextlib.suppress(ValueError):  # Slurm does not read that line either.
                nodes |= dict.fromkeys(expand_list(names), gres)
    return nodes


def includes_in(conf: str) -> frozenset[str]:
    """Returns the files that the text includes directly."""
    return _parse(conf).includes


@functools.lru_cache(maxsize=8)  # Every node has the same file, with a line for each of them.
def _parse(conf: str) -> _Parsed:
    statements = statements_in(conf)
    lines = [{name.lower(): value for name, value in pairs_in(statement.code)} for statement in statements]
    return _Parsed(lines, frozenset(filter(None, map(included_by, statements))))
