"""Lets child processes run commands over the transport's connections.

Ansible connects through `relay_client.py`, and other tools run that in place of `ssh`. So a tool uses the same login,
host key, jump host and sudo as a scan, and cannot reach the cluster once this process dies or loses its lease.
"""

import asyncio
import contextlib
import json
import re
import shlex
import socket
import struct
import sys
from collections import Counter
from collections.abc import Callable, Container, Iterator, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lifecycle.access import relay_client, watchdog
from lifecycle.errors import LifecycleError, TargetError
from lifecycle.host.files import write_durably
from lifecycle.node.runtime import WORK_VARIABLE
from lifecycle.paths import private_dir

# Ansible is started before SSH's library is loaded, so that the two overlap.
if TYPE_CHECKING:
    import asyncssh

    from lifecycle.access.transport import Transport

# Puts the session's id into the environment of a command that changes things, so that a later run can find the
# processes that are left of it and wait for them.
_MARK_AS_CHANGE = f"{{ read -r _ _ _ _ _ {WORK_VARIABLE} _ </proc/$$/stat; }} 2>/dev/null; export {WORK_VARIABLE}"
_STDIN, _STDOUT, _STDERR = 0, 1, 2
_BACKLOG = 1024

Ask = Callable[[dict[str, Any]], Future[Any]]
"""Takes a client's question, and returns the answer that is to come."""


def write_launcher(path: Path, *python_arguments: str) -> Path:
    """Writes an executable that runs this Python with the given arguments, and returns its path."""
    private_dir(path.parent)
    script = f'#!/bin/sh\nexec {shlex.join([sys.executable, *python_arguments])} "$@"\n'.encode()
    if not path.exists() or path.read_bytes() != script:
        write_durably(path, script, 0o700)
    return path


def write_ssh_stand_in(bin_dir: Path) -> Path:
    """Writes the executable that tools run in place of `ssh`, and returns its path."""
    return write_launcher(bin_dir / "lifecycle-ssh", "-I", "-S", relay_client.__file__)


def write_watchdog_launcher(path: Path, program: str) -> Path:
    """Writes an executable that runs `program` under the watchdog, and returns its path."""
    return write_launcher(path, *with_watchdog([program])[1:])


def with_watchdog(command: Sequence[str]) -> list[str]:
    """Returns `command` under a watchdog that ends it when the relay ends, also if this process is killed."""
    return [sys.executable, "-I", "-S", watchdog.__file__, relay_client.SOCKET_VARIABLE, *command]


@contextlib.contextmanager
def relay(transport: "Transport", private_folder: Path, targets: Container[str]) -> Iterator[dict[str, str]]:
    """Serves commands for `targets` during the block. Yields the environment that clients need."""
    with listening(private_folder) as (listener, environment), serving(transport, listener, targets):
        yield environment


@contextlib.contextmanager
def listening(private_folder: Path) -> Iterator[tuple[socket.socket, dict[str, str]]]:
    """Yields the relay's socket, and the environment that clients need. They wait until `serving` begins."""
    path = private_folder / "relay"
    try:
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(path))
            listener.listen(_BACKLOG)
            yield listener, {relay_client.SOCKET_VARIABLE: str(path)}
    finally:
        path.unlink(missing_ok=True)


@contextlib.contextmanager
def serving(
    transport: "Transport", listener: socket.socket, targets: Container[str], ask: Ask | None = None
) -> Iterator[None]:
    """Serves commands for `targets` during the block, and has `ask` answer the clients' questions."""
    tasks: set[asyncio.Task[Any]] = set()

    async def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        tasks.add(task := asyncio.create_task(_Client(transport, reader, writer).serve(targets, ask)))
        task.add_done_callback(tasks.discard)

    async def start() -> asyncio.Server:
        started = await asyncio.start_unix_server(accept, sock=listener, limit=2**22, backlog=_BACKLOG)
        tasks.add(asyncio.create_task(stop_when_revoked(started)))
        return started

    async def stop_when_revoked(server: asyncio.Server) -> None:
        await transport.lease.revoked()
        await stop(server)

    async def stop(server: asyncio.Server) -> None:
        server.close()
        for task in tasks:
            task.cancel()

    server = transport.wait(start())
    try:
        yield
    finally:
        transport.wait(stop(server))


class _Client:
    """One connection from `relay_client.py`, which carries one command or one question.

    Only the program's name and the sizes of the streams are logged. Ansible puts a task's environment and raw commands
    on the command line, also for a task with `no_log`, and a site's own program can put anything there.
    """

    def __init__(self, transport: "Transport", reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._transport, self._reader, self._writer = transport, reader, writer
        self._sizes: Counter[int] = Counter()

    async def serve(self, targets: Container[str], ask: Ask | None) -> None:
        with contextlib.closing(self._writer), contextlib.suppress(OSError, ValueError):
            asked = json.loads(await self._reader.readline())
            if ask and isinstance(asked, dict):
                self._writer.write(json.dumps(await asyncio.wrap_future(ask(asked))).encode() + b"\n")
                return
            target, command = asked
            status = relay_client.SSH_FAILED
            try:
                with self._transport.logged(target, f"relay {_program_of(command)}") as exchange:
                    if target not in targets:
                        raise TargetError(f"{target} is not among the targets of this change")
                    status = await self._run(target, command)
                    sent, stdout, stderr = (self._sizes[stream] for stream in (_STDIN, _STDOUT, _STDERR))
                    exchange.result = f"exit {status}, {sent} bytes in, {stdout} out, {stderr} on stderr"
            except LifecycleError as error:
                await self._send(_STDERR, f"{error}\n".encode())
            await self._send(relay_client.EXIT_CHANNEL, bytes([status]))

    async def _run(self, target: str, command: str) -> int:
        """Returns the exit status that `ssh` would give."""
        async with self._transport.process(target, f"{_MARK_AS_CHANGE}; {command}") as process:
            copying_input = asyncio.create_task(self._copy_input(process.stdin))
            try:
                await asyncio.gather(
                    self._copy_output(_STDOUT, process.stdout), self._copy_output(_STDERR, process.stderr)
                )
                await process.wait_closed()
            finally:
                copying_input.cancel()
            status = process.returncode
        return status if status is not None and status >= 0 else relay_client.SSH_FAILED

    async def _copy_input(self, stream: "asyncssh.SSHWriter[bytes]") -> None:
        import asyncssh

        with contextlib.suppress(OSError, asyncssh.Error, LifecycleError):
            while data := await self._reader.read(65536):
                await self._transport.lease.granted()  # A tool may send all its work through one command.
                self._sizes[_STDIN] += len(data)
                stream.write(data)
                await stream.drain()
            stream.write_eof()

    async def _copy_output(self, channel: int, stream: "asyncssh.SSHReader[bytes]") -> None:
        while data := await stream.read(65536):
            self._sizes[channel] += len(data)
            await self._send(channel, data)

    async def _send(self, channel: int, data: bytes) -> None:
        self._writer.write(struct.pack(relay_client.HEADER, channel, len(data)) + data)
        await self._writer.drain()


def _program_of(command: str) -> str:
    """Returns the name of the first program in a shell command, inside any `sh -c` and after any variables."""
    wrapper = r"(?:\S*/)?(?:ba)?sh -c ['\"]?"
    # A value with quotes or substitutions is not skipped, since a part of it could be taken for the program.
    variable = r"\w+=[\w./:,@%+=-]* +"
    found = re.match(rf"\s*(?:{wrapper})?(?:{variable})*([\w./+-]{{1,200}})(?:[\s;'\"]|$)", command)
    return f"{found[1]} ..." if found else "a shell command"
