"""A lock in PostgreSQL. The server frees it when its holder's session ends, so it never needs clearing by hand.

Each new holder starts an epoch. A holder that loses its connection takes the lock back, unless the epoch has changed.
"""

import contextlib
import logging
import math
import threading
from collections.abc import Iterator
from typing import Any, LiteralString

import psycopg
from psycopg import sql

from lifecycle.host.lease import Lease, now
from lifecycle.host.waiting import pause, poll
from lifecycle.state.database import StateError
from lifecycle.state.lock import LOCK_RETRY_PAUSES, describe_holder, locked_by
from lifecycle.state.postgres import LockLostError, lock_lost_to
from lifecycle.state.server import Server

log = logging.getLogger(__name__)

LEASE_SECONDS = 2.0
"""How long a holder may act after it last saw its lock."""
RENEW_SECONDS = 0.25
"""How often a holder checks that it still has its lock."""


@contextlib.contextmanager
def shared_lock(server: Server, name: str, command: str, refusal: str, lease: Lease | None = None) -> Iterator[int]:
    """Takes the lock for `command`, and yields its epoch. `lease` is valid only while the lock is seen to be held.

    If another command holds the lock, raises a LockedError that begins with `refusal`.
    """
    lock = _Lock(server, name, lease or Lease())
    try:
        try:
            was_abandoned = lock.take(command, refusal)
        except psycopg.Error as error:
            raise StateError(server.describe_error(error)) from None
        log.debug("took the lock %r in %s, in epoch %d", name, server.where, lock.epoch)
        with lock.monitored():
            if was_abandoned and lease:
                pause(LEASE_SECONDS)  # The last holder may still be running, until its lease expires.
            yield lock.epoch
    finally:
        lock.release()


class _Lock:
    def __init__(self, server: Server, name: str, lease: Lease) -> None:
        self._server, self._name, self._lease = server, name, lease
        self._key = server.lock_key(name)
        self._session: psycopg.Connection[Any] | None = None
        self._is_held = False
        self._ended = threading.Event()
        self.epoch = 0

    def take(self, command: str, refusal: str) -> bool:
        """Takes the lock and starts an epoch. Returns whether the last holder ended without releasing it."""
        # The server takes a moment to notice that a holder has ended, so one failure proves nothing.
        if not poll(self._try_lock, every=LOCK_RETRY_PAUSES):
            raise locked_by(self._epoch_and_holder()[1], refusal)
        was_abandoned = self._epoch_and_holder()[1] is not None
        self.epoch = self._query(
            "INSERT INTO {locks} (name, epoch, holder) VALUES (%s, 1, %s) ON CONFLICT (name) "
            "DO UPDATE SET epoch = locks.epoch + 1, holder = excluded.holder RETURNING epoch",
            self._name,
            describe_holder(command),
        )[0]
        return was_abandoned

    @contextlib.contextmanager
    def monitored(self) -> Iterator[None]:
        """Renews the lease from a background thread for as long as the lock is held."""
        self._lease.valid_until = 0
        monitor = threading.Thread(target=self._monitor, name="lock", daemon=True)
        monitor.start()
        try:
            yield
        finally:
            self._ended.set()
            monitor.join()
            self._lease.valid_until = math.inf

    def release(self) -> None:
        if self._is_held:
            with contextlib.suppress(psycopg.Error):
                self._query("UPDATE {locks} SET holder = NULL WHERE name = %s AND epoch = %s", self._name, self.epoch)
                self._query("SELECT pg_advisory_unlock(%s::bigint)", self._key)
        self._disconnect()

    def _monitor(self) -> None:
        seen, cause = now(), "its earlier session has not ended"
        while not self._lease.is_revoked:
            checked_at = now()
            try:
                # Check the epoch first, so as not to block a later holder.
                if not self._is_held and self._epoch_and_holder()[0] == self.epoch:
                    self._try_lock()
                    if self._is_held:
                        log.info("took the lock %r again", self._name)
                epoch, holder = self._epoch_and_holder()
                if epoch != self.epoch:
                    self._lease.revoke(lock_lost_to(holder))
                elif self._is_held:
                    seen, self._lease.valid_until = now(), checked_at + LEASE_SECONDS
            except psycopg.Error as error:
                cause, self._lease.valid_until = self._server.describe_error(error), 0
                if self._is_held:
                    log.info("lost the connection that holds the lock %r: %s", self._name, cause)
                self._disconnect()
            if not self._is_held and now() - seen > self._server.reconnect_within:
                self._give_up(cause)
            if self._ended.wait(RENEW_SECONDS):
                return
        self._disconnect()

    def _give_up(self, cause: str) -> None:
        message = f"this command has been without the site's lock for {self._server.reconnect_within:g} s: {cause}"
        self._lease.revoke(lambda: LockLostError(message))

    def _try_lock(self) -> bool:
        self._is_held = bool(self._query("SELECT pg_try_advisory_lock(%s::bigint)", self._key)[0])
        return self._is_held

    def _epoch_and_holder(self) -> tuple[int, str | None]:
        return self._query("SELECT epoch, holder FROM {locks} WHERE name = %s", self._name) or (0, None)

    def _query(self, statement: LiteralString, *values: Any) -> Any:
        self._session = self._session or self._server.connect(for_lock=True)
        # The schema is named, in case a pooler leaves session mode and hands us another site's backend.
        locks = sql.Identifier(self._server.schema, "locks")
        cursor = self._session.execute(sql.SQL(statement).format(locks=locks), values)
        return cursor.fetchone() if cursor.description else None

    def _disconnect(self) -> None:
        if self._session:
            self._session.close()
        self._session, self._is_held = None, False
