"""The owner's order of work, on switches that exist only here. tests/end_to_end/test_fabric.py has real ones."""

from dataclasses import replace

import pytest

from lifecycle.compile.catalog import installed_stages
from lifecycle.engine.run.unplanned import Surroundings
from lifecycle.engine.scan.holds import place_holds
from lifecycle.engine.workspace import open_workspace
from lifecycle.errors import TargetError
from lifecycle.sdk.document import Disruption, Resource
from lifecycle.sdk.events import Events
from lifecycle.sdk.observation import Observation
from lifecycle.sdk.snapshot import Snapshot
from lifecycle.stages.fabric import diversion, owner, platforms, unconfirmed, waiting
from tests.commands import SiteFolder

AT = ("config", "router bgp")
BEFORE = Resource({"asn": "1", "description": "a"}, disruption=Disruption.RESTART, updatable_in_place=("description",))
DRASTIC = {"spine1": {AT: replace(BEFORE, fields={"asn": "2", "description": "a"})}}
CALM = {"spine1": {AT: replace(BEFORE, fields={"asn": "1", "description": "b"})}}


class Fabric:
    def __init__(self):
        self.calls, self.notes = [], []
        self.fields, self.way_back = BEFORE.fields, None
        self.spines, self.diverted = {"swp33": "spine1", "swp34": "spine2"}, set()
        self.leaves_obey = self.load_works = True
        self.breaks, self.silent = None, set()
        self.timers, self.can_prolong = [], False
        self.has_other_addresses, self.idle = False, set()

    def with_drivers(self, _, switches, work):
        results = {}
        for name in switches:
            try:
                results[name] = TargetError("no answer") if name in self.silent else work(Switch(self, name))
            except TargetError as error:
                results[name] = error
        return results


class Switch:
    longest_timer = 3600

    def __init__(self, fabric, name):
        self.fabric, self.name, self.can_prolong = fabric, name, fabric.can_prolong

    def _is_broken(self, part):
        return self.fabric.breaks == part and self.fabric.fields != BEFORE.fields

    def observe(self, wanted, saved_too):
        return Observation({AT: self.fabric.fields})

    def machine(self):
        return None

    def list_config(self, ours):
        if self.fabric.breaks == "listing":
            raise TargetError("no answer")

    def snapshot(self, wanted):
        return Snapshot({AT: Resource(self.fabric.fields)})

    def load(self, document, revert_within):
        self.fabric.calls.append("arm and load" if revert_within else "load")
        self.fabric.timers.append(revert_within)
        self.fabric.way_back = self.fabric.way_back or self.fabric.fields
        if self.fabric.load_works:
            self.fabric.fields = document[AT].fields

    def prolong(self, revert_within):
        self.fabric.timers.append(revert_within)

    def confirm(self, document):
        self.fabric.calls.append("confirm")
        self.fabric.way_back = None

    def saved_config_matches(self, snapshot):
        return None

    def has_unconfirmed(self):
        return bool(self.fabric.way_back)

    def revert(self):
        self.fabric.calls.append("revert")
        self.fabric.fields, self.fabric.way_back = self.fabric.way_back or self.fabric.fields, None
        self.fabric.diverted.clear()

    def divert(self, within):
        self.fabric.calls.append("divert")
        self.fabric.diverted.add(self.name)

    def end_diversion(self):
        self.fabric.calls.append("end diversion")
        self.fabric.diverted.clear()

    def bgp_states(self):
        if self.name in self.fabric.idle:
            return {"swp1": "Idle", "swp2": "Established"}
        return {"swp1": "Established", "swp2": "Idle" if self._is_broken("sessions") else "Established"}

    def reaches(self, addresses, source):
        return set() if self._is_broken("pings") else set(addresses)

    def paths(self, addresses):
        if self.fabric.has_other_addresses:
            return {each: set() for each in addresses}
        avoided = {"spine1"} if self._is_broken("routes") else self.fabric.diverted if self.fabric.leaves_obey else ()
        return {
            each: {port for port, spine in self.fabric.spines.items() if spine not in avoided} for each in addresses
        }


@pytest.fixture
def files():
    return {}


@pytest.fixture
def fabric(tmp_path, monkeypatch, files):
    fabric = Fabric()
    for module in (owner, diversion, platforms, unconfirmed):
        monkeypatch.setattr(module, "with_drivers", fabric.with_drivers)
    monkeypatch.setattr(waiting, "CONVERGENCE_SECONDS", 0)
    monkeypatch.setattr(diversion, "UNVERIFIED_SECONDS", 0)
    monkeypatch.setattr(diversion, "SETTLING_SECONDS", 0)
    SiteFolder(tmp_path).write(
        site="{name: x, nodes: {n1: }, switches: {'spine[1-2]': {role: spine}, 'leaf[1-2]': {role: leaf}}}",
        fabric="{nodes: all, rails: 2}",
    ).write(**files)
    events = Events(lambda event: event.state == "noted" and fabric.notes.append(event.detail))
    with open_workspace(tmp_path, installed_stages(), events) as workspace:
        fabric.workspace, fabric.owner = workspace, workspace.owner("fabric")
        yield fabric


def test_traffic_is_back_before_a_change_or_its_rollback_is_saved(fabric):
    before = fabric.owner.snapshot(DRASTIC)["spine1"].resources
    for step in (fabric.owner.apply, fabric.owner.apply, fabric.owner.confirm):
        assert step(DRASTIC)["spine1"].error is None
    assert fabric.calls == ["divert", "arm and load", "end diversion", "load", "confirm"]
    fabric.calls.clear()
    assert fabric.owner.restore({"spine1": before})["spine1"].error is None
    assert (fabric.calls, fabric.notes) == (["divert", "arm and load", "end diversion", "confirm"], [])


def test_a_calm_change_moves_no_traffic_in_either_direction(fabric):
    before = fabric.owner.snapshot(CALM)["spine1"].resources
    for step in (fabric.owner.apply, fabric.owner.recover, fabric.owner.apply, fabric.owner.confirm):
        step(CALM)
    fabric.owner.restore({"spine1": before})
    assert fabric.calls == ["arm and load", "revert", *["arm and load", "confirm"] * 2]


@pytest.mark.parametrize("step", ["apply", "restore"])
def test_the_last_working_spine_is_taken_only_for_a_calm_change_or_from_held_leaves(fabric, step):
    del fabric.spines["swp34"]
    change = getattr(fabric.owner, step)
    assert "the last working spine for traffic from leaf[1-2]" in change(DRASTIC)["spine1"].error
    assert fabric.calls == []
    assert change(CALM)["spine1"].error is None
    fabric.owner.recover(CALM)
    place_holds(fabric.workspace, ["leaf1", "leaf2"], None, "may be cut off", None)
    assert change(DRASTIC)["spine1"].error is None


def test_on_other_addresses_than_the_planned_ones_a_spine_is_still_diverted_and_never_the_last(fabric):
    fabric.has_other_addresses, fabric.idle = True, {"spine2"}
    assert "the last working spine" in fabric.owner.apply(DRASTIC)["spine1"].error
    fabric.idle = set()
    assert fabric.owner.apply(DRASTIC)["spine1"].error is None
    assert fabric.calls == ["divert", "arm and load", "end diversion"]
    assert "cannot be seen to leave" in fabric.notes[0]


@pytest.mark.parametrize("files", [{"fabric": "{nodes: all, rails: 2, manage: [ports]}"}])
def test_routing_that_is_not_handed_over_is_not_touched_and_that_is_said(fabric):
    assert fabric.owner.apply(DRASTIC)["spine1"].error is None
    assert fabric.calls == ["arm and load"]
    assert "traffic is not moved" in fabric.notes[0]


def test_a_change_that_was_reverted_is_not_saved_by_its_rollback(fabric):
    before = fabric.owner.snapshot(CALM)["spine1"].resources
    fabric.owner.apply(CALM)
    fabric.owner.recover(CALM)
    assert fabric.owner.restore({"spine1": before})["spine1"].error is None
    assert fabric.calls == ["arm and load", "revert"]


GATES = """
gates:
  - {name: nccl, run: 'true', where: controller, timeout: 10m, retries: 1, interval: 30s}
  - {name: pauses, check: fabric.bgp, stages: fabric, timeout: 5s, soak: 100s}
  - {name: later, check: fabric.bgp, timeout: 1s, soak: 1h}
  - {name: earlier, run: 'true', when: before, timeout: 1h}
"""
FOR_GATES = (600 + 30 + 600) + (5 + 100 + 2 * 5) + 1


@pytest.mark.parametrize("files", [{"rollout": GATES}])
@pytest.mark.parametrize(("can_prolong", "timers"), [(False, [180 + FOR_GATES]), (True, [180, 180 + FOR_GATES])])
def test_the_timer_covers_the_gates_that_come_before_the_confirmation(fabric, can_prolong, timers):
    fabric.can_prolong = can_prolong
    assert fabric.owner.apply(DRASTIC)["spine1"].error is None
    assert fabric.timers == timers


def test_nothing_is_changed_unless_the_traffic_is_seen_to_leave(fabric):
    fabric.silent = {"leaf2"}
    assert "cannot see where leaf2 sends" in fabric.owner.apply(DRASTIC)["spine1"].error
    fabric.silent, fabric.leaves_obey = set(), False
    assert "traffic from leaf[1-2] does not leave it" in fabric.owner.apply(DRASTIC)["spine1"].error
    fabric.owner.recover(DRASTIC)
    assert (fabric.calls, fabric.diverted) == (["divert", "revert"], set())


@pytest.mark.parametrize(
    ("part", "error", "gets_traffic"),
    [
        ("sessions", "sessions to leaf2 did not come back", False),
        ("pings", "no longer reaches leaf[1-2]", False),
        ("routes", "has not come back", True),
    ],
)
def test_a_spine_that_the_change_breaks_fails(fabric, part, error, gets_traffic):
    fabric.breaks = part
    assert error in fabric.owner.apply(DRASTIC)["spine1"].error
    assert ("end diversion" in fabric.calls) is gets_traffic
    assert fabric.owner.recover(DRASTIC)["spine1"].error is None
    assert (fabric.fields, fabric.diverted, fabric.notes) == (BEFORE.fields, set(), [])


def test_a_rollback_goes_on_where_traffic_does_not_move(fabric):
    fabric.leaves_obey = False
    assert fabric.owner.restore(DRASTIC)["spine1"].error is None
    assert fabric.calls == ["divert", "arm and load", "end diversion", "confirm"]
    assert "does not leave it" in fabric.notes[0]


def test_a_rollback_that_does_not_read_back_is_not_saved(fabric):
    fabric.load_works = False
    assert "asn is 1, not 2" in fabric.owner.restore(DRASTIC)["spine1"].error
    assert fabric.calls == ["divert", "arm and load", "revert"]


def test_a_switch_whose_whole_config_could_not_be_read_is_not_changed(fabric):
    fabric.breaks = "listing"
    unlisted = Surroundings(fabric.workspace, "fabric", CALM, {"spine1": 1}).unlisted
    assert unlisted == {"spine1": "cannot be read in full before the change: no answer"}
    assert fabric.calls == []
