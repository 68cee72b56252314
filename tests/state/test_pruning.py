"""What pruning deletes and keeps in SQLite and in PostgreSQL, whatever the records hold."""

import contextlib
import sqlite3

import pytest
import sqlalchemy as sa

from lifecycle.state import pruning, tables
from lifecycle.state.database import StateError
from lifecycle.state.export import export_state, import_state
from lifecycle.state.rows import StepRow
from tests.engine.fakes import Crash
from tests.state.conftest import Place
from tests.state.samples import contents, fill


def prune(store, last_run):
    pruning.delete(store, last_run, pruning.unneeded_values(store, last_run))


def run_with(store, value):
    """Stores a run with one step, whose undo record is `value`."""
    run = store.start_run("digest")
    return store.start_steps(run, [StepRow(1, "day2", "n1", ["motd"], store.vault.put(value))])[0]


def stored_names(store):
    return {row["id"] for row in store.rows(sa.select(tables.blobs.c.id))}


def test_a_run_goes_with_its_steps_events_and_log_and_all_else_stays(place):
    with place.open() as store:
        fill(store)
        before = contents(store)
        prune(store, 1)
    with place.open() as store, store.drift_log() as log:
        assert (store.runs(), store.steps(1), store.run_events(1), list(store.log(1))) == ([], [], [], [])
        assert (store.holds(), store.notes("serials")) == (before["holds"], before["notes"])
        assert (log.episodes(), log.next_queued("ops")) == (before["episodes"], before["queued"])
        assert store.vault.get(store.baselines("day2")["n1"].entries) == before["undo_record"]


def test_a_value_stays_however_its_name_is_stored(place):
    with place.open() as store:
        put = store.vault.put
        deep, as_key, in_text, prefixed, in_note, shared = (put(f"value {number}") for number in range(6))
        run_with(store, [put("only the first run's"), shared])
        record = [{"new": [put([put({"a": deep})])]}, {as_key: 1}, f'{{"a": "{in_text}"}}', f"blob{prefixed}", shared]
        run_with(store, record)
        store.set_notes("a plug-in's", {"n1": {"saved": [in_note]}})
        before, name_of = stored_names(store), store.vault.name_of
        prune(store, 1)
        own = name_of("only the first run's")
        assert before - stored_names(store) == {own, name_of([own, shared])}


def test_no_new_encrypted_column_hides_a_name_from_pruning():
    """Pruning cannot see a name in these. Add a column here only if what it holds never refers to the vault."""
    columns = (column for table in tables.metadata.sorted_tables for column in table.c)
    assert {str(column) for column in columns if isinstance(column.type, sa.LargeBinary)} - {"blobs.sealed"} == {
        *("key_check.salt", "key_check.wrapped", "log_chunks.sealed", "files.sealed", "tasks.request")
    }


def test_the_notes_of_a_pruned_step_go_with_it(place):
    topic = pruning.STEP_NOTES + "day2"
    with place.open() as store:
        old, new = run_with(store, "old"), run_with(store, "new")
        store.set_notes(topic, {"n1": {"step": old}, "n2": {"step": new}})
        store.set_notes("a plug-in's", others := {"n1": {"step": old}, "n2": {"step": "second"}, "n3": "text"})
        prune(store, 1)
        assert (store.notes(topic), store.notes("a plug-in's")) == ({"n2": {"step": new}}, others)


def test_a_pruned_state_never_uses_a_number_again_and_is_not_imported_over(place, tmp_path):
    backup, other = tmp_path / "backup.db", Place(tmp_path / "other")
    with place.open() as store:
        for last_run in (1, 2):
            run_with(store, last_run)
            prune(store, last_run)
        assert export_state(store, "pod1", backup, None) == 0
        with pytest.raises(StateError, match=r"already has this site's runs \(all pruned\)"):
            import_state(store.database, "pod1", backup, [b"right"], b"right", None)
        assert store.start_run("digest") == 3
    with other.open() as store:
        import_state(store.database, "pod1", backup, [b"right"], b"right", None)
        assert (pruning.last_pruning(store).run, store.start_run("digest")) == (2, 3)


def test_a_kill_before_the_commit_deletes_nothing(place):
    def die(_connection, _cursor, statement, *_):
        if statement.startswith("DELETE FROM blobs"):
            raise Crash

    with place.open() as store:
        fill(store)
        run_with(store, "second")
        before = contents(store), stored_names(store)
        sa.event.listen(store.database.engine, "after_cursor_execute", die)
        with pytest.raises(Crash):
            prune(store, 2)
    with place.open() as store:
        assert (contents(store), stored_names(store), pruning.last_pruning(store)) == (*before, None)


def test_a_damaged_value_that_is_needed_stops_the_pruning(place):
    with place.open() as store:
        run_with(store, "first")
        run_with(store, [store.vault.put("content")])
        with store.database.transaction(writing=True) as connection:
            connection.execute(tables.blobs.update().filter_by(id=store.steps(2)[0].undo_record).values(sealed=b"x"))
        with pytest.raises(StateError, match="damaged"):
            prune(store, 1)
        assert len(stored_names(store)) == 3


@pytest.fixture
def with_secret(tmp_path):
    """A SQLite state that another process has open, and a function that says whether its files hold run 1's secret."""
    place = Place(tmp_path / "state")
    with place.open() as store, contextlib.closing(sqlite3.connect(place.folder / "state.db")) as other:
        # Debian's SQLite overwrites what it deletes, and others do not.
        sa.event.listen(store.database.engine, "checkout", lambda raw, *_: raw.execute("PRAGMA secure_delete = OFF"))
        run_with(store, "hunter2")
        (sealed,) = other.execute("SELECT sealed FROM blobs").fetchone()
        other.execute("PRAGMA wal_checkpoint").fetchall()
        run_with(store, "another")
        yield store, other, lambda: any(sealed in file.read_bytes() for file in place.folder.iterdir())


def test_a_pruned_secret_is_in_none_of_sqlites_files(with_secret):
    store, _, is_on_disk = with_secret
    assert is_on_disk()
    prune(store, 1)
    assert not is_on_disk()


def test_a_reader_that_keeps_a_pruned_secret_on_disk_is_reported(with_secret):
    store, other, is_on_disk = with_secret
    sa.event.listen(store.database.engine, "checkout", lambda raw, *_: raw.execute("PRAGMA busy_timeout = 10"))
    other.execute("BEGIN")
    other.execute("SELECT * FROM runs").fetchall()
    with pytest.raises(StateError, match=r"may still be in the files .* another program is reading it"):
        prune(store, 1)
    assert (is_on_disk(), pruning.last_pruning(store).ended) == (True, None)
    other.rollback()
    prune(store, 1)
    assert not is_on_disk()
