"""Serves a Redfish service over HTTPS."""

import json
import logging
import socket
import ssl
import sys
import threading
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from typing import Any
from urllib.parse import parse_qsl

from lifecycle.lab.inside.bmc.protocol import RedfishError, Request, Response, error_document
from lifecycle.lab.inside.bmc.service import RedfishService
from lifecycle.lab.spec import Bmc

log = logging.getLogger(__name__)


class RedfishServer(ThreadingTCPServer):
    """An HTTPS server that runs in its own thread, from its creation until `stop`."""

    daemon_threads = True
    allow_reuse_address = True
    request_queue_size = 64

    def __init__(self, bmc: Bmc, identity: Path, service: RedfishService) -> None:
        self.service = service
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.load_cert_chain(identity)
        self._connections: set[socket.socket] = set()
        super().__init__((bmc.address, bmc.port), _Handler)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def stop(self) -> None:
        """Stops accepting connections, and closes those that are open."""
        self.shutdown()
        self.server_close()
        for connection in self._connections.copy():
            with suppress(OSError):
                # This bypasses the TLS layer, whose state only the connection's own thread may touch.
                socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def get_request(self) -> tuple[socket.socket, Any]:
        connection, client = super().get_request()
        # The handshake happens in the connection's own thread, so that a silent client blocks no other.
        stream = self._tls.wrap_socket(connection, server_side=True, do_handshake_on_connect=False)
        self._connections.add(stream)
        return stream, client

    def close_request(self, request: Any) -> None:
        self._connections.discard(request)
        super().close_request(request)

    def handle_error(self, request: object, client_address: object) -> None:
        log.info("BMC %s dropped a connection: %s", self.server_address[0], sys.exception())


class _Handler(BaseHTTPRequestHandler):
    server: RedfishServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _answer(self) -> None:
        try:
            response = self.server.service.respond(self._read_request())
        except RedfishError as refused:
            response = refused.response
        except Exception as error:
            log.exception("%s %s failed", self.command, self.path)
            response = Response(HTTPStatus.INTERNAL_SERVER_ERROR, error_document(str(error)))
        self._send(response)

    do_GET = do_POST = do_PATCH = do_PUT = do_DELETE = _answer

    def _read_request(self) -> Request:
        try:
            body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        except ValueError as error:
            raise RedfishError("The request's body is not JSON.") from error
        if not isinstance(body, dict):
            raise RedfishError("The request's body is not a JSON object.")
        path, _, query = self.path.partition("?")
        return Request(
            method=self.command,
            path=path.rstrip("/"),
            query=dict(parse_qsl(query, keep_blank_values=True)),
            body=body,
            authorization=self.headers.get("Authorization", ""),
            token=self.headers.get("X-Auth-Token", ""),
            if_match=self.headers.get("If-Match", ""),
            if_none_match=self.headers.get("If-None-Match", ""),
        )

    def _send(self, response: Response) -> None:
        content = b"" if response.document is None else json.dumps(response.document).encode()
        headers = {"OData-Version": "4.0", **response.headers}
        if content:
            headers |= {"Content-Type": "application/json", "Content-Length": str(len(content))}
        if response.status == HTTPStatus.UNAUTHORIZED:
            headers["WWW-Authenticate"] = 'Basic realm="BMC"'
        if self.close_connection:
            # Without this a client may send its next request before it sees that the connection has ended.
            headers["Connection"] = "close"
        self.send_response(response.status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, format: str, *args: Any) -> None:
        if self.command != "GET":
            log.info("BMC %s: %s", self.server.server_address[0], format % args)
