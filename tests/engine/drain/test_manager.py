import traceback

import pytest

from lifecycle.engine.plan.consent import Waivers
from lifecycle.errors import RunInterruptedError
from lifecycle.report.outcome import applied_lines
from lifecycle.sdk.events import Events
from tests.engine.fakes import Crash, crash

NOT_RETURNED = "scheduler on n2: this run drained it and did not return it, as its reason is now: unreadable"


def new_driver(cluster, **drain):
    cluster.declare(config={"all": {"motd": "v1", "driver": "new"}}, rollout={"drain": {"timeout": 0.05, **drain}})


def test_a_harmless_change_drains_nothing(scheduled):
    scheduled.jobs["n1"] = 1
    scheduled.declare(config={"all": {"motd": "v2"}})
    assert scheduled.apply().status == "applied"
    assert scheduled.order_of("drain") == []


def test_each_node_goes_when_it_is_idle_and_is_back_at_work_before_the_slowest_job_ends(scheduled):
    scheduled.jobs["n2"] = 7
    new_driver(scheduled, timeout=60)

    def end_the_job_last(stage, action, targets):
        if (
            action == "states"
            and scheduled.values("driver")[2:] == ["new", "new"]
            and list(scheduled.drained) == ["n2"]
        ):
            scheduled.jobs.clear()

    scheduled.on_call = end_the_job_last
    assert scheduled.apply().status == "applied"
    assert scheduled.order_of("apply") == scheduled.order_of("undrain") == ["n1", "n3", "n4", "n2"]
    assert (scheduled.drained, scheduled.harmed, scheduled.evicted) == ({}, [], [])


def test_an_image_is_written_once_and_while_the_job_still_runs(scheduled):
    scheduled.declare(image={"n1": {"root": "v1"}})
    scheduled.apply()
    scheduled.jobs["n1"], scheduled.prepared = 7, []
    scheduled.on_call = lambda _, action, __: scheduled.jobs.clear() if action == "drain" else None
    scheduled.declare(image={"n1": {"root": "v2"}})
    assert scheduled.apply().status == "applied"
    assert (scheduled.prepared, scheduled.harmed) == ([("n1", True)], [])


def test_on_timeout_a_node_is_released_and_deferred_and_resume_takes_it_up(scheduled):
    scheduled.jobs["n2"] = 7
    new_driver(scheduled)
    result = scheduled.apply()
    assert (result.status, result.paused.kind, result.deferred) == ("paused", "busy", {"n2": "busy with job 7"})
    assert (scheduled.values("driver"), scheduled.drained) == (["new", None, "new", "new"], {})
    scheduled.jobs.clear()
    result = scheduled.resume()
    assert (result.status, result.deferred, result.has_findings) == ("applied", {}, False)
    assert (scheduled.values("driver"), scheduled.harmed) == (["new"] * 4, [])


def test_no_wave_goes_ahead_of_a_busy_canary(scheduled):
    scheduled.jobs["n1"] = 7
    new_driver(scheduled)
    assert scheduled.apply().status == "paused"
    scheduled.hold("n1")
    assert scheduled.resume().paused.kind == "canary"
    assert not scheduled.written_to()


@pytest.mark.parametrize(("policy", "requeue"), [("cancel", False), ("requeue", True)])
def test_jobs_are_ended_only_when_the_policy_says_so(scheduled, policy, requeue):
    scheduled.jobs["n2"] = 7
    new_driver(scheduled, on_timeout=policy)
    assert scheduled.apply().status == "applied"
    assert (scheduled.evicted, scheduled.harmed) == ([(7, requeue)], [])


def test_only_nodes_that_this_run_drained_are_returned(scheduled):
    scheduled.drained["n2"] = "bad fan"
    new_driver(scheduled)
    scheduled.on_call = lambda _, action, names: (
        scheduled.drained.update(n3="smoke") if (action, names) == ("apply", ("n3",)) else None
    )
    assert scheduled.apply().failure == "scheduler on n3: it is out of service since its change (smoke)"
    assert scheduled.drained == {"n2": "bad fan", "n3": "smoke"}


def test_a_node_that_does_not_come_back_into_service_fails_its_wave(scheduled, monkeypatch):
    monkeypatch.setattr("lifecycle.engine.drain.manager._RETURN_SECONDS", 0)
    scheduled.on_call = lambda _, action, names: scheduled.slurm_down.update(names) if action == "apply" else None
    new_driver(scheduled)
    assert "scheduler on n1: it is out of service since its change" in scheduled.apply().failure
    assert scheduled.written_to() == {"n1"}


def test_a_scheduler_that_does_not_answer_is_not_taken_for_an_idle_one(scheduled):
    scheduled.on_call = lambda stage, *_: "no answer" if stage == "scheduler" else None
    new_driver(scheduled)
    assert scheduled.plan().obstacles() == ["n[1-4] cannot be drained: no answer (or add --skip-drain)"]
    assert scheduled.apply().failure == "no answer"
    assert not scheduled.written_to()
    assert scheduled.apply(waivers=Waivers(skip_drain=True)).status == "applied"


def test_a_failed_canary_job_keeps_the_node_from_other_work_until_it_is_restored(scheduled):
    scheduled.declare(config={"all": {"motd": "v1", "driver": "new"}}, rollout={"gates": [{"name": "g", "job": "x"}]})
    scheduled.on_call = lambda _, action, __: "exit status 1" if action == "canary" else None
    assert scheduled.apply().failure == "gate g on n1: exit status 1"
    actions = [action for _, action, names in scheduled.calls if names and action not in ("observe", "apply")]
    assert actions == ["drain", "canary", "restore", "undrain"]


def test_a_stop_finishes_the_nodes_in_hand_and_releases_those_that_wait(scheduled):
    scheduled.jobs["n2"] = 7
    new_driver(scheduled, timeout=60)

    def press_ctrl_c(stage, action, targets):
        scheduled.workspace.stopping.requested |= (action, targets) == ("apply", ("n3",))

    scheduled.on_call = press_ctrl_c
    with pytest.raises(RunInterruptedError, match="has stopped at a safe point"):
        scheduled.apply()
    assert (scheduled.values("driver"), scheduled.drained) == (["new", None, "new", "new"], {})
    scheduled.jobs.clear()
    assert scheduled.resume().status == "applied"


def test_a_leaf_waits_for_the_nodes_behind_it_and_is_judged_by_them_also_if_they_change_later(leaf):
    leaf.jobs["n2"] = 7
    gate = {"name": "g", "job": "x", "drained_only": True, "when": "both"}
    leaf.declare(config={"all": {"motd": "v2"}}, rollout={"drain": {"timeout": 0.01}, "gates": [gate]})
    assert leaf.apply().deferred == {"leaf": "n2 busy with job 7"}
    assert (leaf.written_to(), leaf.drained) == (set(), {})
    leaf.jobs.clear()
    leaf.calls.clear()
    assert leaf.resume().status == "applied"
    assert [names for _, action, names in leaf.calls if action == "canary"] == [("n1",), ("n2",)] * 2


def test_a_leaf_fails_if_a_node_behind_it_does_not_come_back(leaf):
    leaf.when("apply", "leaf", lambda: leaf.drained.update(n2="no link"))
    assert leaf.apply().failure == "scheduler on n2: it is out of service since its change (no link)"


def test_that_is_seen_also_after_a_crash(scheduled):
    new_driver(scheduled)
    scheduled.when("undrain", "n1", crash)
    with pytest.raises(Crash):
        scheduled.apply()
    scheduled.drained["n1"] = "Low RealMemory"
    assert "scheduler on n1" in scheduled.resume().failure


def test_a_node_that_its_change_puts_out_of_service_fails_the_job_gate_and_one_that_was_out_does_not(scheduled):
    scheduled.drained["n1"] = "bad fan"
    scheduled.declare(
        config={"all": {"motd": "v2"}}, rollout={"gates": [{"name": "g", "job": "x", "retries": 1, "interval": 0.01}]}
    )
    scheduled.when("canary", "n3", lambda: scheduled.drained.update(n3="Prolog error") or "failed")
    assert scheduled.apply().failure == "gate g on n3: it is out of service (Prolog error)"


def test_a_node_that_may_have_been_returned_is_not_taken_for_idle(scheduled):
    def the_scheduler_is_lost():
        scheduled.jobs["n1"] = 7
        scheduled.on_call = lambda stage, *_: "no answer" if stage == "scheduler" else None

    new_driver(scheduled)
    scheduled.when("undrain", "n1", the_scheduler_is_lost)
    assert (scheduled.apply().status, scheduled.harmed) == ("stuck", [])


def test_a_short_outage_of_the_scheduler_is_waited_out(scheduled, monkeypatch):
    monkeypatch.setattr("lifecycle.engine.drain.manager._OUTAGE_SECONDS", 60)
    errors = ["restarting"] * 20
    scheduled.on_call = lambda _, action, __: (
        errors.pop() if action == "states" and scheduled.drained and errors else None
    )
    new_driver(scheduled)
    assert (scheduled.apply().status, errors) == ("applied", [])


@pytest.mark.parametrize("path", [None, "driver"])
def test_a_hold_saves_the_job_on_a_node_that_is_draining(scheduled, path):
    scheduled.jobs["n2"] = 7
    new_driver(scheduled, on_timeout="cancel")
    scheduled.when("drain", "n2", lambda: scheduled.hold("n2", path))
    scheduled.apply()
    assert (scheduled.evicted, scheduled.drained, scheduled.values("driver")) == ([], {}, ["new", None, "new", "new"])


def test_a_rollback_does_not_go_on_without_the_scheduler_that_the_run_had(scheduled):
    new_driver(scheduled)
    scheduled.apply()
    scheduled.has_scheduler = False
    assert "no longer name a scheduler" in scheduled.rollback().left[0]
    assert scheduled.values("driver") == ["new"] * 4


def test_a_stop_during_a_rollback_releases_the_nodes_that_wait(scheduled):
    new_driver(scheduled, timeout=60)
    scheduled.apply()
    scheduled.jobs["n2"] = 7
    scheduled.when("restore", "n3", lambda: setattr(scheduled.workspace.stopping, "requested", True))
    with pytest.raises(RunInterruptedError):
        scheduled.rollback()
    assert (scheduled.values("driver"), scheduled.drained) == (["new", "new", None, None], {})


def test_one_lost_answer_does_not_excuse_a_node_from_coming_back(scheduled):
    lost = []

    def lose_the_answer_before_the_change(_, action, names):
        if (
            action == "states"
            and "record_unhealthy" in [frame.name for frame in traceback.extract_stack()]
            and not lost
        ):
            lost.append(action)
            return "no answer"
        return scheduled.drained.update(n1="smoke") if (action, names) == ("apply", ("n1",)) else None

    new_driver(scheduled)
    scheduled.on_call = lose_the_answer_before_the_change
    assert scheduled.apply().failure == "scheduler on n1: it is out of service since its change (smoke)"
    assert lost


def test_a_node_with_a_job_that_cannot_be_requeued_is_deferred_at_once(scheduled, monkeypatch):
    monkeypatch.setattr("lifecycle.engine.drain.manager._EVICTION_SECONDS", 1)
    scheduled.jobs.update(n2=7, n3=8)
    scheduled.not_requeueable.add(7)
    new_driver(scheduled, on_timeout="requeue")
    result = scheduled.apply()
    assert (result.status, result.deferred) == ("paused", {"n2": "busy with job 7, which cannot be requeued"})
    assert (scheduled.values("driver"), scheduled.evicted) == (["new", None, "new", "new"], [(8, True)])


def lose_the_reason(cluster, node):
    """Makes the node's drain read back with another reason than it was given."""

    def on_call(_stage, action, _targets):
        if action == "states" and node in cluster.drained:
            cluster.drained[node] = "unreadable"

    cluster.on_call = on_call


def test_a_node_that_was_drained_and_not_returned_is_left_for_a_person(scheduled):
    lose_the_reason(scheduled, "n2")
    new_driver(scheduled)
    result = scheduled.apply()
    assert (result.status, result.left) == ("applied", [NOT_RETURNED])


def test_progress_shows_no_return_of_a_node_that_stays_drained(scheduled, monkeypatch):
    events = []
    monkeypatch.setattr(Events, "emit", lambda _, event: events.append(event))
    lose_the_reason(scheduled, "n2")
    new_driver(scheduled)
    scheduled.apply()
    endings = {(node, event.state) for event in events if event.activity == "return" for node in event.targets}
    assert {("n1", "done"), ("n2", "skipped")} <= endings
    assert ("n2", "done") not in endings


def test_a_resumed_run_still_knows_of_a_node_that_it_did_not_return(scheduled):
    lose_the_reason(scheduled, "n2")
    scheduled.jobs["n4"] = 7
    new_driver(scheduled)
    assert scheduled.apply().status == "paused"
    scheduled.jobs.clear()
    assert scheduled.resume().left == [NOT_RETURNED]


def test_a_rollback_names_a_node_that_it_drained_and_did_not_return(scheduled):
    new_driver(scheduled)
    run = scheduled.apply().run
    lose_the_reason(scheduled, "n2")
    rollback = scheduled.rollback(run)
    assert (rollback.status, rollback.left) == ("partly_rolled_back", [NOT_RETURNED])


def test_a_check_that_left_a_busy_node_alone_is_neither_a_finding_nor_a_pass(scheduled):
    scheduled.too_busy_to_check.add("n2")
    scheduled.declare(config={"all": {"motd": "v2"}})
    result = scheduled.apply()
    assert (result.has_findings, [each.target for each in result.checks if not each.passed]) == (False, ["n2"])
    assert list(applied_lines(result))[-1].text == "1 check did not run, as n2 is busy."
