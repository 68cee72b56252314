from tests.api.conftest import cluster, site  # noqa: F401
