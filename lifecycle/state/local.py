"""The SQLite state in a site's folder. One that was there and is gone is never made anew unasked."""

import contextlib
import fcntl
import os
import sqlite3
import tempfile
from collections.abc import Iterator
from pathlib import Path

from lifecycle.state.database import SETUP_LOCK, Database, Sqlite, StateError

DATABASE, KEY_FILE = "state.db", "key"


def open_local(folder: Path) -> Database:
    """Makes the state if the folder has never had one."""
    with _alone_in(folder):
        if is_lost(folder):
            path = folder / DATABASE
            raise StateError(
                f"the site's state is lost: {path} is {'empty' if path.exists() else 'missing'}. Without it, an apply "
                "would overwrite hand edits and ignore holds. Put the file back, or read a backup with "
                "`lifecycle state import FILE`. To start afresh on purpose, run `lifecycle state new`."
            )
        if is_unused(folder):
            with _made_aside(folder):
                pass
    return Sqlite(folder / DATABASE)


def is_unused(folder: Path) -> bool:
    # The key and the lock are made only once the database is in place.
    return not any((folder / name).exists() for name in (DATABASE, KEY_FILE, SETUP_LOCK))


def is_lost(folder: Path) -> bool:
    return not is_unused(folder) and _is_empty(folder / DATABASE)


@contextlib.contextmanager
def to_fill(folder: Path) -> Iterator[Database]:
    """The state, or a new one in place of one that is lost or was never made. That stays only if the block succeeds."""
    with _alone_in(folder):
        if not _is_empty(folder / DATABASE):
            database = Sqlite(folder / DATABASE)
            try:
                yield database
            finally:
                database.engine.dispose()
            return
        had_key = (folder / KEY_FILE).exists()
        try:
            with _made_aside(folder) as database:
                yield database
        except BaseException:
            if not had_key:
                (folder / KEY_FILE).unlink(missing_ok=True)
            raise


def read_only(file: Path) -> sqlite3.Connection:
    # Without a log beside it the file is complete, and SQLite need not make one there.
    mode = "mode=ro" if Path(f"{file}-wal").exists() else "immutable=1"
    return sqlite3.connect(f"{file.absolute().as_uri()}?{mode}", uri=True)


def _is_empty(file: Path) -> bool:
    if not file.exists() or not file.stat().st_size:
        return True
    # A process that had the deleted file open makes a new one, without tables. A damaged one fails when it is opened.
    with contextlib.suppress(sqlite3.Error), contextlib.closing(read_only(file)) as connection:
        return connection.execute("SELECT 1 FROM sqlite_master LIMIT 1").fetchone() is None
    return False


@contextlib.contextmanager
def _made_aside(folder: Path) -> Iterator[Sqlite]:
    """So that a command that is killed meanwhile leaves nothing that looks like a lost state."""
    with tempfile.TemporaryDirectory(dir=folder, prefix=".new-") as aside:
        database = Sqlite(Path(aside, DATABASE), str(folder / DATABASE))
        try:
            yield database
        finally:
            database.engine.dispose()
        for log in ("wal", "shm"):
            (folder / f"{DATABASE}-{log}").unlink(missing_ok=True)
        Path(aside, DATABASE).rename(folder / DATABASE)


@contextlib.contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
