import pytest

from tests.end_to_end.lab_site import LabSite
from tests.end_to_end.tutorial import Reader


def pytest_collection_modifyitems(items):
    """Makes the tutorial the first test on the shared lab, since it names runs by number."""
    places = [place for place, item in enumerate(items) if "running_cluster" in getattr(item, "fixturenames", ())]
    for place in places:
        if items[place].path.name == "test_tutorial.py":
            items.insert(places[0], items.pop(place))


@pytest.fixture(scope="package")
def tutorial_reader(tmp_path_factory):
    return Reader(tmp_path_factory.mktemp("lab") / "a site")


@pytest.fixture(scope="package")
def running_cluster(tutorial_reader):
    """The default site on a lab, which the tutorial's own steps bring up and remove."""
    site = LabSite(tutorial_reader.folder)
    lab_down = tutorial_reader.remaining[-1]
    try:
        tutorial_reader.follow_through("lifecycle apply")
        site.attach()
        yield site
    finally:
        # The output so far is for test_tutorial.py to judge.
        last_reader = Reader(site.root)
        last_reader.carry_out(lab_down)
    last_reader.assert_output_was_as_shown()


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
