"""Sends JSON-RPC over HTTPS to switches: Arista's eAPI and Cisco's NX-API."""

import base64
import contextlib
import logging
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from lifecycle.access.errors import UnresponsiveError
from lifecycle.access.sockets import Sockets
from lifecycle.access.transport import Transport
from lifecycle.errors import TargetError
from lifecycle.host import http
from lifecycle.names import fold
from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.references import References
from lifecycle.site.site import Site
from lifecycle.units import MIB

REFUSAL_SECONDS = 3600.0
_MAX_REFUSALS = 3
_MAX_ANSWER = 16 * MIB
# The drivers log each command and its reply, and a line for every connection and request would bury those.
_SUCCESS_LEVEL = logging.DEBUG


@dataclass
class _Login:
    """What is known of one user and password. Switches often share an AAA server, which locks the account out."""

    is_accepted: bool = False
    refused_at: dict[str, float] = field(default_factory=dict)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def check(self, switch: str) -> None:
        """Raises TargetError if the login must not be sent to this switch."""
        recent = [name for name, when in self.refused_at.copy().items() if time.monotonic() - when < REFUSAL_SECONDS]
        if switch in recent:
            raise TargetError("the login was refused; check `user` and `password` under `api`")
        if len(recent) >= _MAX_REFUSALS and not self.is_accepted:
            raise TargetError(f"the login was refused by {fold(recent)}, so it is not tried here")

    @contextlib.contextmanager
    def attempt(self, switch: str, timeout: float) -> Iterator[None]:
        """Admits one request at a time until a switch accepts the login. None waits longer than `timeout` for that."""
        has_lock = not self.is_accepted and self.lock.acquire(timeout=timeout)
        if has_lock and self.is_accepted:
            self.lock.release()
            has_lock = False
        try:
            self.check(switch)
            yield
        finally:
            if has_lock:
                self.lock.release()


class SwitchApis:
    """The HTTPS APIs of the site's switches. Each request has a connection of its own."""

    def __init__(self, site: Site, transport: Transport, references: References) -> None:
        self._site = site
        self._transport = transport
        self._references = references
        self._sockets = Sockets(site, transport, _SUCCESS_LEVEL, resume_tls=True)
        self._logins: dict[str, _Login] = {}
        self.timeout = 6 * transport.pool.timeout
        """The usual time to wait for an answer, in seconds."""
        self.with_supported_version: set[str] = set()
        """The switches whose software a driver has checked, and accepted."""

    def post(self, switch: str, path: str, request: Any, timeout: float) -> Any:
        """Returns the switch's JSON answer, which may report an error. Raises TargetError if there is none.

        The request is never sent twice. Neither body is logged, since both can hold a config's secrets.
        """
        if self._transport.workers and switch in self._transport.zone_of:
            with self._transport.logged(switch, f"POST {path}") as exchange:
                exchange.level = _SUCCESS_LEVEL
                return self._transport.workers.post(switch, path, request, timeout)
        try:
            with self._transport.pool.one_try_per_scan(("api", switch), UnresponsiveError):
                answer = self._send(switch, path, request, timeout)
        except TargetError as error:
            raise TargetError(f"API: {error}") from None
        # The status is not checked, because NX-API gives a refused command the status 500.
        if not isinstance(content := answer.json(), dict | list):
            raise TargetError(f"API: {path} answers HTTP {answer.status} and no JSON; check that the API is enabled")
        return content

    def redact(self, message: str) -> str:
        """Returns the message without the values of the site's secret references."""
        return self._references.redact(message)

    def _send(self, switch: str, path: str, request: Any, timeout: float) -> http.Response:
        self._transport.lease.wait()
        credentials = self._credentials(switch)
        login = self._logins.setdefault(credentials, _Login())
        login.check(switch)
        address = self._transport.endpoints.route_to_service(switch).address
        headers = {
            "Authorization": f"Basic {credentials}",
            "Accept": "application/json",
            "Content-Type": "application/json-rpc",
        }
        # It connects before it waits for the login's lock, so that switches which are down hold up no others.
        with self._sockets.open(switch) as stream, login.attempt(switch, self._transport.pool.timeout):
            client = http.SocketClient(address, lambda: stream, log_as=switch, success_level=_SUCCESS_LEVEL)
            try:
                answer = client.request(
                    "POST", path, timeout=timeout, headers=headers, json=request, max_bytes=_MAX_ANSWER
                )
            except (http.HttpTimeoutError, http.ConnectionLostError) as error:
                raise UnresponsiveError(str(error)) from None
            except http.HttpError as error:
                raise TargetError(f"{path}: {error}") from None
            finally:
                client.close()
            if answer.status == 401:
                login.refused_at[switch] = time.monotonic()
                login.check(switch)
            login.is_accepted |= answer.ok
        return answer

    def _credentials(self, switch: str) -> str:
        api = self._site.switches[switch].api
        if api is None:
            raise TargetError("site.yaml gives it no `api`")
        try:
            password = self._references.text(api.password)
        except ProblemError as error:
            raise TargetError(f"no password: {error.cause}") from None
        return base64.b64encode(f"{api.user}:{password}".encode()).decode()
