"""Opens the SQLite state in a site's folder. A state that has gone missing is never silently created again."""

import contextlib
import sqlite3
import tempfile
from collections.abc import Iterator
from pathlib import Path

from lifecycle.host.files import move_durably
from lifecycle.host.locking import locked
from lifecycle.state.database import SETUP_LOCK, Database, Sqlite, StateError

DATABASE, KEY_FILE = "state.db", "key"


def open_local(folder: Path) -> Database:
    """Opens the state, and creates it if the folder has never had one. Raises StateError if it is lost."""
    with locked(folder):
        if is_lost(folder):
            path = folder / DATABASE
            raise StateError(
                f"the site's state is lost: {path} is {'empty' if path.exists() else 'missing'}. Without it, an apply "
                "would overwrite hand edits and ignore holds. Put the file back, or read a backup with "
                "`lifecycle state import FILE`. To start afresh on purpose, run `lifecycle state new`."
            )
        if is_unused(folder):
            with _created_atomically(folder):
                pass
    return Sqlite(folder / DATABASE)


def is_unused(folder: Path) -> bool:
    """Returns whether the folder has never had a state."""
    # The key and the lock file are created only once the database is in place.
    return not any((folder / name).exists() for name in (DATABASE, KEY_FILE, SETUP_LOCK))


def is_lost(folder: Path) -> bool:
    """Returns whether the folder once had a state, and its database is missing or empty."""
    return not is_unused(folder) and _is_empty(folder / DATABASE)


@contextlib.contextmanager
def open_or_recreate(folder: Path) -> Iterator[Database]:
    """Yields the state, or a new one if there is none or it is lost. A new one is kept only if the block succeeds."""
    with locked(folder):
        if not _is_empty(folder / DATABASE):
            database = Sqlite(folder / DATABASE)
            try:
                yield database
            finally:
                database.engine.dispose()
            return
        had_key = (folder / KEY_FILE).exists()
        try:
            with _created_atomically(folder) as database:
                yield database
        except BaseException:
            if not had_key:
                (folder / KEY_FILE).unlink(missing_ok=True)
            raise


def read_only(file: Path) -> sqlite3.Connection:
    """Opens a SQLite file without changing it."""
    # Without a write-ahead log the file is complete, and `immutable` keeps SQLite from creating one beside it.
    mode = "mode=ro" if Path(f"{file}-wal").exists() else "immutable=1"
    return sqlite3.connect(f"{file.absolute().as_uri()}?{mode}", uri=True)


def _is_empty(file: Path) -> bool:
    if not file.exists() or not file.stat().st_size:
        return True
    # A process that was using a deleted file creates a new one without tables, which counts as empty.
    # A damaged file does not, and is reported when it is opened.
    with contextlib.suppress(sqlite3.Error), contextlib.closing(read_only(file)) as connection:
        return connection.execute("SELECT 1 FROM sqlite_master LIMIT 1").fetchone() is None
    return False


@contextlib.contextmanager
def _created_atomically(folder: Path) -> Iterator[Sqlite]:
    """Yields a new database, and moves it into place afterwards. A kill thus leaves no half-made state behind."""
    with tempfile.TemporaryDirectory(dir=folder, prefix=".new-") as temporary:
        database = Sqlite(Path(temporary, DATABASE), str(folder / DATABASE))
        try:
            yield database
        finally:
            database.engine.dispose()
        for suffix in ("wal", "shm"):
            (folder / f"{DATABASE}-{suffix}").unlink(missing_ok=True)
        move_durably(Path(temporary, DATABASE), folder / DATABASE)
