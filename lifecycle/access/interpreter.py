"""A Python that keeps running on a device, so that all stages and later scans read it without starting another."""

import asyncio
import contextlib
import functools
import json
import shlex
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import asyncssh

from lifecycle.access import interpreter_agent
from lifecycle.access.errors import ProcessLostError, ProcessTimeoutError
from lifecycle.access.programs import USE_UTF_8, lean_program
from lifecycle.access.shell import CONNECTION_LOST, Process
from lifecycle.errors import TargetError
from lifecycle.units import GIB, MIB

_LONGEST_ANSWER = GIB


def interpreter_command(python: str) -> str:
    """Returns the shell command that starts the interpreter on a device."""
    return shlex.join([python, "-I", "-S", "-B", "-c", _agent_source()])


@functools.cache
def _agent_source() -> str:
    return USE_UTF_8 + lean_program((Path(interpreter_agent.__file__),), ("serve",)) + "\nserve()"


class Interpreter:
    """Runs programs on one device, one at a time. Each program's source is sent only once."""

    def __init__(self, start: Callable[[], Awaitable[Process]], python: str, ssh_timeout: float) -> None:
        self._start, self._python, self._ssh_timeout = start, python, ssh_timeout
        self._process: Process | None = None
        self._program_numbers: dict[str, int] = {}
        self.lock = asyncio.Lock()

    async def ask(self, program: str, request: Any, timeout: float) -> Any:
        """Returns the program's answer, or raises TargetError. The caller must hold `lock`."""
        try:
            reply = await self._exchange(program, request, timeout)
        except BaseException:
            # An answer that came later would be taken for the next request's.
            if self._process:
                self._process.close()
            self._process, self._program_numbers = None, {}
            raise
        if "error" in reply:
            raise TargetError(reply["error"][:500])
        return reply["answer"]

    async def _exchange(self, program: str, request: Any, timeout: float) -> Any:
        seconds_to_acknowledge = self._ssh_timeout if self._process else 3 * self._ssh_timeout
        process = self._process = self._process or await self._start()
        source = None if program in self._program_numbers else program
        number = self._program_numbers.setdefault(program, len(self._program_numbers))
        timeout_message = f"no answer within {seconds_to_acknowledge:g} s"
        try:
            with contextlib.suppress(BrokenPipeError):  # The read below finds out why.
                process.stdin.write(f"{(number, source, request, int(timeout) + 2)!a}\n".encode())
            async with asyncio.timeout(seconds_to_acknowledge):
                await process.stdout.readuntil(interpreter_agent.ACKNOWLEDGEMENT)
            timeout_message = f"{self._python} did not finish within {timeout:g} s"
            async with asyncio.timeout(timeout):
                return json.loads(await _read_line(process.stdout))
        except TimeoutError:
            raise ProcessTimeoutError(timeout_message) from None
        except asyncio.IncompleteReadError:
            raise ProcessLostError(await self._why_it_ended(process)) from None
        except (OSError, asyncssh.Error):
            raise ProcessLostError(CONNECTION_LOST) from None
        except ValueError:
            raise TargetError(f"the answer of {self._python} is garbled") from None

    async def _why_it_ended(self, process: Process) -> str:
        with contextlib.suppress(OSError, asyncssh.Error):
            _, stderr = await asyncio.wait_for(process.communicate(), self._ssh_timeout)
            if process.returncode == 127:
                return python_is_missing(self._python)
            if process.returncode is not None:
                lines = stderr.decode(errors="replace").strip().splitlines()
                return lines[-1][:500] if lines else f"{self._python} ended with status {process.returncode}"
        return CONNECTION_LOST


def python_is_missing(python: str) -> str:
    """Returns the message for a device that lacks this Python."""
    return f"{python} is not installed; install it, or set `python` under `ssh`"


async def _read_line(stream: "asyncssh.SSHReader[bytes]") -> bytes:
    """Reads one line of any length. asyncssh's `readline` gives up on one that is longer than the channel's window."""
    line = bytearray()
    while not line.endswith(b"\n"):
        if not (part := await stream.read(MIB)):
            raise asyncio.IncompleteReadError(b"", None)
        line += part
        if len(line) > _LONGEST_ANSWER:
            raise TargetError(f"the answer is over {_LONGEST_ANSWER // GIB} GiB")
    return bytes(line)
