"""One verified SSH connection for each host, shared by everything that talks to it."""

import asyncio
import contextlib
import os
import random
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Iterator
from typing import Any, TypeVar

import asyncssh

from lifecycle.access.algorithms import CIPHERS, KEY_EXCHANGES, host_key_algorithms
from lifecycle.access.concurrency import Allowance
from lifecycle.access.endpoints import Endpoint
from lifecycle.access.keyring import Keyring
from lifecycle.access.pins import Pins
from lifecycle.access.proxy import Proxy
from lifecycle.errors import TargetError

_LONGEST_KEPT = 6 * 3600
_RETRIES = 8
# One sshd may answer for many addresses, and by default it admits ten logins at a time.
_RETRIES_AT_ONCE = 8

ResultT = TypeVar("ResultT")


class UntrustedError(TargetError):
    """The host answered with a key or certificate that is not trusted."""


class Pool:
    """Used from one event loop only."""

    def __init__(self, pins: Pins, timeout: float, allowance: Allowance) -> None:
        self.timeout = timeout
        self.given_up: dict[Hashable, str] | None = None
        """During a scan, what has failed and why, so that no other stage waits for it again."""
        self._allowance = allowance
        self._kept: dict[Endpoint, float] = {}
        """With the time at which each is to be made anew."""
        self._lingering: dict[Endpoint, None] = {}
        self.also_trusted: dict[Endpoint, asyncssh.SSHKey] = {}
        self._pins = pins
        self._connecting: dict[Endpoint, asyncio.Task[asyncssh.SSHClientConnection]] = {}
        self._users: Counter[Endpoint] = Counter()
        self._jumps: set[Endpoint] = set()
        self._keyring = Keyring(timeout)
        self._proxies: list[Proxy] = []
        self._retrying = asyncio.Semaphore(_RETRIES_AT_ONCE)

    @contextlib.asynccontextmanager
    async def connection(self, endpoint: Endpoint) -> AsyncIterator[asyncssh.SSHClientConnection]:
        self._users[endpoint] += 1
        self._lingering.pop(endpoint, None)
        try:
            yield await self._get(endpoint)
        finally:
            self._users[endpoint] -= 1
            if not self._users[endpoint] and endpoint not in self._jumps:
                self._put_aside(endpoint)

    @contextlib.contextmanager
    def one_try(self, what: Hashable, *failures: type[TargetError]) -> Iterator[None]:
        """Within one scan, `what` fails again at once if it has failed before."""
        given_up = {} if self.given_up is None else self.given_up
        if what in given_up:
            raise TargetError(given_up[what])
        try:
            yield
        except UntrustedError:
            raise  # That costs no wait, and another stage may trust another key.
        except failures as error:
            given_up[what] = str(error)
            raise

    def freshen(self) -> None:
        """For a process that outlives `lifecycle trust`, `ssh-add`, or a change that lets no new login in."""
        for endpoint, until in list(self._kept.items()):
            if until < time.monotonic() and not self._users[endpoint] and endpoint not in self._jumps:
                self.drop(endpoint)
        self._pins.forget()
        self._keyring.forget()
        for endpoint in filter(self.is_open, list(self._connecting)):
            if self._connecting[endpoint].result().get_server_host_key() in self._pins.revoked_for(endpoint):
                self.drop(endpoint)

    async def renew(self, endpoint: Endpoint, prove: Callable[[asyncssh.SSHClientConnection], Awaitable[None]]) -> None:
        """Logs in anew. If that or `prove` fails, a connection that was open stays so."""
        fresh = asyncio.create_task(self._connect(endpoint))
        await fresh
        try:
            await prove(fresh.result())
        except BaseException:
            fresh.result().abort()
            raise
        if endpoint in self._jumps and self.is_open(endpoint):
            fresh.result().close()  # Other hosts are reached through the old one.
        else:
            self.drop(endpoint)
            self._connecting[endpoint] = fresh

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

    async def offered_key(self, endpoint: Endpoint) -> asyncssh.SSHKey:
        """The key that the host presents, unverified. No login is sent."""
        try:
            key = await self._dial(endpoint, asyncssh.get_server_host_key, {})
        except (OSError, ValueError, asyncssh.Error) as error:
            raise TargetError(f"cannot connect: {reason(error, self.timeout)}") from None
        if key is None:
            raise TargetError("the host presents no key")
        return key

    async def start_proxy(self, command: str) -> Proxy:
        for proxy in [each for each in self._proxies if each.is_done_with]:
            self._proxies.remove(proxy)
            proxy.close()
        self._proxies.append(proxy := Proxy(command))
        return proxy

    def is_open(self, endpoint: Endpoint) -> bool:
        task = self._connecting.get(endpoint)
        return bool(
            task and task.done() and not task.cancelled() and not task.exception() and not task.result().is_closed()
        )

    def is_jump(self, endpoint: Endpoint) -> bool:
        return endpoint in self._jumps

    def drop(self, endpoint: Endpoint, only: asyncssh.SSHClientConnection | None = None) -> None:
        if only and self.is_open(endpoint) and self._connecting[endpoint].result() is not only:
            return  # Another user has logged in anew meanwhile.
        self._kept.pop(endpoint, None)
        self._lingering.pop(endpoint, None)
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
        self._keyring.close()
        for proxy in self._proxies:
            proxy.close()

    def _put_aside(self, endpoint: Endpoint) -> None:
        """The first to come are kept. Scans go round, so keeping the latest would never spare a login."""
        if not self.is_open(endpoint):
            self.drop(endpoint)
        elif endpoint in self._kept or len(self._kept) < self._allowance.kept:
            self._kept.setdefault(endpoint, time.monotonic() + random.uniform(0.5, 1) * _LONGEST_KEPT)
        else:
            self._lingering[endpoint] = None
            if len(self._lingering) > self._allowance.lingering:
                self.drop(next(iter(self._lingering)))

    async def _get(self, endpoint: Endpoint) -> asyncssh.SSHClientConnection:
        with self.one_try(endpoint, TargetError):
            task = self._connecting.get(endpoint)
            if task is None or (task.done() and not self.is_open(endpoint)):
                task = self._connecting[endpoint] = asyncio.create_task(self._connect(endpoint))
            return await asyncio.shield(task)

    async def _connect(self, endpoint: Endpoint) -> asyncssh.SSHClientConnection:
        keys, authorities, revoked = self._pins.keys_for(endpoint, is_jump=endpoint in self._jumps)
        pinned = bool(keys or authorities)
        if borrowed := self.also_trusted.get(endpoint):
            keys = [*keys, borrowed]
        options = {
            "known_hosts": (keys, authorities, revoked),
            "server_host_key_algs": host_key_algorithms(keys, certificates=bool(authorities)),
            "host_key_alias": endpoint.key_alias,
            "username": endpoint.user,
            "client_keys": await self._keyring.keys_for(endpoint) or None,
            "agent_path": None,
            "preferred_auth": "publickey",
            "encryption_algs": CIPHERS,
            "kex_algs": KEY_EXCHANGES,
            "gss_host": None,
            "x509_trusted_certs": None,
            "keepalive_interval": self.timeout,
        }
        refused = f"login as {endpoint.user} was refused"
        try:
            connection = await self._dial(endpoint, asyncssh.connect, options)
        except (asyncssh.HostKeyNotVerifiable, asyncssh.KeyExchangeFailed) as error:
            if isinstance(error, asyncssh.KeyExchangeFailed) and "host key" not in str(error).lower():
                raise TargetError(f"cannot agree on encryption: {error}") from None
            problem = "is not the pinned one" if pinned else "is not pinned yet"
            if any(key in revoked for key in (*keys, *authorities)):
                problem = "is revoked in a known_hosts file, or is not the pinned one"
            raise UntrustedError(f"the host key {problem}; see `lifecycle trust`") from None
        except asyncssh.PermissionDenied:
            raise TargetError(f"{refused}; {self._keyring.advice(endpoint)}") from None
        except (OSError, ValueError, asyncssh.Error) as error:
            if "too many authentication failures" in str(error).lower():
                raise TargetError(f"{refused} after too many keys; name the right one as `key` under `ssh`") from None
            raise TargetError(f"cannot connect: {reason(error, self.timeout)}") from None
        connection.set_extra_info(by_shared_key=connection.get_server_host_key() == borrowed)
        return connection

    async def _dial(
        self, endpoint: Endpoint, greet: Callable[..., Awaitable[ResultT]], options: dict[str, Any]
    ) -> ResultT:
        for attempt in range(_RETRIES):
            await asyncio.sleep(random.uniform(0.05, 0.2) * attempt)
            tunnel = await self.jump(endpoint.jump) if endpoint.jump else None
            async with self._retrying if attempt else contextlib.nullcontext():
                proxy = await self.start_proxy(endpoint.proxy_command) if endpoint.proxy_command else None
                route = {"tunnel": tunnel, "sock": proxy and proxy.socket, "config": None}
                # This is how an sshd turns away logins beyond its MaxStartups.
                with contextlib.suppress(asyncssh.ConnectionLost, ConnectionResetError, BrokenPipeError):
                    return await asyncio.wait_for(greet(endpoint.host, endpoint.port, **route, **options), self.timeout)
                complaint = proxy and proxy.complaint
        raise TargetError(f"ProxyCommand failed: {complaint}" if complaint else "the connection is closed before login")


def reason(error: BaseException, timeout: float) -> str:
    """Why a connection failed, without the address, so that equal failures fold into one line."""
    if isinstance(error, TimeoutError):
        return f"no answer within {timeout:g} s"
    if isinstance(error, OSError) and error.errno and error.errno > 0:
        return os.strerror(error.errno)
    return str(error) or type(error).__name__
