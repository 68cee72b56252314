"""Calls functions through the real runtime, without SSH."""

import json
import shlex
import subprocess
import sys

from lifecycle.access.runtime import Call, answer_in, start_of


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
