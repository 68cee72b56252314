"""Reads and writes git's settings on the node, with its own Python, which may be 3.6."""

import os

from lifecycle.node.changes import converge_all, run_tool
from lifecycle.node.reading import Readings, one_by_one, output_of

_FILE = "/etc/gitconfig"
_GIT_CONFIG = ("git", "config", "--file", _FILE)


def read_settings(keys: dict, snapshot: bool) -> Readings:
    return one_by_one(keys, lambda name: {"values": _values_of(name)})


def write_settings(order: list, check: bool) -> list:
    return converge_all(_converge, order, check)


def _values_of(name: str) -> list:
    entries = output_of([*_GIT_CONFIG, "--null", "--list"]).split("\0") if os.path.exists(_FILE) else []
    return [value for key, _, value in (entry.partition("\n") for entry in entries) if key == name]


def _converge(setting: dict, check: bool) -> bool:
    name, value = setting["name"], setting["value"]
    if _values_of(name) == ([] if value is None else [value]):
        return False
    if not check:
        run_tool(*_GIT_CONFIG, *(("--unset", name) if value is None else ("--", name, value)))
    return True
