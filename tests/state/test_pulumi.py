"""Pulumi's state in the team's database, with the real Pulumi."""

import pytest

from lifecycle.schedulers.slurm.scheduling.properties import Qos
from tests.owners.stacks import StackSite


@pytest.mark.postgres
def test_another_checkout_finds_the_stack_that_was_carried_over(tmp_path, database, monkeypatch):
    monkeypatch.setenv("DB", database)
    monkeypatch.setenv("KEY", "passphrase")
    mine, yours = (StackSite(tmp_path / name, is_shared=True).create() for name in ("mine", "yours"))
    released = mine.with_released_stack().resources()
    small, large = Qos(name="gpu", gpus=1), Qos(name="gpu", gpus=2)

    assert mine.pulumi("up", mine.change(small, None)) == ["qos gpu"]
    assert yours.pulumi("preview", yours.change(large, small)) == ["1 by update"]
    assert (mine.written, yours.written) == ([("qos gpu", small)], [])
    assert yours.resources().keys() == {*released, "qos gpu"}
    assert b"lifecycle:index:Resource::" not in yours.stack_file()
    assert not list(tmp_path.glob("*/.lifecycle/pulumi"))
