"""Runs a ProxyCommand as OpenSSH does. asyncssh would use no shell, and would mix stderr into the stream."""

import contextlib
import socket
import subprocess
import tempfile

from lifecycle.errors import TargetError
from lifecycle.host.programs import ProgramStartError, start_program


class Proxy:
    """A running ProxyCommand, whose stdin and stdout are the other end of `socket`."""

    def __init__(self, command: str) -> None:
        self.socket, its_end = socket.socketpair()
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115
        with its_end:
            try:
                self._process = start_program(
                    ["/bin/sh", "-c", f"exec {command}"],
                    stdin=its_end.fileno(),
                    stdout=its_end.fileno(),
                    stderr=self._stderr,
                    new_session=True,  # Ctrl-C must leave the connections up while the command winds down.
                    log_as="the SSH config's ProxyCommand",  # Its arguments may hold a proxy's password.
                )
            except ProgramStartError as error:
                self.socket.close()
                self._stderr.close()
                raise TargetError(str(error)) from None

    @property
    def is_finished(self) -> bool:
        """Whether its socket is closed and its process has ended."""
        return self.socket.fileno() < 0 and self._process.poll() is not None

    @property
    def last_error(self) -> str:
        """The last line of its stderr."""
        if self._stderr.closed:
            return ""
        self._stderr.seek(0)
        return self._stderr.read().decode(errors="replace").strip().rpartition("\n")[2][:300]

    def close(self) -> None:
        self._process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        self._stderr.close()
