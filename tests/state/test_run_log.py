"""A run's log, in both databases."""

import itertools
import logging
import zlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psycopg
import pytest
import sqlalchemy as sa

from lifecycle.host.lease import Lease
from lifecycle.host.parallel import run_in_parallel
from lifecycle.state import tables
from lifecycle.state.database import StateError
from lifecycle.state.postgres import Fence, LockLostError
from lifecycle.state.rows import LogEntry, RunStatus
from tests.postgres import dump, execute
from tests.state.samples import NOON


def entries(*messages):
    return [LogEntry(NOON, logging.DEBUG, "lifecycle.ssh", message) for message in messages]


def test_later_commands_add_to_a_runs_log_and_to_no_other(place):
    with place.open() as store:
        first, second = store.start_run("digest"), store.start_run("digest")
        store.append_log(first, entries("apply", "two\nlines"))
        store.append_log(second, entries("another run"))
        store.append_log(first, [])
    with place.open() as store:
        store.append_log(first, entries("rollback"))
        assert list(store.log(first)) == entries("apply", "two\nlines", "rollback")
        assert list(store.log(second)) == entries("another run")
        assert list(store.log(99)) == []


def test_a_long_log_is_split_compressed_and_encrypted(place, monkeypatch):
    monkeypatch.setattr("lifecycle.state.run_log.CHUNK_CHARACTERS", 10_000)
    written = entries(*(f"gpu{number:04}: {'correct horse ' * 70}" for number in range(1000)))
    with place.open() as store:
        store.append_log(run := store.start_run("digest"), written)
        assert list(store.log(run)) == written
        with store.database.transaction() as connection:
            chunks = connection.scalars(sa.select(tables.log_chunks.c.sealed)).all()
        assert len(chunks) == 91
        assert sum(map(len, chunks)) < 50_000
        with pytest.raises(zlib.error):
            zlib.decompress(chunks[0])
    stored = dump(place.url).encode() if place.url else (place.folder / "state.db").read_bytes()
    assert b"correct horse" not in stored


def test_a_chunk_that_was_moved_to_another_run_is_not_shown(place):
    with place.open() as store:
        first, second = store.start_run("digest"), store.start_run("digest")
        store.append_log(first, entries("one"))
        with store.database.transaction(writing=True) as connection:
            connection.execute(tables.log_chunks.update().values(run=second))
        with pytest.raises(StateError, match="damaged"):
            list(store.log(second))


def test_threads_append_while_the_journal_is_written(place):
    with place.open() as store:
        run, numbers = store.start_run("digest"), [str(number) for number in range(20)]

        def append(name):
            for number in numbers:
                store.append_log(run, [LogEntry(NOON, logging.INFO, name, number)])

        def write_journal():
            for number in numbers:
                store.set_run(run, RunStatus.RUNNING, number)

        run_in_parallel({"journal": write_journal} | {name: partial(append, name) for name in "abc"})
        for name in "abc":
            assert [entry.message for entry in store.log(run) if entry.logger == name] == numbers
        assert store.runs()[0].message == numbers[-1]


@pytest.mark.postgres
def test_appending_waits_for_no_writer_and_outlasts_the_lock(shared):
    with shared.open() as store, ThreadPoolExecutor(1) as thread:
        run = store.start_run("digest")
        with store.database.transaction(writing=True) as connection:
            connection.execute(tables.runs.update().values(message="not committed yet"))
            thread.submit(store.append_log, run, entries("meanwhile")).result(timeout=60)
        store.database.fence = Fence(1, Lease())
        with pytest.raises(LockLostError):
            store.set_run(run, RunStatus.APPLIED)
        store.append_log(run, entries("lost the lock"))
        assert list(store.log(run)) == entries("meanwhile", "lost the lock")


@pytest.mark.postgres
@pytest.mark.parametrize("was_made", [False, True])
def test_an_append_whose_commit_gets_no_answer_counts_once(shared, monkeypatch, was_made):
    real_commit, calls = psycopg.Connection.commit, itertools.count()

    def commit(connection):
        if next(calls) == 0:
            if was_made:
                real_commit(connection)
            execute(shared.url, f"SELECT pg_terminate_backend({connection.info.backend_pid}, 10000)")
            connection.execute("SELECT 1")
        real_commit(connection)

    with shared.open() as store:
        run = store.start_run("digest")
        monkeypatch.setattr(psycopg.Connection, "commit", commit)
        store.append_log(run, entries("once"))
        assert next(calls) > 1
        assert list(store.log(run)) == entries("once")
