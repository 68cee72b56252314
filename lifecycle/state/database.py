"""Opens the state's database and brings its schema up to date."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from lifecycle.errors import LifecycleError
from lifecycle.state.lock import exclusively

MIGRATIONS = Path(__file__).with_name("migrations")
REVISIONS = sorted(path.name.partition("_")[0] for path in (MIGRATIONS / "versions").glob("[0-9]*.py"))


class StateError(LifecycleError):
    """The state cannot be read or written."""


class Database:
    def __init__(self, path: Path) -> None:
        self._path = path
        path.touch(mode=0o600)
        self.engine = sa.create_engine(sa.URL.create("sqlite", database=str(path)), connect_args={"timeout": 30})
        sa.event.listen(self.engine, "connect", _configure)
        sa.event.listen(self.engine, "begin", _begin)
        with exclusively(path.with_name("setup.lock")):
            self._migrate()

    @contextlib.contextmanager
    def transaction(self, *, writing: bool = False) -> Iterator[sa.Connection]:
        """Durable when the block ends."""
        try:
            with self.engine.connect().execution_options(writing=writing) as connection, connection.begin():
                yield connection
        except sa.exc.DBAPIError as error:
            raise StateError(f"cannot use the state in {self._path}: {error.orig}") from None

    def _migrate(self) -> None:
        with self.transaction() as connection:
            revision = None
            if sa.inspect(connection).has_table("alembic_version"):
                revision = connection.scalar(sa.text("SELECT version_num FROM alembic_version"))
            if revision == REVISIONS[-1]:
                return
            if revision is not None and revision not in REVISIONS:
                raise StateError(f"{self._path} was written by a newer release (format {revision}); upgrade lifecycle")
            from alembic import command, config

            settings = config.Config(attributes={"connection": connection})
            settings.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
            command.upgrade(settings, "head")


def _configure(connection: Any, _: Any) -> None:
    # The driver's own transaction handling leaves schema changes outside transactions, so we send BEGIN ourselves.
    connection.isolation_level = None
    for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")


def _begin(connection: sa.Connection) -> None:
    # A transaction that reads first cannot wait for another writer, such as `hold` during a run. It would fail.
    connection.exec_driver_sql("BEGIN IMMEDIATE" if connection.get_execution_options().get("writing") else "BEGIN")
