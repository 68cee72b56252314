from tests.engine.conftest import applied, cluster, leaf, scheduled  # noqa: F401
