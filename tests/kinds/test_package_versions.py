"""How a version on a node compares with those declared now and applied last."""

import pytest

from lifecycle.kinds.packages.kind import KIND, package_resource
from lifecycle.sdk.baseline import Baseline, BaselineEntry
from lifecycle.sdk.diff import compare
from lifecycle.sdk.observation import Observation

APP = ("packages", "app")


@pytest.mark.parametrize(
    ("family", "installed", "applied", "declared", "cause"),
    [
        ("rhel", "3:2.0-1.el9/noarch", "2.0", "2.0-1.el9", None),
        ("rhel", "2.0-1/noarch", "2.0", "0:2.0", None),
        ("rhel", "3:2.0-1.el9/noarch", "2.0", "2.1", "pending"),
        ("rhel", "3:2.0-1.el9/noarch", "2.0", "absent", "pending"),
        ("rhel", "1-1/noarch 2-1/noarch", "2-1", "3-1", "pending"),
        ("rhel", "2.0.1-1/noarch", "2.0", "2.1", "drift"),
        ("rhel", "2.0-2/noarch", "2.0-1", "2.0-1", "drift"),
        ("rhel", "1-1/i686 2-1/x86_64", "2", "2", "drift"),
        ("debian", "2.0-1/all", "2.0", "2.0", "drift"),
        ("debian", "2.0-1/all", "2.0-1", "2.1-1", "pending"),
    ],
)
def test_another_spelling_is_neither_a_difference_nor_a_hand_edit(family, installed, applied, declared, cause):
    builds = [["app", *version.split("/")] for version in installed.split()]
    wanted = package_resource("app", declared)
    observed = KIND.observed(wanted, {"family": family, "status": "installed", "builds": builds})
    baseline = Baseline(entries={APP: BaselineEntry(package_resource("app", applied).fields)})
    differences = compare({APP: wanted}, Observation({APP: observed}), baseline)
    assert [difference.cause for difference in differences] == ([cause] if cause else [])
