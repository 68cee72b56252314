"""Reads the node's logs after its tests."""

from typing import Any

from lifecycle.node.hardware.logs import read_logs


def read_all_logs(seconds: float) -> Any:
    return read_logs(seconds)
