"""Opens the state's database and brings its schema up to date."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sa

from lifecycle.errors import LifecycleError
from lifecycle.state.lock import exclusively

MIGRATIONS = Path(__file__).with_name("migrations")
REVISIONS = sorted(path.name.partition("_")[0] for path in (MIGRATIONS / "versions").glob("[0-9]*.py"))
SETUP_LOCK = "setup.lock"
ResultT = TypeVar("ResultT")


class StateError(LifecycleError):
    """The state cannot be read or written."""


class Database(ABC):
    engine: sa.Engine
    where: str
    """For messages."""

    @abstractmethod
    def transaction(self, *, writing: bool = False) -> contextlib.AbstractContextManager[sa.Connection]:
        """Durable when the block ends. Those that are `writing` take turns."""

    def patiently(self, attempt: Callable[[], ResultT]) -> ResultT:
        """For one transaction. It is made again if the database went away in the middle of it."""
        return attempt()

    def _is_current(self, connection: sa.Connection) -> bool:
        revision = None
        if sa.inspect(connection).has_table("alembic_version"):
            revision = connection.scalar(sa.text("SELECT version_num FROM alembic_version"))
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
        if not self._is_current(connection):
            from alembic import command, config

            settings = config.Config(attributes={"connection": connection})
            settings.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
            command.upgrade(settings, "head")


class Sqlite(Database):
    def __init__(self, path: Path, where: str | None = None) -> None:
        self.where = where or str(path)
        path.touch(mode=0o600)
        self.engine = sa.create_engine(sa.URL.create("sqlite", database=str(path)), connect_args={"timeout": 30})
        sa.event.listen(self.engine, "connect", _configure)
        sa.event.listen(self.engine, "begin", _begin)
        with exclusively(path.with_name(SETUP_LOCK)), self.transaction() as connection:
            self._migrate(connection)

    @contextlib.contextmanager
    def transaction(self, *, writing: bool = False) -> Iterator[sa.Connection]:
        try:
            with self.engine.connect().execution_options(writing=writing) as connection, connection.begin():
                yield connection
        except sa.exc.DBAPIError as error:
            raise StateError(f"cannot use the state in {self.where}: {error.orig}") from None


def _configure(connection: Any, _: Any) -> None:
    # The driver's own transaction handling leaves schema changes outside transactions, so we send BEGIN ourselves.
    connection.isolation_level = None
    for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")


def _begin(connection: sa.Connection) -> None:
    # A transaction that reads first cannot wait for another writer, such as `hold` during a run. It would fail.
    connection.exec_driver_sql("BEGIN IMMEDIATE" if connection.get_execution_options().get("writing") else "BEGIN")
