"""Builds the programs for kinds that write with the same code that their probe reads with."""

from collections.abc import Sequence
from pathlib import Path

from lifecycle.access.programs import lean_program
from lifecycle.kinds.probe_program import PROBE

_FOLDER = Path(__file__).parent


def writer_program(function: str, *parts: str) -> str:
    """Returns a program that defines `function` and `converge_all`. The parts are files below this folder."""
    paths = (_FOLDER / name for name in ("writing_agent.py", *parts))
    return lean_program((PROBE, *paths), (function, "converge_all"))


def writer_variables(function: str, parts: Sequence[str], resources: object) -> dict[str, object]:
    """Returns the variables for a task that runs `program` with `resources` on its standard input."""
    return {"program": f"{writer_program(function, *parts)}\nconverge_all({function})\n", "resources": resources}
