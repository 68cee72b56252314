"""What only a shared state has: its locks, its fence, and a server that can go away."""

import itertools
import shutil
import threading

import psycopg
import pytest

from lifecycle.engine.locks import exclusive_lock, has_writer
from lifecycle.engine.runs import exclusive_writer
from lifecycle.errors import LifecycleError, RunInterruptedError
from lifecycle.state.database import StateError
from lifecycle.state.lock import LockedError
from lifecycle.state.postgres import LockLostError, Postgres
from lifecycle.state.server import Server
from tests.engine.fakes import Cluster
from tests.postgres import PASSWORD, execute
from tests.state.samples import fill

pytestmark = pytest.mark.postgres
STATE = {"url": "env:DB", "key": "env:KEY"}


@pytest.fixture
def team(tmp_path, database, monkeypatch):
    """Two checkouts of one site, with a change pending."""
    monkeypatch.setenv("DB", database)
    monkeypatch.setenv("KEY", "passphrase")
    monkeypatch.setattr("lifecycle.state.shared_lock.LEASE_SECONDS", 0.5)
    monkeypatch.setattr("lifecycle.state.shared_lock.RENEW_SECONDS", 0.05)
    mine, yours = Cluster(tmp_path / "mine"), Cluster(tmp_path / "yours")
    yours.nodes = mine.nodes
    for cluster in (mine, yours):
        cluster.declare(site={"name": "x", "nodes": dict.fromkeys(mine.nodes), "state": STATE})
        cluster.declare(config={"all": {"motd": "v1"}}, rollout={"waves": [1, 2]})
    return mine, yours


def take_the_lock_away(url):
    """What another command does that is quicker after an outage."""
    schema = Server(url, "x", 0).schema
    execute(url, f"UPDATE {schema}.locks SET epoch = epoch + 1, holder = '`apply` of bob@desk'")


def test_sites_in_one_database_share_nothing(shared):
    with shared.open(site="pod-1") as one, shared.open(site="pod_1") as two, shared.open(site="Pod-1") as three:
        fill(one)
        assert [(len(store.runs()), len(store.holds())) for store in (one, two, three)] == [(1, 1), (0, 0), (0, 0)]


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://ops:wrong-hunter2@/postgres?host=FOLDER",
        "postgresql://ops@/postgres?host=FOLDER&password=wrong-hunter2",
        f"postgresql://ops:{PASSWORD}@/missing?host=FOLDER",
        "postgresql://ops:a@hunter2@/postgres?host=FOLDER",
        "postgresql://ops:hunter2/a@/postgres?host=FOLDER",
        "postgresql://ops:hunter2%zz@/postgres?host=FOLDER",
        "postgresql://ops:hunter2@[/postgres?host=FOLDER",
        "mysql://ops:hunter2@/postgres",
    ],
)
def test_no_error_has_the_password(postgres_server, url):
    with pytest.raises(StateError, match=r"cannot use the state in the database|not a PostgreSQL URL") as raised:
        Postgres(Server(url.replace("FOLDER", str(postgres_server.folder)), "x", 60))
    assert "hunter2" not in str(raised.value)


def test_a_database_that_cannot_hold_any_text_is_refused(postgres_server):
    with pytest.raises(StateError, match="create it with UTF8"):
        Postgres(Server(postgres_server.new_database("ENCODING LATIN1 TEMPLATE template0"), "x", 60))


def test_locks_name_their_holder_to_other_checkouts(team):
    mine, yours = team
    with mine.open() as workspace, yours.open() as other:
        with exclusive_writer(workspace, "apply"), exclusive_lock(workspace, "serve", "serve", "the site is served"):
            assert has_writer(other)
            with pytest.raises(LockedError, match=r"locked by `apply` of \S+@\S+ \(pid \d+\) since"):
                yours.apply()
            with pytest.raises(LockedError, match="served by `serve`"), exclusive_lock(other, "serve", "", "served"):
                pass
        assert not has_writer(other)
    assert yours.apply().status == "applied"


def test_a_controller_that_has_lost_the_lock_writes_and_changes_nothing_more(team, database):
    mine, yours = team
    mine.when("apply", "n2", lambda: take_the_lock_away(database))
    with pytest.raises(RunInterruptedError, match="lost the site's lock to `apply` of bob@desk"):
        mine.apply()
    assert mine.values("motd") == ["v1", "v1", None, None]
    with yours.open() as workspace:
        assert [(step.target, step.status) for step in workspace.store.steps(1)] == [
            ("n1", "applied"),
            ("n2", "started"),
        ]
    assert yours.latest_run().status == "interrupted"
    assert yours.rollback().status == "rolled_back"
    assert mine.values("motd") == [None] * 4


def test_a_write_is_fenced_before_the_holder_has_noticed_anything(team, database, monkeypatch):
    monkeypatch.setattr("lifecycle.state.shared_lock.RENEW_SECONDS", 3600)
    with team[0].open() as workspace, exclusive_writer(workspace, "apply"):
        workspace.connections.lease.wait()
        take_the_lock_away(database)
        with pytest.raises(LockLostError):
            workspace.store.start_run("digest")
        assert workspace.store.runs() == []
        with pytest.raises(LockLostError):
            workspace.connections.ssh.lease.wait()


def test_a_run_goes_on_after_the_database_has_crashed_and_come_back(team, postgres_server):
    mine, yours = team
    comeback, held = threading.Timer(0.5, postgres_server.start), []

    def look():
        mine.workspace.connections.lease.wait()
        with yours.open() as other:
            held.append(has_writer(other))

    def crash():
        postgres_server.stop()
        comeback.start()
        mine.when("apply", "n4", look)

    mine.when("apply", "n2", crash)
    assert mine.apply().status == "applied"
    comeback.join()
    assert (mine.values("motd"), held) == (["v1"] * 4, [True])


def test_a_database_that_stays_away_interrupts_the_run(team, postgres_server):
    mine, yours = team
    mine.declare(site={"name": "x", "nodes": dict.fromkeys(mine.nodes), "state": STATE | {"reconnect_within": "1s"}})
    mine.when("apply", "n2", postgres_server.stop)
    try:
        with pytest.raises(RunInterruptedError, match="cannot use the state"):
            mine.apply()
    finally:
        postgres_server.start()
    assert mine.values("motd") == ["v1", "v1", None, None]
    assert yours.resume().status == "applied"
    assert mine.values("motd") == ["v1"] * 4


@pytest.mark.parametrize("was_made", [False, True])
def test_a_commit_that_gets_no_answer_counts_exactly_once(team, database, monkeypatch, was_made):
    real_commit, calls = psycopg.Connection.commit, itertools.count()

    def commit(connection):
        if next(calls) == 0:
            if was_made:
                real_commit(connection)
            execute(database, f"SELECT pg_terminate_backend({connection.info.backend_pid}, 10000)")
            connection.execute("SELECT 1")
        real_commit(connection)

    with team[0].open() as workspace, exclusive_writer(workspace, "apply"):
        monkeypatch.setattr(psycopg.Connection, "commit", commit)
        run = workspace.store.start_run("digest")
        assert next(calls) > 1
        assert [row.id for row in workspace.store.runs()] == [run]


def test_the_author_cannot_approve_where_the_policy_says_so(team, monkeypatch):
    mine, yours = team
    policy = {"waves": [1], "approve_after": [1]}
    for cluster in team:
        cluster.declare(rollout=policy | {"approver": "not_author"})
    monkeypatch.setenv("SUDO_USER", "alice")
    assert mine.apply().status == "paused"
    monkeypatch.setattr("socket.gethostname", lambda: "another-laptop")
    with pytest.raises(LifecycleError, match=r"alice started run 1.*somebody else"):
        yours.approve()
    mine.declare(rollout=policy)
    with pytest.raises(LifecycleError, match=r"rollout\.yaml.*has changed: approver"):
        mine.approve()
    monkeypatch.setenv("SUDO_USER", "bob")
    shutil.rmtree(mine.root)
    assert yours.approve().status == "applied"


def test_drift_history_is_shared(team):
    mine, yours = team
    mine.apply()
    mine.nodes["n3"].config["motd"] = "by hand"
    mine.drift()
    assert [(episode.target, episode.ended) for episode in yours.episodes()] == [("n3", None)]
    mine.nodes["n3"].config["motd"] = "v1"
    yours.drift()
    with mine.open() as workspace, workspace.store.drift_log() as log:
        assert [episode.outcome for episode in log.latest_ended(9, ["config"], ["n3"])] == ["resolved"]
