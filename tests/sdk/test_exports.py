import subprocess
import sys

import pytest

from lifecycle import sdk
from lifecycle.sdk.owner import Owner


def test_the_sdk_exports_what_a_plug_in_needs():
    names = {}
    exec("from lifecycle.sdk import *", names)
    assert {"Resource", "Stage", "Kind", "Scheduler", "Check", "Events", "Environment", "TargetError"} <= names.keys()
    assert names["Owner"] is sdk.Owner is Owner
    with pytest.raises(ImportError, match="cannot import name 'Workspace'"):
        exec("from lifecycle.sdk import Workspace")


@pytest.mark.parametrize(
    ("statement", "not_loaded"),
    [
        ("from lifecycle.sdk import events", {"pydantic", "lifecycle.sdk.public"}),
        ("from lifecycle.sdk import Stage", {"asyncssh", "deepdiff", "sqlalchemy", "lifecycle.engine"}),
    ],
)
def test_an_import_loads_no_more_than_it_needs(statement, not_loaded):
    loaded = subprocess.check_output([sys.executable, "-c", f"{statement}; import sys; print(*sys.modules)"], text=True)
    assert not_loaded.intersection(loaded.split()) == set()
