"""Takes `ssh`'s arguments and runs the command through the relay. It starts for every task, so it imports little."""

import _thread
import getopt
import json
import os
import socket
import struct
import sys

SOCKET_VARIABLE = "LIFECYCLE_RELAY"
HEADER = "!BI"
EXIT_CHANNEL = 0
SSH_FAILED = 255
_SSH_OPTIONS = "46AaCfGgKkMNnqsTtVvXxYyB:b:c:D:E:e:F:I:i:J:L:l:m:O:o:P:p:Q:R:S:W:w:"


def _send_input(connection: socket.socket) -> None:
    try:
        while data := os.read(0, 65536):
            connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)
    except OSError:
        return  # The command ended before it had read everything.


def main() -> int:
    options, (target, *command) = getopt.getopt(sys.argv[1:], _SSH_OPTIONS)
    if any(flag == "-O" for flag, _ in options):
        return 0  # Requests to a control master, of which there is none.
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(os.environ[SOCKET_VARIABLE])
        connection.sendall(json.dumps([target, " ".join(command)]).encode() + b"\n")
        _thread.start_new_thread(_send_input, (connection,))
        answers = connection.makefile("rb")
        while True:
            channel, length = struct.unpack(HEADER, answers.read(struct.calcsize(HEADER)))
            data = answers.read(length)
            if channel == EXIT_CHANNEL:
                return data[0]
            while data:
                data = data[os.write(channel, data) :]
    except (OSError, struct.error):
        print("the lifecycle command that started this has ended", file=sys.stderr, flush=True)
        return SSH_FAILED


if __name__ == "__main__":
    os._exit(main())
