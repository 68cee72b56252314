"""The relay's client. As a program, it takes `ssh`'s arguments. It starts for every task then, so it imports little."""

import _thread
import getopt
import json
import os
import socket
import struct
import sys
from collections.abc import Callable, Iterable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

SOCKET_VARIABLE = "LIFECYCLE_RELAY"
HEADER = "!BI"
EXIT_CHANNEL = 0
SSH_FAILED = 255
_SSH_OPTIONS = "46AaCfGgKkMNnqsTtVvXxYyB:b:c:D:E:e:F:I:i:J:L:l:m:O:o:P:p:Q:R:S:W:w:"


def ask(question: "dict[str, Any]") -> "Any":
    """Returns the answer of the command that runs the relay."""
    with _connect(question) as connection, connection.makefile("rb") as answers:
        return json.loads(answers.readline())


def run(target: str, command: str, given: Iterable[bytes], on_output: Callable[[int, bytes], object]) -> int:
    """Runs a shell command, and returns the status that `ssh` would. `on_output` gets a stream's number and data."""
    try:
        with _connect([target, command]) as connection, connection.makefile("rb") as answers:
            _thread.start_new_thread(_send_input, (connection, given))
            while True:
                channel, length = struct.unpack(HEADER, answers.read(struct.calcsize(HEADER)))
                data = answers.read(length)
                if channel == EXIT_CHANNEL:
                    return data[0]
                on_output(channel, data)
    except (OSError, struct.error):
        on_output(2, b"the lifecycle command that started this has ended\n")
        return SSH_FAILED


def _connect(first_line: object) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(os.environ[SOCKET_VARIABLE])
    connection.sendall(json.dumps(first_line).encode() + b"\n")
    return connection


def _send_input(connection: socket.socket, given: Iterable[bytes]) -> None:
    try:
        for data in given:
            connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)
    except OSError:
        return  # The command ended before it had read everything.


def _write(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]


def main() -> int:
    options, (target, *command) = getopt.getopt(sys.argv[1:], _SSH_OPTIONS)
    if any(flag == "-O" for flag, _ in options):
        return 0  # Requests to a control master, of which there is none.
    return run(target, " ".join(command), iter(lambda: os.read(0, 65536), b""), _write)


if __name__ == "__main__":
    os._exit(main())
