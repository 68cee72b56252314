from tests.hosts import host, network, site  # noqa: F401
from tests.owners.lock_outs.hosts import boot  # noqa: F401
