"""No run reboots or reimages the node that carries it out."""

import pytest

from lifecycle.engine.plan.plan import make_plan
from lifecycle.engine.plan.saved_plan import replan_saved, sign_plan
from lifecycle.engine.run.apply import apply_plan
from lifecycle.engine.scan.selection import select_in_use
from lifecycle.errors import LifecycleError
from lifecycle.report.data import applied_json, plan_json
from tests.engine.fakes import ANYTHING_GOES, Crash, crash

BOTH = {"all": {"motd": "v2", "kernel": "new"}}
ALL_BUT_N1 = [None, "new", "new", "new"]


@pytest.fixture
def on_n1(applied):
    applied.runs_on = "n1"
    applied.declare(config=BOTH)
    return applied


def saved_plan(cluster):
    with cluster.open() as workspace:
        return sign_plan(workspace, make_plan(workspace, select_in_use(workspace)), [], include_down=False)


def apply_saved(cluster, saved):
    with cluster.open() as workspace:
        return apply_plan(workspace, replan_saved(workspace, saved, "p"), ANYTHING_GOES)


def test_its_reboot_is_left_out_and_all_else_goes_ahead(scheduled, on_n1):
    on_n1.jobs["n1"] = 7
    plan = on_n1.plan()
    planned = plan_json(plan, str)["results"][0]
    assert (planned["target"], planned["planned"], planned["disruption"]) == ("n1", True, "harmless")
    assert "config kernel would reboot" in planned["reason"]
    assert [result.target for result in plan.left_out] == ["n1"]
    assert plan.waves[0].all_targets == ["n2"]

    done = on_n1.apply()
    assert (done.status, done.left_out, done.has_findings) == ("applied", {"n1"}, True)
    assert (on_n1.values("motd"), on_n1.values("kernel")) == (["v2"] * 4, ALL_BUT_N1)
    assert "n1" not in on_n1.order_of("drain")
    assert "n1" in {check.target for check in done.checks}
    after = applied_json(plan.results, done, str)["results"][0]
    assert (after["status"], [difference["path"] for difference in after["differences"]]) == (
        "differs",
        [["config", "kernel"]],
    )
    assert on_n1.causes() == {("n1", "kernel"): "pending"}
    assert not on_n1.plan().steps

    on_n1.runs_on, on_n1.jobs = None, {}
    assert not on_n1.apply().has_findings
    assert on_n1.values("kernel") == ["new"] * 4


def test_it_keeps_its_image_and_gets_the_later_stages_on_that(cluster):
    cluster.declare(image={"all": {"root": "a"}}, config={"all": {"motd": "v1"}})
    cluster.apply()
    cluster.runs_on = "n1"
    cluster.declare(image={"all": {"root": "b"}}, config={"all": {"motd": "v2"}})
    assert cluster.apply().left_out == {"n1"}
    assert [node.image["root"] for node in cluster.nodes.values()] == ["a", "b", "b", "b"]
    assert cluster.values("motd") == ["v2"] * 4
    assert cluster.rollback().status == "rolled_back"
    assert cluster.values("motd") == ["v1"] * 4


def test_nobody_is_asked_unless_it_is_to_be_rebooted(applied):
    asked = []
    applied._own_nodes = lambda targets, silent=(): asked.extend(targets) or set()
    applied.declare(config={"all": {"motd": "v2"}, "n3": {"kernel": "new"}})
    applied.apply()
    applied.rollback()
    assert set(asked) == {"n3"}


@pytest.mark.parametrize("applied_on", ["n1", None])
def test_a_saved_plan_leaves_it_out_wherever_it_is_applied(on_n1, applied_on):
    saved = saved_plan(on_n1)
    on_n1.runs_on = applied_on
    assert apply_saved(on_n1, saved).left_out == {"n1"}
    assert (on_n1.values("motd"), on_n1.values("kernel")) == (["v2"] * 4, ALL_BUT_N1)


def test_a_plan_from_elsewhere_that_reboots_it_is_refused(applied):
    applied.declare(config=BOTH)
    saved = saved_plan(applied)
    applied.runs_on = "n3"
    with pytest.raises(LifecycleError, match="it reboots n3, and it is the machine"):
        apply_saved(applied, saved)
    assert not applied.written_to()


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize("approved_on", ["n1", None])
def test_it_stays_left_out_after_an_approval(on_n1, approved_on, is_first):
    on_n1.controllers = ["n1"] * is_first
    on_n1.declare(rollout={"waves": [1, "100%"], "approve_after": [1]})
    assert on_n1.apply().status == "paused"
    assert on_n1.values("motd")[0] == ("v2" if is_first else "v1")
    on_n1.runs_on = approved_on
    done = on_n1.approve()
    assert (done.status, done.left_out, on_n1.values("kernel")) == ("applied", {"n1"}, ALL_BUT_N1)


def test_a_run_from_elsewhere_goes_on_here_only_without_it(applied):
    applied.declare(config=BOTH, rollout={"waves": [1, "100%"], "approve_after": [1]})
    applied.apply()
    applied.runs_on = "n4"
    with pytest.raises(LifecycleError, match=r"has yet to reboot n4.*lifecycle hold n4"):
        applied.approve()
    assert applied.values("kernel") == ["new", None, None, None]
    applied.hold("n4")
    applied.approve()
    assert applied.values("kernel") == ["new", "new", "new", None]


def test_a_half_made_reboot_is_neither_finished_nor_undone_here(applied):
    applied.declare(config=BOTH)
    applied.when("confirm", "n1", crash)
    with pytest.raises(Crash):
        applied.apply()
    applied.runs_on = "n1"
    applied.calls.clear()
    with pytest.raises(LifecycleError, match="has yet to reboot n1"):
        applied.resume()
    assert applied.rollback().status == "stuck"
    assert not applied.written_to()
    assert applied.order_of("restore") == []


@pytest.mark.parametrize("change", [{"config": BOTH}, {"image": {"all": {"root": "b"}}}])
def test_a_rollback_leaves_it_to_another_machine(scheduled, change):
    scheduled.declare(image={"all": {"root": "a"}})
    scheduled.apply()
    before = scheduled.state()
    scheduled.declare(**change)
    scheduled.apply()
    changed, scheduled.runs_on = scheduled.state(), "n2"
    scheduled.calls.clear()

    rollback = scheduled.rollback()
    assert rollback.status == "stuck"
    assert all("on n2" in line and "roll back from another machine" in line for line in rollback.left)
    assert scheduled.state() == before | {"n2": changed["n2"]}
    assert "n2" not in scheduled.order_of("drain")

    scheduled.runs_on = None
    assert scheduled.rollback().status == "rolled_back"
    assert scheduled.state() == before


def test_one_that_is_recognised_only_after_the_plan_fails_the_run(applied):
    applied.declare(config=BOTH)
    with applied.open() as workspace:
        plan = make_plan(workspace, select_in_use(workspace))
        applied.runs_on = "n2"
        assert "n2 is not rebooted" in apply_plan(workspace, plan, ANYTHING_GOES).failure
    assert "n2" not in applied.written_to()


def test_a_repair_leaves_it_to_a_person(applied):
    applied.declare(config=BOTH, drift={"repair": {"kinds": ["config"]}})
    applied.apply()
    applied.runs_on = "n1"
    applied.nodes["n1"].config.update(motd="mine", kernel="mine")
    applied.drift()
    applied.repair()
    assert applied.nodes["n1"].config == {"motd": "v2", "kernel": "mine"}
    assert "would reboot the machine" in next(
        episode.repair_note for episode in applied.episodes() if episode.key == "kernel"
    )
