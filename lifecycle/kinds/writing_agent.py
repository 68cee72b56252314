"""Runs on the node, under Ansible, joined with a kind's writer. Standard library only."""

import json
import os
import subprocess
import sys
from typing import Any, Callable, Dict

from lifecycle.sdk.probe import UnreadableError


class NotWrittenError(Exception):
    pass


def run_tool(*argv: str, given: str = "") -> None:
    pipes: Dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    try:
        done = subprocess.run(argv, input=given.encode(), env=dict(os.environ, LC_ALL="C"), timeout=120, **pipes)
    except subprocess.TimeoutExpired:
        raise NotWrittenError(argv[0] + " did not finish within 120 s") from None
    if done.returncode:
        raise NotWrittenError(argv[0] + " failed: " + done.stdout.decode(errors="replace").strip()[-300:])


def converge_all(converge: Callable[[Dict[str, Any], bool], bool]) -> None:
    """Prints the names of what changed. After an error the others still get their turn, which matters in a rollback."""
    request, errors = json.load(sys.stdin), []
    for item in request["resources"]:
        try:
            if converge(item, request["check"]):
                print(item["name"])
        except (OSError, NotWrittenError, UnreadableError) as error:
            errors.append("{}: {}".format(item["name"], error))
    if errors:
        sys.exit("; ".join(errors))
