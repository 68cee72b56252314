import contextlib
import gzip
import logging
import socket
import threading

import pytest

from lifecycle.host import http
from tests.access.https import ApiServer

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}"
CLOSE, DRIP = object(), object()


@contextlib.contextmanager
def serving(*answers):
    """Yields a server's port and the requests that it gets. Each request gets the next of `answers`, which are bytes.

    A list holds the bytes and what follows them: CLOSE closes the connection, and DRIP sends spaces without an end.
    """
    waiting, requests, stopped = list(answers), [], threading.Event()

    def serve(connection):
        with connection, contextlib.suppress(OSError):
            while request := connection.recv(65536):
                if b" HTTP/1.1\r\n" not in request:  # The body of a request that has been answered.
                    continue
                requests.append(request)
                answer = waiting.pop(0)
                data, then = answer if isinstance(answer, list) else (answer, None)
                connection.sendall(data)
                while then is DRIP and not stopped.wait(0.02):
                    connection.sendall(b" ")
                if then is CLOSE:
                    return

    def accept():
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=serve, args=(listener.accept()[0],), daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        try:
            yield listener.getsockname()[1], requests
        finally:
            stopped.set()
            listener.shutdown(socket.SHUT_RDWR)


def socket_client(port):
    return contextlib.closing(http.SocketClient("bmc", lambda: socket.create_connection(("127.0.0.1", port)), "bmc"))


def get_by_url(port, timeout=30, **options):
    return http.request("GET", f"http://127.0.0.1:{port}/a", timeout=timeout, **options)


def get_by_socket(port, timeout=30, headers=None, **options):
    with socket_client(port) as client:
        return client.request("GET", "/a", timeout=timeout, headers=headers or {}, **options)


both_ways = pytest.mark.parametrize("get", [get_by_url, get_by_socket])


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


@both_ways
@pytest.mark.parametrize(
    "start", [b"HTTP/1.1 200 OK\r\nServer:", b"HTTP/1.1 200 OK\r\nContent-Length: 99999\r\n\r\n"], ids=["head", "body"]
)
def test_an_answer_that_drips_runs_into_the_timeout(get, start):
    with serving([start, DRIP]) as (port, _), pytest.raises(http.HttpTimeoutError, match=r"within 0\.2 s"):
        get(port, timeout=0.2)


@both_ways
def test_the_size_limit_counts_what_is_unpacked(get):
    packed = gzip.compress(b"x" * 50_000)
    answer = b"HTTP/1.1 200 OK\r\ncontent-encoding: gzip\r\nContent-Length: %d\r\n\r\n%s" % (len(packed), packed)
    with serving(answer, answer) as (port, _):
        assert get(port, max_bytes=50_000).body == b"x" * 50_000
        with pytest.raises(http.AnswerTooLargeError):
            get(port, max_bytes=49_999)


@both_ways
@pytest.mark.parametrize("start", [b"", OK[:-1], b"SSH-2.0-OpenSSH\r\n\r\n"], ids=["none", "half", "not HTTP"])
def test_an_incomplete_answer_is_an_error_and_is_not_asked_for_again(get, start):
    with (
        serving([start, CLOSE], OK) as (port, requests),
        pytest.raises((http.ConnectionLostError, http.BadAnswerError)),
    ):
        get(port)
    assert len(requests) == 1


@both_ways
def test_the_log_has_the_request_and_status_and_no_header_or_body(get, caplog):
    caplog.set_level(logging.DEBUG)
    with serving(b"HTTP/1.1 404 Not Found\r\nX-Token: hush\r\nContent-Length: 4\r\n\r\nhush") as (port, _):
        assert get(port, headers={"Authorization": "hush"}, json={"a": "hush"}).headers["x-token"] == "hush"
        with pytest.raises(http.InvalidRequestError):
            get(port, headers={"Authorization": "hush\nhush"})
    assert "GET /a -> HTTP 404, 4 bytes" in caplog.text
    assert "hush" not in caplog.text


def test_a_secret_url_and_a_login_in_a_url_are_not_logged(caplog):
    caplog.set_level(logging.DEBUG)
    with serving(OK, OK) as (port, _):
        http.request("POST", f"http://127.0.0.1:{port}/hush?key=hush", timeout=30, log_as="the webhook")
        http.request("GET", f"http://user:hush@127.0.0.1:{port}/a", timeout=30, log_answer=lambda answer: answer.text)
    assert "the webhook: POST -> HTTP 200" in caplog.text
    assert "received {}" in caplog.text
    assert "hush" not in caplog.text


def test_a_certificate_must_pass_the_given_authority(tmp_path):
    with ApiServer(tmp_path, None) as server:
        url = f"https://127.0.0.1:{server.server_port}/"
        with pytest.raises(http.TlsError, match="certificate verify failed"):
            http.request("POST", url, timeout=30, json={})
        with pytest.raises(http.InvalidRequestError, match="cannot use the CA file"):
            http.request("POST", url, timeout=30, json={}, ca=tmp_path / "ca.pem")
        assert server.logins == []
        (tmp_path / "ca.pem").write_bytes(server.certificate)
        assert http.request("POST", url, timeout=30, json={}, ca=tmp_path / "ca.pem").status == 401


@pytest.mark.parametrize("first", [[OK, CLOSE], b"HTTP/1.1 204 No Content\r\n\r\n{}"], ids=["closed", "stray bytes"])
def test_a_kept_connection_that_is_spoilt_does_not_fail_the_next_read(first):
    with serving(first, OK, OK) as (port, _), socket_client(port) as client:
        client.request("GET", "/a", timeout=30, headers={})
        assert client.request("GET", "/b", timeout=30, headers={}).json() == {}


def test_a_write_is_sent_once_also_after_a_kept_connection():
    with serving(OK, [b"", CLOSE], OK) as (port, requests), socket_client(port) as client:
        client.request("GET", "/a", timeout=30, headers={})
        with pytest.raises(http.ConnectionLostError):
            client.request("POST", "/reset", timeout=30, headers={})
    assert [request.split()[0] for request in requests] == [b"GET", b"POST"]
