"""Reads the node's logs after its tests. Standard library, Python 3.6 and up."""

from typing import Any

from lifecycle.stages.hardware.in_band.log_agent import read_logs


def answer(seconds: float) -> Any:
    return read_logs(seconds)
