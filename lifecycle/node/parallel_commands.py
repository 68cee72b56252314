"""Runs commands in parallel, each under a time limit, here or on a node."""

import contextlib
import os
import signal
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Dict, List, Optional

_GRACE_SECONDS = 5
_TAIL_BYTES = 2000


def failure_of(argv: List[str], timeout: float, **options: Any) -> Optional[str]:
    """Runs a command, and returns why it failed, or None. After the timeout it is killed with all that it started."""
    words = [word.encode(errors="surrogateescape") for word in argv]  # In the C locale, Python 3.6 would use ASCII.
    # Not a pipe, which a child left in the background would keep open.
    with tempfile.TemporaryFile() as output:
        try:
            process = subprocess.Popen(
                words, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True, **options
            )
        except OSError as error:
            return f"cannot run {argv[0]}: {error.strerror}"
        try:
            status = process.wait(timeout)
        except subprocess.TimeoutExpired:
            return f"did not finish within {timeout:g} s"
        finally:
            if process.poll() is None:
                _kill_group(process)
        output.seek(max(0, output.seek(0, os.SEEK_END) - _TAIL_BYTES))
        last_lines = " ".join(" ".join(output.read().decode(errors="replace").strip().splitlines()[-3:]).split())
    if not status:
        return None
    return f"exit status {status}: {last_lines[-300:]}" if last_lines else f"exit status {status}"


def _kill_group(process: "subprocess.Popen[bytes]") -> None:
    for signal_number in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal_number)
            process.wait(_GRACE_SECONDS)


def failures_of(request: Dict[str, Any], **options: Any) -> Dict[str, Optional[str]]:
    """Runs the request's commands, and returns the result of `failure_of` for each."""
    commands, timeout = request["commands"], request["timeout"]
    with ThreadPoolExecutor(request["at_once"]) as pool:
        return dict(zip(commands, pool.map(lambda argv: failure_of(argv, timeout, **options), commands.values())))
