"""For a kind that writes with the code that its probe reads with, which an Ansible module could only copy."""

from collections.abc import Sequence
from pathlib import Path

from lifecycle.access.programs import lean_program
from lifecycle.kinds.probe_program import PROBE

_FOLDER = Path(__file__).parent


def writer_program(function: str, *parts: str) -> str:
    """Defines `function` and `converge_all`. The parts are files below this folder."""
    paths = (_FOLDER / name for name in ("writing_agent.py", *parts))
    return lean_program((PROBE, *paths), (function, "converge_all"))


def writer_variables(function: str, parts: Sequence[str], resources: object) -> dict[str, object]:
    """For a task that runs `program`, and gives it `resources` on its standard input."""
    return {"program": f"{writer_program(function, *parts)}\nconverge_all({function})\n", "resources": resources}
