"""Runs commands on devices, and opens sockets to them, for callers that are not asynchronous."""

import asyncio
import contextlib
import contextvars
import logging
import shlex
import socket
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Coroutine, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import asyncssh

from lifecycle.access.concurrency import Allowance, ConcurrencyLimit
from lifecycle.access.endpoints import Endpoint, Endpoints
from lifecycle.access.far import Command, Far, out_of_reach
from lifecycle.access.forwarder import Forwarder
from lifecycle.access.pins import Pins, SharedFiles
from lifecycle.access.pool import Pool, UntrustedError, reason
from lifecycle.access.programs import answer_in, with_request
from lifecycle.access.resident import GoneError, Process, Resident, SilentError, no_python, resident_command
from lifecycle.errors import TargetError
from lifecycle.host.lease import Lease
from lifecycle.site.site import Site

ResultT = TypeVar("ResultT")
DEFAULT_TIMEOUT = 60.0
_KEPT = 256
# What comes before this line is from login scripts and sudo.
_STARTED = "lifecycle-started"


@dataclass(frozen=True)
class Completed:
    status: int
    stdout: str
    stderr: str

    @property
    def complaint(self) -> str:
        lines = (self.stderr.strip() or self.stdout.strip()).splitlines()
        return lines[-1].strip()[:500] if lines else f"exit status {self.status}"


class _NotStartedError(GoneError):
    pass


class Transport:
    def __init__(
        self,
        site: Site,
        most_kept: int | None = None,
        lease: Lease | None = None,
        shared_pins: Callable[[], SharedFiles] | None = None,
        far: Far | None = None,
    ) -> None:
        self.lease = lease or Lease()
        self.far = far
        self.zone_of = far.zone_of if far else {}
        """Of the devices that are reached through a worker."""
        self._forwarder = Forwarder(far) if far else None
        self.endpoints = Endpoints(site, self.zone_of)
        self.pins = Pins(site, shared_pins)
        # A bad setting is an error of the site, not of one target.
        routes = [self.endpoints.of(name) for name in site.devices if name not in self.zone_of]
        to_services = [self.endpoints.route_to_service(name) for name in site.services if name not in self.zone_of]
        self.allowance = Allowance.of(
            _KEPT if most_kept is None else most_kept,
            proxied=any(each.proxy_command for each in (*routes, *to_services)),
            tunnelled=any(each.jump for each in to_services),
        )
        self.pool = Pool(self.pins, site.ssh.timeout, self.allowance)
        self.is_scanning = self._is_closed = False
        self._closing = threading.Lock()
        self._crowd = ConcurrencyLimit(self.allowance.in_use, site.ssh.timeout)
        self._background: set[asyncio.Task[Any]] = set()
        self._loop = asyncio.new_event_loop()
        # Every failure is reported for its target; asyncio would also print those of abandoned connections.
        logging.getLogger("asyncio").setLevel(logging.CRITICAL)
        self._thread = threading.Thread(target=self._loop.run_forever, name="transport", daemon=True)
        self._thread.start()

    def close(self) -> None:
        with self._closing:
            self._is_closed = True
        asyncio.run_coroutine_threadsafe(self._shut_down(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def wait(self, work: Coroutine[Any, Any, ResultT]) -> ResultT:
        # After Ctrl-C other stages' threads are still at work, and would wait for ever on a loop that has stopped.
        with self._closing:
            if self._is_closed:
                work.close()
                raise TargetError("the command is ending")
            future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()

    def each(
        self, targets: Collection[str], work: Callable[[str], Awaitable[ResultT]]
    ) -> dict[str, ResultT | TargetError]:
        """Do `work` for all targets side by side. A target that fails has its error as its result."""
        near = [target for target in targets if target not in self.zone_of]
        far = [target for target in targets if target in self.zone_of]

        async def through_worker(target: str) -> ResultT | TargetError:
            try:
                return await work(target)
            except TargetError as error:
                return error

        async def both() -> dict[str, ResultT | TargetError]:
            # A worker has its own slots for each process that asks it, so two cannot wait for each other's.
            here, there = await asyncio.gather(self._crowd.each(near, work), asyncio.gather(*map(through_worker, far)))
            return dict(zip((*near, *far), (*here, *there), strict=True))

        results = self.wait(both())
        return {target: results[target] for target in targets}

    def each_in_threads(
        self,
        targets: Collection[str],
        work: Callable[[str], ResultT],
        at_once: int,
        on_end: Callable[[], None] = lambda: None,
    ) -> dict[str, ResultT | TargetError]:
        """Like `each`, for libraries that block. A scan, which only reads, may wait for more than `at_once` devices.

        `on_end` is called before the threads are waited for, to stop those that still run after an interruption.
        """

        def in_thread(target: str) -> Awaitable[ResultT]:
            # The context tells the crowd whose slot to lend, should `work` call `each`.
            return asyncio.wrap_future(threads.submit(contextvars.copy_context().run, work, target))

        with ThreadPoolExecutor(self.allowance.in_use if self.is_scanning else at_once) as threads:
            try:
                return self.each(targets, in_thread)
            finally:
                on_end()

    @contextlib.contextmanager
    def scanning(self) -> Iterator[None]:
        """For a block that only reads. Programs share one Python on each device, and a silent device gets one try."""

        async def begin() -> None:
            self.pool.freshen()
            self.pool.given_up = {}

        self.wait(begin())
        self.is_scanning = True
        try:
            yield
        finally:
            self.is_scanning, self.pool.given_up = False, None

    def run(self, target: str, argv: Sequence[str], stdin: bytes = b"", timeout: float = DEFAULT_TIMEOUT) -> Completed:
        return self.wait(self.execute(target, argv, stdin, timeout))

    def run_each(
        self, commands: Mapping[str, Sequence[str]], timeout: float = DEFAULT_TIMEOUT
    ) -> dict[str, Completed | TargetError]:
        return self.each(commands, lambda target: self.execute(target, commands[target], b"", timeout))

    def ask(self, target: str, program: str, request: Any, timeout: float = DEFAULT_TIMEOUT) -> Any:
        """Call `answer(request)` in a standard-library Python program on the target. Nothing is installed."""
        return self.wait(self.answer_of(target, program, request, timeout))

    def ask_each(self, program: str, requests: Mapping[str, Any], timeout: float = DEFAULT_TIMEOUT) -> dict[str, Any]:
        return self.each(requests, lambda target: self.answer_of(target, program, requests[target], timeout))

    async def execute(self, target: str, argv: Sequence[str], stdin: bytes, timeout: float) -> Completed:
        if target in self.zone_of:
            done: Completed = await self._forward(target, Command("execute", (argv, stdin, timeout)))
            return done
        async with self.process(target, shlex.join(argv)) as process:
            try:
                with contextlib.suppress(BrokenPipeError):  # It may have ended already.
                    process.stdin.write(stdin)
                    process.stdin.write_eof()
                stdout, stderr = await asyncio.wait_for(process.communicate(), timeout)
            except TimeoutError:
                raise TargetError(f"{argv[0]} did not finish within {timeout:g} s") from None
            if process.returncode is None:
                raise TargetError("the connection was lost")
        return Completed(process.returncode, stdout.decode(errors="replace"), stderr.decode(errors="replace"))

    @contextlib.asynccontextmanager
    async def process(self, target: str, command: str) -> AsyncIterator[Process]:
        self.refuse_if_far(target)
        endpoint = self.endpoints.of(target)
        for last_try in self._tries(endpoint):
            async with self.pool.connection(endpoint) as connection:
                try:
                    process = await self._start(connection, target, command)
                except _NotStartedError:
                    if last_try:
                        raise
                    continue
                try:
                    yield process
                except (OSError, asyncssh.Error) as error:
                    raise self._lost(error) from None
                finally:
                    process.close()
                return

    def refuse_if_far(self, target: str) -> None:
        if target in self.zone_of:
            raise out_of_reach(self.zone_of[target])

    async def _forward(self, target: str, command: Command) -> Any:
        assert self._forwarder is not None
        return await self._forwarder.call(target, command)

    def _tries(self, endpoint: Endpoint) -> tuple[bool, ...]:
        """A connection that was open before may have outlived a reboot, so it gets a second, fresh try."""
        return (False, True) if self.pool.is_open(endpoint) else (True,)

    async def _start(self, connection: asyncssh.SSHClientConnection, target: str, command: str) -> Process:
        """Start a shell command with the rights that the site gives. Every command of every tool starts here."""
        await self.lease.granted()
        shell = ["sudo", "-n", "-H", "--", "sh", "-c"] if self._uses_sudo(target) else ["sh", "-c"]
        preamble = f'echo {_STARTED}; echo {_STARTED} >&2; PATH="$PATH:/usr/local/sbin:/usr/sbin:/sbin"'
        line = shlex.join([*shell, f"{preamble}; {command}"])
        try:
            process = await asyncio.wait_for(connection.create_process(line, encoding=None), self.pool.timeout)
        except (OSError, asyncssh.Error) as error:
            self.pool.drop(self.endpoints.of(target), connection)
            raise _NotStartedError(f"cannot start a command: {reason(error, self.pool.timeout)}") from None
        try:
            await self._await_start(target, process)
        except BaseException as error:
            process.close()
            if isinstance(error, OSError | asyncssh.Error):
                raise self._lost(error) from None
            raise
        return process

    def _lost(self, error: BaseException) -> TargetError:
        return GoneError(f"the connection was lost: {reason(error, self.pool.timeout)}")

    async def _await_start(self, target: str, process: Process) -> None:
        """Reads past all that is not the command's own output."""
        patience, mark = 3 * self.pool.timeout, f"{_STARTED}\n".encode()
        try:
            async with asyncio.timeout(patience):
                try:
                    await process.stderr.readuntil(mark)
                    await process.stdout.readuntil(mark)
                    return
                except asyncio.IncompleteReadError as ended:
                    stdout, stderr = await process.stdout.read(), ended.partial
                    await process.wait_closed()
        except TimeoutError:
            raise SilentError(f"no command starts within {patience:g} s of the login; see its login script") from None
        if process.returncode is None:
            raise TargetError("the connection was lost")
        said = Completed(process.returncode, stdout.decode(errors="replace"), stderr.decode(errors="replace")).complaint
        user = self.endpoints.of(target).user
        if self._uses_sudo(target) and b"sudo" in stderr:
            raise TargetError(
                f"{user} cannot use sudo ({said}); allow it without a password, or set `sudo: false` under `ssh`"
            )
        raise TargetError(f"{user} can log in, but cannot run commands: {said}")

    def python(self, target: str) -> str:
        return self.endpoints.login(target).python or "python3"

    async def log_in_anew(self, target: str) -> None:
        """A login counts only if it can run a command, with the rights that the site gives."""

        async def prove(connection: asyncssh.SSHClientConnection) -> None:
            (await self._start(connection, target, "true")).close()

        if target in self.zone_of:
            await self._forward(target, Command("log_in_anew", ()))
        else:
            await self.pool.renew(self.endpoints.of(target), prove)

    def disconnect(self, targets: Collection[str]) -> None:
        self.each(targets, self.drop)

    async def drop(self, target: str) -> None:
        if target in self.zone_of:
            await self._forward(target, Command("drop", ()))
        else:
            self.pool.drop(self.endpoints.of(target))

    @contextlib.contextmanager
    def also_trusting(self, targets: Collection[str], key: asyncssh.SSHKey) -> Iterator[None]:
        """Accept one more host key for a while. Connections that relied on it do not outlast the block."""
        endpoints = [self.endpoints.of(target) for target in targets]
        self.pool.also_trusted.update(dict.fromkeys(endpoints, key))

        async def distrust() -> None:
            for endpoint in endpoints:
                self.pool.also_trusted.pop(endpoint, None)
                if self.pool.is_open(endpoint):
                    async with self.pool.connection(endpoint) as connection:
                        if connection.get_extra_info("by_shared_key"):
                            self.pool.drop(endpoint)

        try:
            yield
        finally:
            self.wait(distrust())

    def open_socket(self, host: str, port: int, jump: Endpoint | None, command: str | None = None) -> socket.socket:
        """A TCP stream to `host`. Through a jump host or a proxy command it needs no listening port here."""
        try:
            if command:
                stream = self.wait(self.pool.start_proxy(command)).socket
                stream.settimeout(self.pool.timeout)
                return stream
            if jump is None:
                return socket.create_connection((host, port), self.pool.timeout)
            return self.wait(asyncio.wait_for(self._tunnel(host, port, jump), 2 * self.pool.timeout))
        except (OSError, asyncssh.Error) as error:
            raise TargetError(f"cannot connect: {reason(error, self.pool.timeout)}") from None

    async def _tunnel(self, host: str, port: int, jump: Endpoint) -> socket.socket:
        far_reader, far_writer = await (await self.pool.jump(jump)).open_connection(host, port)
        ours, theirs = socket.socketpair()
        near_reader, near_writer = await asyncio.open_connection(sock=ours)
        for reader, writer in ((far_reader, near_writer), (near_reader, far_writer)):
            task = asyncio.create_task(copy_then_close(reader, writer))
            self._background.add(task)
            task.add_done_callback(self._background.discard)
        theirs.settimeout(self.pool.timeout)
        return theirs

    async def answer_of(
        self, target: str, program: str, request: Any, timeout: float = DEFAULT_TIMEOUT, any_system: bool = False
    ) -> Any:
        """Stages are scanned side by side, so what one of them is `also_trusting` must not count for the others."""
        if target in self.zone_of:
            return await self._forward(target, Command("answer_of", (program, request, timeout, any_system)))
        if self.is_scanning:
            return await self._answer_of_resident(target, program, request, timeout, any_system)
        done = await self.execute(
            target, [self.python(target), "-I", "-B", "-"], with_request(program, request), timeout
        )
        if done.status == 127:
            raise TargetError(no_python(self.python(target)))
        answer = answer_in(done.stdout)
        if done.status or answer is None:
            raise TargetError(done.complaint)
        return answer

    async def _answer_of_resident(
        self, target: str, program: str, request: Any, timeout: float, any_system: bool
    ) -> Any:
        endpoint = self.endpoints.of(target)
        for last_try in self._tries(endpoint):
            async with self.pool.connection(endpoint) as connection:
                if connection.get_extra_info("by_shared_key") and not any_system:
                    raise UntrustedError("it runs the deploy image")
                resident = self._resident(connection, target)
                try:
                    async with resident.turn:
                        with self.pool.one_try(target, SilentError):
                            return await resident.ask(program, request, timeout)
                except (GoneError, SilentError) as error:
                    if not self.pool.is_jump(endpoint):  # Others are reached through it, and keepalives watch it.
                        self.pool.drop(endpoint, connection)
                    if last_try or isinstance(error, SilentError):
                        raise
        raise AssertionError("the last try ends the loop")

    def _resident(self, connection: asyncssh.SSHClientConnection, target: str) -> Resident:
        """Kept on its connection, so that both go together."""
        resident: Resident | None = connection.get_extra_info(f"resident of {target}")
        if resident is None:
            python = self.python(target)
            start = partial(self._start, connection, target, f"exec {resident_command(python)}")
            resident = Resident(start, python, self.pool.timeout)
            connection.set_extra_info(**{f"resident of {target}": resident})
        return resident

    def _uses_sudo(self, target: str) -> bool:
        stated = self.endpoints.login(target).sudo
        return self.endpoints.of(target).user != "root" if stated is None else stated

    async def _shut_down(self) -> None:
        await self.pool.close()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)


async def copy_then_close(reader: Any, writer: Any) -> None:
    with contextlib.suppress(OSError, asyncssh.Error):
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()
    writer.close()
