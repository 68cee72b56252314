"""Runs commands and Python programs on devices over SSH, and logs each one."""

import asyncio
import contextlib
import contextvars
import logging
import shlex
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Coroutine, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

import asyncssh

from lifecycle.access.concurrency import ConcurrencyLimit, FileBudget
from lifecycle.access.endpoints import Endpoint, Endpoints
from lifecycle.access.errors import ProcessLostError, ProcessTimeoutError, UntrustedError
from lifecycle.access.event_loop import EventLoopThread
from lifecycle.access.forwarder import Forwarder
from lifecycle.access.keeping import FOR_ONE_VISIT, Keeping
from lifecycle.access.pins import Pins, SharedFiles
from lifecycle.access.pool import Pool
from lifecycle.access.programs import Program
from lifecycle.access.runtime import Call, Runtime
from lifecycle.access.shell import CONNECTION_LOST, Completed, NotStartedError, Process, connection_lost, start_command
from lifecycle.access.zones import Command, ZoneWorkers, needs_direct_access
from lifecycle.errors import TargetError
from lifecycle.host.lease import Lease
from lifecycle.log import Exchange, logged
from lifecycle.site.site import Site

__all__ = ["DEFAULT_TIMEOUT", "Completed", "Transport"]

log = logging.getLogger(__name__)

ResultT = TypeVar("ResultT")
DEFAULT_TIMEOUT = 60.0
_LARGE_CALLS_AT_ONCE = 4


class Transport:
    """The SSH connections of one command.

    The plain methods block and may be called from any thread. The coroutines are for work that is given to `each` or
    `wait`. A failure on one target is a TargetError.
    """

    def __init__(
        self,
        site: Site,
        keeping: Keeping = FOR_ONE_VISIT,
        lease: Lease | None = None,
        shared_pins: Callable[[], SharedFiles] | None = None,
        workers: ZoneWorkers | None = None,
    ) -> None:
        self.lease = lease or Lease()
        self.workers, self._devices = workers, site.devices
        self.zone_of = workers.zone_of if workers else {}
        """The zone of each device that is reached through a worker."""
        self._forwarder = Forwarder(workers) if workers else None
        self.endpoints = Endpoints(site, self.zone_of)
        self.pins = Pins(site, shared_pins)
        # All routes are resolved here, because a bad setting is an error of the site and not of one target.
        routes = [self.endpoints.of(name) for name in site.devices if name not in self.zone_of]
        to_services = [self.endpoints.route_to_service(name) for name in site.services if name not in self.zone_of]
        self.file_budget = FileBudget.of(
            keeping,
            proxied=any(route.proxy_command for route in (*routes, *to_services)),
            tunnelled=any(route.jump for route in to_services),
        )
        self.pool = Pool(self.pins, site.ssh.timeout, self.file_budget)
        self.is_scanning = False
        self._limit = ConcurrencyLimit(self.file_budget.in_use, site.ssh.timeout)
        self._large_calls = asyncio.Semaphore(_LARGE_CALLS_AT_ONCE)
        self._loop = EventLoopThread("transport")

    def close(self) -> None:
        self._loop.close(self.pool.close)

    def wait(self, work: Coroutine[Any, Any, ResultT]) -> ResultT:
        """Runs a coroutine on the connections' event loop, and returns its result."""
        return self._loop.wait(work)

    def each(
        self, targets: Collection[str], work: Callable[[str], Awaitable[ResultT]], *, is_long: bool = False
    ) -> dict[str, ResultT | TargetError]:
        """Does `work` for all targets in parallel. A target that fails has its error as its result.

        Work that `is_long` is not waited for once the lease is revoked.
        """
        direct = [target for target in targets if target not in self.zone_of]
        remote = [target for target in targets if target in self.zone_of]

        async def through_worker(target: str) -> ResultT | TargetError:
            try:
                return await work(target)
            except TargetError as error:
                return error

        async def both() -> dict[str, ResultT | TargetError]:
            # Those that are connected go first, before a new connection has to push theirs out.
            direct.sort(key=self._is_connected, reverse=True)
            # Remote targets take no slot here. A worker has its own for each process, so two never wait for each other.
            here, there = await asyncio.gather(
                self._limit.each(direct, work), asyncio.gather(*map(through_worker, remote))
            )
            return dict(zip((*direct, *remote), (*here, *there), strict=True))

        results = self.wait(self.lease.unless_revoked(both()) if is_long else both())
        return {target: results[target] for target in targets}

    def each_in_threads(
        self,
        targets: Collection[str],
        work: Callable[[str], ResultT],
        at_once: int,
        on_end: Callable[[], None] = lambda: None,
    ) -> dict[str, ResultT | TargetError]:
        """Does the same as `each` with work that blocks. A scan, which only reads, may exceed `at_once`.

        `on_end` is called before the threads are waited for, to stop those that still run after an interruption.
        """

        def in_thread(target: str) -> Awaitable[ResultT]:
            # If `work` calls `each`, the context tells the concurrency limit whose slot to lend.
            return asyncio.wrap_future(threads.submit(contextvars.copy_context().run, work, target))

        with ThreadPoolExecutor(self.file_budget.in_use if self.is_scanning else at_once) as threads:
            try:
                return self.each(targets, in_thread)
            finally:
                on_end()

    @contextlib.contextmanager
    def scanning(self) -> Iterator[None]:
        """Marks a block that only reads. Programs take turns on each device, and a dead device gets one try."""

        async def begin() -> None:
            self.pool.refresh()
            self.pool.scan_failures = {}

        self.wait(begin())
        self.is_scanning = True
        try:
            yield
        finally:
            self.is_scanning, self.pool.scan_failures = False, None

    def run(
        self,
        target: str,
        argv: Sequence[str],
        stdin: bytes = b"",
        timeout: float = DEFAULT_TIMEOUT,
        *,
        log_as: str | None = None,
        log_stdout: bool = False,
    ) -> Completed:
        """Runs a command, and returns its result whatever its exit status.

        `argv` and stderr are logged, and sudo logs `argv` on the device too, so pass a secret on `stdin`. Of `stdin`
        only the size is logged, and the same goes for stdout unless `log_stdout` is set. `log_as` replaces `argv`.
        """
        return self.wait(self.execute(target, argv, stdin, timeout, log_as, log_stdout))

    def run_each(
        self, commands: Mapping[str, Sequence[str]], timeout: float = DEFAULT_TIMEOUT
    ) -> dict[str, Completed | TargetError]:
        """Runs a command on each target, in parallel."""
        return self.each(commands, lambda target: self.execute(target, commands[target], b"", timeout))

    def ask(self, target: str, program: Program, request: Any, timeout: float = DEFAULT_TIMEOUT) -> Any:
        """Returns what the program's function returns on the target, when it is called with `request`.

        Nothing is installed. The program's name is logged, and neither the request nor the answer.
        """
        return self.wait(self.answer_of(target, program, request, timeout))

    def ask_each(
        self, program: Program, requests: Mapping[str, Any], timeout: float = DEFAULT_TIMEOUT
    ) -> dict[str, Any]:
        """Does the same as `ask` on each target, in parallel. A target that fails has its error as its result."""
        return self.each(requests, lambda target: self.answer_of(target, program, requests[target], timeout))

    async def execute(
        self,
        target: str,
        argv: Sequence[str],
        stdin: bytes,
        timeout: float,
        log_as: str | None = None,
        log_stdout: bool = False,
    ) -> Completed:
        """Does the same as `run`, as a coroutine."""
        with self.logged(target, log_as or shlex.join(argv)) as exchange:
            done: Completed
            if target in self.zone_of:
                done = await self._forward(target, Command("execute", (argv, stdin, timeout, log_as, log_stdout)))
            else:
                done = await self._execute(target, argv, stdin, timeout)
            exchange.result = f"exit {done.status}, {len(stdin)} bytes in, {len(done.stdout)} characters out"
            exchange.detail = done.output_for_log(with_stdout=log_stdout)
            return done

    async def answer_of(
        self, target: str, program: Program, request: Any, timeout: float = DEFAULT_TIMEOUT, any_system: bool = False
    ) -> Any:
        """Does the same as `ask`, as a coroutine.

        Stages are scanned in parallel, so in a scan a key from `also_trusting` counts only with `any_system`.
        """
        with self.logged(target, f"program {program}"):
            if target in self.zone_of:
                return await self._forward(target, Command("answer_of", (program, request, timeout, any_system)))
            call = Call(program, request, timeout, self.is_scanning)
            return await self._ask_runtime(target, call, any_system or not self.is_scanning)

    @contextlib.asynccontextmanager
    async def process(self, target: str, command: str) -> AsyncIterator[Process]:
        """Yields the running process of a shell command. The caller logs it."""
        self.require_direct(target)
        endpoint = self.endpoints.of(target)
        for is_last_try in self._tries(endpoint):
            async with self.pool.connection(endpoint) as connection:
                try:
                    process = await self._start(connection, target, command)
                except NotStartedError:
                    if is_last_try:
                        raise
                    continue
                try:
                    yield process
                except (OSError, asyncssh.Error) as error:
                    raise connection_lost(error, self.pool.timeout) from None
                finally:
                    process.close()
                return

    def logged(self, target: str, request: str) -> contextlib.AbstractContextManager[Exchange]:
        """Logs a request to a device, and names the zone if a worker makes it."""
        zone = self.zone_of.get(target)
        return logged(log, f"{target} (through the worker of {zone})" if zone else target, request)

    def require_direct(self, target: str) -> None:
        """Raises TargetError if only a worker reaches the target."""
        if target in self.zone_of:
            raise needs_direct_access(self.zone_of[target])

    def python(self, target: str) -> str:
        """Returns the command that starts Python on the target."""
        return self.endpoints.login(target).python or "python3"

    async def log_in_again(self, target: str) -> None:
        """Proves that a new login works, and that it can run a command with the rights that the site gives."""

        async def run_true(connection: asyncssh.SSHClientConnection) -> None:
            (await self._start(connection, target, "true")).close()

        with self.logged(target, "test a new login"):
            if target in self.zone_of:
                await self._forward(target, Command("log_in_again", ()))
            else:
                await self.pool.reconnect(self.endpoints.of(target), run_true)

    def make_room_for(self, targets: Collection[str]) -> None:
        """Lets the connections to these targets stay open, in the place of others if need be. Call it before a wave."""
        direct = [target for target in targets if target in self._devices and target not in self.zone_of]
        self.wait(self.pool.make_room_for(map(self.endpoints.of, direct)))

    def disconnect(self, targets: Collection[str]) -> None:
        """Closes the connections to the targets. The next command logs in again."""
        self.each(targets, self.drop)

    async def drop(self, target: str) -> None:
        """Does the same as `disconnect` for one target, as a coroutine."""
        if target in self.zone_of:
            await self._forward(target, Command("drop", ()))
        else:
            self.pool.drop(self.endpoints.of(target))

    @contextlib.contextmanager
    def also_trusting(self, targets: Collection[str], key: asyncssh.SSHKey) -> Iterator[None]:
        """Accepts one more host key during the block. Connections that relied on it are closed at its end."""
        endpoints = [self.endpoints.of(target) for target in targets]
        self.pool.temporary_keys.update(dict.fromkeys(endpoints, key))
        try:
            yield
        finally:
            self.wait(self.pool.remove_temporary_keys(endpoints))

    async def _execute(self, target: str, argv: Sequence[str], stdin: bytes, timeout: float) -> Completed:
        async with self.process(target, shlex.join(argv)) as process:
            try:
                with contextlib.suppress(BrokenPipeError):  # The command may have ended already.
                    process.stdin.write(stdin)
                    process.stdin.write_eof()
                stdout, stderr = await asyncio.wait_for(process.communicate(), timeout)
            except TimeoutError:
                raise TargetError(f"{argv[0]} did not finish within {timeout:g} s") from None
            if process.returncode is None:
                raise TargetError(CONNECTION_LOST)
        return Completed(process.returncode, stdout.decode(errors="replace"), stderr.decode(errors="replace"))

    async def _forward(self, target: str, command: Command) -> Any:
        assert self._forwarder is not None
        return await self._forwarder.call(target, command)

    def _is_connected(self, target: str) -> bool:
        return target in self._devices and self.pool.is_open(self.endpoints.of(target))

    def _tries(self, endpoint: Endpoint) -> tuple[bool, ...]:
        """Returns for each try whether it is the last. An open connection may predate a reboot, so it gets two."""
        return (False, True) if self.pool.is_open(endpoint) else (True,)

    async def _start(self, connection: asyncssh.SSHClientConnection, target: str, command: str) -> Process:
        """Starts a shell command with the rights that the site gives. Every command of every tool starts here."""
        await self.lease.granted()
        endpoint, sudo = self.endpoints.of(target), self.endpoints.login(target).sudo
        if sudo is None:
            sudo = endpoint.user != "root"
        try:
            return await start_command(connection, command, user=endpoint.user, sudo=sudo, timeout=self.pool.timeout)
        except NotStartedError:
            self.pool.drop(endpoint, connection)
            raise

    async def _ask_runtime(self, target: str, call: Call, any_system: bool) -> Any:
        endpoint = self.endpoints.of(target)
        for is_last_try in self._tries(endpoint):
            async with self.pool.connection(endpoint) as connection:
                if self.pool.uses_temporary_key(connection) and not any_system:
                    raise UntrustedError("it runs the deploy image")
                try:
                    async with self._runtime(connection, target) as runtime:
                        await self.lease.granted()
                        with self.pool.one_try_per_scan(target, ProcessTimeoutError):
                            return await runtime.ask(call)
                except (ProcessLostError, ProcessTimeoutError) as error:
                    is_lost = isinstance(error, ProcessLostError)
                    may_repeat = isinstance(error, NotStartedError) or (is_lost and call.is_repeatable)
                    # Other hosts are reached through a jump host's connection, and keepalives watch it.
                    if (may_repeat or self.is_scanning) and not self.pool.is_jump(endpoint):
                        self.pool.drop(endpoint, connection)
                    if is_last_try or not may_repeat:
                        raise
        raise AssertionError("the last try ends the loop")

    @contextlib.asynccontextmanager
    async def _runtime(self, connection: asyncssh.SSHClientConnection, target: str) -> AsyncIterator[Runtime]:
        """Yields the target's runtime. It is stored on the connection, so that both end together.

        The stages of a scan take turns. Other calls may be long, so one that finds it busy gets a runtime of its own.
        """
        key = f"runtime of {target}"
        kept: Runtime | None = connection.get_extra_info(key)
        if kept and (self.is_scanning or not kept.lock.locked()):
            async with kept.lock:
                yield kept
            return
        new = Runtime(
            partial(self._start, connection, target), self.python(target), self.pool.timeout, self._large_calls
        )
        if not kept:
            connection.set_extra_info(**{key: new})
        try:
            async with new.lock:
                yield new
        finally:
            if kept:
                new.close()
