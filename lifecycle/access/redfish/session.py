"""One login to one BMC, shared by all threads. They take turns, so that the BMC gets one request at a time."""

import base64
import contextlib
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from lifecycle.access.errors import COMMAND_IS_ENDING, UnresponsiveError
from lifecycle.access.redfish.channel import Answer, Channel
from lifecycle.access.redfish.documents import Resource, at, path_of
from lifecycle.errors import TargetError
from lifecycle.host.waiting import poll

ROOT = "/redfish/v1/"
REQUEST_SECONDS = 60.0
LOGOUT_SECONDS = 5.0
PAUSES = (0.5, 2.0)
LONGEST_PAUSE = 10.0
_BUSY = (429, 500, 502, 503, 504)
_REDIRECTS = (301, 302, 307, 308)
# Only these say that a write was not carried out.
_REDIRECTS_FOR_WRITES = (307, 308)
_MAX_REDIRECTS = 3
# Some BMCs refuse a password with 400 and not 401.
_ABOUT_THE_LOGIN = re.compile(r"unauthori[sz]ed|credential|password|authenticat", re.IGNORECASE)
_ABOUT_SESSIONS = re.compile(
    r"basic auth\w* (is )?required|requires basic auth|session[\w ]{0,30}(disabled|not (enabled|supported|allowed))",
    re.IGNORECASE,
)


def _refuses_login(answer: Answer) -> bool:
    return answer.status == 401 or (answer.status in (400, 403) and bool(_ABOUT_THE_LOGIN.search(answer.complaint)))


class Session:
    """Logs in when it is first needed, and never sends a password that the BMC has refused."""

    def __init__(
        self, new_channel: Callable[[], Channel], user: str, password: str, first_timeout: float, *, is_basic: bool
    ) -> None:
        self.password = password
        self.refused_at: float | None = None
        """When the BMC refused the login, if it has."""
        self.is_unresponsive = False
        """Whether the latest request got no answer."""
        self.host_path: str | None = None
        self.supports_expand = True
        """False once the BMC has refused the `$expand` that it advertises."""
        self._user = user
        self._is_basic = is_basic
        self._has_been_accepted = False
        self._refusal_advice = ""
        self._first_timeout = first_timeout
        self._new_channel = new_channel
        self._channel = new_channel()
        self._lock = threading.RLock()
        self._ended = threading.Event()
        self._service: Resource | None = None
        self._credentials: dict[str, str] = {}
        self._session_path: str | None = None
        self._is_logging_in = False
        self._unanswered_at, self._unanswered_reason = 0.0, ""

    @property
    def needs_logout(self) -> bool:
        return self._session_path is not None or self._is_logging_in

    def service(self) -> Resource:
        """Returns the service root, which is read once."""
        if self._service is not None:
            return self._service
        with self._exclusive():
            if self._service is None:
                answer = self._send_with_retries("GET", ROOT, {}, None, self._first_timeout)
                if answer.status == 401:
                    self._log_in("/redfish/v1/SessionService/Sessions")
                    answer = self.request("GET", ROOT)
                if not answer.ok or not isinstance(service := answer.json(), dict):
                    reason = "it is not a Redfish resource" if answer.ok else answer.complaint
                    raise TargetError(f"cannot read {ROOT}: {reason}")
                self._service = service
            return self._service

    def request(
        self, method: str, link: str, body: Any = None, headers: Mapping[str, str] | None = None, *, retry: bool = True
    ) -> Answer:
        """Returns the answer, whatever its status. Raises TargetError if the login is refused."""

        def send() -> Answer:
            sent = {**(headers or {}), **self._credentials}
            return (self._send_with_retries if retry else self._send)(method, link, sent, body, REQUEST_SECONDS)

        with self._exclusive():
            if not self._credentials:
                self._log_in(self._sessions_path())
            answer = send()
            if answer.status == 401 and "X-Auth-Token" in self._credentials:
                self._log_out(self._channel)
                self._log_in(self._sessions_path())
                answer = send()
            if answer.status == 401 and "X-Auth-Token" in self._credentials:
                # The BMC has just accepted the password, so this try cannot count towards a lock-out.
                self._log_out(self._channel)
                self._is_basic = True
                self._log_in(None)
                answer = send()
            is_denied = answer.status == 403 or _refuses_login(answer)
            if answer.status == 401 or (is_denied and not self._has_been_accepted):
                self.refused_at = time.monotonic()
                self._check_usable()
            self._has_been_accepted |= answer.ok
            return answer

    def close_connection(self) -> None:
        """Closes the socket and keeps the login."""
        with self._lock:
            self._channel.close()

    def end(self) -> None:
        """Makes every further request fail, so that work which still holds this session cannot log in again."""
        self._ended.set()

    def log_out(self) -> None:
        """Deletes the session on the BMC, over a connection of its own, since a request may hang on the other."""
        has_lock = self._lock.acquire(timeout=LOGOUT_SECONDS)
        try:
            with contextlib.closing(self._new_channel()) as channel:
                self._log_out(channel)
        finally:
            if has_lock:
                self._lock.release()

    @contextlib.contextmanager
    def _exclusive(self) -> Iterator[None]:
        """Waits for the requests ahead. If one of them gets no answer, this one fails without another timeout."""
        queued_at = time.monotonic()
        with self._lock:
            self._check_usable()
            if self._unanswered_at > queued_at:
                raise UnresponsiveError(self._unanswered_reason)
            yield

    def _check_usable(self) -> None:
        if self._ended.is_set():
            raise TargetError(COMMAND_IS_ENDING)
        if self.refused_at is not None:
            raise TargetError(f"the login was refused{self._refusal_advice}")

    def _sessions_path(self) -> str | None:
        service = self._service or {}
        parent = path_of(service.get("SessionService"))
        return path_of(at(service, "Links", "Sessions")) or (f"{parent.rstrip('/')}/Sessions" if parent else None)

    def _log_in(self, sessions_path: str | None) -> None:
        """Opens a session. A BMC that has no sessions, or none left, gets the password with every request."""
        if sessions_path and not self._is_basic:
            self._is_logging_in = True
            try:
                self._check_usable()
                self._open_session(sessions_path)
            finally:
                self._is_logging_in = False
            self._check_usable()
        if not self._credentials:
            encoded = base64.b64encode(f"{self._user}:{self.password}".encode()).decode()
            self._credentials = {"Authorization": f"Basic {encoded}"}

    def _open_session(self, sessions_path: str) -> None:
        login = {"UserName": self._user, "Password": self.password}
        answer = self._send("POST", sessions_path, {}, login, REQUEST_SECONDS, is_secret=True)
        if _refuses_login(answer) and not _ABOUT_SESSIONS.search(answer.complaint):
            # Trying Basic authentication as well would double the count towards a lock-out.
            self.refused_at = time.monotonic()
            if not self._has_been_accepted and "basic" in answer.headers.get("WWW-Authenticate", "").lower():
                self._refusal_advice = (
                    "; if the password is right, the BMC may not support sessions: set `auth: basic` under `bmc`"
                )
        elif answer.ok and (token := answer.headers.get("X-Auth-Token")):
            self._has_been_accepted = True
            self._credentials = {"X-Auth-Token": token}
            self._session_path = answer.headers.get("Location") or path_of(answer.json())

    def _log_out(self, channel: Channel) -> None:
        path, credentials = self._session_path, self._credentials
        self._session_path, self._credentials = None, {}
        if path:
            with contextlib.suppress(TargetError, ValueError):
                channel.send("DELETE", path, credentials, None, LOGOUT_SECONDS, is_secret=True)

    def _send_with_retries(
        self, method: str, link: str, headers: Mapping[str, str], body: Any, timeout: float
    ) -> Answer:
        """Repeats a request while the BMC is busy. Never a POST: the BMC may have reset the server all the same."""
        answer = self._send(method, link, headers, body, timeout)
        # The first try is not made through `poll`, which would add a tenth to the processor time of a scan.
        if method == "POST" or answer.status not in _BUSY:
            return answer
        pauses = iter(PAUSES)

        def send_after_pause() -> Answer:
            nonlocal answer
            usual, retry_after = next(pauses), answer.headers.get("Retry-After", "").strip()
            self._ended.wait(min(int(retry_after), LONGEST_PAUSE) if retry_after.isdecimal() else usual)
            self._check_usable()
            answer = self._send(method, link, headers, body, timeout)
            return answer

        return poll(send_after_pause, until=lambda latest: latest.status not in _BUSY, every=0, attempts=len(PAUSES))

    def _send(
        self, method: str, link: str, headers: Mapping[str, str], body: Any, timeout: float, *, is_secret: bool = False
    ) -> Answer:
        """Sends one request, and follows its redirects on the BMC itself."""
        redirects = _REDIRECTS if method == "GET" else _REDIRECTS_FOR_WRITES
        try:
            for _ in range(_MAX_REDIRECTS + 1):
                answer = self._channel.send(method, link, headers, body, timeout, is_secret=is_secret)
                if answer.status not in redirects or "Location" not in answer.headers:
                    break
                link = answer.headers["Location"]
        except UnresponsiveError as error:
            self.is_unresponsive = True
            self._unanswered_at, self._unanswered_reason = time.monotonic(), str(error)
            raise
        self.is_unresponsive = False
        return answer
