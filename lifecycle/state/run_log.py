"""Stores a run's log in compressed, encrypted chunks.

Nothing here may log, since each append would then cause another one.
"""

import secrets
from collections.abc import Iterator, Sequence
from dataclasses import replace

import sqlalchemy as sa
from pydantic import TypeAdapter

from lifecycle.state.columns import escape_unstorable
from lifecycle.state.database import Database
from lifecycle.state.rows import LogEntry
from lifecycle.state.tables import log_chunks
from lifecycle.state.vault import Cipher

CHUNK_CHARACTERS = 1_000_000
"""A chunk ends once its messages are this long. That bounds the memory that reading a log takes."""
_CHUNKS_PER_QUERY = 64
_ENTRIES = TypeAdapter(list[LogEntry])


def append(database: Database, cipher: Cipher, run: int, entries: Sequence[LogEntry]) -> None:
    """Adds entries to a run's log in one transaction."""
    # The slow work comes before the transaction, because in SQLite the journal waits for that.
    rows = []
    for chunk in _split(entries):
        name = secrets.token_hex(16)
        rows.append({"run": run, "name": name, "sealed": cipher.seal(_label(run, name), _ENTRIES.dump_json(chunk))})
    # The name lets a retry recognise a chunk whose commit was made but not acknowledged.
    insert = database.insert(log_chunks).on_conflict_do_nothing(index_elements=["name"])

    def attempt() -> None:
        # Not as a writer: in PostgreSQL it then takes no lock that the journal needs, and a command that has lost
        # the writer's lock can still log that.
        with database.transaction() as connection:
            connection.execute(insert, rows)

    if rows:
        database.with_retries(attempt)


def read(database: Database, cipher: Cipher, run: int) -> Iterator[LogEntry]:
    """Yields a run's entries. No transaction stays open while the caller handles them."""
    last_id = 0

    def next_chunks() -> Sequence[sa.RowMapping]:
        query = sa.select(log_chunks).where(log_chunks.c.run == run, log_chunks.c.id > last_id)
        with database.transaction() as connection:
            return connection.execute(query.order_by(log_chunks.c.id).limit(_CHUNKS_PER_QUERY)).mappings().all()

    while chunks := database.with_retries(next_chunks):
        for chunk in chunks:
            yield from _ENTRIES.validate_json(cipher.unseal(_label(run, chunk["name"]), chunk["sealed"]))
        last_id = chunks[-1]["id"]


def storable(entry: LogEntry) -> LogEntry:
    """Returns the entry with backslash escapes in place of the characters that cannot be stored."""
    message = escape_unstorable(entry.message)
    return entry if message == entry.message else replace(entry, message=message)


def _split(entries: Sequence[LogEntry]) -> Iterator[list[LogEntry]]:
    chunk, size = [], 0
    for entry in entries:
        chunk.append(storable(entry))
        size += len(entry.message)
        if size >= CHUNK_CHARACTERS:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def _label(run: int, name: str) -> str:
    return f"log of run {run}, chunk {name}"
