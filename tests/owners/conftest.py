from tests.hosts import network, site  # noqa: F401
