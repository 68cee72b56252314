"""A lock in PostgreSQL. The server frees it when its holder's session ends, so it never needs clearing by hand.

Each taking starts an epoch. A holder whose session has ended takes the lock back if the epoch is still its own.
"""

import contextlib
import math
import threading
import time
from collections.abc import Iterator
from typing import Any, LiteralString

import psycopg
from psycopg import sql

from lifecycle.host.lease import Lease, now
from lifecycle.state.database import StateError
from lifecycle.state.lock import LockedError, describe_holder
from lifecycle.state.postgres import LockLostError, taken_by
from lifecycle.state.server import Server

LEASE_SECONDS = 2.0
"""How long a holder may act after it last saw its lock."""
LOOK_SECONDS = 0.25
_TRIES = 5


@contextlib.contextmanager
def shared_lock(server: Server, name: str, command: str, refusal: str, lease: Lease | None = None) -> Iterator[int]:
    """Yields the epoch. `lease` is valid only while the lock is seen to be held."""
    lock = _Lock(server, name, lease or Lease())
    try:
        try:
            was_dropped = lock.take(command, refusal)
        except psycopg.Error as error:
            raise StateError(server.complaint(error)) from None
        with lock.kept():
            if was_dropped and lease:
                time.sleep(LEASE_SECONDS)  # Its last holder may be alive, and not know yet.
            yield lock.epoch
    finally:
        lock.release()


class _Lock:
    def __init__(self, server: Server, name: str, lease: Lease) -> None:
        self._server, self._name, self._lease = server, name, lease
        self._key = server.lock_key(name)
        self._session: psycopg.Connection[Any] | None = None
        self._has_it = False
        self._ended = threading.Event()
        self.epoch = 0

    def take(self, command: str, refusal: str) -> bool:
        """Says whether the last holder went without releasing it."""
        # A few tries, because the server takes a moment to notice that a holder has ended.
        for tries_left in reversed(range(_TRIES)):
            if self._try():
                break
            if not tries_left:
                raise LockedError(f"{refusal} by {self._row()[1] or 'another command'}; wait for it to end")
            time.sleep(0.05)
        was_dropped = self._row()[1] is not None
        self.epoch = self._ask(
            "INSERT INTO {locks} (name, epoch, holder) VALUES (%s, 1, %s) ON CONFLICT (name) "
            "DO UPDATE SET epoch = locks.epoch + 1, holder = excluded.holder RETURNING epoch",
            self._name,
            describe_holder(command),
        )[0]
        return was_dropped

    @contextlib.contextmanager
    def kept(self) -> Iterator[None]:
        self._lease.valid_until = 0
        keeper = threading.Thread(target=self._keep, name="lock", daemon=True)
        keeper.start()
        try:
            yield
        finally:
            self._ended.set()
            keeper.join()
            self._lease.valid_until = math.inf

    def release(self) -> None:
        if self._has_it:
            with contextlib.suppress(psycopg.Error):
                self._ask("UPDATE {locks} SET holder = NULL WHERE name = %s AND epoch = %s", self._name, self.epoch)
                self._ask("SELECT pg_advisory_unlock(%s::bigint)", self._key)
        self._hang_up()

    def _keep(self) -> None:
        seen, cause = now(), "its earlier session has not ended"
        while not self._lease.is_revoked:
            asked = now()
            try:
                # The epoch is read before as well, so as not to stand in the way of a later holder.
                if not self._has_it and self._row()[0] == self.epoch:
                    self._try()
                epoch, holder = self._row()
                if epoch != self.epoch:
                    self._lease.revoke(taken_by(holder))
                elif self._has_it:
                    seen, self._lease.valid_until = now(), asked + LEASE_SECONDS
            except psycopg.Error as error:
                cause, self._lease.valid_until = self._server.complaint(error), 0
                self._hang_up()
            if not self._has_it and now() - seen > self._server.patience:
                self._give_up(cause)
            if self._ended.wait(LOOK_SECONDS):
                return
        self._hang_up()

    def _give_up(self, cause: str) -> None:
        message = f"this command has been without the site's lock for {self._server.patience:g} s: {cause}"
        self._lease.revoke(lambda: LockLostError(message))

    def _try(self) -> bool:
        self._has_it = bool(self._ask("SELECT pg_try_advisory_lock(%s::bigint)", self._key)[0])
        return self._has_it

    def _row(self) -> tuple[int, str | None]:
        return self._ask("SELECT epoch, holder FROM {locks} WHERE name = %s", self._name) or (0, None)

    def _ask(self, statement: LiteralString, *values: Any) -> Any:
        self._session = self._session or self._server.connect(for_lock=True)
        # By its full name, in case a pooler leaves session mode and hands us another site's backend.
        locks = sql.Identifier(self._server.schema, "locks")
        cursor = self._session.execute(sql.SQL(statement).format(locks=locks), values)
        return cursor.fetchone() if cursor.description else None

    def _hang_up(self) -> None:
        if self._session:
            self._session.close()
        self._session, self._has_it = None, False
