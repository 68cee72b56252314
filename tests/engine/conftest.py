import pytest

from tests.engine.fakes import Cluster, Node


@pytest.fixture
def cluster(tmp_path):
    return Cluster(tmp_path)


@pytest.fixture
def applied(cluster):
    """Four nodes on which motd was "old", and has been set to "v1"."""
    for node in cluster.nodes.values():
        node.config["motd"] = "old"
    cluster.declare(config={"all": {"motd": "v1"}})
    assert cluster.apply().failure is None
    cluster.calls.clear()
    return cluster


@pytest.fixture
def scheduled(applied, monkeypatch):
    """The same, under a scheduler."""
    monkeypatch.setattr("lifecycle.engine.drain.manager._FIRST_POLL", 0.001)
    monkeypatch.setattr("lifecycle.engine.drain.manager._OUTAGE_SECONDS", 0)
    applied.has_scheduler = True
    return applied


@pytest.fixture
def leaf(scheduled):
    """The same, with a change pending on a leaf that n1 and n2 hang on."""
    scheduled.declare(
        site={"name": "x", "nodes": dict.fromkeys(scheduled.nodes), "switches": {"leaf": {"role": "leaf"}}}
    )
    scheduled.nodes["leaf"] = Node()
    scheduled.declare(wiring={"leaf": {"uplink": "new"}})
    return scheduled
