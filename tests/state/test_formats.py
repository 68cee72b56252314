"""What the first release stored opens whole, and anything older is refused."""

import contextlib
import sqlite3
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from lifecycle.state import tables
from lifecycle.state.database import Sqlite, StateError
from lifecycle.state.drift_log import Episode, StageScans
from lifecycle.state.rows import Hold, StepRow, StoredBaseline
from tests.postgres import execute
from tests.state.conftest import Place
from tests.state.samples import NOON, ODD, ORIGIN, contents, fill
from tests.state.test_export import imported

RELEASED = Path(__file__).with_name("released")
ESCAPED = r"é \x00 \udcff"
SQLITE_SECRET = "61e61fe00679dff25b47f49e7e546901846d89ba258a6d2a621a1f3ca4590238"
POSTGRES_SECRET = "46328fa204c910a2524e2c260c1651db9e3adc6311ea1f432e15c65673bc3ac9"
TOO_OLD = "in format 0004, which is older than the first release and is not supported"


def load(dump, file, *statements):
    file.parent.mkdir(exist_ok=True)
    with contextlib.closing(sqlite3.connect(file)) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
        connection.executescript(";".join([(RELEASED / dump).read_text(), *statements]))
    return file


def assert_whole(store, secret):
    found, blob = contents(store), store.vault.name_of({"content": ODD})
    (run,), (event,) = found["runs"], found["events"]
    assert (run.id, run.status, run.actor, run.plan_digest, run.message) == (
        1,
        "applied",
        "ops@desk",
        "digest",
        ESCAPED,
    )
    assert (run.stored_plan, run.origin, found["log"]) == (blob, None, [])
    assert (event.kind, event.wave, event.target, event.detail, event.actor) == ("gate", 1, "n1", ESCAPED, "ops@desk")
    assert run.started < event.at < run.ended
    assert found["steps"] == [StepRow(1, "day2", "n1", [ODD], blob, "applied", ESCAPED, 1)]
    assert found["undo_record"] == {"content": ODD}
    assert found["baselines"] == {"n1": StoredBaseline(ODD, blob)}
    assert found["holds"] == [Hold("n1", "files", ODD, ESCAPED, "me", NOON, None)]
    assert found["notes"] == {"n1": ODD}
    assert found["episodes"] == [Episode("day2", "n1", "files", ODD, NOON, NOON, repair_note=ESCAPED, id=1)]
    assert found["scans"] == {"day2": StageScans("day2", 1, NOON, NOON)}
    assert found["queued"].payload == {"text": ODD}
    assert found["derived"].hex() == secret
    with store.database.transaction() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []
    assert fill(store) == 2
    assert (store.runs()[0].origin, len(list(store.log(2)))) == (ORIGIN, 1)


def test_a_state_of_the_release_opens_whole(place):
    if place.url:
        execute(place.url, (RELEASED / "postgres.sql").read_text())
    else:
        load("sqlite.sql", place.folder / "state.db")
    with place.open() as store:
        assert_whole(store, POSTGRES_SECRET if place.url else SQLITE_SECRET)
        assert store.files.read("known_hosts") == (b"a pin" if place.url else None)


def test_an_export_of_the_release_is_imported_whole_and_left_as_it_is(place, tmp_path):
    file = load("export.sql", tmp_path / "backup")
    before = file.read_bytes()
    assert imported(place, file) == 1
    with place.open() as store:
        assert_whole(store, SQLITE_SECRET)
        assert (
            store.files.read("known_hosts") if place.url else (place.folder / "known_hosts").read_bytes()
        ) == b"a pin"
    assert file.read_bytes() == before


def test_a_state_or_export_from_before_the_release_is_refused_and_left_as_it_is(tmp_path):
    older = "UPDATE alembic_version SET version_num = '0004'"
    files = load("sqlite.sql", tmp_path / "old/state.db", older), load("export.sql", tmp_path / "backup", older)
    before = [file.read_bytes() for file in files]
    with pytest.raises(StateError, match=rf"old/state\.db is {TOO_OLD}"):
        Place(tmp_path / "old").database()
    for file in files:
        with pytest.raises(StateError, match=f"{file.name} is {TOO_OLD}"):
            imported(Place(tmp_path / "new"), file)
    assert [file.read_bytes() for file in files] == before


@pytest.mark.postgres
def test_a_shared_state_from_before_the_release_is_refused(shared):
    with shared.open() as store, store.database.transaction(writing=True) as connection:
        connection.execute(sa.text("UPDATE alembic_version SET version_num = '0004'"))
    with pytest.raises(StateError, match=TOO_OLD):
        shared.database()


def test_the_log_tells_a_new_state_from_a_migrated_one(tmp_path, caplog):
    caplog.set_level("INFO", "lifecycle.state.database")
    for file in (tmp_path / "new.db", load("sqlite.sql", tmp_path / "old.db")):
        Sqlite(file, file.name).engine.dispose()
    assert caplog.messages == ["new.db: creating a new state", "old.db: migrating the state to format 0008"]
