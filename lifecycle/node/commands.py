"""Runs programs. No other module here starts one."""

import os
import select
import signal
import subprocess
import sys
import time

from lifecycle.node.runtime import WORK_VARIABLE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Dict, Mapping, Optional, Sequence, Set

    Process = subprocess.Popen[bytes]

_LINGER_SECONDS = 0.5
"""How long a program's children may go on printing after it, and how long a killed program is waited for."""
_LARGEST_PIPE = 2**20
_not_waited_for: "Set[Process]" = set()


class Outcome:
    """How a program ended, and what it printed."""

    def __init__(self, status: "Optional[int]", stdout: bytes, stderr: bytes) -> None:
        self.status = status
        """None if it was killed at its time limit."""
        self.stdout, self.stderr = stdout, stderr

    @property
    def output(self) -> str:
        return self.stdout.decode(errors="replace")

    @property
    def errors(self) -> str:
        return self.stderr.decode(errors="replace")


def in_c_locale(**variables: str) -> "Dict[str, str]":
    """Returns our environment, with these variables and without translations."""
    return dict(os.environ, LC_ALL="C", **variables)


def start(argv: "Sequence[str]", **options: "Any") -> "Process":
    """Starts a program with the `options` of Popen. By default its streams are /dev/null. Raises OSError."""
    _not_waited_for.difference_update([process for process in tuple(_not_waited_for) if process.poll() is not None])
    streams: Dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    # In the C locale, Python 3.6 would encode the arguments as ASCII.
    arguments = [word.encode(errors="surrogateescape") for word in argv[1:]]
    return subprocess.Popen([argv[0], *arguments], **dict(streams, **options))


def start_detached(argv: "Sequence[str]", **options: "Any") -> None:
    """Starts a program that outlives us, and that no later run waits for."""
    _not_waited_for.add(start(argv, start_new_session=True, cwd="/", **options))


def run(
    argv: "Sequence[str]",
    seconds: "Optional[float]",
    *,
    given: bytes = b"",
    merged: bool = False,
    env: "Optional[Mapping[str, str]]" = None,
    last_bytes: int = sys.maxsize,
    on_output: "Optional[Callable[[bytes], None]]" = None,
    grace: float = 0,
    kills_children: bool = False,
    **options: "Any",
) -> Outcome:
    """Runs a program, by default in the C locale. Raises OSError if it cannot be started.

    After `seconds` it is killed with all that it has started; with `grace`, SIGTERM comes that long before. Neither a
    process that is stuck in the kernel nor a daemon that keeps the output open is waited for.

    Args:
        given: Its standard input.
        merged: Whether its errors go into its output.
        last_bytes: How much to keep of the end of each stream.
        on_output: Gets the output piece by piece, which is then not kept.
        kills_children: Whether to kill what it has started also if it ends in time.
        options: Further ones for Popen.
    """
    stdout, stderr = bytearray(), bytearray()

    def keeper(kept: bytearray) -> "Callable[[bytes], None]":
        def keep(data: bytes) -> None:
            kept.extend(data)
            del kept[:-last_bytes]

        return keep

    process = start(
        argv,
        stdin=subprocess.PIPE if given else subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT if merged else subprocess.PIPE,
        env=in_c_locale() if env is None else env,
        **(options if seconds is None else _with_own_group(options)),
    )
    pipes, status = _Pipes(process, given, on_output or keeper(stdout), keeper(stderr)), None
    try:
        status = pipes.follow(seconds)
    finally:
        if status is None and grace:
            _signal_group(process, signal.SIGTERM)
            pipes.follow(grace)
        if status is None or kills_children:
            _signal_group(process, signal.SIGKILL)
            pipes.follow(_LINGER_SECONDS)
        pipes.close(spares_writers=status is not None)
        if process.returncode is None:
            _not_waited_for.add(process)
    return Outcome(status, bytes(stdout), bytes(stderr))


def run_to_end(
    argv: "Sequence[str]", seconds: "Optional[float]", error: "Callable[[str], Exception]", **options: "Any"
) -> Outcome:
    """Like `run`, but raises `error` if the program is missing or takes too long."""
    try:
        outcome = run(argv, seconds, **options)
    except FileNotFoundError:
        raise error(argv[0] + " is not installed") from None
    if outcome.status is None:
        raise error(f"{argv[0]} did not finish within {seconds:g} s")
    return outcome


def _with_own_group(options: "Dict[str, Any]") -> "Dict[str, Any]":
    # A change's programs stay in its session, by which a later run finds them.
    if WORK_VARIABLE in os.environ and "preexec_fn" not in options:
        return dict(options, preexec_fn=os.setpgrp)
    return dict(options, start_new_session=True)


def _signal_group(process: "Process", number: int) -> None:
    try:
        os.killpg(process.pid, number)
    except OSError:  # Nothing is left of it.
        return


class _Pipes:
    """Feeds a process, and passes on what it prints."""

    def __init__(self, process: "Process", given: bytes, *takers: "Callable[[bytes], None]") -> None:
        self._process, self._given, self._poll = process, memoryview(given), select.poll()
        self._open: Dict[int, Any] = {}
        for stream, taker in zip((process.stdin, process.stdout, process.stderr), (None, *takers)):
            if stream:
                self._open[stream.fileno()] = stream, taker
                self._poll.register(stream, select.POLLIN if taker else select.POLLOUT)
        if process.stdin:
            os.set_blocking(process.stdin.fileno(), False)

    def follow(self, seconds: "Optional[float]") -> "Optional[int]":
        """Returns the exit status, or None if there is none within `seconds`."""
        deadline, status = time.monotonic() + (float("inf") if seconds is None else seconds), None
        while self._open:
            if status is None and self._process.poll() is not None:
                deadline, status = time.monotonic() + _LINGER_SECONDS, self._process.returncode
            for descriptor, _ in self._poll.poll(50):
                self._serve(descriptor)
            if time.monotonic() > deadline:
                return status
        try:
            return self._process.wait(None if seconds is None else max(0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            return None

    def close(self, spares_writers: bool) -> None:
        for stream, taker in self._open.values():
            with stream:
                if taker and spares_writers:
                    _discard(stream)

    def _serve(self, descriptor: int) -> None:
        stream, taker = self._open[descriptor]
        if taker:
            rest: Any = os.read(descriptor, _LARGEST_PIPE)
            taker(rest)
        else:
            try:
                rest = self._given = self._given[os.write(descriptor, self._given) :]
            except BrokenPipeError:  # The program's status says whether it needed the rest.
                rest = b""
        if not rest:
            self._poll.unregister(descriptor)
            del self._open[descriptor]
            stream.close()


def _discard(pipe: object) -> None:
    """Has a pipe read for as long as a daemon holds it. Without a reader, the daemon's next line would kill it."""
    try:
        start_detached(["cat"], stdin=pipe)
    except OSError:
        return
