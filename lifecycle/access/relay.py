"""Lends the transport's connections to child processes.

Ansible runs `relay_client.py` where it would run `ssh`. So it uses the same login, host key, jump host and sudo as
a scan, and it loses its way to the cluster when this process dies or loses its permit.
"""

import asyncio
import contextlib
import json
import shlex
import struct
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import asyncssh

from lifecycle.access import relay_client
from lifecycle.access import watchdog as tether
from lifecycle.access.programs import answer_in, with_request
from lifecycle.access.transport import Transport
from lifecycle.errors import LifecycleError, TargetError
from lifecycle.host.files import write_durably
from lifecycle.paths import private_dir

# Names the session of a command that changes things, so that a later one can wait for what is left of it.
_MARK_AS_WORK = "{ read -r _ _ _ _ _ LIFECYCLE_WORK _ </proc/$$/stat; } 2>/dev/null; export LIFECYCLE_WORK"


def ask_as_work(transport: Transport, target: str, program: str, request: Any, timeout: float = 120) -> Any:
    """Like `Transport.ask`, for a program that changes things."""
    argv = ["sh", "-c", f'{_MARK_AS_WORK}; exec "$0" -I -B -', transport.python(target)]
    done = transport.run(target, argv, with_request(program, request), timeout)
    if (answer := answer_in(done.stdout)) is None:
        raise TargetError(done.complaint)
    return answer


def write_launcher(path: Path, *python_arguments: str) -> Path:
    """An executable that runs this Python with the given arguments."""
    private_dir(path.parent)
    script = f'#!/bin/sh\nexec {shlex.join([sys.executable, *python_arguments])} "$@"\n'.encode()
    if not path.exists() or path.read_bytes() != script:
        write_durably(path, script, 0o700)
    return path


def write_ssh_stand_in(bin_dir: Path) -> Path:
    return write_launcher(bin_dir / "lifecycle-ssh", "-I", "-S", relay_client.__file__)


def write_tethered(path: Path, program: str) -> Path:
    return write_launcher(path, *tethered([program])[1:])


def tethered(command: Sequence[str]) -> list[str]:
    """`command`, made to end when the relay does, also if this process is killed."""
    return [sys.executable, "-I", "-S", tether.__file__, relay_client.SOCKET_VARIABLE, *command]


@contextlib.contextmanager
def relay(transport: Transport, private_folder: Path, targets: frozenset[str]) -> Iterator[dict[str, str]]:
    """Serve commands for `targets` during the block. Yields the environment that clients need."""
    path = private_folder / "relay"
    sessions: set[asyncio.Task[Any]] = set()

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        sessions.add(task := asyncio.create_task(_session(transport, targets, reader, writer)))
        task.add_done_callback(sessions.discard)

    async def start() -> asyncio.Server:
        started = await asyncio.start_unix_server(serve, path, limit=2**22, backlog=1024)
        sessions.add(asyncio.create_task(stop_when_revoked(started)))
        return started

    async def stop_when_revoked(server: asyncio.Server) -> None:
        await transport.lease.revoked()
        await stop(server)

    async def stop(server: asyncio.Server) -> None:
        server.close()
        for task in sessions:
            task.cancel()

    server = transport.wait(start())
    try:
        yield {relay_client.SOCKET_VARIABLE: str(path)}
    finally:
        transport.wait(stop(server))
        path.unlink(missing_ok=True)


async def _session(
    transport: Transport, targets: frozenset[str], reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    async def send(channel: int, data: bytes) -> None:
        writer.write(struct.pack(relay_client.HEADER, channel, len(data)) + data)
        await writer.drain()

    async def forward(channel: int, stream: "asyncssh.SSHReader[bytes]") -> None:
        while data := await stream.read(65536):
            await send(channel, data)

    async def feed(stream: "asyncssh.SSHWriter[bytes]") -> None:
        with contextlib.suppress(OSError, asyncssh.Error, LifecycleError):
            while data := await reader.read(65536):
                await transport.lease.granted()  # Mitogen sends all its tasks through one command.
                stream.write(data)
                await stream.drain()
            stream.write_eof()

    with contextlib.closing(writer), contextlib.suppress(OSError, ValueError):
        target, command = json.loads(await reader.readline())
        status = relay_client.SSH_FAILED
        try:
            if target not in targets:
                raise TargetError(f"{target} is not among the targets of this change")
            async with transport.process(target, f"{_MARK_AS_WORK}; {command}") as process:
                feeding = asyncio.create_task(feed(process.stdin))
                try:
                    await asyncio.gather(forward(1, process.stdout), forward(2, process.stderr))
                    await process.wait_closed()
                finally:
                    feeding.cancel()
                if process.returncode is not None and process.returncode >= 0:
                    status = process.returncode
        except LifecycleError as error:
            await send(2, f"{error}\n".encode())
        await send(relay_client.EXIT_CHANNEL, bytes([status]))
