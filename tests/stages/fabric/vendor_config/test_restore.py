"""A rollback writes to a switch only if its running or its saved config needs that."""

import copy

import pytest

from lifecycle.compile.catalog import installed_stages
from lifecycle.engine.workspace import open_workspace
from lifecycle.sdk.events import Events
from lifecycle.stages.fabric.vendor_config.dialect import Dialect
from lifecycle.stages.fabric.vendor_config.parts import Section
from lifecycle.stages.fabric.vendor_config.readings import saved_config_matches
from lifecycle.stages.fabric.vendor_config.resources import Owned, document_of
from tests.stages.fabric.nxos.cli import CliError
from tests.stages.fabric.vendor_config.conftest import NxosLeaf

DESCRIPTION = ("interface {e}1", "  description mine")


@pytest.mark.parametrize("leaf_with", [NxosLeaf], indirect=True)
@pytest.mark.parametrize("unsaved", [["ntp server 192.0.2.5"], ["interface {e}1", "description theirs"]])
def test_a_failed_test_of_the_timer_leaves_nothing_to_restore(leaf_with, unsaved):
    def reject(command):
        if command.startswith("configure replace"):
            raise CliError("ERROR: no")

    leaf = leaf_with()
    leaf.type(*unsaved)
    before = leaf.running(), leaf.saved()
    leaf.switch.before_command = reject
    leaf.declare(*DESCRIPTION).run("apply", "--yes", code=3)
    assert (leaf.running(), leaf.saved()) == before


@pytest.mark.parametrize("is_saved", [False, True])
def test_a_later_process_saves_only_if_the_change_is_in_the_saved_config(leaf_with, is_saved):
    leaf = leaf_with()
    site, before = leaf.declare(*DESCRIPTION), leaf.saved()
    with open_workspace(site.root, installed_stages(), Events()) as workspace:
        snapshot = workspace.owner("fabric").snapshot(workspace.desired["fabric"])["leaf1"].resources
    if is_saved:
        leaf.type("interface {e}1", "description mine")
        leaf.switch.startup = copy.deepcopy(leaf.switch.running)
        leaf.type("interface {e}1", "no description")
    else:
        leaf.type("ntp server 192.0.2.5")
    with open_workspace(site.root, installed_stages(), Events()) as workspace:
        assert workspace.owner("fabric").restore({"leaf1": snapshot})["leaf1"].error is None
    assert leaf.saved() == before


def test_a_section_that_is_left_only_in_the_saved_config_needs_a_restore():
    absent = document_of(Dialect(), {("config", "bgp"): Owned(Section("router bgp 1", None))})
    assert saved_config_matches(Dialect(), absent, {})
    assert not saved_config_matches(Dialect(), absent, {"router bgp 1": {}})
