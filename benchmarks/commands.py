"""Runs a command, and measures its time and memory."""

import contextlib
import os
import resource
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from benchmarks.checks import require

_GIVE_UP_AFTER = 3600
_SAMPLE_EVERY = 0.2


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_bytes: int = 0
    printed_bytes: int = 0


@dataclass(frozen=True)
class Finished(Timing):
    output: str = ""


@dataclass(frozen=True)
class Command:
    """A command with its whole environment. It is started directly, so that `wait4` can report its memory."""

    argv: list[str]
    environment: Mapping[str, str]
    folder: Path

    @contextlib.contextmanager
    def started(self, output: IO[str], errors: IO[str]) -> Iterator[subprocess.Popen[bytes]]:
        """Yields the running process, and kills it and its children afterwards if it has not ended."""
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": errors}
        with subprocess.Popen(
            self.argv, env=self.environment, cwd=self.folder, start_new_session=True, **streams
        ) as process:
            try:
                yield process
            finally:
                if process.returncode is None:
                    _kill_tree(process.pid)

    def run(self, *, code: int = 0) -> Finished:
        """Runs the command to its end. Raises InvalidRunError if it exits with another code."""
        # Files, because a pipe stays open while an SSH master outlives the command.
        with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
            start = time.perf_counter()
            with self.started(output, errors) as process, _watched(process.pid) as samples:
                _, status, usage = os.wait4(process.pid, 0)
                seconds = time.perf_counter() - start
                process.returncode = os.waitstatus_to_exitcode(status)
            printed = read_all(output)
            last_output = f"{printed[-1000:]}\n{read_all(errors)[-1000:]}".strip()
            require(process.returncode == code, f"exit code {process.returncode}, not {code}\n{last_output}")
        # The samples add up a tool's processes. The kernel's figure is exact for one, but starts at our own peak.
        if usage.ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss:
            samples.append(usage.ru_maxrss * 1024)
        return Finished(seconds, max(samples, default=0), len(printed.encode()), printed)


def read_all(stream: IO[str]) -> str:
    stream.seek(0)
    return stream.read()


def _kill_tree(pid: int) -> None:
    """Kills a process and its descendants. Ansible's workers leave their process group, so that is not enough."""
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGSTOP)  # So that it starts no new children.
        for child in _children(pid):
            _kill_tree(child)
        os.kill(pid, signal.SIGKILL)


@contextlib.contextmanager
def _watched(pid: int) -> Iterator[list[int]]:
    """Samples the memory of a process tree, and ends the process if it hangs."""
    samples: list[int] = []
    done = threading.Event()

    def watch() -> None:
        deadline = time.monotonic() + _GIVE_UP_AFTER
        while not done.wait(_SAMPLE_EVERY):
            samples.append(_resident_bytes(pid))
            if time.monotonic() > deadline:
                _kill_tree(pid)

    with ThreadPoolExecutor(1) as thread:
        try:
            watching = thread.submit(watch)
            yield samples
        finally:
            done.set()
    watching.result()


def _resident_bytes(pid: int) -> int:
    try:
        own = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    except OSError:  # It has just ended.
        return 0
    return own + sum(map(_resident_bytes, _children(pid)))


def _children(pid: int) -> list[int]:
    found: list[int] = []
    with contextlib.suppress(OSError):  # It has just ended.
        for task in Path(f"/proc/{pid}/task").iterdir():
            with contextlib.suppress(OSError):
                found += map(int, (task / "children").read_text().split())
    return found
