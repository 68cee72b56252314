"""Reads alternatives on the node. Standard library, Python 3.6 and up."""

import os
from typing import Any

from lifecycle.node.reading import Readings, one_by_one, output_of
from lifecycle_example.alternatives.module_utils.example_query import parse_query


def read_alternatives(keys: dict[str, Any], snapshot: bool) -> Readings:
    return one_by_one(keys, _read)


def _read(name: str) -> dict[str, Any]:
    if not os.path.exists("/var/lib/dpkg/alternatives/" + name):
        return {"choices": []}
    return parse_query(output_of(["update-alternatives", "--query", name]))
