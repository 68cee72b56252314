import pytest

from tests.schedulers.kubernetes.control_plane import ControlPlane
from tests.schedulers.kubernetes.sites import ClusterSite, without_pulumi


@pytest.fixture(scope="package")
def kubernetes(tmp_path_factory):
    """Tests share it, and each uses names of its own."""
    plane = ControlPlane(tmp_path_factory.mktemp("control-plane"))
    try:
        plane.start()
        yield plane
    finally:
        plane.stop()


@pytest.fixture
def cluster_site(tmp_path, kubernetes):
    return ClusterSite(tmp_path, kubernetes)


@pytest.fixture
def site(cluster_site, monkeypatch):
    monkeypatch.setattr("lifecycle.owners.pulumi_stack.open_stack", without_pulumi)
    monkeypatch.setattr("lifecycle.stages.scheduling.owner.install_pulumi", lambda _: None)
    return cluster_site
