"""Sends HTTP requests, with a deadline, a limit on the answer's size, a plain cause for each failure, and a log line.

Headers are never logged, and a body only as far as the caller says that it is safe. No error quotes a URL or a header.
"""

import contextlib
import logging
import os
import ssl
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, wait
from dataclasses import dataclass
from json import loads
from pathlib import Path
from typing import Any

import httpx2

from lifecycle.errors import LifecycleError
from lifecycle.log import logged

log = logging.getLogger(__name__)
# Below this level they log whole URLs and the headers of answers, and both can hold tokens.
logging.getLogger("httpx2").setLevel(logging.WARNING)
logging.getLogger("httpcore2").setLevel(logging.WARNING)

MAX_BYTES = 256 * 2**20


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
        with (
            _plain_errors(timeout),
            _new_client(ca, timeout) as client,
            client.stream(
                method, address, headers=headers, json=json, data=form, follow_redirects=follow_redirects
            ) as answer,
        ):
            body = b"" if max_bytes is None else _read_body(answer.iter_bytes(), max_bytes, deadline)
            return Response(answer.status_code, answer.headers, body)

    if log_as:
        target, line = log_as, method
    else:
        target, line = f"{address.scheme}://{address.netloc.decode()}", f"{method} {address.raw_path.decode()}"
    return _send_logged(target, line, lambda: _call_within(timeout, send), log_body, log_answer)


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
    target: str, line: str, send: Callable[[], Response], log_body: str, log_answer: Callable[[Response], str] | None
) -> Response:
    with logged(log, target, line) as exchange:
        exchange.detail = log_body and f"sent {log_body}"
        response = send()
        exchange.result = f"HTTP {response.status}, {len(response.body)} bytes"
        if log_answer and log.isEnabledFor(logging.DEBUG) and (answer := log_answer(response)):
            exchange.detail += f"{'; ' if log_body else ''}received {answer}"
        return response


def _read_body(chunks: Iterable[bytes], max_bytes: int, deadline: float) -> bytes:
    body = bytearray()
    for chunk in chunks:
        body += chunk
        if time.monotonic() > deadline:
            raise TimeoutError
        if len(body) > max_bytes:
            raise AnswerTooLargeError(f"the answer is larger than {max_bytes / 2**20:g} MiB")
    return bytes(body)


@contextlib.contextmanager
def _plain_errors(timeout: float) -> Iterator[None]:
    """Turns httpx2's errors, which can quote a URL or a header, into ours."""
    try:
        yield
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
    except (httpx2.InvalidURL, httpx2.UnsupportedProtocol, httpx2.LocalProtocolError, ValueError):
        raise InvalidRequestError("the URL or a header is not valid") from None


def _innermost(error: BaseException) -> BaseException:
    """Returns the operating system's error behind a library's, if there is one."""
    while not isinstance(error, OSError) and (inner := error.__cause__ or error.__context__):
        error = inner
    return error


def _cause(error: BaseException) -> str:
    error = _innermost(error)
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
