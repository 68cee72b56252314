import contextlib
import logging
import sqlite3
import subprocess
import sys
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from pydantic import ValidationError

from lifecycle.state import tables, vault
from lifecycle.state.database import StateError, run_migrations
from lifecycle.state.drift_log import Episode
from lifecycle.state.rows import Hold, LogEntry, RunChanges, RunEvent, StepRow, StoredBaseline
from lifecycle.state.store import Store
from tests.state.conftest import Place
from tests.state.samples import NOON, ODD, ORIGIN, contents, fill


def opened(folder, passphrase=None):
    return contextlib.closing(Store(folder, passphrase))


def keep(folder, value, passphrase=None):
    with opened(folder, passphrase) as store:
        name = store.vault.put(value)
        store.start_run("digest")
    return name


def kept_in(place, value):
    with place.open() as store:
        name = store.vault.put(value)
        store.start_run("digest")
    return name


def tamper(place, statement):
    with place.open() as store, store.database.transaction(writing=True) as connection:
        connection.execute(statement)


def schema_of(connection):
    inspector = sa.inspect(connection)
    parts = ("columns", "pk_constraint", "foreign_keys", "indexes", "unique_constraints", "check_constraints")
    found = {
        (table, part): of_table
        for part in parts
        for table, of_table in getattr(inspector, f"get_multi_{part}")().items()
    }
    in_any_order = {
        key: sorted(map(repr, value if isinstance(value, list) else [value])) for key, value in found.items()
    }
    return in_any_order, connection.scalar(sa.text("SELECT version_num FROM alembic_version"))


def test_the_migrations_give_the_schema_of_a_new_state(place):
    with place.open() as store, store.database.transaction(writing=True) as connection:
        new = schema_of(connection)
        tables.metadata.drop_all(connection)
        connection.execute(sa.text("DROP TABLE alembic_version"))
        run_migrations(connection)
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []
        assert schema_of(connection) == new


@pytest.mark.parametrize("source", ["generated", "passphrase", "own file"])
def test_only_a_generated_key_goes_without_scrypt(tmp_path, monkeypatch, source):
    calls, scrypt = [], vault.Scrypt
    monkeypatch.setattr(vault, "Scrypt", lambda *arguments, **named: calls.append(1) or scrypt(*arguments, **named))
    if source == "own file":
        (tmp_path / "key").write_text("guessable")
    place = Place(tmp_path)
    with place.open(b"guessable" if source == "passphrase" else None) as store:
        secret = store.vault.derive("munge")
    # The key file's content can move to `state.key`.
    with place.open((tmp_path / "key").read_bytes().strip() if source == "generated" else b"guessable") as store:
        assert store.vault.derive("munge") == secret
    assert len(calls) == (0 if source == "generated" else 2)
    with pytest.raises(StateError, match="another key"), place.open(b"wrong"):
        pass


def test_commands_that_make_the_state_at_the_same_moment_get_one_key(place):
    program = (
        "import sys, pathlib; from tests.state.conftest import Place\n"
        "print(flush=True); input()\n"
        "with Place(pathlib.Path(sys.argv[1]), sys.argv[2]).open() as store: print(store.vault.name_of(1))"
    )
    argv, pipe = [sys.executable, "-c", program, place.folder, place.url or ""], subprocess.PIPE
    both = [subprocess.Popen(argv, stdin=pipe, stdout=pipe, bufsize=0, cwd=Path(__file__).parents[2]) for _ in range(2)]
    assert [process.stdout.readline() for process in both] == [b"\n"] * 2
    for process in both:
        process.stdin.write(b"\n")
    names = {process.communicate()[0].decode().strip() for process in both}
    with place.open() as store:
        assert names == {store.vault.name_of(1)}


def test_times_and_whatever_a_device_says_come_back(place):
    began = datetime.now(UTC)
    with place.open() as store:
        fill(store)
        found = contents(store)
    assert began <= found["runs"][0].started <= found["events"][0].at <= datetime.now(UTC)
    assert [(hold.since, hold.since.utcoffset()) for hold in found["holds"]] == [(NOON, timedelta(0))]
    assert [(episode.key, episode.first_seen) for episode in found["episodes"]] == [(ODD, NOON)]
    assert found["runs"][0].message == found["events"][0].detail == found["steps"][0].message == r"é \x00 \udcff"
    assert found["steps"][0].changes == [found["notes"]["n1"]] == [found["baselines"]["n1"].incarnation] == [ODD]
    assert found["runs"][0].origin == ORIGIN
    assert found["log"] == [LogEntry(NOON, logging.INFO, "lifecycle.ssh", r"é \x00 \udcff")]
    assert found["undo_record"] == {"content": ODD}


def test_a_runs_changes_are_summed_up_without_its_steps_that_change_nothing(place):
    steps = [("imaging", "n3", []), ("fabric", "leaf", ["a"]), ("day2", "n1", ["a", ODD]), ("day2", "n2", ["a"])]
    with place.open() as store:
        run, empty, record = store.start_run("digest"), store.start_run("digest"), store.vault.put({})
        store.start_steps(run, [StepRow(1, *step, record) for step in steps])
        assert store.changes(run) == RunChanges(4, frozenset({"leaf", "n1", "n2"}), ("fabric", "day2"))
        assert store.changes(empty) == RunChanges(0, frozenset(), ())


def test_holds_are_replaced_and_removed_together(place):
    holds = [Hold(target, "files", ODD, "first", "me", NOON, None) for target in ("n1", "n2", "n3")]
    with place.open() as store:
        store.change_holds(add=holds)
        store.change_holds(add=[renewed := replace(holds[0], reason="second")], remove=holds[:2])
        assert store.holds() == [renewed, holds[2]]


def test_the_database_finds_what_recurs_and_moves_times_back(place):
    def episode(target, hours):
        return Episode("day2", target, "files", ODD, *[NOON + timedelta(hours=hours)] * 2)

    with place.open() as store, store.drift_log(writing=True) as log:
        log.begin([episode("n1", 1), episode("n1", 3), episode("n2", -1), episode("n2", 1)])
        assert log.recurring(NOON, 2) == {("day2", "n1", "files", ODD)}
        log.replace_times_after(NOON + timedelta(hours=2), NOON)
        expected = [episode("n1", 1), episode("n1", 0), episode("n2", -1), episode("n2", 1)]
        assert [replace(found, id=0) for found in log.episodes()] == expected


def test_a_row_that_is_not_valid_cannot_be_made():
    with pytest.raises(ValidationError, match="kind"):
        RunEvent("no such kind")


def test_values_come_back_and_are_not_on_disk_in_clear(tmp_path):
    folder = tmp_path / "with space %41" / ".lifecycle"
    name = keep(folder, {"content": "correct horse"})
    with opened(folder) as store:
        assert store.vault.get(name) == {"content": "correct horse"}
    assert not any(b"correct horse" in path.read_bytes() for path in folder.iterdir())
    assert folder.stat().st_mode & 0o777 == 0o700
    assert (folder / "key").stat().st_mode & 0o777 == 0o600


def test_names_and_derived_secrets_differ_between_sites(tmp_path):
    with opened(tmp_path / "a", b"same") as one, opened(tmp_path / "b", b"same") as other:
        assert one.vault.name_of("1234") != other.vault.name_of("1234")
        assert one.vault.derive("munge key") != other.vault.derive("munge key")


def test_a_wrong_passphrase_is_refused(place):
    kept_in(place, 1)
    with pytest.raises(StateError, match="another key"), place.open(b"wrong"):
        pass


def test_a_lost_key_is_not_replaced_by_a_new_one(tmp_path):
    keep(tmp_path, 1)
    (tmp_path / "key").unlink()
    with pytest.raises(StateError, match="key is missing"):
        Store(tmp_path, None)
    assert not (tmp_path / "key").exists()


def test_a_damaged_record_is_never_returned(place):
    name = kept_in(place, "value")
    tamper(place, tables.blobs.update().values(sealed=bytes(64)))
    with place.open() as store, pytest.raises(StateError, match="damaged"):
        store.vault.get(name)


def test_state_from_a_newer_release_is_refused(place):
    kept_in(place, 1)
    tamper(place, sa.text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(StateError, match="newer release"):
        place.database()


def test_a_file_that_is_no_database_is_named_and_left_alone(tmp_path):
    (tmp_path / "state.db").write_text("not a database, but somebody's notes" * 10)
    with pytest.raises(StateError, match=r"state\.db"):
        Store(tmp_path, None)
    assert (tmp_path / "state.db").read_text().startswith("not a database")


def test_format_5_keeps_its_retired_nodes_and_loses_the_baselines_of_blank_ones(place):
    reasons = {"n1": "retired: but it has snapshots", "n2": "retired", "n3": "retired: RMA", "n4": "retired colleague"}
    with place.open() as store:
        fill(store)
        store.change_holds(add=[Hold(node, "", "", reason, "me", NOON, None) for node, reason in reasons.items()])
        blob, images = store.vault.put([]), {"n1": "a", "n2": None}
        store.set_steps({}, {("imaging", node): StoredBaseline(image, blob) for node, image in images.items()})
        with store.database.transaction(writing=True) as connection:
            for index in ("baselines_entries", "runs_agenda", "steps_way_back"):
                connection.execute(sa.text(f"DROP INDEX ix_{index}"))
            connection.execute(sa.text("DROP TABLE log_chunks"))
            connection.execute(sa.text("ALTER TABLE tasks RENAME TO parcels"))
            connection.execute(sa.text("ALTER TABLE runs DROP COLUMN origin"))
            connection.execute(sa.text("ALTER TABLE holds DROP COLUMN retired"))
            connection.execute(sa.text("UPDATE alembic_version SET version_num = '0005'"))
    with place.open() as store:
        assert [hold.target for hold in store.holds() if hold.retired] == ["n2", "n3"]
        assert list(store.baselines("imaging")) == list(store.baselines("day2")) == ["n1"]


def test_a_file_without_tables_is_a_lost_state_also_under_a_passphrase(tmp_path):
    keep(tmp_path, 1, b"right")
    (tmp_path / "state.db").unlink()
    with contextlib.closing(sqlite3.connect(tmp_path / "state.db")) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
    with pytest.raises(StateError, match="is lost"):
        Store(tmp_path, b"right")


def test_a_swap_of_names_moves_every_row_of_each(place):
    with place.open() as store:
        fill(store)
        store.set_notes("serials", {"n2": "two"})
        store.rename({"n1": "n2", "n2": "n1"}, {})
        found = contents(store)
    assert {row.target for table in ("steps", "holds", "episodes") for row in found[table]} == {"n2"}
    assert (found["notes"], list(found["baselines"])) == ({"n1": "two", "n2": ODD}, ["n2"])


def test_the_write_ahead_log_shrinks_after_a_large_run_while_the_state_stays_open(tmp_path):
    with contextlib.closing(Store(tmp_path, b"right")) as store:
        with store.database.transaction(writing=True) as connection:
            connection.exec_driver_sql("INSERT INTO blobs VALUES ('large', zeroblob(8000000))")
        assert (tmp_path / "state.db-wal").stat().st_size > 8_000_000
        store.set_notes("serials", {"n1": "a"})
        assert (tmp_path / "state.db-wal").stat().st_size <= 4 * 2**20
