import pytest

from tests.drift.fleet import Fleet, Inbox
from tests.engine.conftest import applied, cluster, leaf, scheduled  # noqa: F401
from tests.hosts import network, site  # noqa: F401


@pytest.fixture(scope="module")
def shared_host(network):  # noqa: F811
    return network.loopback_host()


@pytest.fixture
def fleet(network, shared_host, tmp_path):  # noqa: F811
    return Fleet(network, shared_host, tmp_path)


@pytest.fixture
def inbox(network):  # noqa: F811
    with network.inside(Inbox) as made:
        yield made
