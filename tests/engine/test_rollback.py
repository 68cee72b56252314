import contextlib
import itertools
import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from lifecycle.engine.rollback import changed_since
from lifecycle.engine.runs import history
from tests.engine.fakes import Cluster, Crash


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
    with applied.open() as context:
        assert changed_since(context, 1) == ["config on n2: config motd changed after run 1"]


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


values = st.dictionaries(st.sampled_from(["a", "b", "c"]), st.sampled_from(["1", "2"]), min_size=1)
sources = st.fixed_dictionaries({"all": values}, optional={"n2": values})


@settings(max_examples=60)
@given(
    first=sources,
    second=sources,
    upgrade=st.booleans(),
    faults=st.dictionaries(st.integers(0, 45), st.booleans(), min_size=1, max_size=3),
)
def test_whatever_fails_or_crashes_a_run_ends_wholly_applied_or_wholly_restored(first, second, upgrade, faults):
    with tempfile.TemporaryDirectory() as folder:
        cluster = Cluster(Path(folder), size=3)
        cluster.declare(image={"all": {"root": "v1"}}, config=first)
        cluster.apply()
        before = cluster.state()
        calls = itertools.count()

        def misbehave(stage, action, targets):
            crash = faults.get(next(calls))
            if crash:
                raise Crash
            return None if crash is None else "injected"

        cluster.declare(image={"all": {"root": "v2" if upgrade else "v1"}}, config=second)
        cluster.on_call = misbehave
        with contextlib.suppress(Crash):
            cluster.apply()
        for _ in faults:
            if latest_run(cluster).status.unfinished:
                with contextlib.suppress(Crash):
                    cluster.rollback()
        cluster.on_call = lambda *_: None

        run = latest_run(cluster)
        if run.id == 2 and run.status == "applied":
            assert cluster.causes() == {}
        else:
            assert run.status == ("rolled_back" if run.id == 2 else "applied")
            assert cluster.state() == before
            cluster.declare(image={"all": {"root": "v1"}}, config=first)
            assert cluster.apply().run is None


def latest_run(cluster):
    with cluster.open() as context:
        return history(context)[0]
