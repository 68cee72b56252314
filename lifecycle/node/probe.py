"""The probe: reads the resources of all kinds on a node in one call. It changes nothing."""

import os
import sys

from lifecycle.node.identity import incarnation, machine
from lifecycle.node.reading import UnreadableError
from lifecycle.node.runtime import function_named

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict


def _call(name: str, *arguments: object) -> "Any":
    """Calls a kind's function. Any error is raised as UnreadableError, so that the other kinds can still be read."""
    try:
        return function_named(name)(*arguments)
    except (OSError, UnreadableError) as error:
        raise UnreadableError(str(error)) from None
    except Exception as error:
        raise UnreadableError(f"{name.partition(':')[2]} failed with {type(error).__name__}: {error}") from None


def read_resources(request: "Dict[str, Any]") -> "Dict[str, Any]":
    """Returns the readings for the request's keys of each kind, with the facts that identify the node."""
    return {
        "kinds": _readings(request),
        "incarnation": incarnation(),
        "machine": machine(),
        "python": sys.version_info[:2],
        "systemd": os.path.isdir("/run/systemd/system"),
    }


def survey(request: "Dict[str, Any]") -> "Dict[str, Any]":
    """Returns the readings for several requests of `read_resources`, and the answer to one of `list_resources`."""
    return {
        "readings": [{"kinds": _readings(part)} for part in request["read"]],
        "machine": machine() if request["read"] else None,
        "listing": list_resources(request["list"]),
    }


def _readings(request: "Dict[str, Any]") -> "Dict[str, Any]":
    readings = {}
    for kind, (reader, keys) in request["kinds"].items():
        try:
            readings[kind] = _call(reader, keys, request["snapshot"])
        except UnreadableError as error:
            readings[kind] = {key: {"unreadable": str(error)} for key in keys}
    return readings


def list_resources(request: "Dict[str, Any]") -> "Dict[str, Any]":
    """Returns each kind's listing of all that the node has."""
    try:
        return {"kinds": {kind: _call(lister, stamp) for kind, (lister, stamp) in request.items()}}
    except UnreadableError as error:
        return {"unreadable": str(error)}
