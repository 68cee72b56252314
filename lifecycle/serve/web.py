"""Serves the page and the metrics. It is read-only."""

import base64
import contextlib
import gzip
import hmac
import ipaddress
import json
import re
import socket
import socketserver
import threading
from collections.abc import Iterator
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any, NamedTuple

from lifecycle.engine.failures import cause_of
from lifecycle.errors import LifecycleError
from lifecycle.report.page.render import render_page
from lifecycle.serve.status_cache import StatusCache

_SHORTEST_TOKEN = 16
_TEXT = "text/plain; charset=utf-8"
_COMMON_HEADERS = {
    "Cache-Control": "no-cache, private",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Referrer-Policy": "no-referrer",
}


class ListenAddress(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "ListenAddress":
        found = re.fullmatch(r"(?:(?:\[([^\[\]]+)\]|([^:\[\]]*)):)?(\d{1,5})", text, re.ASCII)
        if not found or int(found[3]) > 65535:
            raise LifecycleError(f"--listen: {text!r} is not an address and a port, like 127.0.0.1:9753 or [::1]:9753")
        return cls(found[1] or found[2] or "127.0.0.1", int(found[3]))

    def check(self, *, has_token: bool) -> None:
        """Raises LifecycleError if others could reach the address without a token."""
        if not has_token and not _is_loopback(self.host):
            raise LifecycleError(
                f"others can reach {self.host}, so it needs a token; add --token env:NAME or file:PATH"
            )

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@contextlib.contextmanager
def serving(cache: StatusCache, address: ListenAddress, token: str | None) -> Iterator[ListenAddress]:
    """Serves during the block. Yields the address, with the port that it got."""
    address.check(has_token=token is not None)
    if token is not None and len(token) < _SHORTEST_TOKEN:
        raise LifecycleError(f"--token: it must have {_SHORTEST_TOKEN} characters or more; try `openssl rand -hex 16`")
    try:
        server = _Server(address, cache, token)
    except OSError as error:
        raise LifecycleError(f"cannot listen on {address}: {error.strerror}") from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.1,), name="web", daemon=True).start()
        try:
            yield ListenAddress(address.host, server.socket.getsockname()[1])
        finally:
            server.shutdown()


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 64
    _MAX_CLIENTS = 48

    def __init__(self, address: ListenAddress, cache: StatusCache, token: str | None) -> None:
        self.address_family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        self.cache, self.token = cache, token
        self._free_slots = threading.Semaphore(self._MAX_CLIENTS)
        super().__init__(address, _Handler)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        """Limits the number of clients, so that they cannot use up the open files that scans need."""
        return self._free_slots.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            with contextlib.suppress(OSError):
                super().finish_request(request, client_address)
        finally:
            self._free_slots.release()


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10

    def version_string(self) -> str:
        return "lifecycle"

    def log_message(self, format: str, *args: Any) -> None:
        """Logs nothing, since each open page asks every two seconds."""

    def do_GET(self) -> None:
        if self.server.token is None and not self._is_addressed_to_loopback():
            self._send(HTTPStatus.FORBIDDEN, "Without --token, only requests for localhost are answered.\n")
        elif self.server.token is not None and not hmac.compare_digest(self._given_token(), self.server.token.encode()):
            challenge = {"WWW-Authenticate": 'Basic realm="lifecycle: any name, and the token as password"'}
            self._send(HTTPStatus.UNAUTHORIZED, "The token is missing or wrong.\n", headers=challenge)
        else:
            try:
                self._route(self.path.partition("?")[0])
            except OSError:
                raise
            except Exception as error:
                redact = self.server.cache.findings.workspace.references.redact
                self._send(HTTPStatus.INTERNAL_SERVER_ERROR, f"{redact(cause_of(error))}\n")

    do_HEAD = do_GET

    def _refuse(self) -> None:
        self._send(HTTPStatus.METHOD_NOT_ALLOWED, "This server is read-only.\n", headers={"Allow": "GET, HEAD"})

    do_POST = do_PUT = do_PATCH = do_DELETE = _refuse

    def _route(self, path: str) -> None:
        cache = self.server.cache
        if path == "/metrics":
            self._send(HTTPStatus.OK, cache.metrics(), "text/plain; version=0.0.4; charset=utf-8")
        elif path == "/":
            self._send(HTTPStatus.OK, render_page(cache.overview()[0]), "text/html; charset=utf-8")
        elif path == "/overview.json":
            data, tag = cache.overview()
            if self.headers.get("If-None-Match") == tag:
                self._send(HTTPStatus.NOT_MODIFIED, "", headers={"ETag": tag})
            else:
                self._send(HTTPStatus.OK, json.dumps(data), "application/json", {"ETag": tag})
        else:
            self._send(HTTPStatus.NOT_FOUND, "The paths are /, /overview.json and /metrics.\n")

    def _is_addressed_to_loopback(self) -> bool:
        """Checks the Host header. Without that, any web site could read ours by pointing its name at 127.0.0.1."""
        return _is_loopback(re.sub(r":\d+$", "", self.headers.get("Host", "localhost")).strip("[]"))

    def _given_token(self) -> bytes:
        scheme, _, value = self.headers.get("Authorization", "").partition(" ")
        with contextlib.suppress(ValueError):
            if scheme.lower() == "basic":
                return base64.b64decode(value).partition(b":")[2]
        return value.strip().encode("latin-1", "replace") if scheme.lower() == "bearer" else b""

    def _send(self, status: HTTPStatus, text: str, kind: str = _TEXT, headers: dict[str, str] | None = None) -> None:
        body, extra = text.encode(errors="backslashreplace"), dict(headers or {})
        if len(body) > 4096 and "gzip" in self.headers.get("Accept-Encoding", ""):
            body, extra["Content-Encoding"] = gzip.compress(body, 1), "gzip"
        if status is not HTTPStatus.NOT_MODIFIED:
            extra |= {"Content-Type": kind, "Content-Length": str(len(body))}
        self.send_response(status)
        for name, value in (_COMMON_HEADERS | extra).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)
