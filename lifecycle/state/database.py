"""Opens the state's database and brings its schema up to date."""

import contextlib
import logging
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import sqlalchemy as sa
from sqlalchemy.dialects import sqlite

from lifecycle.errors import LifecycleError
from lifecycle.state import tables
from lifecycle.state.lock import wait_for_lock

if TYPE_CHECKING:
    from sqlalchemy.dialects import postgresql

log = logging.getLogger(__name__)

MIGRATIONS = Path(__file__).with_name("migrations")
REVISIONS = sorted(path.name.partition("_")[0] for path in (MIGRATIONS / "versions").glob("[0-9]*.py"))
SETUP_LOCK = "setup.lock"
ResultT = TypeVar("ResultT")
# Alembic's own table.
_VERSION = sa.Table(
    "alembic_version",
    sa.MetaData(),
    sa.Column("version_num", sa.String(32)),
    sa.PrimaryKeyConstraint("version_num", name="alembic_version_pkc"),
)


class StateError(LifecycleError):
    """The state cannot be read or written."""


class Database(ABC):
    """Runs transactions on the state. Any thread may use it."""

    engine: sa.Engine
    where: str
    """Names the database in messages. It holds no password."""

    @abstractmethod
    def transaction(self, *, writing: bool = False) -> contextlib.AbstractContextManager[sa.Connection]:
        """Returns a transaction that is durable once its block ends. Only one with `writing` runs at a time."""

    @abstractmethod
    def insert(self, table: sa.Table) -> "sqlite.Insert | postgresql.Insert":
        """Returns an INSERT that can say what to do on a conflict."""

    @abstractmethod
    def compact(self) -> None:
        """Frees the space of deleted rows, and erases them as far as the database can."""

    def with_retries(self, attempt: Callable[[], ResultT]) -> ResultT:
        """Calls `attempt`, which runs one transaction, and calls it again if the connection is lost meanwhile."""
        return attempt()

    def _is_current(self, connection: sa.Connection) -> bool:
        """Returns whether the schema is the latest. Raises StateError if it is too old or too new to migrate."""
        revision = None
        if sa.inspect(connection).has_table(_VERSION.name):
            revision = connection.scalar(sa.select(_VERSION))
        if revision is not None and revision < REVISIONS[0]:
            raise StateError(
                f"{self.where} is in format {revision}, which is older than the first release and is not supported. "
                f"It was not changed. To convert it to format {REVISIONS[0]}, open or import it once with the first "
                "release of lifecycle"
            )
        if revision is not None and revision not in REVISIONS:
            raise StateError(f"{self.where} was written by a newer release (format {revision}); upgrade lifecycle")
        return revision == REVISIONS[-1]

    def _migrate(self, connection: sa.Connection) -> None:
        if self._is_current(connection):
            return
        if sa.inspect(connection).has_table(_VERSION.name):
            log.info("%s: migrating the state to format %s", self.where, REVISIONS[-1])
            run_migrations(connection)
            return
        # Alembic takes longer to load than the rest of a small command. A test compares the two ways to this schema.
        log.info("%s: creating a new state", self.where)
        tables.metadata.create_all(connection, checkfirst=False)
        _VERSION.create(connection)
        connection.execute(_VERSION.insert().values(version_num=REVISIONS[-1]))


def run_migrations(connection: sa.Connection) -> None:
    """Brings the schema up to date, one revision after another."""
    from alembic import command, config

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(settings, "head")


class Sqlite(Database):
    """A state in a SQLite file, which is created if it is missing."""

    def __init__(self, path: Path, where: str | None = None) -> None:
        self.where = where or str(path)
        path.touch(mode=0o600)
        self.engine = sa.create_engine(sa.URL.create("sqlite", database=str(path)), connect_args={"timeout": 30})
        sa.event.listen(self.engine, "connect", _configure)
        sa.event.listen(self.engine, "begin", _begin)
        with wait_for_lock(path.with_name(SETUP_LOCK)), self.transaction() as connection:
            self._migrate(connection)

    @contextlib.contextmanager
    def transaction(self, *, writing: bool = False) -> Iterator[sa.Connection]:
        try:
            with self.engine.connect().execution_options(writing=writing) as connection, connection.begin():
                yield connection
        except sa.exc.DBAPIError as error:
            raise StateError(f"cannot use the state in {self.where}: {error.orig}") from None

    def insert(self, table: sa.Table) -> sqlite.Insert:
        return sqlite.insert(table)

    def compact(self) -> None:
        # Deleted rows linger in free pages and in the write-ahead log. Neither statement works in a transaction.
        try:
            with contextlib.closing(self.engine.raw_connection()) as connection:
                cursor = connection.cursor()
                cursor.execute("VACUUM")
                cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)")
                cause = "another program is reading it" if cursor.fetchall()[0][0] else None
        except sqlite3.Error as error:
            cause = str(error)
        if cause:
            raise StateError(
                f"deleted data may still be in the files of {self.where}: {cause}. Run `lifecycle state prune` again."
            )


def _configure(connection: Any, _: Any) -> None:
    # The driver's own transaction handling leaves schema changes outside transactions, so we send BEGIN ourselves.
    connection.isolation_level = None
    # Without a limit, the write-ahead log would keep the size of a large run for as long as `serve` has it open.
    for pragma in ("journal_mode = WAL", "journal_size_limit = 4194304", "synchronous = FULL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")


def _begin(connection: sa.Connection) -> None:
    # Without IMMEDIATE, a transaction that reads and then writes would fail on meeting another writer, such as
    # `lifecycle hold` during a run, instead of waiting for it.
    connection.exec_driver_sql("BEGIN IMMEDIATE" if connection.get_execution_options().get("writing") else "BEGIN")
