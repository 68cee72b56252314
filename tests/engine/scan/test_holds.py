import pytest

from lifecycle.errors import LifecycleError
from tests.engine.fakes import Crash, crash


def findings(cluster):
    return {
        result.target: result.status
        for result in cluster.scan()
        if result.status != "in_sync" and not result.is_finding
    }


def test_a_dead_node_that_is_held_is_not_asked_and_fails_nothing(applied):
    applied.down.add("n1")
    applied.hold("n1")
    assert findings(applied) == {"n1": "held"}
    applied.declare(config={"all": {"motd": "v2"}})
    assert not applied.apply().has_findings
    assert all("n1" not in targets for *_, targets in applied.calls)
    applied.down.clear()
    applied.release("n1")
    assert applied.causes() == {("n1", "motd"): "pending"}


@pytest.mark.parametrize("path", ["motd", "config:motd", "config motd", "config/motd"])
def test_a_hand_fix_outlasts_an_apply_of_the_rest_and_is_drift_again_once_released(applied, path):
    applied.nodes["n2"].config["motd"] = "fix"
    applied.hold("n2", path)
    assert findings(applied) == {"n2": "held"}
    applied.declare(config={"all": {"motd": "v2", "issue": "x"}})
    applied.apply()
    assert applied.nodes["n2"].config == {"motd": "fix", "issue": "x"}
    applied.release("n2", path)
    ((difference,),) = [result.differences for result in applied.scan() if result.differences]
    assert (difference.cause, difference.hand_edit) == ("drift", True)


def test_a_held_resource_that_is_dropped_stays_until_it_is_released(applied):
    applied.hold("n2", "motd")
    applied.declare(config={})
    applied.apply()
    assert applied.values("motd") == ["old", "v1", "old", "old"]
    applied.release("n2")
    applied.apply()
    assert applied.values("motd") == ["old"] * 4


def test_a_held_resource_keeps_its_node_from_a_new_image_and_from_the_old_one(cluster):
    for version in ("v1", "v2"):
        cluster.declare(image={"all": {"root": version}}, config={"all": {"motd": "a"}})
        cluster.apply()
    cluster.hold("n2", "motd")
    assert cluster.rollback().status == "partly_rolled_back"
    cluster.declare(image={"all": {"root": "v3"}})
    cluster.apply()
    assert [node.image["root"] for node in cluster.nodes.values()] == ["v3", "v2", "v3", "v3"]


def test_a_rollback_spares_what_is_held_names_it_and_can_be_finished_later(applied):
    applied.declare(config={"all": {"motd": "v2", "issue": "x"}})
    applied.apply()
    applied.hold("n2", "motd")
    applied.hold("n3")
    rollback = applied.rollback()
    assert (rollback.status, rollback.left) == (
        "partly_rolled_back",
        [
            "config on n2: config motd not restored: config motd is held: hands off",
            "config on n3: config motd, config issue not restored: held: hands off",
        ],
    )
    assert (applied.values("motd"), applied.values("issue")) == (["v1", "v2", "v2", "v1"], [None, None, "x", None])
    applied.release("n2")
    applied.release("n3")
    assert applied.rollback().status == "rolled_back"
    applied.declare(config={"all": {"motd": "v1"}})
    assert applied.apply().run is None


def test_a_hold_placed_during_a_run_is_respected(applied):
    applied.on_call = lambda _, action, targets: (
        applied.hold("n3") if (action, targets) == ("confirm", ("n1",)) else None
    )
    applied.declare(config={"all": {"motd": "v2"}})
    assert applied.apply().left_out == {"n3"}
    assert applied.values("motd") == ["v2", "v2", "v1", "v2"]


def test_an_expired_hold_still_protects(applied):
    applied.nodes["n2"].config["motd"] = "fix"
    applied.hold("n2", "motd", seconds=1e-6)
    applied.apply()
    with applied.open() as workspace:
        assert [hold.expired for hold in workspace.store.holds()] == [True]
    assert applied.values("motd")[1] == "fix"


def test_a_hold_that_would_protect_nothing_is_refused(applied):
    with pytest.raises(LifecycleError, match=r"no stage manages motdd on n1\. Did you mean 'motd'"):
        applied.hold("n1", "motdd")
    with pytest.raises(LifecycleError, match="no hold on n1"):
        applied.release("n1")


def new_driver(cluster, **rollout):
    cluster.declare(config={"all": {"motd": "v1", "driver": "new"}}, rollout=rollout)


def test_a_node_that_is_held_in_the_middle_of_its_step_still_has_to_pass_its_gates(scheduled):
    new_driver(scheduled, gates=[{"name": "g", "job": "x"}])
    scheduled.when("apply", "n3", lambda: scheduled.hold("n3"))
    assert scheduled.apply().left == []
    assert ("n3" in scheduled.order_of("canary"), scheduled.drained) == (True, {})


def test_a_node_that_is_held_with_its_change_half_made_is_named(scheduled):
    new_driver(scheduled)
    scheduled.when("apply", "n3", crash)
    with pytest.raises(Crash):
        scheduled.apply()
    scheduled.hold("n3")
    assert [line.partition(":")[0].partition(",")[0] for line in scheduled.resume().left] == [
        "n3 is held with its change half made",
        "n3 is still drained",
    ]


@pytest.mark.parametrize("path", [None, "driver"])
def test_a_held_canary_stops_the_nodes_of_its_profile(scheduled, path):
    scheduled.profiles, scheduled.jobs = {"n1": "a", "n2": "b", "n3": "a", "n4": "b"}, {"n2": 7}
    new_driver(scheduled, drain={"timeout": 0.01})
    scheduled.apply()
    scheduled.jobs.clear()
    scheduled.hold("n2", path)
    assert (scheduled.resume().status, scheduled.written_to()) == ("paused", {"n1"})
    scheduled.release("n2")
    assert (scheduled.resume().status, scheduled.values("driver")) == ("applied", ["new"] * 4)


def test_a_node_that_is_held_during_the_soak_does_not_fail_it(scheduled):
    new_driver(scheduled, gates=[{"name": "g", "check": "config.work", "soak": 0.01}])

    def dies():
        scheduled.hold("n3")
        dead.add("n3")

    dead = set()
    scheduled.works = lambda name: name not in dead
    scheduled.when("undrain", "n3", dies)
    assert scheduled.apply().failure is None


def test_a_node_that_a_wave_rollback_spared_is_returned_once_the_wave_has_passed(scheduled):
    new_driver(scheduled)
    scheduled.healthy = lambda name: name != "n2"
    scheduled.when("apply", "n4", lambda: scheduled.hold("n3"))
    assert scheduled.apply().status == "stopped"
    scheduled.healthy = lambda name: True
    scheduled.release("n3")
    assert (scheduled.resume().left, scheduled.drained, scheduled.values("driver")) == ([], {}, ["new"] * 4)


def test_a_release_during_a_run_adds_nothing_to_it(applied):
    applied.nodes["n3"].config["motd"] = "fix"
    applied.hold("n3", "motd")
    applied.declare(config={"all": {"motd": "v1", "issue": "x"}}, rollout={"approve_after": [1]})
    applied.apply()
    applied.release("n3")
    assert (applied.approve().status, applied.nodes["n3"].config) == ("applied", {"motd": "fix", "issue": "x"})


def test_a_target_that_got_only_part_of_its_change_is_not_reported_as_in_sync(applied):
    applied.declare(config={"all": {"motd": "v2", "issue": "x"}})
    applied.when("confirm", "n1", lambda: applied.hold("n3", "motd"))
    result = applied.apply()
    assert (result.left_out, ("config", "n3") in result.settled) == ({"n3"}, False)
