"""Nodes that are already out of service count against the budgets."""

import pytest

from lifecycle.engine.plan.consent import Waivers
from lifecycle.state.rows import RunStatus


@pytest.fixture
def pending(scheduled):
    """A change that drains is pending on n1 to n3, and two of the four nodes may be out."""
    config = {"all": {"motd": "v1"}, "n[1-3]": {"driver": "new"}}
    scheduled.declare(config=config, rollout={"waves": ["100%"], "budgets": {"cluster": 2}})
    return scheduled


def waves_of(cluster):
    return [wave.all_targets for wave in cluster.plan().waves]


def test_waves_get_what_is_left_of_a_budget_and_a_node_that_is_out_costs_nothing_more(pending):
    assert waves_of(pending) == [["n1", "n2"], ["n3"]]
    pending.drained["n4"] = "bad disk"
    assert waves_of(pending) == [["n1"], ["n2"], ["n3"]]
    pending.drained = {"n3": "bad disk"}
    assert waves_of(pending) == [["n1", "n3"], ["n2"]]


def test_a_full_budget_stops_only_changes_that_take_another_node_out(pending):
    pending.drained["n3"] = "bad disk"
    pending.slurm_down.add("n4")
    (obstacle,) = pending.plan().obstacles()
    assert "n[1-2] cannot be changed: the budget of the cluster is 2, and n[3-4] is out of service" in obstacle
    assert pending.plan(limit="n3").obstacles() == []
    pending.declare(config={"all": {"motd": "v2"}})
    assert pending.plan().obstacles() == []


def test_a_wave_goes_in_parts_if_a_node_went_out_after_the_plan_was_made(pending):
    most_out = []

    def watch(_, action, targets):
        if action == "observe" and pending.workspace.store.runs()[0].status is RunStatus.RUNNING:
            pending.drained.setdefault("n4", "bad disk")
        most_out.append(len(pending.drained))

    pending.on_call = watch
    assert pending.apply().status is RunStatus.APPLIED
    assert (max(most_out), pending.values("driver")) == (2, ["new", "new", "new", None])


def test_a_wave_without_room_pauses_the_run_unless_drains_are_skipped(pending):
    pending.when("confirm", "n1", lambda: pending.drained.update(n4="bad disk"))
    pending.drained["n1"] = "bad disk"
    applied = pending.apply()
    assert (applied.status, list(applied.deferred)) == (RunStatus.PAUSED, ["n3"])
    assert str(applied.paused) == "n3 could not be taken out of service"
    assert pending.resume(waivers=Waivers(skip_drain=True)).status is RunStatus.APPLIED
