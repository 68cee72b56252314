"""Behind a real PgBouncer: session mode works, and the other modes are refused."""

import contextlib

import psycopg
import pytest
import sqlalchemy as sa

from lifecycle.state.database import StateError
from lifecycle.state.lock import LockedError
from lifecycle.state.postgres import WRITER, Postgres
from lifecycle.state.server import Server
from lifecycle.state.shared_lock import shared_lock
from tests.hosts import wait_until
from tests.postgres import execute
from tests.state.conftest import Place
from tests.state.pgbouncer import PgBouncer
from tests.state.samples import fill
from tests.state.test_team import ONE_ZONE, STATE, changed, checkout
from tests.workers.conftest import Cluster

pytestmark = pytest.mark.postgres
REFUSAL = "a pooler in transaction or statement mode"


@pytest.fixture
def pooler(postgres_server, monkeypatch):
    monkeypatch.setattr("lifecycle.state.pooler.PROOF_SECONDS", 0.3)
    with contextlib.ExitStack() as cleanup:
        yield lambda mode, **settings: cleanup.enter_context(
            contextlib.closing(PgBouncer(postgres_server, mode, **settings))
        )


@contextlib.contextmanager
def each_backend(url, count):
    """Yields that many connections. Each is in a transaction, and so has a backend to itself."""
    with contextlib.ExitStack() as cleanup:
        connections = [cleanup.enter_context(psycopg.connect(url)) for _ in range(count)]
        assert len({connection.execute("SELECT pg_backend_pid()").fetchone() for connection in connections}) == count
        yield connections


def writer(url, site="pod1"):
    return shared_lock(Server(url, site, 60), WRITER, "apply", "the site is locked")


@pytest.mark.parametrize("mode", ["transaction", "statement"])
@pytest.mark.parametrize(
    "settings",
    [{"default_pool_size": 1}, {}, {"server_round_robin": 1}, {"server_reset_query_always": 1}],
    ids=["one backend", "latest backend", "next backend", "reset backend"],
)
def test_a_pooler_that_shares_sessions_is_refused_whichever_backend_answers(pooler, database, shared, mode, settings):
    shared.database().engine.dispose()
    bouncer, backends = pooler("transaction", **settings), settings.get("default_pool_size", 4)
    url = bouncer.before(database)
    with each_backend(url, backends):
        pass
    bouncer.switch_to(mode)
    with pytest.raises(StateError, match=REFUSAL), writer(url):
        pass
    with pytest.raises(StateError, match=REFUSAL):
        Postgres(Server(url, "pod2", 60))
    assert execute(database, "SELECT count(*) FROM pg_namespace WHERE nspname LIKE 'lifecycle_pod2%'") == [(0,)]
    # The pooler's other clients find nothing of ours.
    assert {execute(url, "SHOW search_path")[0] for _ in range(backends)} == {('"$user", public',)}


@pytest.mark.sshd
def test_doctor_names_the_pooler(pooler, network, database, tmp_path):
    site = checkout(network, tmp_path, pooler("transaction").before(database), [network.host()], "alice")
    said = site.run("doctor", code=2).out
    assert REFUSAL in said
    assert "pool_mode = session" in said


@pytest.mark.sshd
@pytest.mark.soak
@pytest.mark.parametrize("mode", ["transaction", "statement"])
def test_every_command_refuses(pooler, network, database, shared, tmp_path, mode):
    with shared.open(b"passphrase") as store:
        fill(store)
    site = checkout(network, tmp_path, database, [network.host()], "alice", f"{STATE}\n{ONE_ZONE}")
    site.run("state", "export", str(tmp_path / "backup.db"), code=0)
    site.environment["DB"] = pooler(mode).before(database)
    for command in (
        "runs",
        "plan",
        "apply --yes",
        "rollback --yes",
        "serve",
        "worker --zone east",
        f"state export {tmp_path}/other.db",
        f"state import {tmp_path}/backup.db",
    ):
        assert REFUSAL in site.run(*command.split(), code=1, within=120).err, command


def test_in_session_mode_sites_stay_apart_and_a_lock_has_one_holder(pooler, database, tmp_path, monkeypatch):
    place = Place(tmp_path, pooler("session").before(database))
    monkeypatch.setattr("lifecycle.state.pooler.PROOF_SECONDS", 60)
    with place.open(site="pod1") as one, place.open(site="pod2") as two:
        fill(one)
        assert [len(store.runs()) for store in (one, two)] == [1, 0]
        with writer(place.url), writer(place.url, "pod2"), pytest.raises(LockedError), writer(place.url):
            pass
        with writer(place.url) as epoch:
            assert epoch == 2


def test_a_pooler_that_leaves_session_mode_under_running_commands_mixes_nothing_up(
    pooler, database, tmp_path, monkeypatch
):
    bouncer = pooler("session", server_round_robin=1)
    place = Place(tmp_path, bouncer.before(database))
    monkeypatch.setattr("lifecycle.state.pooler.PROOF_SECONDS", 2)
    with place.open(site="pod1") as one, place.open(site="pod2") as two, writer(place.url, "pod2"):
        fill(one)
        with writer(place.url):
            bouncer.switch_to("transaction")
            for _ in range(12):
                assert [len(store.runs()) for store in (one, two)] == [1, 0]
            with pytest.raises(StateError, match=REFUSAL), writer(place.url):
                pass
        for store, is_held in ((one, False), (two, True)):
            with store.database.transaction() as connection:
                assert connection.scalar(sa.text("SELECT holder IS NOT NULL FROM locks")) == is_held


def test_the_lock_of_a_machine_that_vanishes_behind_a_pooler_is_freed(pooler, database, shared, monkeypatch):
    monkeypatch.setattr("lifecycle.state.pooler.PROOF_SECONDS", 60)
    monkeypatch.setattr("lifecycle.state.server.IDLE_TIMEOUT_MILLISECONDS", 1000)
    monkeypatch.setattr("lifecycle.state.shared_lock.RENEW_SECONDS", 3600)
    with shared.open() as store, writer(pooler("session").before(database)):
        wait_until(lambda: not store.database.is_held(WRITER), "the server has ended the silent session")


@pytest.mark.sshd
@pytest.mark.soak
def test_a_team_works_in_session_mode(pooler, network, database, postgres_server, tmp_path):
    bouncer, host = pooler("session"), network.host()
    alice, bob = (checkout(network, tmp_path, bouncer.before(database), [host], user) for user in ("alice", "bob"))
    for site in (alice, bob):
        site.write(rollout="gates: [{name: g, run: 'touch /tmp/asked; while test -e /tmp/wait; do sleep 0.1; done'}]")
    alice.run("trust", "--yes", code=0)
    host.write("/tmp/wait", "")
    with alice.started("apply", "--yes") as process:
        wait_until(lambda: host.exists("/tmp/asked"), "the wave is at its gate")
        assert "locked by `apply` of alice@" in bob.run("resume", "--yes", code=1).err
        process.kill()
    host.sh("rm /tmp/wait")
    bob.run("resume", "--yes", code=0)
    bob.run("doctor", code=0)
    bob.run("state", "export", str(tmp_path / "backup.db"), code=0)
    alice.environment["DB"] = bouncer.before(postgres_server.new_database())
    alice.run("state", "import", str(tmp_path / "backup.db"), code=0)
    assert changed([host]) == [True]
    alice.run("rollback", "--yes", code=0)
    assert changed([host]) == [False]


@pytest.mark.sshd
@pytest.mark.soak
def test_workers_work_in_session_mode(pooler, database, tmp_path):
    with contextlib.ExitStack() as cleanup:
        cluster = Cluster(tmp_path, pooler("session").before(database), cleanup)
        cluster.run("trust", "--yes", code=0)
        cluster.run("apply", "--yes", code=0)
        assert cluster.having("/srv/motd") == list(cluster.hosts)
        cluster.run("rollback", "--yes", code=0)
        assert cluster.having("/srv/motd") == []


def test_a_pool_that_is_too_small_is_named_with_the_size_that_is_enough(pooler, database, tmp_path, monkeypatch):
    monkeypatch.setattr("lifecycle.state.pooler.PROOF_SECONDS", 60)
    url = pooler("session", default_pool_size=1, query_wait_timeout=1).before(database)
    with pytest.raises(StateError, match=r"no free connection.*`pool_size`.* 4 for each command"):
        Postgres(Server(url, "pod1", 60))
    place = Place(tmp_path, pooler("session", default_pool_size=4, query_wait_timeout=5).before(database))
    with place.open() as store, writer(place.url):
        fill(store)
        assert len(store.runs()) == 1
