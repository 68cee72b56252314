import pytest

from tests.end_to_end.lab_site import LabSite


@pytest.fixture(scope="package")
def running_cluster(tmp_path_factory):
    site = LabSite(tmp_path_factory.mktemp("lab") / "a site")
    site.reset_files()
    with site.up():
        site.run("apply", "--yes", "--allow-irreversible", "all", code=0)
        yield site


@pytest.fixture
def lab(running_cluster):
    """The cluster, in sync with the default site. A test must leave it so."""
    yield running_cluster
    running_cluster.reset_files()
    left = running_cluster.run("plan")
    unfinished = running_cluster.latest_run().status.unfinished
    if left.code or unfinished:
        running_cluster.run("rollback", "--yes", "--abandon")
        running_cluster.run("apply", "--yes", "--overwrite-drift", "--replace-existing")
    assert (left.code, unfinished) == (0, False), left.text
