import json

import pytest

from lifecycle.report.rollout_view import rollout_json
from tests.engine.conftest import applied, cluster, scheduled  # noqa: F401
from tests.engine.fakes import Crash, crash


@pytest.fixture
def site(scheduled):  # noqa: F811
    return scheduled


def view(site):
    with site.open() as workspace:
        shown = rollout_json(workspace)
        assert not workspace.compiled.is_compiled
    return json.loads(json.dumps(shown))


def waves(shown):
    return [(wave["state"], {each["folded"]: each["state"] for each in wave["progress"]}) for wave in shown["waves"]]


def change(site, key="motd", gate=None, **rollout):
    gates = [{"name": "g", "run": gate, "where": "controller"}] if gate else []
    site.declare(config={"all": {"motd": "v1", key: "v2"}}, rollout={"waves": [1, 2], "gates": gates, **rollout})


def view_during(site, action, target, command):
    seen = []
    site.when(action, target, lambda: seen.append(rollout_json(site.workspace)))
    command()
    return seen[0]


def test_there_is_none_before_the_first_run(cluster):  # noqa: F811
    assert view(cluster) is None


def test_a_run_that_only_recorded_baselines_does_not_hide_the_last_rollout(site):
    for node in site.nodes.values():
        node.config["issue"] = "same"
    site.declare(config={"all": {"motd": "v1", "issue": "same"}})
    assert site.apply().run == 2
    shown = view(site)
    assert (shown["id"], shown["status"], shown["ways_on"]) == (1, "applied", None)
    assert waves(shown) == [("done", {"n1": "done"}), ("done", {"n[2-4]": "done"})]


def test_in_the_middle_of_a_wave(site):
    change(site)
    shown = view_during(site, "apply", "n2", site.apply)
    assert (shown["status"], shown["ended"], shown["waits_for"]) == ("running", None, None)
    assert waves(shown) == [
        ("done", {"n1": "done"}),
        ("running", {"n2": "changing"}),
        ("to_come", {"n[3-4]": "to_come"}),
    ]


def test_a_busy_node_is_draining_and_then_deferred(site):
    site.jobs["n4"] = 7
    change(site, "driver", drain={"timeout": 0.05})
    shown = view_during(site, "apply", "n3", site.apply)
    assert waves(shown)[2] == ("running", {"n3": "changing", "n4": "draining"})
    assert (shown["waits_for"], shown["drained"]) == ("n4 to become idle", "n[3-4]")
    shown = view(site)
    assert waves(shown)[2] == ("incomplete", {"n3": "done", "n4": "deferred"})
    assert shown["waves"][2]["progress"][1]["note"] == "busy with job 7"
    assert (shown["waits_for"], shown["drained"]) == ("n4 could not be taken out of service", "")


def test_a_wave_is_not_done_before_its_soak_has_passed(site):
    change(site, "driver")
    assert waves(view_during(site, "undrain", "n1", site.apply))[0] == ("running", {"n1": "changed"})


def test_a_pause_and_its_approval(site):
    change(site, gate="true", approve_after=[1])
    site.apply()
    site.hold("n4")
    shown = view(site)
    assert (shown["status"], shown["waits_for"], shown["gates"]) == ("paused", "approval to go past wave 1", ["g"])
    assert "lifecycle approve 2" in shown["ways_on"]
    assert [state for state, _ in waves(shown)] == ["awaiting_approval", "to_come", "to_come"]
    assert waves(shown)[2][1] == {"n3": "to_come", "n4": "held"}
    assert [(gate["name"], gate["result"]) for gate in shown["waves"][0]["gates"]] == [("g", "passed")]
    site.approve()
    shown = view(site)
    assert shown["waves"][0]["approved"]["actor"] == shown["actor"]
    assert waves(shown)[2] == ("incomplete", {"n3": "done", "n4": "untouched"})


def test_a_failed_gate_and_its_rollback(site):
    change(site, gate="test $LIFECYCLE_WAVE != 2")
    shown = view_during(site, "restore", "n2", site.apply)
    assert waves(shown)[:2] == [("rolling_back", {"n1": "to_restore"}), ("failed", {"n2": "restoring"})]
    shown = view(site)
    assert (shown["status"], shown["message"]) == ("rolled_back", "gate g: exit status 1")
    assert waves(shown) == [
        ("rolled_back", {"n1": "restored"}),
        ("failed", {"n2": "restored"}),
        ("untouched", {"n[3-4]": "untouched"}),
    ]
    assert [(gate["name"], gate["result"]) for gate in shown["waves"][1]["gates"]] == [("g", "failed")]


def test_a_wave_that_was_undone_alone_and_passes_when_it_is_resumed(site):
    change(site, rollback="wave")
    site.when("apply", "n2", lambda: "disk full")
    site.apply()
    assert waves(view(site)) == [
        ("done", {"n1": "done"}),
        ("failed", {"n2": "restored"}),
        ("to_come", {"n[3-4]": "to_come"}),
    ]
    site.resume()
    assert {state for state, _ in waves(view(site))} == {"done"}
    site.rollback()
    assert {state for state, _ in waves(view(site))} == {"rolled_back"}


def test_a_tolerated_node_is_shown_with_its_reason_and_as_drained(site):
    change(site, tolerate=1)
    site.when("apply", "n3", lambda: "disk full")
    site.apply()
    shown = view(site)
    assert waves(shown)[2] == ("incomplete", {"n3": "tolerated", "n4": "done"})
    assert (shown["waves"][2]["progress"][0]["note"], shown["drained"]) == ("config: disk full", "n3")


def test_a_node_that_cannot_be_restored(site):
    change(site)
    site.when("apply", "n2", lambda: site.down.add("n2"))
    site.apply()
    shown = view(site)
    assert (shown["status"], waves(shown)[1]) == ("stuck", ("failed", {"n2": "not_restored"}))


def test_a_killed_run_is_not_shown_as_at_work(site):
    change(site)
    site.when("apply", "n2", crash)
    with pytest.raises(Crash):
        site.apply()
    shown = view(site)
    assert (shown["status"], waves(shown)[1]) == ("interrupted", ("incomplete", {"n2": "half_made"}))
