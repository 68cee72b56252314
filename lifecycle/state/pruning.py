"""Deletes the oldest runs, and the vault's values that nothing refers to any more.

Nothing here knows the form of a record. A value stays if its name appears anywhere in a row that stays, or in the text
of another value that stays, so a new kind of reference is found like any other.

The last pruned run leaves an emptied row behind. It keeps its number and all lower ones from being used again.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from lifecycle.state import tables
from lifecycle.state.store import Store

STEP_NOTES = "listed before a change of "
"""Begins the topic of the notes that belong to the step in their key `step`."""
_NAME_LENGTH = 64
_HEX_DIGITS = re.compile(rb"[0-9a-f]{%d,}" % _NAME_LENGTH)
_NAMES_IN_QUERY, _BYTES_IN_QUERY = 500, 16_000_000
_IS_PRUNED = tables.runs.c.status == tables.PRUNED


@dataclass(frozen=True)
class LastPruning:
    run: int
    """This run and all earlier ones are pruned."""
    ended: datetime | None
    """None if the command died before it had compacted the database."""


def last_pruning(store: Store) -> LastPruning | None:
    """Returns how far the state has been pruned, or None if it never was."""
    rows = store.rows(sa.select(tables.runs.c.id, tables.runs.c.ended).where(_IS_PRUNED))
    return LastPruning(rows[0]["id"], rows[0]["ended"]) if rows else None


def unneeded_values(store: Store, last_run: int) -> dict[str, int]:
    """Returns the values that only the runs up to `last_run` need, or nothing at all, each with its size in bytes.

    Raises StateError if a needed value is damaged, since nobody can tell what that refers to.
    """
    blobs = tables.blobs
    sizes = store.rows(sa.select(blobs.c.id, sa.func.length(blobs.c.sealed).label("size")))
    unneeded: dict[str, int] = {row["id"]: row["size"] for row in sizes}
    unread: dict[str, int] = {}

    def keep_names_in(text: bytes) -> None:
        unread.update((name, unneeded.pop(name)) for name in _possible_names(text) if name in unneeded)

    for query in _texts_that_stay(last_run):
        for row in store.rows(query):
            keep_names_in(" ".join(text for text in row.values() if text).encode())
    while unread:
        for row in store.rows(sa.select(blobs).where(blobs.c.id.in_(_take_batch(unread)))):
            keep_names_in(store.vault.cipher.unseal(row["id"], row["sealed"]))
    return unneeded


def log_bytes(store: Store, last_run: int) -> int:
    """Returns the size of the logs of the runs up to `last_run`."""
    logs = tables.log_chunks
    total = sa.func.coalesce(sa.func.sum(sa.func.length(logs.c.sealed)), 0).label("total")
    return int(store.rows(sa.select(total).where(logs.c.run <= last_run))[0]["total"])


def delete(store: Store, last_run: int, values: Collection[str]) -> None:
    """Deletes the runs up to `last_run` and their `unneeded_values` in one transaction, and compacts the database.

    The caller has held the writer's lock since it found `values`: only with that can a reference to one be stored.
    """
    runs, database = tables.runs, store.database
    emptied = {"status": tables.PRUNED, "actor": "", "plan_digest": "", "message": ""}
    nulls = {column.name: sa.null() for column in runs.c if column.nullable}

    def delete_rows() -> None:
        with database.transaction(writing=True) as connection:
            _delete_notes_of_steps(connection, last_run)
            for table in reversed(tables.metadata.sorted_tables):
                if table is not runs and (run := _run_column(table)) is not None:
                    connection.execute(table.delete().where(run <= last_run))
            connection.execute(runs.delete().where(runs.c.id < last_run))
            connection.execute(runs.update().filter_by(id=last_run).values(emptied | nulls))
            if values:
                by_name = tables.blobs.delete().where(tables.blobs.c.id == sa.bindparam("name"))
                connection.execute(by_name, [{"name": name} for name in values])

    def record_end() -> None:
        with database.transaction(writing=True) as connection:
            connection.execute(runs.update().where(_IS_PRUNED).values(ended=datetime.now(UTC)))

    database.with_retries(delete_rows)
    database.compact()
    database.with_retries(record_end)


def _run_column(table: sa.Table) -> "sa.Column[int] | None":
    """Returns the column that says which run a row belongs to, if the table has one."""
    run = tables.runs.c.id
    return next((column for column in table.c if column is run or column.references(run)), None)


def _texts_that_stay(last_run: int) -> Iterator["sa.Select[*tuple[Any, ...]]"]:
    """Yields a query for each table. Its rows have all that is not encrypted in the rows that stay, as text."""
    for table in tables.metadata.sorted_tables:
        if table is not tables.blobs:
            columns = (sa.cast(column, sa.Text).label(column.name) for column in table.c if _may_hold_a_name(column))
            query, run = sa.select(*columns).distinct(), _run_column(table)
            yield query if run is None else query.where(run > last_run)


def _may_hold_a_name(column: "sa.Column[Any]") -> bool:
    stored_as = getattr(column.type, "impl", column.type)
    return not isinstance(stored_as, sa.LargeBinary | sa.Integer | sa.DateTime | sa.Boolean)


def _possible_names(text: bytes) -> Iterator[str]:
    """Yields all that has the form of a name, also where it is joined to other hexadecimal digits."""
    for digits in map(bytes.decode, _HEX_DIGITS.findall(text)):
        yield from (digits[start : start + _NAME_LENGTH] for start in range(len(digits) - _NAME_LENGTH + 1))


def _take_batch(sizes: dict[str, int]) -> list[str]:
    """Removes as many names from `sizes` as one query should read, and returns them."""
    names: list[str] = []
    total = 0
    while sizes and len(names) < _NAMES_IN_QUERY and total < _BYTES_IN_QUERY:
        name, size = sizes.popitem()
        names.append(name)
        total += size
    return names


def _delete_notes_of_steps(connection: sa.Connection, last_run: int) -> None:
    """Deletes what killed commands left behind for these runs' steps. SQLite may use a step's id again."""
    notes, steps = tables.notes, tables.steps
    of_pruned_step = notes.c.value["step"].as_integer().in_(sa.select(steps.c.id).where(steps.c.run <= last_run))
    # CASE keeps PostgreSQL from casting another topic's `step` to a number.
    connection.execute(notes.delete().where(sa.case((notes.c.topic.startswith(STEP_NOTES), of_pruned_step))))
