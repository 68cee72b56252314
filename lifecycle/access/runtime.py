"""Talks to `node/runtime.py`: the Python that keeps running on a device, so that no read or change starts another."""

import asyncio
import base64
import contextlib
import functools
import importlib.util
import json
import marshal
import shlex
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import asyncssh

from lifecycle.access.errors import ProcessLostError, ProcessTimeoutError
from lifecycle.access.programs import Program, bytecode_of
from lifecycle.access.shell import CONNECTION_LOST, NotStartedError, Process
from lifecycle.errors import TargetError
from lifecycle.node import runtime
from lifecycle.units import GIB, KIB, MIB

_SERVE = Program.of(runtime.serve)
_LONGEST_ANSWER = GIB
_LARGE_CALL = 256 * KIB
_FRESH_SECONDS = 2


# It first prints the number of its version of bytecode, as in a `.pyc` file.
_START = (
    "import marshal, os, _frozen_importlib_external as i; os.write(1, i.MAGIC_NUMBER.hex().encode()); "
    "calls = os.fdopen(os.dup(0), 'rb'); exec(marshal.load(calls))"
)
_OUR_BYTECODE = importlib.util.MAGIC_NUMBER.hex().encode()


@functools.cache
def _script(compiled: bool) -> bytes:
    text = _SERVE.script("calls", compiled=compiled)
    return marshal.dumps(compile(text, "runtime", "exec", optimize=0)) if compiled else marshal.dumps(text, 2)


@functools.cache
def _compiled(module: str) -> str:
    return base64.b64encode(bytecode_of(module)).decode()


def start_of(python: str, *, compiled: bool = False) -> tuple[list[str], bytes]:
    """Returns the command that starts the runtime on a device, and what it must get first on its standard input."""
    return [python, "-I", "-S", "-B", "-c", _START], _script(compiled)


@dataclass(frozen=True)
class Call:
    program: Program
    request: Any
    timeout: float
    is_in_scan: bool = False

    @property
    def is_repeatable(self) -> bool:
        """Whether it only reads. The device then also ends it after the timeout."""
        return self.is_in_scan or self.program.effect == "reads"

    def line(self, sources: dict[str, str], *, compiled: bool = False) -> bytes:
        """Returns the call as the runtime reads it, with the modules that the runtime lacks."""
        seconds = int(self.timeout) + 2 if self.is_repeatable else 0
        # Bytecode is twice as long, so a module that may never be imported goes as text.
        bytecode = {name: _compiled(name) for name in self.program.always_imported if compiled and name in sources}
        modules = {"sources": {name: sources[name] for name in sources.keys() - bytecode.keys()}, "bytecode": bytecode}
        call = vars(self.program) | modules | {"request": self.request, "seconds": seconds}
        return f"{json.dumps(call)}\n".encode()


def answer_in(reply: dict[str, Any]) -> Any:
    """Returns the answer in the runtime's reply, or raises its error as a TargetError."""
    if "error" in reply:
        raise TargetError(reply["error"][:500])
    return reply["answer"]


class Runtime:
    """Makes calls on one device, one at a time. Each module's source is sent only once."""

    def __init__(
        self, start: Callable[[str], Awaitable[Process]], python: str, ssh_timeout: float, large: asyncio.Semaphore
    ) -> None:
        """`start` starts a shell command. `large` limits how many large calls, to all devices, are in memory."""
        self._start, self._python, self._ssh_timeout, self._large = start, python, ssh_timeout, large
        self._process: Process | None = None
        self._modules: set[str] = set()
        self._compiled = False
        """Whether the device has our version of Python. It is then spared compiling, a quarter of its work."""
        self._last_heard = 0.0
        self.lock = asyncio.Lock()

    async def ask(self, call: Call) -> Any:
        """Returns the answer, or raises TargetError. NotStartedError says that nothing has run. Hold `lock` for it."""
        try:
            while "is_outdated" in (reply := await self._exchange(call)):
                self.close()
        except BaseException:
            self.close()  # An answer that came later would be taken for the next call's.
            raise
        return answer_in(reply)

    def close(self) -> None:
        if self._process:
            self._process.close()
        self._process = None

    async def _exchange(self, call: Call) -> Any:
        if self._process and self._process.is_closing():
            self.close()
        if self._process and not call.is_in_scan and time.monotonic() - self._last_heard > _FRESH_SECONDS:
            await self._require_alive(self._process)
        seconds_to_acknowledge = self._ssh_timeout if self._process else 3 * self._ssh_timeout
        process = self._process or await self._started()
        is_large = call.program.effect != "reads" and _size_of(call.request) > _LARGE_CALL
        async with self._large if is_large else contextlib.nullcontext():
            sources = {name: source for name, source in call.program.sources.items() if name not in self._modules}
            self._modules.update(sources)
            await self._send(process, call.line(sources, compiled=self._compiled), seconds_to_acknowledge)
        async with self._within(process, call.timeout, f"{self._python} did not finish"):
            reply = json.loads(await _read_line(process.stdout))
        self._last_heard = time.monotonic()
        return reply

    async def _started(self) -> Process:
        process = self._process = await self._start(f"exec {shlex.join(start_of(self._python)[0])}")
        async with self._within(process, 3 * self._ssh_timeout, "no answer"):
            self._compiled = await process.stdout.readexactly(len(_OUR_BYTECODE)) == _OUR_BYTECODE
        with contextlib.suppress(BrokenPipeError):  # The next read finds out why.
            process.stdin.write(_script(self._compiled))
        self._modules = set(_SERVE.sources)
        return process

    async def _require_alive(self, process: Process) -> None:
        """Notices a node that has rebooted unseen. A call that is lost could not be told from one that has run."""
        try:
            await self._send(process, b"\n", self._ssh_timeout)
        except TargetError as error:
            raise NotStartedError(str(error)) from None

    async def _send(self, process: Process, line: bytes, seconds: float) -> None:
        """Sends a line, and waits until it is acknowledged. Each part has its own time, since a link may be slow."""
        for start in range(0, len(line), _LARGE_CALL):
            async with self._within(process, seconds, "no answer"):
                with contextlib.suppress(BrokenPipeError):  # The read below finds out why.
                    await process.stdin.drain()
                    process.stdin.write(line[start : start + _LARGE_CALL])
                if start + _LARGE_CALL >= len(line):
                    await process.stdout.readuntil(runtime.ACKNOWLEDGEMENT)

    @contextlib.asynccontextmanager
    async def _within(self, process: Process, seconds: float, what_failed: str) -> AsyncIterator[None]:
        """Limits the block's time, and turns its errors into TargetErrors."""
        try:
            async with asyncio.timeout(seconds):
                yield
        except TimeoutError:
            raise ProcessTimeoutError(f"{what_failed} within {seconds:g} s") from None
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
                return f"{self._python} is not installed; install it, or set `python` under `ssh`"
            if process.returncode is not None:
                lines = stderr.decode(errors="replace").strip().splitlines()
                return lines[-1][:500] if lines else f"{self._python} ended with status {process.returncode}"
        return CONNECTION_LOST


def _size_of(value: Any) -> int:
    """Returns the length of all the texts in JSON data."""
    if isinstance(value, dict):
        return sum(map(_size_of, filter(None, value.values())))
    if isinstance(value, list | tuple):
        return sum(map(_size_of, value))
    return len(value) if isinstance(value, str) else 0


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
