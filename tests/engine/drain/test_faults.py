"""What becomes of a node that fails validation."""

import itertools
from types import SimpleNamespace

import pytest

from lifecycle.engine.drain.quarantine import QuarantineReason, apply_quarantine, plan_quarantine
from lifecycle.sdk.observation import Fault
from lifecycle.sdk.scheduler import SchedulerError
from lifecycle.sdk.stage import Verdict
from lifecycle.servicing.acceptance import run_acceptance_tests
from lifecycle.servicing.replacement import drain_for_service, retire, return_to_service, why_not_ready
from lifecycle.state.rows import RunStatus
from tests.engine import fakes

ECC = Fault("GPU 3", "ECC errors", "0", "4", "S3")
NO_DRIVER = Fault("", "driver", "one", "none", blocks=False)
OLD_DRIVER = Fault("", "driver", "2", "1", unfit=False, blocks=False)
TOLD = "lifecycle fault: GPU 3 (serial S3) ECC errors: expected 0, found 4"


def validated(cluster, **faults):
    for node in cluster.nodes.values():
        node.parts["inside"] = "fine"
    cluster.declare(parts={"all": {"inside": "fine"}})
    cluster.faults = lambda name: [faults[name]] if name in faults else []
    return cluster


@pytest.fixture(autouse=True)
def nothing_settles(monkeypatch):
    monkeypatch.setattr("lifecycle.engine.scan.validation._SETTLING_SECONDS", 0)


def burn_in(cluster):
    with cluster.open() as workspace:
        tested = run_acceptance_tests(workspace, list(cluster.nodes))
    return {each.target: each.verdict for each in tested.checks}, tested.quarantine


def test_only_the_faulty_node_is_drained_and_it_returns_once_mended_and_caught_up(scheduled):
    validated(scheduled, n3=ECC).declare(config={"all": {"motd": "v2"}})
    scheduled.jobs["n3"] = "training"
    assert list(scheduled.plan().quarantine.out) == ["n3"]
    assert scheduled.drained == {}

    assert scheduled.apply().left_out == {"n3"}
    assert (scheduled.drained, scheduled.values("motd")) == ({"n3": TOLD}, ["v2", "v2", "v1", "v2"])
    assert scheduled.jobs == {"n3": "training"}
    assert not scheduled.plan().quarantine

    validated(scheduled).calls.clear()
    assert scheduled.apply().quarantine.back == ["n3"]
    actions = [action for _, action, targets in scheduled.calls if "n3" in targets]
    assert actions.index("confirm") < actions.index("undrain")
    assert (scheduled.drained, scheduled.values("motd")) == ({}, ["v2"] * 4)
    assert scheduled.apply().run is None


def test_a_node_that_cannot_be_read_is_not_taken_for_mended(scheduled):
    validated(scheduled, n3=ECC).apply()
    validated(scheduled).down.add("n3")
    assert scheduled.apply().quarantine.back == []
    assert list(scheduled.drained) == ["n3"]


def test_a_reason_that_a_person_gave_is_neither_replaced_nor_ended(scheduled):
    scheduled.drained["n2"] = "smells of smoke"
    validated(scheduled, n2=ECC, n3=ECC).apply()
    assert scheduled.drained == {"n2": "smells of smoke", "n3": TOLD}
    scheduled.drained["n3"] = "mine now"
    validated(scheduled).apply()
    assert scheduled.drained == {"n2": "smells of smoke", "n3": "mine now"}


def test_too_many_faults_at_once_or_over_time_drain_no_more(scheduled):
    applied = validated(scheduled, n1=ECC, n2=ECC, n3=ECC).apply()
    assert scheduled.drained == {}
    assert "3 nodes out for faults, and the limit is 2" in applied.quarantine.trouble
    validated(scheduled, n1=ECC, n2=ECC).apply()
    assert validated(scheduled, n1=ECC, n2=ECC, n3=ECC).apply().has_findings
    assert sorted(scheduled.drained) == ["n1", "n2"]


@pytest.mark.parametrize("way", ["held", "observe only", "other stage", "other node"])
def test_nothing_is_drained_where_the_user_has_said_hands_off(scheduled, way):
    validated(scheduled, n3=ECC)
    if way == "held":
        scheduled.hold("n3", "inside")
    elif way == "observe only":
        scheduled.declare(site={"name": "fake", "nodes": dict.fromkeys(scheduled.nodes), "observe_only": "parts"})
    scheduled.apply(stages=("config",) * (way == "other stage"), limit="n1" if way == "other node" else None)
    assert scheduled.drained == {}


def test_a_fault_that_a_later_stage_cures_does_not_keep_that_stage_away(scheduled):
    validated(scheduled).faults = lambda name: (
        [NO_DRIVER] * (name == "n2" and "driver" not in scheduled.nodes[name].config)
    )
    scheduled.apply()
    assert list(scheduled.drained) == ["n2"]
    scheduled.declare(config={"all": {"motd": "v1", "driver": "2"}})
    applied = scheduled.apply()
    assert (applied.has_findings, applied.quarantine.back, scheduled.drained) == (False, ["n2"], {})


def test_a_fault_that_the_change_did_not_cure_is_reported_and_not_blamed_on_it(scheduled):
    validated(scheduled, n2=OLD_DRIVER).declare(config={"all": {"motd": "v1", "driver": "2"}})
    applied = scheduled.apply()
    assert (applied.status, applied.left_out, scheduled.drained) == (RunStatus.APPLIED, {"n2"}, {})
    assert scheduled.values("driver") == ["2"] * 4


@pytest.mark.parametrize("fault", [ECC, NO_DRIVER])
def test_a_disruptive_change_that_brings_a_fault_stops_at_its_canary(scheduled, fault):
    validated(scheduled).faults = lambda name: [fault] * ("driver" in scheduled.nodes[name].config)
    scheduled.declare(config={"all": {"motd": "v1", "driver": "2"}})
    applied = scheduled.apply()
    assert applied.status is RunStatus.ROLLED_BACK
    assert f"parts on n1: since the change: {fault.as_text(('parts', 'inside'))}" == applied.failure
    assert (scheduled.written_to(), scheduled.values("driver"), scheduled.drained) == ({"n1"}, [None] * 4, {})


def test_a_fault_that_shows_only_once_a_node_is_installed_keeps_it_from_later_stages(cluster):
    validated(cluster, n3=ECC).declare(image={"all": {"root": "v1"}}, config={"all": {"motd": "v1"}})
    assert cluster.plan().left_out == []
    applied = cluster.apply()
    assert (applied.status, applied.left_out) == (RunStatus.APPLIED, {"n3"})
    assert cluster.values("motd") == ["v1", "v1", None, "v1"]
    assert [fault for each in applied.validated for _, fault in each.faults] == [ECC]
    assert not validated(cluster).apply().has_findings
    assert cluster.values("motd") == ["v1"] * 4


def test_a_node_that_a_run_returns_to_service_gets_the_checks_that_need_that(scheduled):
    scheduled.more_checks = {"job": {"needs_service": True}}
    scheduled.works = lambda name: name != "n3"
    validated(scheduled, n3=ECC).apply()
    assert list(scheduled.drained) == ["n3"]
    validated(scheduled).declare(config={"all": {"motd": "v2"}})
    applied = scheduled.apply()
    assert scheduled.drained == {}
    assert [(each.target, each.passed) for each in applied.checks if each.check == "job"] == [
        (name, name != "n3") for name in ("n1", "n2", "n3", "n4")
    ]


def test_acceptance_leaves_busy_nodes_alone_and_keeps_a_failing_one_out_until_it_passes(scheduled):
    was_drained = {}

    def passes(name):
        was_drained[name] = name in scheduled.drained
        return name != "n2"

    validated(scheduled).passes, scheduled.jobs["n4"] = passes, "training"
    verdicts, _ = burn_in(scheduled)
    assert verdicts == {"n1": Verdict.PASSED, "n2": Verdict.FAILED, "n3": Verdict.PASSED, "n4": Verdict.BUSY}
    assert was_drained == dict.fromkeys(("n1", "n2", "n3"), True)
    assert scheduled.drained == {"n2": "lifecycle acceptance: looked"}

    scheduled.apply()
    assert list(scheduled.drained) == ["n2"]
    scheduled.passes = lambda name: True
    assert (burn_in(scheduled)[1].back, scheduled.drained) == (["n2"], {})


def test_a_test_that_every_node_fails_does_not_empty_the_cluster(scheduled):
    validated(scheduled).passes = lambda name: False
    assert "the limit is 2" in burn_in(scheduled)[1].trouble
    assert scheduled.drained == {}


def test_passing_acceptance_does_not_return_a_node_that_is_out_for_a_fault(scheduled):
    validated(scheduled, n3=ECC).apply()
    burn_in(scheduled)
    assert scheduled.drained == {"n3": TOLD}


def test_acceptance_is_a_gate_only_by_its_own_name_and_only_on_the_wave(scheduled):
    tested = []
    validated(scheduled).passes = lambda name: tested.append(name) or name != "n2"
    scheduled.declare(config={"all": {"motd": "v1", "driver": "1"}})
    assert (scheduled.apply().failure, tested) == (None, [])
    scheduled.declare(config={"all": {"motd": "v1", "driver": "2"}})
    scheduled.declare(rollout={"waves": [1, 2], "gates": [{"name": "burn", "check": "parts.burn"}]})
    assert "gate burn on n2" in scheduled.apply().failure
    assert tested == ["n1", "n2"]


@pytest.mark.parametrize(("untested", "failure"), [(["n1"], None), (["n1", "n2", "n3", "n4"], "nothing to check")])
def test_an_acceptance_gate_passes_over_nodes_without_tests_but_not_over_all(scheduled, untested, failure):
    validated(scheduled).untested = untested
    gates = [{"name": "burn", "check": "parts.burn"}]
    scheduled.declare(config={"all": {"motd": "v2"}}, rollout={"waves": [1], "gates": gates})
    applied = scheduled.apply()
    assert failure in applied.failure if failure else applied.failure is None


@pytest.mark.parametrize(("stated", "fails"), [({}, False), ({"timeout": 60}, True)])
def test_an_acceptance_gate_may_outlast_the_default_timeout(scheduled, monkeypatch, stated, fails):
    clock = SimpleNamespace(monotonic=itertools.count(step=300).__next__)
    monkeypatch.setattr("lifecycle.engine.gates.evaluate.time", clock)
    rollout = {"gates": [{"name": "burn", "check": "parts.burn", **stated}]}
    validated(scheduled).declare(config={"all": {"motd": "v2"}}, rollout=rollout)
    applied = scheduled.apply()
    assert ("did not finish within 60 s" in (applied.failure or ""), bool(applied.failure)) == (fails, fails)


def test_a_rollback_lists_a_retired_node_and_restores_it_once_it_is_back(applied):
    with applied.open() as workspace:
        retire(workspace, "n2", "sold")
    applied.down.add("n2")
    rollback = applied.rollback()
    assert rollback.status is RunStatus.PARTLY_ROLLED_BACK
    assert "retired: sold" in rollback.left[0]
    assert applied.values("motd") == ["old", "v1", "old", "old"]
    applied.down.clear()
    applied.release("n2")
    assert applied.rollback().status is RunStatus.ROLLED_BACK
    assert applied.values("motd") == ["old"] * 4


def test_a_mended_node_that_fails_acceptance_stays_out_until_it_passes(scheduled):
    validated(scheduled, n3=ECC).apply()
    validated(scheduled).passes = lambda name: name != "n3"
    burn_in(scheduled)
    scheduled.apply()
    assert scheduled.drained == {"n3": "lifecycle acceptance: looked"}


def test_a_node_that_passes_acceptance_with_a_new_fault_stays_out_until_it_is_mended(scheduled):
    validated(scheduled).passes = lambda name: name != "n3"
    scheduled.apply()
    burn_in(scheduled)
    validated(scheduled, n3=ECC).passes = lambda name: True
    assert "n3 stays out of service" in burn_in(scheduled)[1].trouble
    assert scheduled.drained["n3"].startswith("lifecycle fault: parts: GPU 3")
    assert validated(scheduled).apply().quarantine.back == ["n3"]


def test_a_node_that_gives_out_under_a_test_stays_out_and_one_that_lacks_the_tool_does_not(scheduled, monkeypatch):
    def finding(node, verdict, detail, real=fakes.Finding):
        return real(node, Verdict.UNKNOWN if node in ("n2", "n3") else verdict, detail, may_have_broken=node == "n3")

    monkeypatch.setattr(fakes, "Finding", finding)
    burn_in(validated(scheduled))
    assert list(scheduled.drained) == ["n3"]


def test_an_apply_of_one_stage_does_not_return_a_node_that_lags_in_another(scheduled):
    validated(scheduled, n3=ECC).declare(config={"all": {"motd": "v2"}})
    scheduled.apply()
    applied = validated(scheduled).apply(stages=("parts",))
    assert (applied.quarantine.back, applied.has_findings, list(scheduled.drained)) == ([], True, ["n3"])
    assert "n3: config: " in applied.quarantine.trouble
    assert scheduled.apply().quarantine.back == ["n3"]


def test_a_hold_on_a_fault_does_not_mend_it(scheduled):
    validated(scheduled, n3=ECC)
    for node in scheduled.nodes.values():
        node.parts["cpu"] = "x"
    scheduled.declare(parts={"all": {"inside": "fine", "cpu": "x"}})
    scheduled.apply()
    scheduled.hold("n3", "inside")
    scheduled.apply()
    assert scheduled.drained == {"n3": TOLD}
    with scheduled.open() as workspace:
        assert "inside is held" in why_not_ready(workspace, "n3")


def test_passing_faults_do_not_add_up_past_the_limit_where_nothing_returns_a_node(scheduled):
    for pair in (("n1", "n2"), ("n3", "n4")):
        results = validated(scheduled, **dict.fromkeys(pair, ECC)).scan()
        with scheduled.open() as workspace:
            done = apply_quarantine(workspace, plan_quarantine(workspace, results, returning=False))
    assert (sorted(scheduled.drained), "the limit is 2" in done.trouble) == (["n1", "n2"], True)


def test_replace_keeps_a_persons_words_and_returns_no_node_that_another_has_taken_since(scheduled):
    scheduled.drained["n2"] = "smoke"
    with scheduled.open() as workspace:
        drain_for_service(workspace, "n2", QuarantineReason.SWAP, "not yet back")
        assert scheduled.drained == {"n2": "lifecycle replace: not yet back (before: smoke)"}
        scheduled.drained["n2"] = "too few GPUs"
        assert return_to_service(workspace, "n2")[1] == "the scheduler has it out of service (too few GPUs)"
    assert scheduled.drained == {"n2": "too few GPUs"}


def test_a_node_that_the_scheduler_knows_by_another_name_is_not_taken_for_idle(scheduled, monkeypatch):
    states = fakes.FakeScheduler.states
    monkeypatch.setattr(fakes.FakeScheduler, "states", lambda it: {f"{n}.pod": s for n, s in states(it).items()})
    monkeypatch.setattr(fakes.FakeScheduler, "expected", frozenset(scheduled.nodes))
    with scheduled.open() as workspace, pytest.raises(SchedulerError, match="does not know n2"):
        drain_for_service(workspace, "n2", QuarantineReason.RETIRED, "sold")
    with pytest.raises(SchedulerError, match="does not know"):
        burn_in(validated(scheduled))
    assert "n3 cannot be drained" in validated(scheduled, n3=ECC).apply().quarantine.trouble


def test_a_drain_for_a_fault_is_on_record_if_the_run_then_fails_to_start(scheduled, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("lifecycle.engine.run.apply.passing_before", interrupt)
    validated(scheduled, n3=ECC).declare(config={"all": {"motd": "v2"}})
    with pytest.raises(KeyboardInterrupt):
        scheduled.apply()
    assert (list(scheduled.drained), scheduled.workspace.events.changes) == (["n3"], {"drain": {"n3"}})
