"""HTTPS in front of a Redfish service."""

import json
import logging
import socket
import ssl
import sys
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from typing import Any

from lifecycle.lab.inside.bmc import resources
from lifecycle.lab.inside.bmc.service import RedfishService, Refusal, Request, Response
from lifecycle.lab.spec import Bmc

log = logging.getLogger(__name__)


class RedfishServer(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, bmc: Bmc, identity: Path, service: RedfishService) -> None:
        super().__init__((bmc.address, bmc.port), _Handler)
        self.service = service
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.load_cert_chain(identity)

    def get_request(self) -> tuple[socket.socket, Any]:
        connection, client = super().get_request()
        # The handshake waits for the connection's own thread, so one silent client holds up no other.
        return self._tls.wrap_socket(connection, server_side=True, do_handshake_on_connect=False), client

    def handle_error(self, request: object, client_address: object) -> None:
        log.info("BMC %s dropped a connection: %s", self.server_address[0], sys.exception())


class _Handler(BaseHTTPRequestHandler):
    server: RedfishServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _answer(self) -> None:
        try:
            response = self.server.service.respond(self._read_request())
        except Refusal as refusal:
            response = refusal.response
        except Exception as error:
            log.exception("%s %s failed", self.command, self.path)
            response = Response(HTTPStatus.INTERNAL_SERVER_ERROR, resources.error(str(error)))
        self._send(response)

    do_GET = do_POST = do_PATCH = do_PUT = do_DELETE = _answer

    def _read_request(self) -> Request:
        try:
            body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        except ValueError as error:
            raise Refusal("The request's body is not JSON.") from error
        if not isinstance(body, dict):
            raise Refusal("The request's body is not a JSON object.")
        return Request(
            method=self.command,
            path=self.path.partition("?")[0].rstrip("/"),
            body=body,
            authorization=self.headers.get("Authorization", ""),
            token=self.headers.get("X-Auth-Token", ""),
        )

    def _send(self, response: Response) -> None:
        content = b"" if response.document is None else json.dumps(response.document).encode()
        headers = {"OData-Version": "4.0", **response.headers}
        if content:
            headers |= {"Content-Type": "application/json", "Content-Length": str(len(content))}
        if response.status == HTTPStatus.UNAUTHORIZED:
            headers["WWW-Authenticate"] = 'Basic realm="BMC"'
        self.send_response(response.status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, format: str, *args: Any) -> None:
        if self.command != "GET":
            log.info("BMC %s: %s", self.server.server_address[0], format % args)
