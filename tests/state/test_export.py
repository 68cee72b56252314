import pytest

from lifecycle.state.database import StateError
from lifecycle.state.export import export_state, import_state
from lifecycle.state.rows import Hold
from tests.commands import SiteFolder
from tests.state.conftest import Place
from tests.state.samples import NOON, contents, fill


def imported(place, file, old_key=b"right", new_key=b"right", site="pod1"):
    database = place.database()
    try:
        return import_state(database, site, file, [old_key], new_key, None if place.url else place.folder)
    finally:
        database.engine.dispose()


@pytest.fixture
def exported(tmp_path):
    with Place(tmp_path / "first").open() as store:
        fill(store)
        (tmp_path / "first/known_hosts").write_text("a pin")
        assert export_state(store, "pod1", tmp_path / "backup", tmp_path / "first") == 1
        return tmp_path / "backup", contents(store)


def test_a_state_goes_there_and_back_whole_under_other_keys(exported, place, tmp_path):
    file, before = exported
    assert file.stat().st_mode & 0o777 == 0o600
    assert b"a pin" not in file.read_bytes()
    assert imported(place, file, new_key=b"the team's") == 1
    with place.open(b"the team's") as store:
        assert contents(store) == before
        export_state(store, "pod1", tmp_path / "second", None if place.url else place.folder)
        assert fill(store) == 2
    with pytest.raises(StateError, match="another key"), place.open(b"right"):
        pass

    last = Place(tmp_path / "last")
    imported(last, tmp_path / "second", b"the team's", b"mine")
    with last.open(b"mine") as store:
        assert contents(store) == before
    assert (last.folder / "known_hosts").read_text() == "a pin"


def test_a_state_with_runs_is_not_overwritten_and_an_earlier_hold_stays(exported, place):
    file, _ = exported
    with place.open() as store:
        store.change_holds(add=[Hold("n2", "", "", "RMA", "me", NOON, None, retired=True)])
    imported(place, file)
    with place.open() as store:
        assert [(hold.target, hold.retired) for hold in store.holds()] == [("n1", False), ("n2", True)]
        fill(store)
    with pytest.raises(StateError, match="already has this site's runs"):
        imported(place, file)
    with place.open() as store:
        assert len(store.runs()) == 2


@pytest.mark.postgres
def test_the_commands_move_a_state_from_its_generated_key_to_a_teams(tmp_path, shared):
    site = SiteFolder(tmp_path / "site", DB=shared.url, KEY="right").write(site="name: pod1\nnodes: {n1: }")
    with Place(site.root / ".lifecycle").open(None) as store:
        fill(store)
        before = contents(store)
    site.run("state", "export", tmp_path / "backup", code=0)
    site.write(site='name: pod1\nnodes: {n1: }\nstate: {url: "env:DB", key: "env:KEY"}')
    assert "lifecycle state import" in site.run("runs", code=1).err
    assert site.run("state", "import", tmp_path / "backup", "--json", code=0).json["runs"] == 1
    with shared.open() as store:
        assert contents(store) == before


def test_what_does_not_belong_is_refused(exported, tmp_path):
    file, _ = exported
    place = Place(tmp_path / "other")
    (tmp_path / "notes").write_text("notes" * 100)
    (tmp_path / "cut").write_bytes(file.read_bytes()[:20_000])
    for arguments, cause in (
        ({"file": file, "old_key": b"wrong"}, "another key; name that with --key"),
        ({"file": file, "site": "pod2"}, "the state of the site pod1"),
        ({"file": tmp_path / "notes"}, "is not from `lifecycle state export`"),
        ({"file": tmp_path / "cut"}, "malformed"),
        ({"file": tmp_path / "nothing"}, "there is no file"),
    ):
        with pytest.raises(StateError, match=cause):
            imported(place, **arguments)
    with place.open() as store:
        assert store.runs() == []
        with pytest.raises(StateError, match="is not overwritten"):
            export_state(store, "pod1", file, None)
