"""One verified SSH connection for each host, shared by everything that talks to it."""

import asyncio
import contextlib
import logging
import random
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Iterable, Iterator
from typing import Any, TypeVar

import asyncssh

from lifecycle.access.algorithms import CIPHERS, KEY_EXCHANGES, host_key_algorithms
from lifecycle.access.concurrency import FileBudget
from lifecycle.access.endpoints import Endpoint
from lifecycle.access.errors import UntrustedError, failure_reason
from lifecycle.access.keyring import Keyring
from lifecycle.access.pins import Pins
from lifecycle.access.proxy import Proxy
from lifecycle.errors import TargetError
from lifecycle.host.waiting import retry_async
from lifecycle.log import logged

log = logging.getLogger(__name__)

_LONGEST_KEPT_SECONDS = 6 * 3600
_ATTEMPTS = 8
# One sshd may answer for many addresses, and by default it admits ten logins at a time.
_RETRIES_AT_ONCE = 8

ResultT = TypeVar("ResultT")


class _ClosedBeforeLoginError(TargetError):
    """The connection was closed at once. This is how an sshd turns away logins beyond its MaxStartups."""


class Pool:
    """Opens, shares and closes SSH connections. It must be used from one event loop only."""

    def __init__(self, pins: Pins, timeout: float, budget: FileBudget) -> None:
        self.timeout = timeout
        self.scan_failures: dict[Hashable, str] | None = None
        """During a scan, what has failed and why, so that no other stage waits for it again."""
        self.temporary_keys: dict[Endpoint, asyncssh.SSHKey] = {}
        """Host keys that are accepted for a while, besides the pinned ones."""
        self._budget = budget
        self._kept_until: dict[Endpoint, float] = {}
        """The connections that stay open, and when each is due for a new login."""
        self._recent: dict[Endpoint, None] = {}
        """Further idle connections, oldest first."""
        self._pins = pins
        self._logins: dict[Endpoint, asyncio.Task[asyncssh.SSHClientConnection]] = {}
        self._users: Counter[Endpoint] = Counter()
        self._jumps: set[Endpoint] = set()
        self._keyring = Keyring(timeout)
        self._proxies: list[Proxy] = []
        self._retry_slots = asyncio.Semaphore(_RETRIES_AT_ONCE)

    @contextlib.asynccontextmanager
    async def connection(self, endpoint: Endpoint) -> AsyncIterator[asyncssh.SSHClientConnection]:
        """Yields the connection to a host, and logs in first if there is none. Raises TargetError."""
        self._users[endpoint] += 1
        self._recent.pop(endpoint, None)
        try:
            yield await self._get(endpoint)
        finally:
            self._users[endpoint] -= 1
            if not self._users[endpoint] and endpoint not in self._jumps:
                self._release(endpoint)

    @contextlib.contextmanager
    def one_try_per_scan(
        self, key: Hashable, on: type[TargetError], *, then: type[TargetError] = TargetError
    ) -> Iterator[None]:
        """Once the block for `key` has raised `on`, it is not entered again in this scan, but raises `then` at once.

        Unlike the other methods, this one may be called from any thread.
        """
        failures = {} if self.scan_failures is None else self.scan_failures
        if key in failures:
            raise then(failures[key])
        try:
            yield
        except UntrustedError:
            raise  # That costs no wait, and another stage may trust another key.
        except on as error:
            failures[key] = str(error)
            raise

    def refresh(self) -> None:
        """Reads pins and keys again, and closes connections that are old or whose host key is revoked.

        A long-running process needs this to notice `lifecycle trust`, `ssh-add`, or a change that stops new logins.
        """
        for endpoint, until in list(self._kept_until.items()):
            if until < time.monotonic() and not self._users[endpoint] and endpoint not in self._jumps:
                self.drop(endpoint)
        self._pins.forget()
        self._keyring.forget()
        for endpoint in filter(self.is_open, list(self._logins)):
            if self._logins[endpoint].result().get_server_host_key() in self._pins.revoked_for(endpoint):
                self.drop(endpoint)

    async def reconnect(
        self, endpoint: Endpoint, check: Callable[[asyncssh.SSHClientConnection], Awaitable[None]]
    ) -> None:
        """Logs in again and runs `check` on the new connection. If either fails, the old connection stays open."""
        login = asyncio.create_task(self._log_in(endpoint))
        connection = await login
        try:
            await check(connection)
        except BaseException:
            connection.abort()
            raise
        if endpoint in self._jumps and self.is_open(endpoint):
            connection.close()  # Other hosts are reached through the old one.
        else:
            self.drop(endpoint)
            self._logins[endpoint] = login

    async def jump_connection(self, endpoint: Endpoint) -> asyncssh.SSHClientConnection:
        """Returns the connection to a jump host. All hosts behind it share that, so MaxStartups is never reached."""
        self._jumps.add(endpoint)
        try:
            return await self._get(endpoint)
        except TargetError as error:
            raise TargetError(f"jump host {endpoint.host}: {error}") from None

    async def verified_key(self, endpoint: Endpoint, *, is_jump: bool) -> asyncssh.SSHKey:
        """Logs in, and returns the trusted key that the host used."""
        if is_jump:
            self._jumps.add(endpoint)
        async with self.connection(endpoint) as connection:
            key = connection.get_server_host_key()
        assert key is not None
        return key

    async def offered_key(self, endpoint: Endpoint) -> asyncssh.SSHKey:
        """Returns the key that the host presents, without verifying it. No login is sent."""
        with logged(log, endpoint.host, f"read the host key of {endpoint.description}") as exchange:
            try:
                key = await self._connect(endpoint, asyncssh.get_server_host_key, {})
            except (OSError, ValueError, asyncssh.Error) as error:
                raise TargetError(f"cannot connect: {failure_reason(error, self.timeout)}") from None
            if key is None:
                raise TargetError("the host presents no key")
            exchange.result = key.get_fingerprint()
            return key

    async def start_proxy(self, command: str) -> Proxy:
        """Starts a ProxyCommand, which ends with the pool at the latest."""
        for finished in [proxy for proxy in self._proxies if proxy.is_finished]:
            self._proxies.remove(finished)
            finished.close()
        self._proxies.append(proxy := Proxy(command))
        return proxy

    def is_open(self, endpoint: Endpoint) -> bool:
        task = self._logins.get(endpoint)
        return bool(
            task and task.done() and not task.cancelled() and not task.exception() and not task.result().is_closed()
        )

    def is_jump(self, endpoint: Endpoint) -> bool:
        return endpoint in self._jumps

    def uses_temporary_key(self, connection: asyncssh.SSHClientConnection) -> bool:
        return bool(connection.get_extra_info("uses_temporary_key"))

    async def remove_temporary_keys(self, endpoints: Iterable[Endpoint]) -> None:
        """Stops accepting the hosts' temporary keys, and closes the connections that relied on them."""
        for endpoint in endpoints:
            self.temporary_keys.pop(endpoint, None)
            if self.is_open(endpoint) and self.uses_temporary_key(self._logins[endpoint].result()):
                self.drop(endpoint)

    def drop(self, endpoint: Endpoint, only: asyncssh.SSHClientConnection | None = None) -> None:
        """Closes the connection to a host. With `only`, a newer connection that has replaced that one is kept."""
        if only and self.is_open(endpoint) and self._logins[endpoint].result() is not only:
            return
        self._kept_until.pop(endpoint, None)
        self._recent.pop(endpoint, None)
        if self.is_open(endpoint):
            self._logins.pop(endpoint).result().abort()
        elif endpoint in self._logins and self._logins[endpoint].done():
            del self._logins[endpoint]

    async def make_room_for(self, endpoints: Iterable[Endpoint]) -> None:
        """Closes as many idle connections to other hosts as it takes for those to these hosts to be kept."""
        wanted = set(endpoints)
        missing = len(wanted | self._kept_until.keys()) - self._budget.kept
        others = [endpoint for endpoint in self._kept_until if endpoint not in wanted and not self._users[endpoint]]
        for endpoint in [endpoint for endpoint in others if endpoint not in self._jumps][: max(0, missing)]:
            self.drop(endpoint)

    async def close(self) -> None:
        # Hosts are closed before the jump hosts that carry their connections.
        for is_jump in (False, True):
            connections = [
                login.result()
                for endpoint, login in self._logins.items()
                if self.is_jump(endpoint) == is_jump and self.is_open(endpoint)
            ]
            for connection in connections:
                connection.close()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(asyncio.gather(*(connection.wait_closed() for connection in connections)), 2)
        self._keyring.close()
        for proxy in self._proxies:
            proxy.close()

    def _release(self, endpoint: Endpoint) -> None:
        """Keeps an idle connection if there is room.

        The earliest ones are kept. Scans visit hosts in the same order, so keeping the latest would save no login.
        """
        if not self.is_open(endpoint):
            self.drop(endpoint)
        elif endpoint in self._kept_until or len(self._kept_until) < self._budget.kept:
            self._kept_until.setdefault(endpoint, time.monotonic() + random.uniform(0.5, 1) * _LONGEST_KEPT_SECONDS)
        else:
            self._recent[endpoint] = None
            if len(self._recent) > self._budget.recent:
                self.drop(next(iter(self._recent)))

    async def _get(self, endpoint: Endpoint) -> asyncssh.SSHClientConnection:
        with self.one_try_per_scan(endpoint, TargetError):
            login = self._logins.get(endpoint)
            if login is None or (login.done() and not self.is_open(endpoint)):
                login = self._logins[endpoint] = asyncio.create_task(self._log_in(endpoint))
            return await asyncio.shield(login)

    async def _log_in(self, endpoint: Endpoint) -> asyncssh.SSHClientConnection:
        with logged(log, endpoint.host, f"SSH login to {endpoint.description}") as exchange:
            connection = await self._verified_connection(endpoint)
            exchange.result = "logged in"
            exchange.detail = f"server {connection.get_extra_info('server_version')}"
            return connection

    async def _verified_connection(self, endpoint: Endpoint) -> asyncssh.SSHClientConnection:
        keys, authorities, revoked = self._pins.keys_for(endpoint, is_jump=endpoint in self._jumps)
        is_pinned = bool(keys or authorities)
        if temporary_key := self.temporary_keys.get(endpoint):
            keys = [*keys, temporary_key]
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
            connection = await self._connect(endpoint, asyncssh.connect, options)
        except (asyncssh.HostKeyNotVerifiable, asyncssh.KeyExchangeFailed) as error:
            if isinstance(error, asyncssh.KeyExchangeFailed) and "host key" not in str(error).lower():
                raise TargetError(f"cannot agree on encryption: {error}") from None
            problem = "is not the pinned one" if is_pinned else "is not pinned yet"
            if any(key in revoked for key in (*keys, *authorities)):
                problem = "is revoked in a known_hosts file, or is not the pinned one"
            raise UntrustedError(f"the host key {problem}; see `lifecycle trust`") from None
        except asyncssh.PermissionDenied:
            raise TargetError(f"{refused}; {self._keyring.advice(endpoint)}") from None
        except (OSError, ValueError, asyncssh.Error) as error:
            if "too many authentication failures" in str(error).lower():
                raise TargetError(f"{refused} after too many keys; name the right one as `key` under `ssh`") from None
            raise TargetError(f"cannot connect: {failure_reason(error, self.timeout)}") from None
        connection.set_extra_info(uses_temporary_key=connection.get_server_host_key() == temporary_key)
        return connection

    async def _connect(
        self, endpoint: Endpoint, handshake: Callable[..., Awaitable[ResultT]], options: dict[str, Any]
    ) -> ResultT:
        """Calls one of asyncssh's connecting functions over the endpoint's route, and again if sshd is too busy."""
        attempts = 0

        async def attempt() -> ResultT:
            nonlocal attempts
            attempts += 1
            tunnel = await self.jump_connection(endpoint.jump) if endpoint.jump else None
            async with self._retry_slots if attempts > 1 else contextlib.nullcontext():
                proxy = await self.start_proxy(endpoint.proxy_command) if endpoint.proxy_command else None
                route = {"tunnel": tunnel, "sock": proxy and proxy.socket, "config": None}
                with contextlib.suppress(asyncssh.ConnectionLost, ConnectionResetError, BrokenPipeError):
                    connecting = handshake(endpoint.host, endpoint.port, **route, **options)
                    return await asyncio.wait_for(connecting, self.timeout)
                log.debug("%s: attempt %d of %d was closed before the login", endpoint.host, attempts, _ATTEMPTS)
                reason = proxy and proxy.last_error
                raise _ClosedBeforeLoginError(
                    f"ProxyCommand failed: {reason}" if reason else "the connection is closed before login"
                )

        return await retry_async(
            attempt, on=_ClosedBeforeLoginError, every=lambda made: random.uniform(0.05, 0.2) * made, attempts=_ATTEMPTS
        )
