"""One verified SSH connection for each host, shared by everything that talks to it."""

import asyncio
import contextlib
import os
import random
from collections import Counter
from collections.abc import AsyncIterator
from typing import Any

import asyncssh

from lifecycle.access.endpoints import Endpoint
from lifecycle.access.pins import Pins
from lifecycle.errors import TargetError

# Well under the usual limit of 1,024 open files.
MAX_CONNECTIONS = 256
_RETRIES = 8


class UntrustedError(TargetError):
    """The host answered with a key or certificate that is not trusted."""


class Pool:
    """Used from one event loop only."""

    def __init__(self, pins: Pins, timeout: float) -> None:
        self.timeout = timeout
        self.also_trusted: dict[Endpoint, asyncssh.SSHKey] = {}
        self._pins = pins
        self._connecting: dict[Endpoint, asyncio.Task[asyncssh.SSHClientConnection]] = {}
        self._users: Counter[Endpoint] = Counter()
        self._jumps: set[Endpoint] = set()

    @contextlib.asynccontextmanager
    async def connection(self, endpoint: Endpoint) -> AsyncIterator[asyncssh.SSHClientConnection]:
        self._users[endpoint] += 1
        try:
            yield await self._get(endpoint)
        finally:
            self._users[endpoint] -= 1
            if len(self._connecting) > MAX_CONNECTIONS and not self._users[endpoint] and endpoint not in self._jumps:
                self.drop(endpoint)

    async def jump(self, endpoint: Endpoint) -> asyncssh.SSHClientConnection:
        """All hosts behind a jump host share one login to it, so its MaxStartups is never in the way."""
        self._jumps.add(endpoint)
        try:
            return await self._get(endpoint)
        except TargetError as error:
            raise TargetError(f"jump host {endpoint.host}: {error}") from None

    async def verified_key(self, endpoint: Endpoint, *, is_jump: bool) -> asyncssh.SSHKey:
        """The key with which the host proved itself in a login."""
        if is_jump:
            self._jumps.add(endpoint)
        async with self.connection(endpoint) as connection:
            key = connection.get_server_host_key()
        assert key is not None
        return key

    async def route(self, endpoint: Endpoint) -> dict[str, Any]:
        """The arguments that get asyncssh to the host's port."""
        tunnel = await self.jump(endpoint.jump) if endpoint.jump else None
        return {"tunnel": tunnel, "proxy_command": endpoint.proxy_command, "config": None}

    def is_open(self, endpoint: Endpoint) -> bool:
        task = self._connecting.get(endpoint)
        return bool(
            task and task.done() and not task.cancelled() and not task.exception() and not task.result().is_closed()
        )

    def drop(self, endpoint: Endpoint) -> None:
        if self.is_open(endpoint):
            self._connecting.pop(endpoint).result().abort()
        elif endpoint in self._connecting and self._connecting[endpoint].done():
            del self._connecting[endpoint]

    async def close(self) -> None:
        # Hosts go before the jump hosts that carry them.
        for jumps in (False, True):
            chosen = [each for each in self._connecting if (each in self._jumps) == jumps and self.is_open(each)]
            connections = [self._connecting[each].result() for each in chosen]
            for connection in connections:
                connection.close()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(asyncio.gather(*(each.wait_closed() for each in connections)), 2)

    async def _get(self, endpoint: Endpoint) -> asyncssh.SSHClientConnection:
        task = self._connecting.get(endpoint)
        if task is None or (task.done() and not self.is_open(endpoint)):
            task = self._connecting[endpoint] = asyncio.create_task(self._connect(endpoint))
        return await asyncio.shield(task)

    async def _connect(self, endpoint: Endpoint) -> asyncssh.SSHClientConnection:
        where = f"{endpoint.host}:{endpoint.port}"
        keys, authorities, revoked = self._pins.keys_for(endpoint, is_jump=endpoint in self._jumps)
        pinned = bool(keys or authorities)
        if endpoint in self.also_trusted:
            keys = [*keys, self.also_trusted[endpoint]]
        options = await self.route(endpoint) | _login(endpoint) | {"known_hosts": (keys, authorities, revoked)}
        attempt = 0
        while True:
            try:
                return await asyncssh.connect(
                    endpoint.host,
                    endpoint.port,
                    connect_timeout=self.timeout,
                    keepalive_interval=self.timeout,
                    **options,
                )
            except (asyncssh.ConnectionLost, ConnectionResetError, BrokenPipeError):
                # This is how an sshd turns away logins beyond its MaxStartups.
                attempt += 1
                if attempt > _RETRIES:
                    raise TargetError(f"{where} closes the connection before login") from None
                await asyncio.sleep(random.uniform(0.05, 0.2) * attempt)
            except (asyncssh.HostKeyNotVerifiable, asyncssh.KeyExchangeFailed) as error:
                if isinstance(error, asyncssh.KeyExchangeFailed) and "host key" not in str(error).lower():
                    raise TargetError(f"cannot agree on encryption with {where}: {error}") from None
                problem = "is not the pinned one" if pinned else "is not pinned yet"
                raise UntrustedError(f"the host key {problem}; see `lifecycle trust`") from None
            except asyncssh.PermissionDenied:
                raise TargetError(
                    f"login as {endpoint.user} was refused; check the key, and add it to the agent if it is encrypted"
                ) from None
            except (OSError, ValueError, asyncssh.Error) as error:
                raise TargetError(f"cannot connect: {reason(error, self.timeout)}") from None


def reason(error: BaseException, timeout: float) -> str:
    """Why a connection failed, without the address, so that equal failures fold into one line."""
    if isinstance(error, TimeoutError):
        return f"no answer within {timeout:g} s"
    if isinstance(error, OSError) and error.errno and error.errno > 0:
        return os.strerror(error.errno)
    return str(error) or type(error).__name__


def _login(endpoint: Endpoint) -> dict[str, Any]:
    private = [path for path in endpoint.keys if os.path.exists(path) and not path.endswith(".pub")]
    options: dict[str, Any] = {
        "username": endpoint.user,
        "client_keys": private or (),
        "client_certs": endpoint.certificates,
        "ignore_encrypted": True,
        "agent_path": os.path.expanduser(endpoint.agent),
        "preferred_auth": "publickey",
        "gss_host": None,
        "x509_trusted_certs": None,
    }
    if endpoint.only_these_keys and endpoint.agent:
        public = [path if path.endswith(".pub") else f"{path}.pub" for path in endpoint.keys]
        options["agent_identities"] = [path for path in public if os.path.exists(path)] or None
    return options
