"""Reads alternatives on the node. Its Python may be 3.6."""

import os

from lifecycle.node.reading import Readings, one_by_one, output_of
from lifecycle_example.alternatives.module_utils.example_query import parse_query


def read_alternatives(keys: dict, snapshot: bool) -> Readings:
    return one_by_one(keys, _read)


def _read(name: str) -> dict:
    if not os.path.exists("/var/lib/dpkg/alternatives/" + name):
        return {"choices": []}
    return parse_query(output_of(["update-alternatives", "--query", name]))
