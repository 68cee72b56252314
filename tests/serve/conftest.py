from tests.drift.conftest import fleet, inbox, shared_host  # noqa: F401
from tests.hosts import network, site  # noqa: F401
