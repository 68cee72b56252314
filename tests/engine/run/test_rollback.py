import pytest

from lifecycle.engine.run.later_changes import changed_since
from lifecycle.errors import LifecycleError
from tests.engine.fakes import Crash, crash


def test_a_rollback_restores_the_baseline_too(applied):
    applied.declare(config={"all": {"motd": "v2", "issue": "x"}})
    applied.apply()
    assert applied.rollback().left == []
    assert (applied.values("motd"), applied.values("issue")) == (["v1"] * 4, [None] * 4)
    assert set(applied.causes().values()) == {"pending"}


def test_rolling_back_a_repair_brings_the_hand_edit_back_as_drift(applied):
    applied.nodes["n2"].config["motd"] = "mine"
    applied.apply()
    applied.rollback()
    assert applied.causes() == {("n2", "motd"): "drift"}


def test_rolling_back_an_older_run_keeps_what_later_runs_did(applied):
    applied.declare(config={"all": {"motd": "v2"}})
    older = applied.apply().run
    applied.declare(config={"all": {"motd": "v2", "issue": "x"}})
    applied.apply()
    applied.rollback(older)
    assert (applied.values("motd"), applied.values("issue")) == (["v1"] * 4, ["x"] * 4)
    applied.nodes["n1"].config["issue"] = "mine"
    assert applied.causes()[("n1", "issue")] == "drift"
    assert applied.causes()[("n1", "motd")] == "pending"


def test_what_changed_after_the_run_is_named_before_a_rollback(applied):
    applied.nodes["n2"].config["motd"] = "mine"
    applied.nodes["n3"].config["motd"] = "old"
    with applied.open() as workspace:
        assert changed_since(workspace, 1) == ["config on n2: config motd changed after run 1"]


def test_an_edit_to_true_is_not_taken_for_the_earlier_1(cluster):
    cluster.nodes["n2"].config["motd"] = 1
    cluster.declare(config={"all": {"motd": "v1"}})
    cluster.apply()
    cluster.nodes["n2"].config["motd"] = True
    with cluster.open() as workspace:
        assert changed_since(workspace, 1) == ["config on n2: config motd changed after run 1"]


def test_a_dead_node_is_named_and_restored_once_it_is_back(applied):
    applied.on_call = lambda stage, action, targets: applied.down.add("n1") if action == "confirm" else None
    applied.healthy = lambda name: name != "n4"
    applied.declare(config={"all": {"motd": "v2"}})
    rollback = applied.apply().rollback
    assert (rollback.status, rollback.left) == ("stuck", ["config on n1: config motd not restored: no route"])
    assert applied.values("motd") == ["v2", "v1", "v1", "v1"]
    applied.down.clear()
    assert applied.rollback().status == "rolled_back"
    assert applied.values("motd") == ["v1"] * 4


def test_a_restore_that_does_not_take_is_not_called_done(applied):
    applied.deaf.add("n2")
    rollback = applied.rollback()
    assert rollback.status == "stuck"
    assert "still differs after the restore" in rollback.left[0]


def test_a_snapshot_is_not_put_on_another_installation(applied):
    applied.nodes["n2"].image["root"] = "reinstalled by hand"
    assert "reinstalled since" in applied.rollback().left[0]
    assert applied.nodes["n2"].config == {}


def test_a_first_image_stays_and_is_named_while_the_rest_is_undone(cluster):
    cluster.healthy = lambda name: False
    cluster.declare(image={"all": {"root": "v1"}}, config={"all": {"motd": "v1"}})
    rollback = cluster.apply().rollback
    assert rollback.status == "partly_rolled_back"
    assert rollback.left == ["image on n[1-4]: image root has no way back: blank disk"]
    assert cluster.values("motd") == [None] * 4
    cluster.healthy = lambda name: True
    assert {step.stage for step in cluster.apply().changed} == {"config"}


def test_an_upgrade_gets_the_whole_document_and_its_rollback_is_the_old_slot(cluster):
    cluster.declare(image={"all": {"root": "v1"}}, config={"all": {"motd": "a", "issue": "same"}})
    cluster.apply()
    before = cluster.state()
    cluster.declare(image={"all": {"root": "v2"}}, config={"all": {"motd": "b", "issue": "same"}})
    cluster.apply()
    assert cluster.nodes["n4"].config == {"motd": "b", "issue": "same"}
    cluster.calls.clear()
    assert cluster.rollback().status == "rolled_back"
    assert cluster.state() == before
    assert {stage for stage, action, _ in cluster.calls if action == "restore"} == {"image"}
    assert set(cluster.causes().values()) == {"pending"}


def test_a_later_run_is_named_where_the_old_image_would_lose_its_work(cluster):
    for image, config in (("v1", {"motd": "a"}), ("v2", {"motd": "a"}), ("v2", {"motd": "a", "issue": "b"})):
        cluster.declare(image={"all": {"root": image}}, config={"all": config})
        cluster.apply()
    with cluster.open() as workspace:
        assert changed_since(workspace, 2) == ["config on n[1-4]: config issue changed after run 2, by run 3"]


def fail_n3(cluster, key):
    cluster.declare(config={"all": {"motd": "v1", key: "new"}})
    cluster.healthy = lambda name: name != "n3"
    return cluster.apply()


@pytest.mark.parametrize(
    ("key", "policy", "status", "values"),
    [
        ("issue", "auto", "rolled_back", [None] * 4),
        ("driver", "auto", "stopped", ["new", None, None, None]),
        ("issue", "wave", "stopped", ["new", None, None, None]),
        ("driver", "run", "rolled_back", [None] * 4),
    ],
)
def test_how_much_a_failure_undoes(scheduled, key, policy, status, values):
    scheduled.declare(rollout={"rollback": policy})
    assert fail_n3(scheduled, key).status == status
    assert scheduled.values(key) == values
    assert (scheduled.drained, scheduled.harmed) == ({}, [])


@pytest.mark.parametrize(("command", "value"), [("resume", "new"), ("rollback", None)])
def test_a_stopped_run_can_go_either_way(scheduled, command, value):
    fail_n3(scheduled, "driver")
    with pytest.raises(LifecycleError, match=r"run 2 is stopped\. Finish it with `lifecycle resume 2`"):
        scheduled.apply()
    scheduled.healthy = lambda name: True
    assert not getattr(scheduled, command)().left
    assert scheduled.values("driver") == [value] * 4
    assert (scheduled.drained, scheduled.harmed) == ({}, [])


def test_a_rollback_goes_in_waves_and_names_the_job_in_its_way(scheduled):
    scheduled.declare(config={"all": {"motd": "v1", "driver": "new"}}, rollout={"drain": {"timeout": 0.01}})
    scheduled.apply()
    scheduled.jobs["n3"] = 77
    scheduled.calls.clear()
    rollback = scheduled.rollback()
    assert (rollback.status, rollback.left) == ("stuck", ["config on n3: config driver not restored: busy with job 77"])
    assert [nodes for _, action, nodes in scheduled.calls if action == "drain"] == [("n2", "n3", "n4"), ("n1",)]
    assert (scheduled.values("driver"), scheduled.drained) == ([None, None, "new", None], {})
    scheduled.jobs.clear()
    assert scheduled.rollback().status == "rolled_back"
    assert scheduled.harmed == []


def test_a_change_that_breaks_the_scheduler_is_undone_without_it(scheduled):
    def scheduler_dies(stage, action, targets):
        return "no answer" if stage == "scheduler" and scheduled.nodes["n1"].config.get("driver") else None

    scheduled.on_call = scheduler_dies
    scheduled.declare(config={"all": {"motd": "v1", "driver": "new"}})
    result = scheduled.apply()
    assert (result.failure, result.status) == ("no answer", "rolled_back")
    assert (scheduled.values("driver"), scheduled.drained, scheduled.harmed) == ([None] * 4, {}, [])


@pytest.mark.parametrize(("broken", "values"), [({"n1"}, [None, "new", "new", "new"]), ({"n1", "n2"}, ["new"] * 4)])
def test_a_check_that_fails_at_the_end_undoes_the_wave_at_fault_and_no_healthy_one(scheduled, broken, values):
    scheduled.works = lambda name: name not in broken or "driver" not in scheduled.nodes[name].config
    scheduled.declare(config={"all": {"motd": "v1", "driver": "new"}})
    assert (scheduled.apply().status, scheduled.values("driver")) == ("stopped", values)


def test_resuming_a_rollback_overwrites_no_hand_edit(applied):
    applied.when("restore", "n2", crash)
    with pytest.raises(Crash):
        applied.rollback()
    applied.nodes["n1"].config["motd"] = "fix"
    with pytest.raises(LifecycleError, match="config on n1: config motd changed after run 1"):
        applied.resume()
    applied.nodes["n1"].config["motd"] = "v1"
    assert (applied.resume().status, applied.values("motd")) == ("rolled_back", ["old"] * 4)


def test_a_hand_edit_while_a_rollback_runs_is_left_and_the_rest_is_restored(applied):
    applied.declare(config={"all": {"motd": "v2", "issue": "x"}})
    applied.apply()
    applied.when("restore", "n2", lambda: applied.nodes["n1"].config.update(motd="fix"))
    rollback = applied.rollback()
    assert rollback.left == ["config on n1: config motd not restored: changed after run 2"]
    assert (applied.values("motd"), applied.values("issue")) == (["fix", "v1", "v1", "v1"], [None] * 4)
    assert applied.causes()["n1", "motd"] == "drift"
    rollback = applied.rollback(force=True)
    assert (rollback.status, rollback.overwritten) == ("rolled_back", ["config on n1: config motd"])
    assert applied.values("motd") == ["v1"] * 4


def test_a_hand_edit_on_a_tolerated_node_is_left_for_a_person(applied):
    def edited_and_unhealthy(name):
        if name == "n3" and applied.nodes[name].config["motd"] == "v2":
            applied.nodes[name].config["motd"] = "fix"
        return applied.nodes[name].config["motd"] != "fix"

    applied.healthy = edited_and_unhealthy
    applied.declare(config={"all": {"motd": "v2"}}, rollout={"tolerate": 1})
    assert applied.apply().left == ["config on n3: config motd not restored: changed after run 2"]
    assert applied.values("motd") == ["v2", "v2", "fix", "v2"]


def test_an_edit_that_makes_the_proof_fail_is_saved_before_the_rollback_overwrites_it(applied):
    def edit_after_the_write(_, action, targets):
        if action == "observe" and applied.nodes["n1"].config["motd"] == "v2":
            applied.nodes["n1"].config["motd"] = "fix"

    applied.on_call = edit_after_the_write
    applied.declare(config={"all": {"motd": "v2"}})
    assert applied.apply().rollback.overwritten == ["config on n1: config motd"]


def test_a_step_that_the_release_stored_is_guarded_and_restored(applied):
    released = ("intent", "snapshot", "irreversible", "incarnation", "baseline_before", "baseline_after", "disturbs")
    with applied.open() as workspace:
        vault = workspace.store.vault
        stored = {row.id: vault.get(row.undo_record) for row in workspace.store.steps(1)}
        workspace.store.set_undo_records(
            {step: vault.put({key: it[key] for key in released}) for step, it in stored.items()}
        )
    applied.nodes["n2"].config["motd"] = "fix"
    assert applied.rollback().status == "partly_rolled_back"
    assert applied.values("motd") == ["old", "fix", "old", "old"]
