"""Calls functions through the real runtime, without SSH."""

import json
import shlex
import subprocess
import sys

from lifecycle.access.programs import Program, name_of
from lifecycle.access.runtime import Call, answer_in, start_of
from lifecycle.node.changes import make_change


def ask_all(calls, python=sys.executable, env=None, host=None):
    """The answers to (program, request) pairs from one runtime, which runs here or on the test host."""
    argv, script = start_of(str(python))
    given = script + b"".join(Call(program, request, 120).line(program.sources) for program, request in calls)
    if host:
        said = host.sh(shlex.join(["env", *map("=".join, (env or {}).items()), *argv]), given)
    else:
        said = subprocess.check_output(argv, input=given, env=env).decode()
    return [answer_in(json.loads(line)) for line in said.splitlines()[1::2]]


def ask(program, request, **where):
    return ask_all([(program, request)], **where)[0]


def write(host, kind, work):
    """The reply of a kind's one writer on the test host, for this work."""
    (writer,) = kind.tasks.values()
    request = {"writer": name_of(writer.write), "order": kind.variables(work), "check": False, "remembered": {}}
    return ask(Program.of(make_change, writer.write, effect="changes"), request, python="python3", host=host)
