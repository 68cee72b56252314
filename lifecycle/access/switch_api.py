"""JSON-RPC over HTTPS to switches: Arista's eAPI and Cisco's NX-API."""

import base64
import contextlib
import socket
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from lifecycle.access.redfish.channel import Answer, Channel
from lifecycle.access.redfish.errors import SilentBmcError
from lifecycle.access.redfish.sockets import Sockets
from lifecycle.access.transport import Transport
from lifecycle.errors import TargetError
from lifecycle.names import fold
from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.references import References
from lifecycle.site.site import Site

REFUSAL_SECONDS = 3600.0
_MOST_REFUSALS = 3


@dataclass
class _Login:
    """What is known of one user and password. Switches often share an AAA server, which locks the account out."""

    is_accepted: bool = False
    refused_at: dict[str, float] = field(default_factory=dict)
    turn: threading.Lock = field(default_factory=threading.Lock)

    def check(self, switch: str) -> None:
        recent = [name for name, when in self.refused_at.copy().items() if time.monotonic() - when < REFUSAL_SECONDS]
        if switch in recent:
            raise TargetError("the login was refused; check `user` and `password` under `api`")
        if len(recent) >= _MOST_REFUSALS and not self.is_accepted:
            raise TargetError(f"the login was refused by {fold(recent)}, so it is not tried here")

    @contextlib.contextmanager
    def attempt(self, switch: str, patience: float) -> Iterator[None]:
        """One at a time until a switch accepts it. One that hangs holds the others up for `patience` at most."""
        has_turn = not self.is_accepted and self.turn.acquire(timeout=patience)
        if has_turn and self.is_accepted:
            self.turn.release()
            has_turn = False
        try:
            self.check(switch)
            yield
        finally:
            if has_turn:
                self.turn.release()


class SwitchApis:
    def __init__(self, site: Site, transport: Transport, references: References) -> None:
        self._site = site
        self._transport = transport
        self._references = references
        self._sockets = Sockets(site, transport)
        self._logins: dict[str, _Login] = {}
        self.timeout = 6 * transport.pool.timeout
        """For an answer, in seconds."""

    def post(self, switch: str, path: str, request: Any, timeout: float) -> Any:
        """The JSON that the switch answers, which may tell of an error. The request is never sent twice."""
        if self._transport.far and switch in self._transport.zone_of:
            return self._transport.far.post(switch, path, request, timeout)
        # Within one scan, a silent switch is waited for once.
        given_up = {} if self._transport.pool.given_up is None else self._transport.pool.given_up
        try:
            if ("api", switch) in given_up:
                raise TargetError(given_up["api", switch])
            answer = self._send(switch, path, request, timeout)
        except TargetError as error:
            if isinstance(error, SilentBmcError):
                given_up["api", switch] = str(error)
            raise TargetError(f"API: {error}") from None
        # NX-API gives a refused command the status 500.
        if not isinstance(content := answer.json(), dict | list):
            raise TargetError(f"API: {path} answers HTTP {answer.status} and no JSON; see that the API is enabled")
        return content

    def redact(self, message: str) -> str:
        return self._references.redact(message)

    def _send(self, switch: str, path: str, request: Any, timeout: float) -> Answer:
        self._transport.lease.wait()
        credentials = self._credentials(switch)
        login = self._logins.setdefault(credentials, _Login())
        login.check(switch)
        route = self._transport.endpoints.route_to_service(switch)
        host = f"[{route.host}]" if ":" in route.host else route.host
        headers = {"Authorization": f"Basic {credentials}", "Content-Type": "application/json-rpc"}
        stream: socket.socket = self._sockets.open(switch)
        with (
            stream,
            contextlib.closing(Channel(f"{host}:{route.port}", lambda: stream)) as channel,
            login.attempt(switch, self._transport.pool.timeout),
        ):
            answer = channel.send("POST", path, headers, request, timeout)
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
