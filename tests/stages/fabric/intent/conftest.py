import pytest

from tests.stages.fabric.intent.plans import FabricSite


@pytest.fixture
def site(tmp_path):
    return FabricSite(tmp_path / "site")
