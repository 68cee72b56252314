"""Runs commands on devices, and opens sockets to them, for callers that are not asynchronous."""

import asyncio
import contextlib
import logging
import shlex
import socket
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Coroutine, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import asyncssh

from lifecycle.access.endpoints import Endpoint, Endpoints
from lifecycle.access.pins import Pins
from lifecycle.access.pool import MAX_CONNECTIONS, Pool, reason
from lifecycle.access.programs import answer_in, with_request
from lifecycle.errors import TargetError
from lifecycle.site.site import Site

ResultT = TypeVar("ResultT")
DEFAULT_TIMEOUT = 60.0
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


class Transport:
    def __init__(self, site: Site) -> None:
        self.endpoints = Endpoints(site)
        self.pins = Pins(site)
        self.pool = Pool(self.pins, site.ssh.timeout)
        for name in site.devices:
            self.endpoints.of(name)  # A bad setting is an error of the site, not of one target.
        self._slots = asyncio.Semaphore(MAX_CONNECTIONS // 2)
        self._background: set[asyncio.Task[Any]] = set()
        self._loop = asyncio.new_event_loop()
        # Every failure is reported for its target; asyncio would also print those of abandoned connections.
        logging.getLogger("asyncio").setLevel(logging.CRITICAL)
        self._thread = threading.Thread(target=self._loop.run_forever, name="transport", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self.wait(self._shut_down())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def wait(self, work: Coroutine[Any, Any, ResultT]) -> ResultT:
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()

    def each(
        self, targets: Collection[str], work: Callable[[str], Awaitable[ResultT]]
    ) -> dict[str, ResultT | TargetError]:
        """Do `work` for all targets side by side. A target that fails has its error as its result."""

        async def one(target: str) -> ResultT | TargetError:
            async with self._slots:
                try:
                    return await work(target)
                except TargetError as error:
                    return error

        async def every() -> list[ResultT | TargetError]:
            return await asyncio.gather(*map(one, targets))

        return dict(zip(targets, self.wait(every()), strict=True))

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
    async def process(self, target: str, command: str) -> AsyncIterator["asyncssh.SSHClientProcess[bytes]"]:
        """Start a shell command with the rights that the site gives. Every command of every tool starts here."""
        endpoint = self.endpoints.of(target)
        shell = ["sudo", "-n", "-H", "--", "sh", "-c"] if self._uses_sudo(target) else ["sh", "-c"]
        preamble = f'echo {_STARTED}; echo {_STARTED} >&2; PATH="$PATH:/usr/local/sbin:/usr/sbin:/sbin"'
        line = shlex.join([*shell, f"{preamble}; {command}"])
        # A connection that was open before may have outlived a reboot, so it gets a second, fresh try.
        for last_try in (False, True) if self.pool.is_open(endpoint) else (True,):
            async with self.pool.connection(endpoint) as connection:
                try:
                    process = await asyncio.wait_for(connection.create_process(line, encoding=None), self.pool.timeout)
                except (OSError, asyncssh.Error) as error:
                    self.pool.drop(endpoint)
                    if last_try:
                        raise TargetError(f"cannot start a command: {reason(error, self.pool.timeout)}") from None
                    continue
                try:
                    await self._await_start(target, process)
                    yield process
                except (OSError, asyncssh.Error) as error:
                    raise TargetError(f"the connection was lost: {reason(error, self.pool.timeout)}") from None
                finally:
                    process.close()
                return

    async def _await_start(self, target: str, process: "asyncssh.SSHClientProcess[bytes]") -> None:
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
            raise TargetError(f"no command starts within {patience:g} s of the login; see its login script") from None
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

    def disconnect(self, targets: Collection[str]) -> None:
        async def drop(target: str) -> None:
            self.pool.drop(self.endpoints.of(target))

        self.each(targets, drop)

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
                        if connection.get_server_host_key() == key:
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
            task = asyncio.create_task(_copy_then_close(reader, writer))
            self._background.add(task)
            task.add_done_callback(self._background.discard)
        theirs.settimeout(self.pool.timeout)
        return theirs

    async def answer_of(self, target: str, program: str, request: Any, timeout: float = DEFAULT_TIMEOUT) -> Any:
        done = await self.execute(
            target, [self.python(target), "-I", "-B", "-"], with_request(program, request), timeout
        )
        if done.status == 127:
            raise TargetError(f"{self.python(target)} is not installed; install it, or set `python` under `ssh`")
        answer = answer_in(done.stdout)
        if done.status or answer is None:
            raise TargetError(done.complaint)
        return answer

    def _uses_sudo(self, target: str) -> bool:
        stated = self.endpoints.login(target).sudo
        return self.endpoints.of(target).user != "root" if stated is None else stated

    async def _shut_down(self) -> None:
        await self.pool.close()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)


async def _copy_then_close(reader: Any, writer: Any) -> None:
    with contextlib.suppress(OSError, asyncssh.Error):
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()
    writer.close()
