"""Starts a command on an SSH connection, through sudo if need be, and skips what login scripts print."""

import asyncio
import shlex
from dataclasses import dataclass

import asyncssh

from lifecycle.access.errors import ProcessLostError, ProcessTimeoutError, failure_reason
from lifecycle.errors import TargetError

Process = asyncssh.SSHClientProcess[bytes]
CONNECTION_LOST = "the connection was lost"
# What comes before this line is from login scripts and sudo.
_STARTED = "lifecycle-started"
_PREAMBLE = f'echo {_STARTED}; echo {_STARTED} >&2; PATH="$PATH:/usr/local/sbin:/usr/sbin:/sbin"'
_LOGGED_CHARACTERS = 20_000


@dataclass(frozen=True)
class Completed:
    """The exit status and output of a command that has ended."""

    status: int
    stdout: str
    stderr: str

    @property
    def complaint(self) -> str:
        """The last line of stderr, or else of stdout, or else the exit status."""
        lines = (self.stderr.strip() or self.stdout.strip()).splitlines()
        return lines[-1].strip()[:500] if lines else f"exit status {self.status}"

    def output_for_log(self, *, with_stdout: bool = False) -> str:
        """Returns the end of stderr, and of stdout if the caller knows that it holds no secret."""
        streams = {"stdout": self.stdout.strip() if with_stdout else "", "stderr": self.stderr.strip()}
        return "\n".join(f"{name}: {text[-_LOGGED_CHARACTERS:]}" for name, text in streams.items() if text)


class NotStartedError(ProcessLostError):
    """The connection took no command, so nothing has run."""


async def start_command(
    connection: asyncssh.SSHClientConnection, command: str, *, user: str, sudo: bool, timeout: float
) -> Process:
    """Starts a shell command, and returns its process once its own output begins. Raises TargetError."""
    shell = ["sudo", "-n", "-H", "--", "sh", "-c"] if sudo else ["sh", "-c"]
    line = shlex.join([*shell, f"{_PREAMBLE}; {command}"])
    try:
        process = await asyncio.wait_for(connection.create_process(line, encoding=None), timeout)
    except (OSError, asyncssh.Error) as error:
        raise NotStartedError(f"cannot start a command: {failure_reason(error, timeout)}") from None
    try:
        await _skip_login_output(process, user, sudo, 3 * timeout)
    except BaseException as error:
        process.close()
        if isinstance(error, OSError | asyncssh.Error):
            raise connection_lost(error, timeout) from None
        raise
    return process


def connection_lost(error: BaseException, timeout: float) -> ProcessLostError:
    return ProcessLostError(f"{CONNECTION_LOST}: {failure_reason(error, timeout)}")


async def _skip_login_output(process: Process, user: str, sudo: bool, timeout: float) -> None:
    """Reads up to the preamble's marker. Raises TargetError with the cause if the marker never comes."""
    marker = f"{_STARTED}\n".encode()
    try:
        async with asyncio.timeout(timeout):
            try:
                await process.stderr.readuntil(marker)
                await process.stdout.readuntil(marker)
                return
            except asyncio.IncompleteReadError as ended:
                stdout, stderr = await process.stdout.read(), ended.partial
                await process.wait_closed()
    except TimeoutError:
        raise ProcessTimeoutError(
            f"no command starts within {timeout:g} s of the login; check the user's login script"
        ) from None
    if process.returncode is None:
        raise TargetError(CONNECTION_LOST)
    reason = Completed(process.returncode, stdout.decode(errors="replace"), stderr.decode(errors="replace")).complaint
    if sudo and b"sudo" in stderr:
        raise TargetError(
            f"{user} cannot use sudo ({reason}); allow it without a password, or set `sudo: false` under `ssh`"
        )
    raise TargetError(f"{user} can log in, but cannot run commands: {reason}")
