"""An SSH ProxyCommand that joins standard input and output to a unix socket: `proxy.py SOCKET`.

It is run as a script, once per connection, so it imports as little as it can.
"""

import os
import socket
import sys
import threading
from contextlib import suppress

_CHUNK = 1 << 16


def _send_input(connection: socket.socket) -> None:
    with suppress(OSError):
        while data := os.read(0, _CHUNK):
            connection.sendall(data)
    with suppress(OSError):  # Also after a reset, which is how a killed client ends.
        connection.shutdown(socket.SHUT_WR)


def main(path: str) -> None:
    connection = socket.socket(socket.AF_UNIX)
    try:
        # A socket's path may be 108 bytes at most, and a site's may be longer.
        os.chdir(os.path.dirname(path))
        connection.connect(os.path.basename(path))
    except OSError as error:
        sys.exit(f"The lab does not answer ({error.strerror}). Run `lifecycle lab up` or `lifecycle lab down`.")
    threading.Thread(target=_send_input, args=(connection,), daemon=True).start()
    with suppress(OSError, KeyboardInterrupt):
        while data := connection.recv(_CHUNK):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    main(sys.argv[1])
