from tests.hosts import network, site  # noqa: F401
from tests.stages.hardware.in_band_fleet import shared_host  # noqa: F401
