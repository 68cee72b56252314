import contextlib
import sqlite3

import pytest
import sqlalchemy as sa
from alembic import command, config
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from lifecycle.state import tables
from lifecycle.state.database import MIGRATIONS, StateError
from lifecycle.state.store import Store


def opened(folder, passphrase=None):
    return contextlib.closing(Store(folder, passphrase))


def keep(folder, value, passphrase=None):
    with opened(folder, passphrase) as store:
        name = store.vault.put(value)
        store.start_run("digest")
    return name


def tamper(folder, statement):
    with contextlib.closing(sqlite3.connect(folder / "state.db")) as connection, connection:
        connection.execute(statement)


def test_the_migrations_give_the_schema_that_the_code_uses(tmp_path):
    with opened(tmp_path) as store, store.database.transaction() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []


def test_state_in_the_first_format_opens_with_its_runs(tmp_path):
    settings = config.Config()
    settings.set_main_option("script_location", str(MIGRATIONS))
    engine = sa.create_engine(f"sqlite:///{tmp_path}/state.db")
    with engine.begin() as connection:
        settings.attributes["connection"] = connection
        command.upgrade(settings, "0001")
        connection.exec_driver_sql("INSERT INTO runs VALUES (1, 'applied', 'me', '2026-01-01 00:00:00', NULL, 'd', '')")
    engine.dispose()
    with opened(tmp_path) as store:
        assert [(run.id, run.actor, run.agenda) for run in store.runs()] == [(1, "me", None)]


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


def test_a_wrong_passphrase_is_refused(tmp_path):
    keep(tmp_path, 1, b"right")
    with pytest.raises(StateError, match="another key"):
        Store(tmp_path, b"wrong")


def test_a_lost_key_is_not_replaced_by_a_new_one(tmp_path):
    keep(tmp_path, 1)
    (tmp_path / "key").unlink()
    with pytest.raises(StateError, match="key is missing"):
        Store(tmp_path, None)
    assert not (tmp_path / "key").exists()


def test_a_damaged_record_is_never_returned(tmp_path):
    name = keep(tmp_path, "value")
    tamper(tmp_path, "UPDATE blobs SET sealed = zeroblob(64)")
    with opened(tmp_path) as store, pytest.raises(StateError, match="damaged"):
        store.vault.get(name)


def test_state_from_a_newer_release_is_refused(tmp_path):
    keep(tmp_path, 1)
    tamper(tmp_path, "UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(StateError, match="newer release"):
        Store(tmp_path, None)


def test_a_file_that_is_no_database_is_named_and_left_alone(tmp_path):
    (tmp_path / "state.db").write_text("not a database, but somebody's notes" * 10)
    with pytest.raises(StateError, match=r"state\.db"):
        Store(tmp_path, None)
    assert (tmp_path / "state.db").read_text().startswith("not a database")
