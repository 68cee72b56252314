import pytest

from lifecycle import api
from lifecycle.engine.workspace import Workspace
from tests.engine.fakes import Cluster


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """Four nodes in memory on which motd is "old", and is declared as "v1"."""
    monkeypatch.setattr(Workspace, "own_nodes", lambda *_, **__: set())
    cluster = Cluster(tmp_path / "site")
    for node in cluster.nodes.values():
        node.config["motd"] = "old"
    cluster.declare(config={"all": {"motd": "v1"}})
    return cluster


@pytest.fixture
def site(cluster):
    with api.open_site(cluster.root, catalog=cluster.catalog()) as site:
        yield site
