import signal

import pytest

from lifecycle.engine.plan.plan import make_plan
from lifecycle.engine.run.apply import apply_plan
from lifecycle.engine.scan.selection import select_in_use
from lifecycle.engine.scan.verify import verify
from lifecycle.errors import LifecycleError, RunInterruptedError
from lifecycle.sdk.consent import Consent
from lifecycle.sdk.observation import Listing
from tests.engine.fakes import FakeOwner


def test_a_second_apply_writes_nothing_and_starts_no_run(applied):
    assert applied.apply().run is None
    assert not applied.written_to()


def test_only_what_differs_is_written(applied):
    applied.declare(config={"all": {"motd": "v1"}, "n2": {"issue": "x"}})
    assert [list(step.changes) for step in applied.apply().changed] == [[("config", "issue")]]
    assert applied.written_to() == {"n2"}


@pytest.mark.parametrize("is_optional", [False, True])
def test_nothing_is_written_where_what_else_changes_could_not_be_told(applied, monkeypatch, is_optional):
    listing = Listing(error="no answer", is_optional=is_optional)
    monkeypatch.setattr(FakeOwner, "list_all", lambda _, work: dict.fromkeys(work, listing))
    applied.declare(config={"all": {"motd": "v1"}, "n2": {"issue": "x"}})
    failure = applied.apply().failure or ""
    assert ("cannot be read in full before the change: no answer" in failure) is not is_optional
    assert any(call[1] == "apply" for call in applied.calls) is is_optional


def test_the_way_back_is_durable_before_the_first_write(cluster):
    seen = []

    def look_at_the_journal(stage, action, targets):
        if action == "apply" and not seen:
            with cluster.open() as other_process:
                seen.extend((step.target, step.status) for step in other_process.store.steps(1))

    cluster.on_call = look_at_the_journal
    cluster.declare(config={"all": {"motd": "v1"}})
    cluster.apply()
    assert seen == [("n1", "started")]


def test_an_apply_that_changes_nothing_still_records_the_baseline(cluster):
    cluster.nodes["n1"].config["motd"] = "v1"
    cluster.declare(config={"n1": {"motd": "v1"}})
    cluster.apply()
    cluster.declare(config={"n1": {"motd": "v2"}})
    assert cluster.causes() == {("n1", "motd"): "pending"}


def test_a_dropped_resource_returns_to_how_it_was_before_it_was_managed(applied):
    applied.nodes["n1"].config["issue"] = "found"
    applied.declare(config={"all": {"motd": "v2", "issue": "found"}})
    applied.apply()
    applied.nodes["n1"].config["issue"] = "edited"
    applied.apply()
    applied.declare(config={})
    applied.apply()
    assert applied.values("motd") == ["old"] * 4
    assert applied.values("issue") == ["found", None, None, None]
    applied.nodes["n1"].config["motd"] = "no longer ours"
    assert applied.scan() == []


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("deaf", "still differs after the change: config motd value is v1, not v2"),
        ("restless", "not idempotent: a second run changed noise"),
        ("silent", "gave no answer"),
    ],
)
def test_an_owner_is_not_taken_at_its_word(applied, fault, message):
    getattr(applied, fault).add("n1")
    applied.declare(config={"all": {"motd": "v2"}})
    result = applied.apply()
    assert message in result.failure
    assert result.rollback.status == "rolled_back"
    assert applied.values("motd") == ["v1"] * 4
    assert applied.written_to() == {"n1"}


def test_the_owner_runs_twice_only_in_the_first_wave_that_has_a_resource(applied):
    applied.declare(config={"all": {"motd": "v2"}})
    applied.apply()
    assert [targets[0] for _, action, targets in applied.calls if action == "apply"] == ["n1", "n1", "n2", "n3", "n4"]


def test_a_failed_gate_undoes_all_waves_newest_first_and_confirms_nothing_more(applied):
    applied.healthy = lambda name: applied.nodes[name].config["motd"] == "v1" or name != "n3"
    applied.declare(config={"all": {"motd": "v2"}})
    assert "config on n3: check health" in applied.apply().failure
    assert applied.values("motd") == ["v1"] * 4
    assert [targets[0] for _, action, targets in applied.calls if action == "restore"] == ["n2", "n3", "n4", "n1"]
    assert [targets for _, action, targets in applied.calls if action == "confirm"] == [("n1",)]
    assert set(applied.causes().values()) == {"pending"}


def test_a_check_that_the_run_broke_undoes_it(applied):
    applied.works = lambda name: applied.nodes[name].config["motd"] == "v1"
    applied.declare(config={"all": {"motd": "v2"}})
    assert "passed before the run" in applied.apply().failure
    assert applied.values("motd") == ["v1"] * 4


def test_a_check_that_was_failing_already_is_reported_and_undoes_nothing(applied):
    applied.works = lambda name: name != "n2"
    applied.declare(config={"all": {"motd": "v2"}})
    result = applied.apply()
    assert [check.target for check in result.checks if not check.passed] == ["n2"]
    assert applied.values("motd") == ["v2"] * 4


def test_an_edit_made_after_the_plan_stops_the_run_and_is_kept(applied):
    applied.declare(config={"all": {"motd": "v2"}})
    with applied.open() as workspace:
        plan = make_plan(workspace, select_in_use(workspace))
        applied.nodes["n3"].config["motd"] = "emergency fix"
        result = apply_plan(workspace, plan, Consent(overwrite_drift=True))
    assert "n3: changed since the plan was made" in result.failure
    assert applied.values("motd") == ["v1", "v1", "emergency fix", "v1"]


def test_a_bug_in_an_owner_still_ends_in_a_rollback(applied):
    applied.on_call = lambda stage, action, targets: {}[0] if (action, targets) == ("apply", ("n3",)) else None
    applied.declare(config={"all": {"motd": "v2"}})
    assert applied.apply().failure == "internal error: KeyError(0)"
    assert applied.values("motd") == ["v1"] * 4


def test_an_interrupted_run_blocks_applies_until_it_is_rolled_back(applied):
    def interrupt(stage, action, targets):
        if (action, targets) == ("apply", ("n3",)):
            raise KeyboardInterrupt

    applied.on_call = interrupt
    applied.declare(config={"all": {"motd": "v2"}})
    with pytest.raises(RunInterruptedError, match="lifecycle rollback 2"):
        applied.apply()
    with pytest.raises(LifecycleError, match="run 2 is interrupted"):
        applied.apply()
    assert applied.rollback().status == "rolled_back"
    assert applied.values("motd") == ["v1"] * 4


def test_a_second_writer_is_told_who_holds_the_lock(applied):
    refusals = []

    def try_another(stage, action, targets):
        if action == "confirm":
            with pytest.raises(LifecycleError) as refusal:
                applied.rollback()
            refusals.append(str(refusal.value))

    applied.on_call = try_another
    applied.declare(config={"n1": {"motd": "v2"}, "n[2-4]": {"motd": "v1"}})
    assert applied.apply().failure is None
    assert "locked by `apply` of" in refusals[0]


def test_verify_fails_when_the_owner_would_change_something(applied):
    applied.restless.add("n2")
    with applied.open() as workspace:
        verification = verify(workspace, select_in_use(workspace))
    assert [(each.check, each.target) for each in verification.checks if not each.passed] == [("idempotent", "n2")]
    assert not verification.passed
    assert not applied.written_to()


def test_a_second_interrupt_that_a_library_turns_into_another_error_starts_no_rollback(applied):
    def interrupt_twice():
        with applied.workspace.stopping.on_signal(lambda: None):
            signal.raise_signal(signal.SIGTERM)
            try:
                signal.raise_signal(signal.SIGTERM)
            finally:
                raise RuntimeError("release unlocked lock")

    applied.declare(config={"all": {"motd": "v2"}})
    applied.when("apply", "n1", interrupt_twice)
    with pytest.raises(RunInterruptedError, match="by a signal"):
        applied.apply()
    assert applied.order_of("restore") == []


def test_a_stage_that_is_yet_to_be_applied_is_held_only_to_the_checks_that_passed_before(cluster):
    cluster.more_checks = {"job": {"affected_by": ("image",)}}
    cluster.works = lambda name: name == "n1"
    cluster.declare(image={"all": {"root": "v1"}})
    cluster.apply()
    cluster.declare(image={"all": {"root": "v2"}}, config={"all": {"motd": "v1"}})
    applied = cluster.apply(stages=["image"])
    assert ([(each.check, each.target) for each in applied.checks], applied.has_findings) == ([("job", "n1")], False)
