"""Pulumi's state in the team's database, with the real Pulumi."""

from functools import partial

import pytest

from lifecycle.compile.catalog import installed_stages
from lifecycle.engine.workspace import open_workspace
from lifecycle.owners.pulumi import Item, open_stack
from lifecycle.sdk.events import Events
from tests.commands import SiteFolder


@pytest.mark.postgres
def test_another_checkout_finds_the_stack(tmp_path, database, monkeypatch):
    monkeypatch.setenv("DB", database)
    monkeypatch.setenv("KEY", "passphrase")
    made = []

    def in_checkout(name, wanted, found, action):
        SiteFolder(tmp_path / name).write(site='name: x\nnodes: {head: }\nstate: {url: "env:DB", key: "env:KEY"}')
        item = Item("partitions gpu", wanted, found, partial(made.append, wanted))
        with (
            open_workspace(tmp_path / name, installed_stages(), Events()) as workspace,
            open_stack(workspace.env, "scheduling", "head", [item]) as stack,
        ):
            return getattr(stack, action)()

    assert in_checkout("mine", {"size": 1}, None, "up") == ["partitions gpu"]
    assert in_checkout("yours", {"size": 2}, {"size": 1}, "preview") == ["1 by update"]
    assert made == [{"size": 1}]
    assert not list(tmp_path.glob("*/.lifecycle/pulumi"))
