import pytest

from tests.site.offline import OfflineSite


@pytest.fixture
def site(tmp_path):
    return OfflineSite(tmp_path / "site").small()


@pytest.fixture
def full_site(tmp_path):
    return OfflineSite(tmp_path / "full").with_all_stages()
