from tests.hosts import host, network, site  # noqa: F401
