import pytest

from lifecycle.engine.run.apply import apply_plan
from lifecycle.errors import LifecycleError
from tests.engine.fakes import NOTIFY, Crash, crash

POLICY = {"notify": NOTIFY, "repair": {"kinds": ["config"]}}


@pytest.fixture
def drifted(applied):
    applied.declare(drift=POLICY, config={"all": {"motd": "v1", "issue": "a"}})
    applied.apply()
    applied.nodes["n2"].config["motd"] = "mine"
    applied.drift()
    applied.news()
    applied.calls.clear()
    return applied


def notes(cluster):
    return [episode.repair_note for episode in cluster.episodes()]


@pytest.mark.parametrize("pending", [{"motd": "v2", "issue": "b", "new": "c"}, {"other": "x"}])
def test_it_returns_to_what_was_last_applied_and_makes_no_pending_change(drifted, pending):
    drifted.declare(config={"all": pending})
    assert drifted.repair().status == "applied"
    assert [node.config for node in drifted.nodes.values()] == [{"motd": "v1", "issue": "a"}] * 4
    assert drifted.written_to() == {"n2"}
    assert set(drifted.causes().values()) == {"pending"}
    drifted.drift()
    assert drifted.news() == [("repaired", "n2", "motd")]


def test_after_a_rollback_the_last_applied_is_the_one_before(applied):
    applied.declare(drift=POLICY, config={"all": {"motd": "v2"}})
    applied.apply()
    applied.rollback()
    applied.nodes["n1"].config["motd"] = "mine"
    applied.drift()
    applied.repair()
    assert applied.values("motd") == ["v1"] * 4


def test_it_is_off_unless_a_kind_is_named(drifted):
    drifted.declare(drift={})
    with pytest.raises(LifecycleError, match="no kind may be repaired"):
        drifted.repair()


@pytest.mark.parametrize(
    "protect",
    [
        lambda cluster: cluster.hold("n2"),
        lambda cluster: cluster.hold("n2", "motd"),
        lambda cluster: cluster.declare(drift=POLICY | {"ignore": [{"path": "motd", "reason": "x"}]}),
        lambda cluster: cluster.declare(drift={"repair": {"kinds": "config", "stages": "image"}}),
        lambda cluster: cluster.declare(site={"name": "x", "nodes": {"n[1-4]": None}, "observe_only": "config"}),
        lambda cluster: cluster.down.add("n2"),
    ],
)
def test_it_leaves_alone_what_is_protected_since_the_scan(drifted, protect):
    protect(drifted)
    assert drifted.repair() is None
    assert not drifted.written_to()


def test_other_drift_on_the_same_node_stays(drifted):
    drifted.nodes["n2"].config["issue"] = "not scanned yet"
    assert drifted.repair().status == "applied"
    assert drifted.nodes["n2"].config == {"motd": "v1", "issue": "not scanned yet"}
    assert drifted.causes() == {("n2", "issue"): "drift"}


def test_what_was_never_applied_is_not_touched(cluster):
    cluster.nodes["n1"].config["motd"] = "theirs"
    cluster.declare(drift=POLICY, config={"all": {"motd": "v1"}})
    cluster.drift()
    assert cluster.repair() is None
    assert notes(cluster) == ["it was never applied, so there is no state to return it to"]


def test_a_reinstalled_node_is_not_touched(drifted):
    drifted.nodes["n2"].image["root"] = "another"
    drifted.nodes["n2"].config["motd"] = "theirs"
    assert drifted.repair() is None
    assert not drifted.written_to()


def test_it_stops_when_too_much_has_drifted_and_does_not_start_on_the_rest_later(drifted):
    for node in ("n1", "n3"):
        drifted.nodes[node].config["motd"] = "mine"
    drifted.drift()
    assert drifted.repair() is None
    assert drifted.news()[-1] == ("not_repaired", "n[1-3]", "motd")
    drifted.nodes["n1"].config["motd"] = "v1"
    drifted.drift()
    assert drifted.repair() is None
    drifted.nodes["n4"].config["motd"] = "mine"
    drifted.drift()
    assert drifted.repair() is None
    assert not drifted.written_to()
    assert set(notes(drifted)) == {"too much has drifted at once: 3 targets, and the limit is 2"}
    drifted.declare(drift={"repair": {"kinds": "config", "max_targets": 3}})
    assert drifted.repair(retry=True).status == "applied"
    assert drifted.values("motd") == ["v1"] * 4


def test_a_failed_gate_rolls_it_back_and_it_is_not_tried_again(drifted):
    drifted.declare(rollout={"gates": [{"name": "no", "run": "false", "where": "controller"}]})
    assert drifted.repair().status == "rolled_back"
    assert drifted.nodes["n2"].config["motd"] == "mine"
    drifted.drift()
    assert drifted.repair() is None
    assert drifted.news() == [("not_repaired", "n2", "motd")]


def test_it_does_not_fight_with_whoever_keeps_changing_it_back(drifted):
    for _ in range(2):
        assert drifted.repair().status == "applied"
        drifted.nodes["n2"].config["motd"] = "mine"
        drifted.drift()
    assert drifted.repair() is None
    assert notes(drifted)[-1] == "it is flapping"


def test_an_approval_or_a_resume_of_a_repair_still_makes_no_pending_change(drifted):
    drifted.nodes["n3"].config["motd"] = "mine"
    drifted.drift()
    drifted.nodes["n3"].config["issue"] = "spared"
    drifted.declare(config={"all": {"motd": "v2", "issue": "b"}}, rollout={"waves": [1], "approve_after": 1})
    assert drifted.repair().status == "paused"
    drifted.when("apply", "n3", crash)
    with pytest.raises(Crash):
        drifted.approve()
    assert drifted.resume().status == "applied"
    assert (drifted.values("motd"), drifted.values("issue")) == (["v1"] * 4, ["a", "a", "spared", "a"])


def test_it_drains_as_the_change_did(scheduled):
    scheduled.declare(
        drift=POLICY, config={"all": {"motd": "v1", "driver": "550"}}, rollout={"drain": {"timeout": 0.01}}
    )
    scheduled.apply()
    scheduled.nodes["n1"].config["driver"], scheduled.jobs["n1"] = "535", 7
    scheduled.drift()
    assert scheduled.repair().status == "paused"
    assert (scheduled.harmed, scheduled.nodes["n1"].config["driver"]) == ([], "535")


def test_it_drains_the_same_nodes_when_the_resource_is_about_to_be_dropped(leaf):
    leaf.apply()
    leaf.nodes["leaf"].wiring["uplink"] = "mine"
    leaf.declare(drift={"repair": {"kinds": "wiring"}}, wiring={"leaf": {"other": "x"}})
    leaf.drift()
    leaf.calls.clear()
    assert leaf.repair().status == "applied"
    assert (leaf.order_of("drain"), leaf.nodes["leaf"].wiring) == (["n1", "n2"], {"uplink": "new"})


def test_an_edit_that_the_files_have_taken_in_since_the_scan_stays(drifted):
    drifted.declare(config={"all": {"motd": "mine", "issue": "a"}})
    assert drifted.repair() is None
    assert not drifted.written_to()


def test_a_change_that_spreads_slowly_is_not_undone_bit_by_bit(drifted):
    for node in ("n1", "n3", "n4"):
        drifted.repair()
        drifted.nodes[node].config["motd"] = "mine"
        drifted.drift()
    drifted.repair()
    assert drifted.values("motd") == ["v1", "v1", "mine", "mine"]


def test_what_the_plan_leaves_out_is_said_and_not_tried_after_every_scan(drifted):
    drifted.has_scheduler, drifted.slurm_down = True, {"n2"}
    drifted.declare(parts={"all": {"gpus": "8"}})
    assert drifted.repair() is None
    assert drifted.news() == [("not_repaired", "n2", "motd")]


def test_a_bare_rollback_does_not_guess_between_a_repair_and_the_apply_before_it(drifted):
    drifted.repair()
    with pytest.raises(LifecycleError, match="run 3, a repair, and the latest apply is run 2"):
        drifted.rollback()


def test_a_scan_just_after_its_run_does_not_tell_of_the_end_as_well(drifted, monkeypatch):
    def apply_then_scan(*arguments):
        applied = apply_plan(*arguments)
        drifted.drift()
        return applied

    monkeypatch.setattr("lifecycle.drift.repair.apply_plan", apply_then_scan)
    drifted.repair()
    assert drifted.news() == [("repaired", "n2", "motd")]
