"""Calls a function that changes the node, and has helpers for it; see `lifecycle.sdk.kind.Writer`."""

import sys

from lifecycle.node.reading import UnreadableError
from lifecycle.node.runtime import function_named

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Dict, List

_SYSTEM_PYTHON = "/usr/bin/python3"
# Each change has a process of its own, so these start empty.
NOTES: "List[str]" = []
"""Lines that the operator is shown, also if the change fails."""
REMEMBERED: "Dict[str, Any]" = {}
"""JSON data that a writer leaves for the later writers of the same change."""


class NotWrittenError(Exception):
    """A resource could not be written. The message says why."""


def make_change(request: "Dict[str, Any]") -> "Dict[str, Any]":
    """Calls the request's writer. Returns the names of what `changed`, or an `error`."""
    REMEMBERED.update(request["remembered"])
    result = {"notes": NOTES, "remembered": REMEMBERED}
    try:
        return dict(result, changed=function_named(request["writer"])(request["order"], request["check"]))
    except (OSError, NotWrittenError, UnreadableError) as error:
        return dict(result, error=str(error))


def converge_all(
    converge: "Callable[[Dict[str, Any], bool], bool]", items: "List[Dict[str, Any]]", check: bool
) -> "List[str]":
    """Converges each item, and returns the `name` of those that changed.

    After an error it still tries the others, so that a rollback restores as much as it can.
    """
    changed, errors = [], []
    for item in items:
        try:
            if converge(item, check):
                changed.append(item["name"])
        except (OSError, NotWrittenError, UnreadableError) as error:
            errors.append("{}: {}".format(item["name"], getattr(error, "strerror", None) or error))
    if errors:
        raise NotWrittenError("; ".join(errors))
    return changed


def run_tool(*argv: str, given: str = "", seconds: int = 120) -> str:
    """Runs a program with `given` on its standard input, and returns its standard output. Raises NotWrittenError."""
    from lifecycle.node.commands import run_to_end

    done = run_to_end(argv, seconds, NotWrittenError, given=given.encode())
    if done.status:
        raise NotWrittenError(argv[0] + " failed: " + (done.output + done.errors).strip()[-400:])
    return done.output


def python_for_boot() -> str:
    """Returns the Python for a unit's command. Ours may be a venv's or conda's, on a disk that is mounted late."""
    try:
        run_tool(_SYSTEM_PYTHON, "-I", "-S", "-c", "import sys; sys.exit(sys.version_info < (3, 6))")
    except NotWrittenError:
        return sys.executable
    return _SYSTEM_PYTHON
