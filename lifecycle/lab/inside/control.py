"""The supervisor's control socket. A request and its answer are each one line of JSON."""

import json
import logging
import socket
import socketserver
from collections.abc import Callable
from pathlib import Path

log = logging.getLogger(__name__)


class ControlServer(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, path: Path, handle: Callable[..., dict[str, object]]) -> None:
        super().__init__(str(path), socketserver.BaseRequestHandler)
        self._handle = handle

    def finish_request(self, request: object, client_address: object) -> None:
        assert isinstance(request, socket.socket)
        with request.makefile("rw") as stream:
            try:
                answer = self._handle(*json.loads(stream.readline()))
            except Exception as error:
                log.exception("a request failed")
                answer = {"error": str(error)}
            stream.write(json.dumps(answer) + "\n")
