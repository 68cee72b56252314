"""The only way into the lab: a unix socket that leads to the gateway's sshd."""

import socket
import socketserver
import threading
from contextlib import suppress
from pathlib import Path

_CHUNK = 1 << 16


class GatewayRelay(socketserver.ThreadingUnixStreamServer):
    """Relays each connection to the gateway's sshd."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, path: Path, gateway_address: str) -> None:
        super().__init__(str(path), socketserver.BaseRequestHandler)
        self._sshd = (gateway_address, 22)

    def finish_request(self, request: object, client_address: object) -> None:
        assert isinstance(request, socket.socket)
        with suppress(OSError), socket.create_connection(self._sshd) as sshd:
            sshd.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=_copy, args=(request, sshd), daemon=True).start()
            _copy(sshd, request, acknowledge_at_once=True)


def _copy(source: socket.socket, destination: socket.socket, acknowledge_at_once: bool = False) -> None:
    with suppress(OSError):
        while data := source.recv(_CHUNK):
            if acknowledge_at_once:
                # An sshd that only forwards holds a small packet back until the last is acknowledged, for up to 40 ms.
                source.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
            destination.sendall(data)
    with suppress(OSError):
        destination.shutdown(socket.SHUT_WR)
