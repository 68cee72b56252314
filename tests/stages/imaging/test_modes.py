import pytest

from lifecycle.sdk.owner import Owner
from lifecycle.stages.imaging.owner import ImagingOwner
from lifecycle.stages.imaging.packages.owner import PackageOwner
from lifecycle.stages.imaging.slots.owner import SlotOwner


@pytest.mark.parametrize("mode", [SlotOwner, PackageOwner])
def test_all_that_a_mode_does_for_the_engine_is_passed_on_to_it(mode):
    """Or the protocol's default, which does nothing, would answer in its place."""
    done = {name for name in vars(Owner) if name in vars(mode) and not name.startswith("_")}
    assert "apply" in done
    assert done <= set(vars(ImagingOwner))
