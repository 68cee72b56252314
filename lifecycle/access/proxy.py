"""Runs a ProxyCommand as OpenSSH does. asyncssh uses no shell, and takes standard error for part of the stream."""

import contextlib
import socket
import subprocess
import tempfile


class Proxy:
    def __init__(self, command: str) -> None:
        self.socket, theirs = socket.socketpair()
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        with theirs:
            # In a session of its own, so that Ctrl-C leaves the connections up while the command winds down.
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", f"exec {command}"],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=self._errors,
                start_new_session=True,
            )

    @property
    def is_done_with(self) -> bool:
        return self.socket.fileno() < 0 and self._process.poll() is not None

    @property
    def complaint(self) -> str:
        if self._errors.closed:
            return ""
        self._errors.seek(0)
        return self._errors.read().decode(errors="replace").strip().rpartition("\n")[2][:300]

    def close(self) -> None:
        self._process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        self._errors.close()
