from tests.stages.conftest import compiled  # noqa: F401
