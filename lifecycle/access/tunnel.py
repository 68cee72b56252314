"""Forwards TCP connections over SSH, without a listening port on this machine."""

import asyncio
import contextlib
import logging
import socket
from pathlib import Path
from typing import Any

import asyncssh

from lifecycle.access.endpoints import Endpoint
from lifecycle.access.errors import failure_reason
from lifecycle.access.pool import Pool
from lifecycle.access.transport import Transport
from lifecycle.errors import TargetError
from lifecycle.log import logged

log = logging.getLogger(__name__)

# An event loop keeps only weak references to its tasks.
_copying: set[asyncio.Task[None]] = set()


async def open_through_jump_host(pool: Pool, jump: Endpoint, host: str, port: int) -> socket.socket:
    """Returns a socket that leads to `host` and `port`, as the jump host resolves them."""
    remote_reader, remote_writer = await (await pool.jump_connection(jump)).open_connection(host, port)
    ours, callers = socket.socketpair()
    local_reader, local_writer = await asyncio.open_connection(sock=ours)
    for reader, writer in ((remote_reader, local_writer), (local_reader, remote_writer)):
        _copying.add(task := asyncio.create_task(_copy_then_close(reader, writer)))
        task.add_done_callback(_copying.discard)
    return callers


class Tunnel:
    """A Unix socket whose connections are forwarded from a node, for libraries that open their own connections."""

    def __init__(self, transport: Transport, node: str, destination: tuple[str, int], path: Path) -> None:
        """Listens on `path`, which must be in a private folder. The node resolves the `destination`."""
        self._transport, self._node, self._destination = transport, node, destination
        self.path = path
        self.failure: str | None = None
        """Why the latest connection could not be forwarded."""
        self._tasks: set[asyncio.Task[None]] = set()
        self._server = transport.wait(asyncio.start_unix_server(self._accept, path))

    def close(self) -> None:
        async def stop() -> None:
            self._server.close()
            for task in self._tasks:
                task.cancel()

        with contextlib.suppress(TargetError):
            self._transport.wait(stop())
        self.path.unlink(missing_ok=True)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._tasks.add(task := asyncio.create_task(self._forward(reader, writer)))
        task.add_done_callback(self._tasks.discard)

    async def _forward(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        pool, (host, port) = self._transport.pool, self._destination
        with contextlib.closing(writer):
            try:
                async with pool.connection(self._transport.endpoints.of(self._node)) as connection:
                    with logged(log, self._node, f"forward a connection to {host}:{port}"):
                        opening = connection.open_connection(host, port)
                        remote_reader, remote_writer = await asyncio.wait_for(opening, pool.timeout)
                    self.failure = None
                    await asyncio.gather(
                        _copy_then_close(remote_reader, writer), _copy_then_close(reader, remote_writer)
                    )
            except TargetError as error:
                self.failure = str(error)
            except (OSError, asyncssh.Error) as error:
                if getattr(error, "code", None) == asyncssh.OPEN_ADMINISTRATIVELY_PROHIBITED:
                    self.failure = "its sshd allows no TCP forwarding"
                else:
                    self.failure = failure_reason(error, pool.timeout)


async def _copy_then_close(reader: Any, writer: Any) -> None:
    with contextlib.suppress(OSError, asyncssh.Error):
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()
    writer.close()
