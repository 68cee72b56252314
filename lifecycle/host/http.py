"""Sends HTTP requests, with a timeout, a limit on the answer's size, a plain cause for each failure, and a log line.

`request` sends a single request, `Client` sends many to one server, and `SocketClient` sends them over a socket that
the caller opens. Headers are never logged, and a body only as far as the caller says that it is safe. No error quotes
a URL or a header.
"""

import contextlib
import logging
import math
import os
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, wait
from dataclasses import dataclass
from json import dumps, loads
from pathlib import Path
from typing import Any

import httpcore2
import httpx2

from lifecycle.errors import LifecycleError
from lifecycle.log import logged
from lifecycle.units import MIB

log = logging.getLogger(__name__)
# Below this level they log whole URLs and the headers of answers, and both can hold tokens.
logging.getLogger("httpx2").setLevel(logging.WARNING)
logging.getLogger("httpcore2").setLevel(logging.WARNING)

MAX_BYTES = 256 * MIB
_INVALID_REQUEST = "the URL or a header is not valid"


class HttpError(LifecycleError):
    """A request got no usable answer. An answer with an error status is a `Response`, and not an error."""


class InvalidRequestError(HttpError):
    """The request was not sent, because its URL, a header, the CA file or the proxy cannot be used."""


class ConnectError(HttpError):
    """No connection could be opened, so nothing was sent."""


class TlsError(ConnectError):
    """The TLS handshake failed, or the server's certificate is not trusted."""


class HttpTimeoutError(HttpError):
    """The answer was not complete in time. The server may have carried out the request."""

    def __init__(self, seconds: float) -> None:
        super().__init__(f"no answer within {seconds:g} s")


class ConnectionLostError(HttpError):
    """The connection ended before the answer was complete. The server may have carried out the request."""


class BadAnswerError(HttpError):
    """The answer is not proper HTTP."""


class AnswerTooLargeError(HttpError):
    """The answer is larger than the caller allows."""


@dataclass(frozen=True)
class Response:
    """A complete answer. Headers that came from a server are found in any case of their name."""

    status: int
    headers: Mapping[str, str]
    body: bytes

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def text(self) -> str:
        return self.body.decode("utf-8-sig", errors="replace")

    def json(self) -> Any:
        """Returns the parsed body, or None if it is not JSON.

        Control characters and broken UTF-8 are accepted, because BMCs pass them on from a part's EEPROM.
        """
        try:
            return loads(self.text, strict=False)
        except (ValueError, RecursionError):
            return None


def request(
    method: str,
    url: str,
    *,
    timeout: float,
    headers: Mapping[str, str] | None = None,
    query: Mapping[str, Any] | None = None,
    json: Any = None,
    form: Mapping[str, str] | None = None,
    ca: Path | None = None,
    follow_redirects: bool = False,
    max_bytes: int | None = MAX_BYTES,
    log_as: str | None = None,
    log_body: str = "",
    log_answer: Callable[[Response], str] | None = None,
) -> Response:
    """Sends one request on a connection of its own, through the environment's proxy if it names one.

    `timeout` covers everything, from the name lookup to the last byte. With `max_bytes=None` the answer's body is not
    read. `ca` replaces the system's certificate authorities. Raises HttpError.

    If the URL is a secret, as a webhook's is, give `log_as`: the log shows that name and no part of the URL.
    `log_body` is what the log may show of the request's body, and `log_answer` returns the same for the answer.
    """
    with _plain_errors(timeout):
        address = httpx2.URL(url).copy_merge_params(query) if query else httpx2.URL(url)

    def send() -> Response:
        deadline = time.monotonic() + timeout
        with _plain_errors(timeout), _new_client(ca, timeout) as client:
            try:
                prepared = client.build_request(method, address, headers=headers, json=json, data=form)
            except ValueError:
                raise InvalidRequestError(_INVALID_REQUEST) from None
            with contextlib.closing(client.send(prepared, stream=True, follow_redirects=follow_redirects)) as answer:
                body = b"" if max_bytes is None else _read_body(answer.iter_bytes(), max_bytes, deadline)
                return Response(answer.status_code, answer.headers, body)

    if log_as:
        target, line = log_as, method
    else:
        target, line = f"{address.scheme}://{address.netloc.decode()}", f"{method} {address.raw_path.decode()}"
    return _send_logged(target, line, lambda: _call_within(timeout, send), log_body, log_answer)


class Client:
    """Sends requests through an httpx2 client that the caller has set up with a server's URL and login.

    It keeps its connections until `close`, and may be used from any thread.
    """

    def __init__(self, client: httpx2.Client, log_as: str) -> None:
        self._client, self._name = client, log_as
        self._timeout = client.timeout.read or math.inf
        self._connect_timeout = client.timeout.connect

    def request(
        self,
        method: str,
        path: str,
        *,
        headers: Mapping[str, str] | None = None,
        query: Mapping[str, str] | None = None,
        content: bytes | None = None,
        log_answer: Callable[[Response], str] | None = None,
    ) -> Response:
        """Raises HttpError, or whatever the client's login raises. Only silence counts towards the timeout."""
        with _plain_errors(self._timeout):
            prepared = self._client.build_request(method, path, headers=headers, params=query, content=content)

        def send() -> Response:
            with (
                _plain_errors(self._timeout, self._connect_timeout),
                contextlib.closing(self._client.send(prepared, stream=True)) as answer,
            ):
                return Response(answer.status_code, answer.headers, _read_body(answer.iter_bytes(), MAX_BYTES))

        return _send_logged(self._name, f"{method} {prepared.url.raw_path.decode()}", send, "", log_answer)

    def close(self) -> None:
        self._client.close()


class SocketClient:
    """Sends requests, one at a time, over sockets that `open_socket` has connected and verified.

    httpx2 takes no open socket, so this uses its connection layer, httpcore2. No proxy, cookie or redirect applies.
    The socket is kept until `close`, because a TLS handshake costs a BMC more than a request does.
    """

    def __init__(
        self, host: str, open_socket: Callable[[], socket.socket], log_as: str, success_level: int = logging.INFO
    ) -> None:
        """A request that succeeds is logged at `success_level`, and any other at INFO."""
        self._host, self._open_socket, self._name = host, open_socket, log_as
        self._success_level = success_level
        self._connection: _SocketConnection | None = None

    def request(
        self,
        method: str,
        path: str,
        *,
        timeout: float,
        headers: Mapping[str, str],
        json: Any = None,
        max_bytes: int = MAX_BYTES,
        log_path: str | None = None,
        log_body: str = "",
        log_answer: Callable[[Response], str] | None = None,
    ) -> Response:
        """Raises HttpError, or whatever `open_socket` raises. `timeout` covers the whole exchange on the open socket.

        `log_path` stands for a secret path in the log. The other arguments are those of the function `request`.
        """
        content = b"" if json is None else dumps(json).encode()
        sent = {"Host": self._host, "User-Agent": "lifecycle", "Accept-Encoding": "identity"}
        if content:
            sent["Content-Type"] = "application/json"
        if content or method in ("POST", "PUT", "PATCH"):
            sent["Content-Length"] = str(len(content))
        sent.update(headers)

        def send_once() -> Response:
            if self._connection is None:
                self._connection = _SocketConnection(self._open_socket())
            try:
                return self._connection.exchange(method, path, sent, content, timeout, max_bytes)
            finally:
                if not self._connection.is_reusable:
                    self.close()

        def send() -> Response:
            # The server may have closed a kept connection, or left stray bytes on it. Only a read can be repeated.
            if self._connection and method == "GET":
                with contextlib.suppress(ConnectionLostError, BadAnswerError):
                    return send_once()
            self.close()
            return send_once()

        return _send_logged(self._name, f"{method} {log_path or path}", send, log_body, log_answer, self._success_level)

    def close(self) -> None:
        """Closes the socket. The next request opens another."""
        if self._connection:
            self._connection.close()
        self._connection = None


class _SocketConnection(httpcore2.NetworkStream):
    """HTTP/1.1 on an open socket. It is httpcore2's stream too, so that all reads and writes share one deadline."""

    # httpcore2 only compares this with each request's. The server's name is in the Host header.
    _ORIGIN = httpcore2.Origin(b"http", b"socket", 80)

    def __init__(self, opened: socket.socket) -> None:
        self._socket = opened
        self._http: httpcore2.HTTP11Connection | None = httpcore2.HTTP11Connection(self._ORIGIN, self)
        self._deadline = 0.0
        self._has_ended = False

    @property
    def is_reusable(self) -> bool:
        return self._http is not None and self._http.is_available()

    def exchange(
        self, method: str, path: str, headers: Mapping[str, str], content: bytes, timeout: float, max_bytes: int
    ) -> Response:
        assert self._http is not None
        self._deadline, origin = time.monotonic() + timeout, self._ORIGIN
        try:
            url = httpcore2.URL(scheme=origin.scheme, host=origin.host, port=origin.port, target=path.encode() or b"/")
            encoded = [(name.encode(), value.encode("latin-1")) for name, value in headers.items()]
            prepared = httpcore2.Request(method, url, headers=encoded, content=content)
            with contextlib.closing(self._http.handle_request(prepared)) as answer:
                received, chunks = httpx2.Headers(answer.headers, encoding="latin-1"), answer.iter_stream()
                if "Content-Encoding" in received:
                    chunks = httpx2.Response(answer.status, headers=received, content=chunks).iter_bytes()
                return Response(answer.status, received, _read_body(chunks, max_bytes))
        except TimeoutError:
            raise HttpTimeoutError(timeout) from None
        except OSError as error:
            raise ConnectionLostError(f"the connection was lost: {_cause(error)}") from None
        except (httpcore2.RemoteProtocolError, httpx2.DecodingError):
            if self._has_ended:
                raise ConnectionLostError("the connection was lost: it was closed before the answer's end") from None
            raise BadAnswerError("the answer is not proper HTTP") from None
        except (httpcore2.LocalProtocolError, UnicodeError):
            raise InvalidRequestError(_INVALID_REQUEST) from None

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        self._limit_to_deadline()
        data = self._socket.recv(max_bytes)
        self._has_ended = not data
        return data

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        if buffer:
            self._limit_to_deadline()
            self._socket.sendall(buffer)

    def close(self) -> None:
        self._http = None  # It refers back to this object, and a scan should leave no cycles to collect.
        self._socket.close()

    def _limit_to_deadline(self) -> None:
        if (seconds := self._deadline - time.monotonic()) <= 0:
            raise TimeoutError
        self._socket.settimeout(seconds)


def _new_client(ca: Path | None, timeout: float) -> httpx2.Client:
    # httpx2 itself reads only SSL_CERT_FILE and SSL_CERT_DIR, and many sites set one of these two.
    authorities = ca or os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE")
    try:
        if not authorities:
            context = httpx2.create_ssl_context()
        elif os.path.isdir(authorities):
            context = ssl.create_default_context(capath=authorities)
        else:
            context = ssl.create_default_context(cafile=authorities)
    except OSError as error:
        raise InvalidRequestError(
            f"cannot use the CA file {authorities or 'in SSL_CERT_FILE'}: {_cause(error)}"
        ) from None
    try:
        return httpx2.Client(verify=context, timeout=timeout)
    except (ImportError, ValueError, httpx2.InvalidURL):
        raise InvalidRequestError("the environment's proxy is not supported; use an HTTP or HTTPS proxy") from None


def _call_within(timeout: float, send: Callable[[], Response]) -> Response:
    """Runs `send` in a thread, because httpx2's timeouts apply to each read, and not at all to a name lookup."""
    outcome: Future[Response] = Future()

    def run() -> None:
        try:
            outcome.set_result(send())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="http", daemon=True).start()
    if not wait([outcome], timeout).done:
        raise HttpTimeoutError(timeout)
    return outcome.result()


def _send_logged(
    target: str,
    line: str,
    send: Callable[[], Response],
    log_body: str,
    log_answer: Callable[[Response], str] | None,
    success_level: int = logging.INFO,
) -> Response:
    with logged(log, target, line) as exchange:
        exchange.detail = log_body and f"sent {log_body}"
        response = send()
        exchange.result = f"HTTP {response.status}, {len(response.body)} bytes"
        exchange.level = success_level if response.ok else logging.INFO
        if log_answer and log.isEnabledFor(logging.DEBUG) and (answer := log_answer(response)):
            exchange.detail += f"{'; ' if log_body else ''}received {answer}"
        return response


def _read_body(chunks: Iterable[bytes], max_bytes: int, deadline: float = math.inf) -> bytes:
    body = bytearray()
    for chunk in chunks:
        body += chunk
        if time.monotonic() > deadline:
            raise TimeoutError
        if len(body) > max_bytes:
            raise AnswerTooLargeError(f"the answer is larger than {max_bytes / MIB:g} MiB")
    return bytes(body)


@contextlib.contextmanager
def _plain_errors(timeout: float, connect_timeout: float | None = None) -> Iterator[None]:
    """Turns httpx2's errors, which can quote a URL or a header, into ours."""
    try:
        yield
    except httpx2.ConnectTimeout:
        raise HttpTimeoutError(connect_timeout or timeout) from None
    except (httpx2.TimeoutException, TimeoutError):
        raise HttpTimeoutError(timeout) from None
    except (httpx2.ConnectError, httpx2.ProxyError) as error:
        error_type = TlsError if isinstance(_innermost(error), ssl.SSLError) else ConnectError
        raise error_type(_cause(error)) from None
    except httpx2.NetworkError as error:
        raise ConnectionLostError(f"the connection was lost: {_cause(error)}") from None
    except (httpx2.RemoteProtocolError, httpx2.DecodingError):
        raise BadAnswerError("the answer is cut off, or is not proper HTTP") from None
    except httpx2.TooManyRedirects:
        raise BadAnswerError("its redirects lead in a circle") from None
    except (httpx2.InvalidURL, httpx2.UnsupportedProtocol, httpx2.LocalProtocolError, UnicodeError):
        raise InvalidRequestError(_INVALID_REQUEST) from None


def _innermost(error: BaseException) -> BaseException:
    """Returns the operating system's error behind a library's, if there is one."""
    while not isinstance(error, OSError) and (inner := error.__cause__ or error.__context__):
        error = inner
    return error


def _cause(error: BaseException) -> str:
    error = _innermost(error)
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
