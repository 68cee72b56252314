"""Runs transactions in PostgreSQL. They survive a restart of the server, and are fenced by the writer's lock."""

import contextlib
import secrets
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql

from lifecycle.host.lease import Lease
from lifecycle.host.waiting import retry
from lifecycle.state.database import Database, ResultT, StateError
from lifecycle.state.server import Server
from lifecycle.state.tables import locks

WRITER = "writer"
_RETRY_SECONDS = 0.2
_MAX_ATTEMPTS = 5


class ConnectionLostError(StateError):
    """The connection was lost. The transaction was not committed, or, without the writer's lock, may not have been."""


class LockLostError(StateError):
    """This process no longer has the lock under which it was working."""


@dataclass(frozen=True)
class Fence:
    """A fencing token: the epoch in which the writer's lock was taken, and the lease to revoke once that is over."""

    epoch: int
    lease: Lease
    is_holder: bool = True
    """False in a worker. Its writes are idempotent, and it must not overwrite the id of the holder's last write."""


class Postgres(Database):
    """A state in a PostgreSQL schema, which is created if it is missing."""

    def __init__(self, server: Server) -> None:
        self.server, self.where = server, server.where
        self.fence: Fence | None = None
        """While it is set, a write is made only if the writer's lock is still in that epoch."""
        self.engine = server.new_engine()
        self._fenced_write = threading.RLock()
        self._reconnect_within = 0.0
        try:
            self._set_up()
        except BaseException:
            self.engine.dispose()
            raise
        self._reconnect_within = server.reconnect_within

    def _set_up(self) -> None:
        with self.transaction() as connection:
            if (encoding := connection.scalar(sa.text("SHOW server_encoding"))) not in ("UTF8", "SQL_ASCII"):
                raise StateError(f"{self.where} has the encoding {encoding}; create it with UTF8")
            if self._is_current(connection):
                return
        with self.transaction(writing=True) as connection:
            # Checked first, so that an administrator can create the schema for a user who may not.
            if not sa.inspect(connection).has_schema(self.server.schema):
                connection.execute(sa.schema.CreateSchema(self.server.schema))
            self._migrate(connection)

    @contextlib.contextmanager
    def transaction(self, *, writing: bool = False) -> Iterator[sa.Connection]:
        fence, write_id = self.fence if writing else None, secrets.token_hex(16)
        is_committing = False
        with self._fenced_write if fence else contextlib.nullcontext():
            try:
                with self._connect() as connection, connection.begin():
                    if writing:
                        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(self._write_lock_key)))
                    if fence:
                        self._check_fence(fence, connection, write_id)
                    yield connection
                    is_committing = True
            except sa.exc.DBAPIError as error:
                if not error.connection_invalidated:
                    raise StateError(self.server.describe_error(error.orig)) from None
                may_have_committed = fence and fence.is_holder and is_committing
                if not (may_have_committed and self.with_retries(lambda: self._last_write_id() == write_id)):
                    raise ConnectionLostError(self.server.describe_error(error.orig)) from None

    def insert(self, table: sa.Table) -> postgresql.Insert:
        return postgresql.insert(table)

    def compact(self) -> None:
        """Leaves it to the server's autovacuum. VACUUM FULL would block every other command on the site."""

    def with_retries(self, attempt: Callable[[], ResultT]) -> ResultT:
        try:
            return retry(attempt, on=ConnectionLostError, every=0, attempts=_MAX_ATTEMPTS)
        except ConnectionLostError as error:
            raise StateError(str(error)) from None

    def is_held(self, name: str) -> bool:
        """Returns whether some session holds that lock."""

        def attempt() -> bool:
            with self.transaction() as connection:
                return bool(connection.scalar(sa.select(self.held(name))))

        return self.with_retries(attempt)

    def held(self, name: str) -> sa.ColumnElement[bool]:
        """Returns an SQL condition for whether some session holds that lock. It does not take the lock."""
        key = self.server.lock_key(name)
        return sa.literal_column(
            "EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND granted AND objsubid = 1 "
            f"AND classid = '{key >> 32}' AND objid = '{key & 0xFFFFFFFF}' "
            "AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))",
            sa.Boolean,
        )

    @property
    def _write_lock_key(self) -> sa.ColumnElement[int]:
        return sa.literal(self.server.lock_key("one write at a time"), sa.BigInteger)

    def _connect(self) -> sa.Connection:
        try:
            return retry(
                self.engine.connect,
                on=sa.exc.DBAPIError,
                when=lambda _: not (self.fence and self.fence.lease.is_revoked),
                every=_RETRY_SECONDS,
                timeout=self._reconnect_within,
            )
        except sa.exc.DBAPIError as error:
            raise StateError(self.server.describe_error(error.orig)) from None

    def _check_fence(self, fence: Fence, connection: sa.Connection, write_id: str) -> None:
        """Raises LockLostError if the epoch is over. The row stays locked, so it cannot change before the commit."""
        fence.lease.is_valid()
        ours = locks.update().filter_by(name=WRITER, epoch=fence.epoch)
        if not connection.execute(ours.values(last_write=write_id if fence.is_holder else locks.c.last_write)).rowcount:
            fence.lease.revoke(lock_lost_to(connection.scalar(sa.select(locks.c.holder).filter_by(name=WRITER))))
            fence.lease.is_valid()

    def _last_write_id(self) -> str | None:
        """Returns the id of the holder's last committed write. Waits for a commit that is still in progress."""
        with self.transaction() as connection:
            return connection.execute(sa.select(locks.c.last_write).filter_by(name=WRITER).with_for_update()).scalar()


def lock_lost_to(holder: str | None) -> Callable[[], LockLostError]:
    """Returns the error with which to revoke a lease when `holder` has taken the lock."""
    return lambda: LockLostError(f"this command has lost the site's lock to {holder or 'another command'}")
