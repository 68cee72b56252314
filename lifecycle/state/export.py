"""Exports a whole state to a file, and imports one. The file is a SQLite database, encrypted as the state is."""

import contextlib
import os
import sqlite3
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from lifecycle.host.files import move_durably, write_durably
from lifecycle.paths import private_dir
from lifecycle.state import tables
from lifecycle.state.database import Database, Sqlite, StateError
from lifecycle.state.files import shareable_files
from lifecycle.state.local import DATABASE, read_only
from lifecycle.state.store import Store
from lifecycle.state.vault import Cipher, unlock, wrapped_under

_EXPORT_OF = sa.Table("export_of", sa.MetaData(), sa.Column("site", sa.Text))
_EXPORTED = [table for table in tables.metadata.sorted_tables if table.name not in tables.TRANSIENT]
_BATCH_ROWS = 250


def export_state(store: Store, site: str, file: Path, local: Path | None) -> int:
    """Writes the state to a new file, and returns the number of runs in it.

    `local` is the folder with the pinned host keys and Pulumi's state, or None if those are in the database.
    """
    if os.path.lexists(file):
        raise StateError(f"{file} exists, and is not overwritten; give another name")
    if not file.parent.is_dir():
        raise StateError(f"there is no folder {file.parent}")
    with tempfile.TemporaryDirectory(dir=file.parent, prefix=".export-") as folder:
        copy = Sqlite(Path(folder, DATABASE), str(file))
        try:
            # As a writer, so that no run makes progress between two tables.
            with store.database.transaction(writing=True) as source, copy.transaction(writing=True) as target:
                for table in _EXPORTED:
                    if table is not tables.log_chunks:
                        _copy(table, source, target)
                _EXPORT_OF.create(target)
                target.execute(_EXPORT_OF.insert().values(site=site))
                if local:
                    _add_files(target, store.vault.cipher, local)
                runs = _count_runs(target)
            # The logs can be large, so they are copied without keeping a run in progress waiting.
            with store.database.transaction() as source, copy.transaction(writing=True) as target:
                last_run = target.scalar(sa.select(sa.func.max(tables.runs.c.id))) or 0
                _copy(tables.log_chunks, source, target, tables.log_chunks.c.run <= last_run)
        finally:
            copy.engine.dispose()
        move_durably(Path(folder, DATABASE), file)
    return runs


def import_state(
    database: Database, site: str, file: Path, old_keys: Sequence[bytes], new_key: bytes, local: Path | None
) -> int:
    """Reads an export or a `state.db` into a database that has no runs, and returns the number of runs.

    The import is one transaction, and the caller must hold the writer's lock. One of `old_keys` must unlock the file,
    and `new_key` unlocks the state afterwards. `local` is as for `export_state`.
    """
    with _open_copy(file) as copy, copy.transaction(writing=True) as source:
        is_export = sa.inspect(source).has_table(_EXPORT_OF.name)
        if is_export and (exported_site := source.scalar(sa.select(_EXPORT_OF.c.site))) != site:
            raise StateError(
                f"{file} is the state of the site {exported_site}; if that was renamed, add --from-site {exported_site}"
            )
        master = _master_key(source, file, old_keys)
        cipher = Cipher(master)
        if not is_export:
            _add_files(source, cipher, file.parent)
        # This raises if a record is damaged, before anything is replaced.
        for row in source.execute(sa.select(tables.blobs)):
            cipher.unseal(row.id, row.sealed)
        files = {row.name: cipher.unseal(row.name, row.sealed) for row in source.execute(sa.select(tables.files))}
        with database.transaction(writing=True) as target:
            if target.scalar(sa.select(sa.exists(tables.runs.select()))):
                runs = _count_runs(target) or "all pruned"
                raise StateError(f"{database.where} already has this site's runs ({runs}), and is not overwritten")
            _replace_tables(source, target, wrapped_under(new_key, master))
            if local:
                target.execute(tables.files.delete())
                for name, content in files.items():
                    private_dir((local / name).parent)
                    write_durably(local / name, content)
            return _count_runs(target)


def has_runs(file: Path) -> bool:
    """Returns whether a SQLite state has any run. The file is only read."""
    with contextlib.suppress(sqlite3.Error), contextlib.closing(read_only(file)) as connection:
        return connection.execute("SELECT 1 FROM runs LIMIT 1").fetchone() is not None
    return False


def _replace_tables(source: sa.Connection, target: sa.Connection, key_check: Mapping[str, Any]) -> None:
    # Holds that were placed before the import are kept.
    holds = target.execute(sa.select(tables.holds)).mappings().all()
    for table in reversed(_EXPORTED):
        target.execute(table.delete())
    for table in _EXPORTED:
        _copy(table, source, target)
    for hold in holds:
        target.execute(tables.holds.delete().filter_by(target=hold["target"], kind=hold["kind"], key=hold["key"]))
        target.execute(tables.holds.insert().values(dict(hold)))
    target.execute(tables.key_check.update().values(dict(key_check)))
    if target.dialect.name == "postgresql":
        # Rows that bring their own ids do not advance the sequences.
        for table in _EXPORTED:
            if (column := table.autoincrement_column) is not None:
                sequence = sa.func.pg_get_serial_sequence(table.name, column.name)
                target.execute(sa.select(sa.func.setval(sequence, sa.func.coalesce(sa.func.max(column), 0) + 1, False)))


def _master_key(source: sa.Connection, file: Path, keys: Sequence[bytes]) -> bytes:
    check = source.execute(sa.select(tables.key_check)).mappings().first()
    for key in keys:
        if check and (master := unlock(check, key)):
            return master
    raise StateError(
        f"{file} was encrypted with another key; name that with --key, like --key file:PATH for a generated one"
    )


@contextlib.contextmanager
def _open_copy(file: Path) -> Iterator[Database]:
    """Yields a temporary copy of the file, so that migrating it leaves the file unchanged."""
    if not file.is_file():
        raise StateError(f"there is no file {file}")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, DATABASE)
        try:
            with contextlib.closing(read_only(file)) as source, contextlib.closing(sqlite3.connect(path)) as target:
                source.execute("SELECT * FROM alembic_version, key_check")
                source.backup(target)
        except sqlite3.Error as error:
            raise StateError(f"{file} is not from `lifecycle state export`, or is damaged: {error}") from None
        copy = Sqlite(path, str(file))
        try:
            yield copy
        finally:
            copy.engine.dispose()


def _copy(table: sa.Table, source: sa.Connection, target: sa.Connection, *conditions: sa.ColumnElement[bool]) -> None:
    query = sa.select(table).where(*conditions)
    if source.dialect.name == target.dialect.name == "sqlite":
        # Both store values alike, and converting them there and back would take most of the time.
        stored = source.exec_driver_sql(str(query.compile(source, compile_kwargs={"literal_binds": True})))
        insert = str(table.insert().compile(target))
        for batch in stored.partitions(_BATCH_ROWS):
            target.exec_driver_sql(insert, list(map(tuple, batch)))
        return
    found = source.execute(query, execution_options={"yield_per": _BATCH_ROWS})
    for rows in found.mappings().partitions(_BATCH_ROWS):
        target.execute(table.insert(), [dict(row) for row in rows])


def _add_files(connection: sa.Connection, cipher: Cipher, folder: Path) -> None:
    for name, content in shareable_files(folder):
        connection.execute(tables.files.insert().values(name=name, sealed=cipher.seal(name, content)))


def _count_runs(connection: sa.Connection) -> int:
    return connection.execute(sa.select(sa.func.count()).where(tables.runs.c.status != tables.PRUNED)).scalar_one()
