"""What the text of a slurm.conf or slurmdbd.conf says."""

import base64
import contextlib
import functools
import re

from lifecycle.names import expand_list
from lifecycle.schedulers.slurm.bootstrap.includes_agent import included_by
from lifecycle.schedulers.slurm.bootstrap.syntax_agent import pairs_in, statements_in
from lifecycle.sdk.document import Resource


def text_in(file: Resource | None) -> str:
    return base64.b64decode(file.payload.get("content", "")).decode(errors="surrogateescape") if file else ""


def values_in(conf: str, name: str) -> list[str]:
    """Returns every value that a setting is given, in order."""
    return [line[name.lower()] for line in _lines(conf) if name.lower() in line]


def setting_in(conf: str, name: str, default: str = "") -> str:
    """Of a setting that is given twice, Slurm takes the last value."""
    return [default, *values_in(conf, name)][-1]


def controller_in(conf: str) -> str:
    """Returns the primary one."""
    return re.split("[(,]", [*values_in(conf, "SlurmctldHost"), setting_in(conf, "ControlMachine")][0])[0]


def nodes_in(conf: str) -> dict[str, str]:
    """Each with its Gres."""
    nodes: dict[str, str] = {}
    default = ""
    for line in _lines(conf):
        names, gres = line.get("nodename", ""), line.get("gres", default)
        if names.upper() == "DEFAULT":
            default = gres
        elif names:
            with contextlib.suppress(ValueError):  # Slurm does not read that line either.
                nodes |= dict.fromkeys(expand_list(names), gres)
    return nodes


@functools.lru_cache(maxsize=8)
def includes_in(conf: str) -> frozenset[str]:
    return frozenset(filter(None, map(included_by, statements_in(conf))))


@functools.lru_cache(maxsize=8)  # Every node has the same file, with a line for each of them.
def _lines(conf: str) -> list[dict[str, str]]:
    return [{name.lower(): value for name, value in pairs_in(each.code)} for each in statements_in(conf)]
