"""Runs programs on the controller, and logs each one.

`run_program` waits for a program, `start_program` leaves it running, and `run` is the short form for system tools.
The command line is logged unless `log_as` replaces it. Input and environment are never logged, and output only on
request, since any of them may hold a secret.
"""

import contextlib
import logging
import os
import shlex
import signal
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, TypeAlias

from lifecycle.errors import LifecycleError
from lifecycle.log import logged

log = logging.getLogger(__name__)

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
PIPE, DEVNULL = subprocess.PIPE, subprocess.DEVNULL
Process: TypeAlias = subprocess.Popen[bytes]
Stream: TypeAlias = int | IO[Any] | None
"""PIPE, DEVNULL, a file or its descriptor. With None, the program shares our own stream."""

_LOG_TARGET = "localhost"
_LOGGED_CHARACTERS = 20_000


@dataclass(frozen=True)
class ProgramResult:
    """How a program ended. A stream that did not go to a pipe is empty."""

    status: int
    """The exit status, or the negative number of the signal that ended it."""
    stdout: bytes = field(repr=False)
    stderr: bytes = field(repr=False)

    @property
    def stdout_text(self) -> str:
        return self.stdout.decode(errors="replace")

    @property
    def stderr_text(self) -> str:
        return self.stderr.decode(errors="replace")

    @property
    def failure_reason(self) -> str:
        """The last line of stderr, or else the exit status. It never quotes stdout, which may be a secret."""
        return self.stderr_text.strip().rpartition("\n")[2][:300] or f"exit status {self.status}"


class ProgramError(LifecycleError):
    """A program did not start, did not finish or failed."""


class ProgramStartError(ProgramError):
    """A program is missing or cannot be executed. `reason` is the system's, such as "Permission denied"."""

    def __init__(self, name: str, error: OSError) -> None:
        self.reason = error.strerror or str(error)
        self.is_missing = isinstance(error, FileNotFoundError)
        super().__init__(f"cannot run {name}: {self.reason}")


class ProgramTimeoutError(ProgramError):
    """A program was killed because it took too long."""


class ProgramFailedError(ProgramError):
    """A program ended with a status other than 0."""

    def __init__(self, name: str, result: ProgramResult) -> None:
        super().__init__(f"{name} failed: {result.failure_reason}")
        self.result = result


def run_program(
    argv: Sequence[str | Path],
    *,
    input: bytes | str | None = None,
    cwd: str | Path | None = None,
    env: Mapping[str, str] | None = None,
    timeout: float | None = None,
    check: bool = True,
    stdout: Stream = PIPE,
    stderr: Stream = PIPE,
    new_session: bool = False,
    umask: int = -1,
    log_as: str | None = None,
    log_output: bool = False,
) -> ProgramResult:
    """Runs a program to its end, and returns its status and output. Without `input`, its stdin is empty.

    `env` replaces the whole environment. With `new_session`, Ctrl-C does not reach the program, and a timeout or an
    interrupt also kills the processes that it started. `log_as` stands for the command in the log and in errors.

    Raises ProgramStartError, ProgramTimeoutError and, unless `check` is false, ProgramFailedError.
    """
    name = log_as or str(argv[0])
    stdin = DEVNULL if input is None else PIPE
    with logged(log, _LOG_TARGET, log_as or _command_line(argv)) as exchange:
        with _spawn(argv, name, cwd, env, (stdin, stdout, stderr), new_session, umask) as process:
            try:
                output, errors = process.communicate(input.encode() if isinstance(input, str) else input, timeout)
            except subprocess.TimeoutExpired:
                raise ProgramTimeoutError(f"{name} did not finish within {timeout:g} s") from None
            finally:
                if process.returncode is None:
                    _kill(process, new_session)
        result = ProgramResult(process.returncode, output or b"", errors or b"")
        exchange.result = f"exit {result.status}"
        if log_output:
            exchange.detail = _output_for_log(result)
    # Outside the block, which would log the message and with it a line of stderr.
    if check and result.status:
        raise ProgramFailedError(name, result)
    return result


def start_program(
    argv: Sequence[str | Path],
    *,
    cwd: str | Path | None = None,
    env: Mapping[str, str] | None = None,
    stdin: Stream = DEVNULL,
    stdout: Stream = DEVNULL,
    stderr: Stream = DEVNULL,
    new_session: bool = False,
    umask: int = -1,
    log_as: str | None = None,
) -> Process:
    """Starts a program and returns its process, which the caller must end and wait for. Raises ProgramStartError."""
    with logged(log, _LOG_TARGET, log_as or _command_line(argv)) as exchange:
        process = _spawn(argv, log_as or str(argv[0]), cwd, env, (stdin, stdout, stderr), new_session, umask)
        exchange.result = f"started as process {process.pid}"
    return process


def run(*argv: str | Path, environment: Mapping[str, str] | None = None, purpose: str) -> str:
    """Runs a system tool with `search_path()`, the C locale and umask 022, and returns its stdout.

    Raises ProgramError. `purpose` completes its message, "Could not ...".
    """
    env = {**os.environ, "PATH": search_path(), "LC_ALL": "C", **(environment or {})}
    try:
        result = run_program(argv, env=env, check=False, umask=0o022)
    except ProgramStartError as error:
        raise ProgramError(f"Could not {purpose}: {error}") from None
    if result.status:
        output = last_lines(result.stderr_text or result.stdout_text or result.failure_reason)
        raise ProgramError(f"Could not {purpose}:\n{output}")
    return result.stdout_text


def search_path() -> str:
    """Returns PATH with the system's folders in front, since a plain `su` leaves the sbin folders out."""
    return f"{SYSTEM_PATH}:{os.environ.get('PATH', '')}".rstrip(":")


def last_lines(output: str) -> str:
    """Returns the end of a program's output, indented for an error message."""
    return "\n".join(f"  {line}" for line in output.splitlines()[-15:])


def _spawn(
    argv: Sequence[str | Path],
    name: str,
    cwd: str | Path | None,
    env: Mapping[str, str] | None,
    streams: tuple[Stream, Stream, Stream],
    new_session: bool,
    umask: int,
) -> Process:
    stdin, stdout, stderr = streams
    try:
        return subprocess.Popen(
            argv,
            cwd=cwd,
            env=env,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            start_new_session=new_session,
            umask=umask,
        )
    except OSError as error:
        raise ProgramStartError(name, error) from None


def _kill(process: Process, with_its_group: bool) -> None:
    with contextlib.suppress(ProcessLookupError):
        if with_its_group:
            os.killpg(process.pid, signal.SIGKILL)
        else:
            process.kill()


def _command_line(argv: Sequence[str | Path]) -> str:
    return shlex.join(map(str, argv))


def _output_for_log(result: ProgramResult) -> str:
    streams = {"stdout": result.stdout_text.strip(), "stderr": result.stderr_text.strip()}
    return "\n".join(f"{name}: {text[-_LOGGED_CHARACTERS:]}" for name, text in streams.items() if text)
