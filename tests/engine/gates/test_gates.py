from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest

from lifecycle.engine.plan.consent import Waivers
from lifecycle.errors import LifecycleError
from lifecycle.state.lock import actor


def gated(cluster, run, rollout=None, **gate):
    gates = [{"name": "g", "run": run, "where": "controller", "interval": 0.01, **gate}]
    cluster.declare(config={"all": {"motd": "v2"}}, rollout={"waves": [1, 2], "gates": gates, **(rollout or {})})
    return cluster.apply()


def log(cluster):
    return (cluster.root / "log").read_text().splitlines()


def test_gates_run_before_and_after_each_wave(applied):
    assert (
        gated(applied, 'echo "$LIFECYCLE_WAVE $LIFECYCLE_WHEN $LIFECYCLE_TARGETS" >> log', when="both").failure is None
    )
    assert log(applied) == ["1 before n1", "1 after n1", "2 before n2", "2 after n2", "3 before n3 n4", "3 after n3 n4"]


def test_a_gate_that_fails_in_wave_3_restores_all_three_and_its_wave_is_never_confirmed(applied):
    result = gated(applied, "test $LIFECYCLE_WAVE != 3 || { echo too hot; exit 7; }")
    assert (result.status, result.failure) == ("rolled_back", "gate g: exit status 7: too hot")
    assert applied.values("motd") == ["v1"] * 4
    assert (applied.order_of("restore"), applied.order_of("confirm")) == (["n3", "n4", "n2", "n1"], ["n1", "n2"])


def test_a_gate_that_fails_before_the_first_wave_touches_nothing(applied):
    assert "before the wave" in gated(applied, "false", when="before").failure
    assert not applied.written_to()


def test_a_timeout_fails_the_gate_and_ends_what_it_started(applied):
    assert "did not finish within 0.2 s" in gated(applied, "sleep 600 & echo $! > log; wait", timeout=0.2).failure
    state = Path(f"/proc/{log(applied)[0]}/stat")
    assert not state.exists() or state.read_text().split()[2] == "Z"


@pytest.mark.parametrize(("retries", "status"), [(1, "rolled_back"), (2, "applied")])
def test_retries(applied, retries, status):
    assert gated(applied, "echo >> log; test $(wc -l < log) -gt 2", retries=retries).status == status


def test_a_gate_must_keep_passing_while_the_nodes_are_back_at_work(scheduled):
    gate = {"name": "g", "check": "config.work", "soak": 30, "interval": 0.01}
    scheduled.declare(config={"all": {"motd": "v1", "driver": "new"}}, rollout={"gates": [gate]})
    drained_at_each_look = []

    def works(name):
        if scheduled.nodes[name].config.get("driver"):
            drained_at_each_look.append(name in scheduled.drained)
        return len(drained_at_each_look) < 4

    scheduled.works = works
    assert scheduled.apply().failure == "gate g (in service) on n1: work is failed: looked"
    assert drained_at_each_look == [True, False, False, False]
    assert (scheduled.values("driver"), scheduled.written_to(), scheduled.harmed) == ([None] * 4, {"n1"}, [])


def test_a_gate_is_only_for_the_nodes_that_it_names(applied):
    gated(applied, "echo $LIFECYCLE_NODES >> log", nodes="n2,n4")
    assert log(applied) == ["n2", "n4"]


def test_approval_pauses_blocks_applies_and_records_who(applied):
    result = gated(applied, "true", {"approve_after": [1, 2]})
    assert (result.status, result.paused.kind, applied.values("motd")) == (
        "paused",
        "approval",
        ["v2", "v1", "v1", "v1"],
    )
    with pytest.raises(LifecycleError, match=r"run 2 is paused\. Finish it with `lifecycle approve 2`"):
        applied.apply()
    assert applied.resume().status == "paused"
    assert applied.written_to() == {"n1"}
    assert (applied.approve().status, applied.values("motd")) == ("paused", ["v2", "v2", "v1", "v1"])
    assert (applied.approve().status, applied.values("motd")) == ("applied", ["v2"] * 4)
    with applied.open() as workspace:
        approvals = [(mark.wave, mark.actor) for mark in workspace.store.run_events(2) if mark.kind == "approved"]
    assert approvals == [(1, actor()), (2, actor())]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c.declare(config={"all": {"motd": "v2"}, "n4": {"motd": "v3"}}), "config.yaml.*: config motd on n4"),
        (lambda c: c.declare(rollout={"waves": [1, 2], "approve_after": [1]}), "rollout.yaml.* changed: gates"),
        (lambda c: c.declare(parts={}), "parts.yaml is new"),
        (lambda c: c.nodes["n3"].config.update(motd="fix"), "config on n3: changed since the plan was made: .* is fix"),
        (lambda c: c.nodes["n1"].config.update(motd="fix"), "config on n1: changed since the run left it"),
        (lambda c: c.down.add("n1"), "config on n1: no route"),
    ],
)
def test_no_approval_is_given_once_what_it_rests_on_has_changed(applied, change, message):
    gated(applied, "true", {"approve_after": [1]})
    change(applied)
    with pytest.raises(LifecycleError, match=message):
        applied.approve()
    assert (applied.written_to(), applied.latest_run().status) == ({"n1"}, "paused")


def test_outside_a_window_the_run_pauses_before_its_next_wave(applied, monkeypatch):
    now = [datetime(2026, 1, 3, 21, 30, tzinfo=UTC)]
    monkeypatch.setattr("lifecycle.engine.run.rollout.datetime", SimpleNamespace(now=lambda _: now[0]))
    applied.on_call = lambda _, action, __: now.insert(0, now[0] + timedelta(hours=1)) if action == "confirm" else None
    window = {"days": "sat", "start": "22:00", "end": "24:00", "zone": "Europe/Berlin"}
    result = gated(applied, "true", {"windows": [window]})
    assert str(result.paused) == "the next maintenance window opens on Sat 2026-01-10 at 22:00 Europe/Berlin"
    assert applied.resume().paused.kind == "window"
    assert applied.values("motd") == ["v2", "v2", "v1", "v1"]
    assert applied.resume(waivers=Waivers(outside_window=True)).status == "applied"


def tolerant(cluster, failing, key="issue"):
    cluster.healthy = lambda name: name not in failing
    cluster.declare(config={"all": {"motd": "v1", key: "new"}}, rollout={"tolerate": 1, "rollback": "run"})
    return cluster.apply()


@pytest.mark.parametrize("key", ["issue", "driver"])
def test_a_tolerated_node_is_rolled_back_and_left_drained_with_the_reason(scheduled, key):
    result = tolerant(scheduled, {"n3"}, key)
    assert (result.status, result.has_findings, result.out_of_service) == ("applied", True, {"n3"})
    assert scheduled.values(key) == ["new", "new", None, "new"]
    assert scheduled.drained == {"n3": "lifecycle run 2 failed here: config: check health: looked"}
    assert scheduled.causes() == {("n3", key): "pending"}


@pytest.mark.parametrize("failing", [{"n1"}, {"n2", "n3"}])
def test_neither_a_canary_nor_one_failure_too_many_is_tolerated(scheduled, failing):
    assert tolerant(scheduled, failing).status == "rolled_back"
    assert (scheduled.values("issue"), scheduled.drained) == ([None] * 4, {})


def test_a_tolerated_node_that_died_keeps_the_run_open_until_it_is_restored(scheduled):
    scheduled.on_call = lambda _, action, targets: (
        scheduled.down.add("n3") if (action, targets) == ("apply", ("n4",)) else None
    )
    result = tolerant(scheduled, set())
    assert (result.status, result.left) == ("stopped", ["config on n3: config issue not restored: no route"])
    scheduled.down.clear()
    assert scheduled.resume().status == "applied"
    assert scheduled.values("issue") == ["new", "new", None, "new"]


@pytest.mark.parametrize(
    ("options", "ran_on"),
    [({}, []), ({"stages": "wiring"}, ["n1", "n2"]), ({"stages": "wiring", "nodes": "n4"}, ["n4"])],
)
def test_a_gate_that_names_a_switchs_stage_runs_also_when_nothing_is_drained(leaf, options, ran_on):
    leaf.declare(wiring={"leaf": {"ecn": "new"}}, rollout={"gates": [{"name": "g", "job": "nccl", **options}]})
    assert leaf.apply().failure is None
    assert (leaf.order_of("canary"), leaf.order_of("drain")) == (ran_on, [])


def test_with_nothing_drained_such_a_gate_soaks_before_the_switch_is_confirmed(leaf):
    gate = {"name": "g", "run": "test $LIFECYCLE_WHEN = after", "where": "controller", "soak": 0.01, "stages": "wiring"}
    leaf.declare(wiring={"leaf": {"ecn": "new"}}, rollout={"gates": [gate]})
    assert leaf.apply().failure == "gate g (in service): exit status 1"
    assert leaf.order_of("confirm") == []


def test_a_check_that_finds_nothing_to_look_at_fails_its_gate(leaf):
    leaf.declare(rollout={"gates": [{"name": "g", "check": "wiring.silent"}]})
    assert leaf.apply().failure == "gate g: it found nothing to check"


def test_an_image_is_confirmed_after_the_gates_unless_its_node_has_a_later_stage(scheduled):
    scheduled.declare(image={"all": {"root": "v1"}}, config={"n3": {"motd": "v1"}})
    scheduled.apply()
    scheduled.declare(image={"n[2-3]": {"root": "v2"}}, rollout={"waves": [2], "gates": [{"name": "g", "job": "x"}]})
    scheduled.calls.clear()
    scheduled.apply()
    assert [(action, *names) for _, action, names in scheduled.calls if action in ("confirm", "canary")] == [
        ("confirm", "n3"),
        ("canary", "n2"),
        ("canary", "n3"),
        ("confirm", "n2"),
        ("confirm", "n3"),
    ]


def test_a_tolerated_node_that_a_person_has_returned_is_not_drained_again(scheduled):
    scheduled.healthy = lambda name: name != "n2"
    assert gated(scheduled, "true", {"tolerate": 1, "approve_after": [2]}).status == "paused"
    del scheduled.drained["n2"]
    assert (scheduled.approve().status, scheduled.drained) == ("applied", {})
