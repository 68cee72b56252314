"""A site's state in PostgreSQL. It rides out a restart of the server, and fences the writes of a lock's holder."""

import contextlib
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import sqlalchemy as sa

from lifecycle.host.lease import Lease
from lifecycle.state.database import Database, ResultT, StateError
from lifecycle.state.server import Server
from lifecycle.state.tables import locks

WRITER = "writer"
_RETRY_SECONDS = 0.2
_MOST_TRIES = 5


class ConnectionLostError(StateError):
    """The transaction was not committed, or its writer holds no lock and cannot tell."""


class LockLostError(StateError):
    pass


@dataclass(frozen=True)
class Fence:
    epoch: int
    lease: Lease
    is_holder: bool = True
    """False in a worker. Its writes can all be made twice, and it must leave the holder's receipt alone."""


class Postgres(Database):
    def __init__(self, server: Server) -> None:
        self.server, self.where = server, server.where
        self.fence: Fence | None = None
        """While it is set, a write is made only if the writer's lock is still in that epoch."""
        self.engine = server.new_engine()
        self._one_write = threading.RLock()
        self._patience = 0.0
        try:
            self._set_up()
        except BaseException:
            self.engine.dispose()
            raise
        self._patience = server.patience

    def _set_up(self) -> None:
        with self.transaction() as connection:
            if (encoding := connection.scalar(sa.text("SHOW server_encoding"))) not in ("UTF8", "SQL_ASCII"):
                raise StateError(f"{self.where} has the encoding {encoding}; create it with UTF8")
            if self._is_current(connection):
                return
        with self.transaction(writing=True) as connection:
            # Asked first, so that a user who may not create schemas can be given one.
            if not sa.inspect(connection).has_schema(self.server.schema):
                connection.execute(sa.schema.CreateSchema(self.server.schema))
            self._migrate(connection)

    @contextlib.contextmanager
    def transaction(self, *, writing: bool = False) -> Iterator[sa.Connection]:
        fence, receipt = self.fence if writing else None, secrets.token_hex(16)
        is_committing = False
        with self._one_write if fence else contextlib.nullcontext():
            try:
                with self._connection() as connection, connection.begin():
                    if writing:
                        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(self._turn)))
                    if fence:
                        self._pass(fence, connection, receipt)
                    yield connection
                    is_committing = True
            except sa.exc.DBAPIError as error:
                if not error.connection_invalidated:
                    raise StateError(self.server.complaint(error.orig)) from None
                can_tell = fence and fence.is_holder and is_committing
                if not (can_tell and self.patiently(lambda: self._last_receipt() == receipt)):
                    raise ConnectionLostError(self.server.complaint(error.orig)) from None

    def patiently(self, attempt: Callable[[], ResultT]) -> ResultT:
        for _ in range(_MOST_TRIES - 1):
            with contextlib.suppress(ConnectionLostError):
                return attempt()
        try:
            return attempt()
        except ConnectionLostError as error:
            raise StateError(str(error)) from None

    def is_held(self, name: str) -> bool:
        def look() -> bool:
            with self.transaction() as connection:
                return bool(connection.scalar(sa.select(self.held(name))))

        return self.patiently(look)

    def held(self, name: str) -> sa.ColumnElement[bool]:
        """Whether some session has that lock. Asking does not take it."""
        key = self.server.lock_key(name)
        return sa.literal_column(
            "EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND granted AND objsubid = 1 "
            f"AND classid = '{key >> 32}' AND objid = '{key & 0xFFFFFFFF}' "
            "AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))",
            sa.Boolean,
        )

    @property
    def _turn(self) -> sa.ColumnElement[int]:
        return sa.literal(self.server.lock_key("one write at a time"), sa.BigInteger)

    def _connection(self) -> sa.Connection:
        deadline = time.monotonic() + self._patience
        while True:
            try:
                return self.engine.connect()
            except sa.exc.DBAPIError as error:
                if time.monotonic() >= deadline or (self.fence and self.fence.lease.is_revoked):
                    raise StateError(self.server.complaint(error.orig)) from None
            time.sleep(_RETRY_SECONDS)

    def _pass(self, fence: Fence, connection: sa.Connection, receipt: str) -> None:
        """The row stays locked until the commit, so the epoch cannot move in between."""
        fence.lease.is_valid()
        ours = locks.update().filter_by(name=WRITER, epoch=fence.epoch)
        if not connection.execute(ours.values(last_write=receipt if fence.is_holder else locks.c.last_write)).rowcount:
            fence.lease.revoke(taken_by(connection.scalar(sa.select(locks.c.holder).filter_by(name=WRITER))))
            fence.lease.is_valid()

    def _last_receipt(self) -> str | None:
        """Tells whether a commit that got no answer was made. It waits for one that is still under way."""
        with self.transaction() as connection:
            return connection.execute(sa.select(locks.c.last_write).filter_by(name=WRITER).with_for_update()).scalar()


def taken_by(holder: str | None) -> Callable[[], LockLostError]:
    return lambda: LockLostError(f"this command has lost the site's lock to {holder or 'another command'}")
