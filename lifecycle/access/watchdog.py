"""Runs a tool, and ends it when the relay ends. Otherwise Ansible would wait for its lost nodes for ever.

Standard library only. The arguments are the variable that names the relay's socket, then the tool's command line.
"""

import _thread
import contextlib
import os
import signal
import socket
import sys

_stopping = False


def _stop_with_relay(relay: socket.socket, tool: int) -> None:
    global _stopping
    with contextlib.suppress(OSError):
        relay.recv(1)
    _stopping = True
    os.kill(tool, signal.SIGTERM)  # Ansible passes this on to its workers, which have left the process group.
    signal.alarm(5)


def _kill_group(*_: object) -> None:
    os.killpg(0, signal.SIGKILL)


def main() -> int:
    if sys.argv[1] not in os.environ:  # There is no relay to watch, as when the tool is asked for its version.
        os.execvp(sys.argv[2], sys.argv[2:])
    if os.getpgrp() != os.getpid():
        os.setpgid(0, 0)
    relay = socket.socket(socket.AF_UNIX)
    relay.connect(os.environ[sys.argv[1]])
    signal.signal(signal.SIGALRM, _kill_group)
    tool = os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ)
    _thread.start_new_thread(_stop_with_relay, (relay, tool))
    _, status = os.waitpid(tool, 0)
    if _stopping:
        _kill_group()
    return 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


if __name__ == "__main__":
    os._exit(main())
