"""Runs on the node, under Ansible, joined with a kind's writer. Standard library only."""

import json
import os
import subprocess
import sys
from typing import Any, Callable, Dict

from lifecycle.sdk.probe import UnreadableError


class NotWrittenError(Exception):
    """A resource could not be written. The message says why."""


def run_tool(*argv: str, given: str = "") -> None:
    """Runs a program with `given` on its standard input. Raises NotWrittenError if it fails or takes over 120 s."""
    pipes: Dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    try:
        done = subprocess.run(argv, input=given.encode(), env=dict(os.environ, LC_ALL="C"), timeout=120, **pipes)
    except subprocess.TimeoutExpired:
        raise NotWrittenError(argv[0] + " did not finish within 120 s") from None
    if done.returncode:
        raise NotWrittenError(argv[0] + " failed: " + done.stdout.decode(errors="replace").strip()[-300:])


def converge_all(converge: Callable[[Dict[str, Any], bool], bool]) -> None:
    """Converges each resource of the request on standard input, and prints the names of those that changed.

    After an error it still tries the others, so that a rollback restores as much as it can.
    """
    request, errors = json.load(sys.stdin), []
    for item in request["resources"]:
        try:
            if converge(item, request["check"]):
                print(item["name"])
        except (OSError, NotWrittenError, UnreadableError) as error:
            errors.append("{}: {}".format(item["name"], error))
    if errors:
        sys.exit("; ".join(errors))
