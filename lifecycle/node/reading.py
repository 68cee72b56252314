"""Helpers for a function that reads resources; see `lifecycle.sdk.kind.Probe`."""

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Dict, List, Optional

    Readings = Dict[str, Dict[str, Any]]
else:
    Readings = dict


class UnreadableError(Exception):
    """A resource cannot be read. The message says why, and is shown to the user."""


def output_of(argv: "List[str]", check: bool = True, seconds: int = 45) -> str:
    """Runs a program in the C locale, and returns its standard output.

    Raises UnreadableError if it is missing, runs for more than `seconds`, or fails while `check` is true.
    """
    from lifecycle.node.commands import run_to_end

    done = run_to_end(argv, seconds, UnreadableError)
    if done.status and check:
        raise UnreadableError(argv[0] + " failed: " + done.errors.strip()[-300:])
    return done.output


def text_of(path: str) -> "Optional[str]":
    """Returns a file's text, or None if there is no such file."""
    try:
        with open(path, "rb") as stream:
            return stream.read().decode(errors="replace")
    except FileNotFoundError:
        return None


def value_in(path: str) -> str:
    """Returns the stripped text of a file in /proc or /sys, or nothing if it cannot be read."""
    try:
        return (text_of(path) or "").strip()
    except OSError:
        return ""


def has_program(name: str) -> bool:
    paths = (os.path.join(folder, name) for folder in os.environ.get("PATH", os.defpath).split(":"))
    return any(os.path.isfile(path) and os.access(path, os.X_OK) for path in paths)


def one_by_one(keys: "Dict[str, Any]", read: "Callable[[str], Dict[str, Any]]") -> "Readings":
    """Returns `read(key)` for each key. An OSError or UnreadableError makes only that key unreadable."""
    readings = {}
    for key in keys:
        try:
            readings[key] = read(key)
        except OSError as error:
            readings[key] = {"unreadable": error.strerror or str(error)}
        except UnreadableError as error:
            readings[key] = {"unreadable": str(error)}
    return readings
