import pytest

from lifecycle.errors import LifecycleError


def findings(cluster):
    return {each.target: each.status for each in cluster.scan() if each.status != "in_sync" and not each.is_finding}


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
    ((difference,),) = [each.differences for each in applied.scan() if each.differences]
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
    with applied.open() as context:
        assert [hold.expired for hold in context.store.holds()] == [True]
    assert applied.values("motd")[1] == "fix"


def test_a_hold_that_would_protect_nothing_is_refused(applied):
    with pytest.raises(LifecycleError, match=r"no stage manages motdd on n1\. Did you mean 'motd'"):
        applied.hold("n1", "motdd")
    with pytest.raises(LifecycleError, match="no hold on n1"):
        applied.release("n1")
