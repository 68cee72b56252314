"""Serves images to BMCs and nodes, for as long as they are being written."""

import contextlib
import logging
import os
import re
import secrets
import socket
import socketserver
import threading
from collections.abc import Collection, Iterator
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any

from lifecycle.errors import TargetError

log = logging.getLogger(__name__)


def _family(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def why_cannot_listen(address: str) -> str | None:
    try:
        with socket.socket(_family(address)) as trial:
            trial.bind((address, 0))
    except OSError:
        return f"`serve` names {address}, which is not an address of this machine"
    return None


@contextlib.contextmanager
def serving(address: str, port: int, files: Collection[Path]) -> Iterator[dict[Path, str]]:
    """Serves the files, and yields the URL of each. The URLs cannot be guessed, since the deploy image holds a key."""
    # BMCs are particular about the characters in a URL, and some want it to end in .iso.
    paths = {file: f"/{secrets.token_hex(12)}/{re.sub(r'[^A-Za-z0-9.-]', '_', file.name)}" for file in files}
    try:
        server = _Server(address, port, {path: file for file, path in paths.items()})
    except OSError as error:
        raise TargetError(f"images cannot be served on {address}, port {port}: {error.strerror}") from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.1,), name="images", daemon=True).start()
        host = f"[{address}]" if ":" in address else address
        try:
            yield {file: f"http://{host}:{server.socket.getsockname()[1]}{path}" for file, path in paths.items()}
        finally:
            server.files.clear()  # Connections that are kept open must get nothing more.
            server.shutdown()


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 256

    def __init__(self, address: str, port: int, files: dict[str, Path]) -> None:
        self.address_family, self.files = _family(address), files
        super().__init__((address, port), _Handler)

    def finish_request(self, request: Any, client_address: Any) -> None:
        with contextlib.suppress(OSError):  # A client that was cut off asks again.
            super().finish_request(request, client_address)


def requested_range(header: str | None, size: int) -> range | None:
    """Returns the bytes that a Range header asks for. None means all, also for several ranges or a malformed one."""
    found = re.fullmatch(r"bytes=(\d{0,20})-(\d{0,20})", (header or "").strip(), re.ASCII | re.IGNORECASE)
    if not found or not any(found.groups()):
        return None
    first, last = (int(number) if number else None for number in found.groups())
    if first is None:
        return range(max(0, size - (last or 0)), size)
    if last is None:
        return range(first, size)
    return range(first, min(last + 1, size)) if last >= first else None


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    # A BMC reads a virtual CD in thousands of small ranges, over one connection.
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = 600

    _logged_path: str | None = None

    def log_message(self, format: str, *args: Any) -> None:
        """Logs nothing, since the standard message has the secret URL."""

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        """Logs only the first request for each file on a connection."""
        if (path := getattr(self, "path", "")) != self._logged_path:
            self._logged_path, file = path, self.server.files.get(path)
            name = file.name if file else "an unknown path"
            log.debug("%s: asks the image server for %s -> HTTP %s", self.client_address[0], name, code)

    def do_GET(self) -> None:
        file = self.server.files.get(self.path)
        if file is None:
            return self._send_headers(HTTPStatus.NOT_FOUND, 0, {})
        with file.open("rb") as stream:
            size = os.fstat(stream.fileno()).st_size
            span = requested_range(self.headers.get("Range"), size)
            if span is None:
                span = range(size)
                self._send_headers(HTTPStatus.OK, size, {})
            elif span:
                content_range = f"bytes {span[0]}-{span[-1]}/{size}"
                self._send_headers(HTTPStatus.PARTIAL_CONTENT, len(span), {"Content-Range": content_range})
            else:
                self._send_headers(HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE, 0, {"Content-Range": f"bytes */{size}"})
            if span and self.command == "GET" and self.connection.sendfile(stream, span[0], len(span)) < len(span):
                self.close_connection = True
        return None

    do_HEAD = do_GET

    def _send_headers(self, status: HTTPStatus, length: int, headers: dict[str, str]) -> None:
        self.send_response(status)
        always = {"Content-Type": "application/octet-stream", "Accept-Ranges": "bytes", "Content-Length": str(length)}
        for name, value in (always | headers).items():
            self.send_header(name, value)
        if self.close_connection:
            self.send_header("Connection", "close")
        self.end_headers()
