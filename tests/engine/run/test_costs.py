"""What a run asks of an owner and of the state: it must not grow with the number of nodes in a wave."""

import threading
from dataclasses import replace

import pytest
import sqlalchemy as sa

from lifecycle.api import open_site
from lifecycle.sdk.observation import Listing, Survey
from lifecycle.sdk.snapshot import Snapshot
from tests.engine.fakes import Cluster, FakeOwner


class CountingOwner(FakeOwner):
    """Like the owner of node resources, it surveys in one round trip."""

    def observe(self, work):
        self.cluster.trips.append("observe")
        return super().observe(work)

    def snapshot(self, work):
        self.cluster.trips.append("snapshot")
        return super().snapshot(work)

    def survey(self, works, to_list):
        self.cluster.trips.append("survey")
        return Survey([FakeOwner.observe(self, work) for work in works], dict.fromkeys(to_list, Listing()))

    def apply(self, work, consent=None):
        self.cluster.trips.append("apply")
        return super().apply(work)

    def recover(self, interrupted):
        self.cluster.trips.append("recover")
        return super().recover(interrupted)

    def restore(self, snapshots, consent=None):
        self.cluster.trips.append("restore")
        return super().restore(snapshots)


class CountingCluster(Cluster):
    def __init__(self, root, size):
        super().__init__(root, size)
        self.trips = []
        self.declare(config={"all": {"motd": "v1", "issue": "same"}}, rollout={"waves": ["100%"]})
        self.apply()
        self.declare(config={"all": {"motd": "v2", "issue": "same"}})
        self.trips.clear()

    def _stage(self, name):
        stage = super()._stage(name)
        code = replace(stage.code, owner=lambda _: CountingOwner(self, name), shares_nodes=name == "config")
        return type(stage)(name, stage.manifest, code)


def test_a_wave_reads_its_nodes_three_times_before_the_change_and_once_after(tmp_path):
    cluster = CountingCluster(tmp_path, size=4)
    cluster.declare(rollout={"waves": [1, "100%"]})
    assert cluster.apply().status == "applied"
    plan, wave, proof = (
        ["observe", "snapshot"],
        ["observe", "snapshot", "survey", "apply", "survey"],
        ["apply", "survey", "observe"],
    )
    assert cluster.trips == plan + wave + proof + wave
    cluster.trips.clear()
    assert cluster.rollback().status == "rolled_back"
    assert cluster.trips == 2 * ["recover", "survey", "survey", "restore", "survey"]


def test_a_neighbour_that_a_failed_change_altered_is_named_by_its_rollback(tmp_path):
    cluster = CountingCluster(tmp_path, size=1)
    cluster.when("apply", "n1", lambda: cluster.nodes["n1"].config.update(issue="altered"))
    applied = cluster.apply()
    assert "config issue value is altered, not same" in applied.failure
    assert "config issue changed during the run, outside its plan, and stays so" in applied.rollback.left[0]


def test_a_neighbour_that_a_rollback_alters_is_named(tmp_path):
    cluster = CountingCluster(tmp_path, size=1)
    cluster.apply()
    cluster.when("restore", "n1", lambda: cluster.nodes["n1"].config.update(issue="altered"))
    assert "config issue value is altered, and was same" in cluster.rollback().left[0]


@pytest.mark.parametrize("command", ["apply", "rollback"])
def test_the_number_of_sql_statements_does_not_depend_on_the_number_of_nodes(tmp_path, command):
    def statements(size):
        cluster, sent = CountingCluster(tmp_path / str(size), size), []
        for name, node in cluster.nodes.items():
            node.config["own"] = f"old {name}"
        cluster.declare(config={name: {"motd": "v2", "issue": "same", "own": name} for name in cluster.nodes})
        if command == "rollback":
            cluster.apply()

        def count(_, statement, *__):
            sent.append(statement)

        sa.event.listen(sa.Engine, "before_execute", count)
        try:
            getattr(cluster, command)()
        finally:
            sa.event.remove(sa.Engine, "before_execute", count)
        return len(sent)

    assert statements(3) == statements(9)


def test_a_plan_reads_its_stages_and_takes_their_snapshots_in_parallel(cluster, monkeypatch):
    cluster.declare(image={"all": {"root": "v1"}}, config={"all": {"motd": "v1"}})
    cluster.apply()
    cluster.declare(image={"all": {"root": "v1"}, "n1": {"root": "v2"}}, config={"all": {"motd": "v2"}})
    both = threading.Barrier(2, timeout=30)

    def together(method):
        return lambda *arguments: (both.wait(), method(*arguments))[1]

    monkeypatch.setattr(FakeOwner, "observe", together(FakeOwner.observe))
    monkeypatch.setattr(FakeOwner, "snapshot", together(FakeOwner.snapshot))
    steps = [(step.stage, step.target, step.status) for step in cluster.plan().steps]
    assert steps[:3] == [("image", "n1", "differs"), ("config", "n1", "waiting"), ("config", "n2", "differs")]


def test_a_node_without_a_snapshot_is_kept_out_of_later_stages(cluster, monkeypatch):
    cluster.declare(image={"all": {"root": "v1"}}, config={"all": {"motd": "v1"}})
    real = FakeOwner.snapshot
    monkeypatch.setattr(FakeOwner, "snapshot", lambda *arguments: real(*arguments) | {"n2": Snapshot(error="no disk")})
    results = [
        (result.status, result.reason, result.planned) for result in cluster.plan().results if result.target == "n2"
    ]
    assert results == [("unknown", "no disk", False), ("waiting", "kept out by image: no disk", False)]


def test_a_tool_is_started_before_the_first_reading_and_only_if_something_is_pending(tmp_path, monkeypatch):
    cluster = CountingCluster(tmp_path, size=1)
    monkeypatch.setattr(CountingOwner, "warm_up", lambda _: cluster.trips.append("warm up"))
    firsts = []
    with open_site(cluster.root, catalog=cluster.catalog()) as site:
        for command in (site.apply, site.apply, site.rollback):
            cluster.trips.clear()
            assert command().succeeded
            firsts.append(cluster.trips[0])
    assert firsts == ["warm up", "observe", "warm up"]
