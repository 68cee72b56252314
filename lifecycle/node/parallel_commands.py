"""Runs commands in parallel, each under a time limit, here or on a node."""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Dict, List, Mapping, Optional

from lifecycle.node.commands import run

_GRACE_SECONDS = 5
_TAIL_BYTES = 2000


def failure_of(argv: List[str], timeout: float, env: Mapping[str, str], cwd: object = None) -> Optional[str]:
    """Runs a command, and returns why it failed, or None. After the timeout it is killed with all that it started."""
    try:
        done = run(argv, timeout, merged=True, last_bytes=_TAIL_BYTES, grace=_GRACE_SECONDS, env=env, cwd=cwd)
    except OSError as error:
        return f"cannot run {argv[0]}: {error.strerror}"
    if not done.status:
        return f"did not finish within {timeout:g} s" if done.status is None else None
    last_lines = " ".join(" ".join(done.output.strip().splitlines()[-3:]).split())
    return f"exit status {done.status}: {last_lines[-300:]}" if last_lines else f"exit status {done.status}"


def failures_of(request: Dict[str, Any], env: Mapping[str, str] = os.environ) -> Dict[str, Optional[str]]:
    """Runs the request's commands, and returns the result of `failure_of` for each."""
    commands, timeout = request["commands"], request["timeout"]
    with ThreadPoolExecutor(request["at_once"]) as pool:
        return dict(zip(commands, pool.map(lambda argv: failure_of(argv, timeout, env), commands.values())))
