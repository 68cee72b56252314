"""The site's BMCs: one login to each for a whole command, and a logout at its end."""

import contextlib
import queue
import threading
import time
from collections.abc import Callable, Collection
from functools import partial
from typing import TypeVar
from urllib.parse import urlsplit

from lifecycle.access.errors import UnresponsiveError
from lifecycle.access.redfish.cache import Cache
from lifecycle.access.redfish.channel import Channel
from lifecycle.access.redfish.client import Redfish
from lifecycle.access.redfish.session import Session
from lifecycle.access.sockets import Sockets
from lifecycle.access.transport import Transport
from lifecycle.errors import LifecycleError, TargetError
from lifecycle.host.http import SocketClient
from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.references import References
from lifecycle.site.site import Site

__all__ = ["Bmcs", "Redfish", "UnresponsiveError"]

ResultT = TypeVar("ResultT")
CLOSING_SECONDS = 10.0
REFUSAL_SECONDS = 3600.0
_AT_ONCE = 32
_LOGOUTS_AT_ONCE = 256


class Bmcs:
    """Gives work a Redfish client for each node. It may be used from any thread."""

    def __init__(self, site: Site, transport: Transport, references: References) -> None:
        self._site = site
        self._transport = transport
        self._references = references
        self._sockets = Sockets(site, transport)
        self._cache = Cache()
        self._lock = threading.Lock()
        self._sessions: dict[str, Session] = {}

    def each(self, nodes: Collection[str], work: Callable[[str, Redfish], ResultT]) -> dict[str, ResultT | TargetError]:
        """Does `work` on each node's BMC, in parallel. A node that fails has its error as its result."""
        remote = self._transport.zone_of
        sessions = {node: self._session(node) for node in nodes if self._site.nodes[node].bmc and node not in remote}
        interrupted = threading.Event()

        def work_on(node: str) -> ResultT:
            self._transport.require_direct(node)
            if node not in sessions:
                raise TargetError("site.yaml gives it no `bmc`")
            try:
                with self._transport.pool.one_try_per_scan(("bmc", node), UnresponsiveError, then=UnresponsiveError):
                    return work(node, Redfish(node, sessions[node], self._cache, interrupted, self._transport.lease))
            except TargetError as error:
                raise type(error)(f"BMC: {error}") from None
            except (OSError, ValueError) as error:
                raise TargetError(f"BMC: {error}") from None
            except (KeyError, TypeError, AttributeError) as error:
                raise TargetError(f"BMC: its answer does not follow the Redfish schema ({error!r})") from None
            finally:
                sessions[node].close_connection()

        return self._transport.each_in_threads(nodes, work_on, _AT_ONCE, on_end=interrupted.set)

    def close(self) -> None:
        """Logs out of every BMC, and ends work that is still going on. The next use logs in again."""
        with self._lock:
            sessions = list(self._sessions.values())
            self._sessions = {
                node: session for node, session in self._sessions.items() if session.refused_at is not None
            }
            for session in sessions:
                if session.refused_at is None:
                    session.end()
        self._cache.forget_loaded()
        waiting: queue.SimpleQueue[Session] = queue.SimpleQueue()
        # BMCs that do not answer come last, so that they do not use up the time of the others.
        for session in sorted(sessions, key=lambda session: session.is_unresponsive):
            if session.needs_logout:
                waiting.put(session)
        deadline = time.monotonic() + CLOSING_SECONDS + waiting.qsize() / 100

        def log_out() -> None:
            with contextlib.suppress(queue.Empty):
                while time.monotonic() < deadline:
                    waiting.get_nowait().log_out()

        count = min(waiting.qsize(), _LOGOUTS_AT_ONCE, self._transport.file_budget.in_use)
        threads = [threading.Thread(target=log_out, name="bmc-logout", daemon=True) for _ in range(count)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))

    def _session(self, node: str) -> Session:
        """Returns the node's session. A refused one is kept for a while, also past `close`, to avoid a lock-out."""
        bmc, password = self._site.nodes[node].bmc, self._password(node)
        assert bmc is not None
        with self._lock:
            known = self._sessions.get(node)
            if known and known.refused_at is None:
                return known
            if known and known.password == password and time.monotonic() - (known.refused_at or 0) < REFUSAL_SECONDS:
                return known
            new_channel = partial(self._new_channel, node, urlsplit(bmc.url).netloc)
            timeout = 2 * self._transport.pool.timeout
            self._sessions[node] = Session(new_channel, bmc.user, password, timeout, is_basic=bmc.auth == "basic")
            return self._sessions[node]

    def _new_channel(self, node: str, host: str) -> Channel:
        return Channel(SocketClient(host, partial(self._sockets.open, node), log_as=f"{node} BMC"))

    def _password(self, node: str) -> str:
        try:
            return self._references.text(self._site.services[node].password)
        except ProblemError as error:
            raise LifecycleError(f"the BMC password of {node}: {error.cause}. {error.suggestion}") from None
