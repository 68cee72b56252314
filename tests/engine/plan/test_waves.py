from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lifecycle.site.diagnostics import SiteError
from tests.engine.fakes import Cluster


def planned(tmp_path, size, rollout, **attributes):
    cluster = Cluster(tmp_path, size)
    vars(cluster).update(attributes)
    nodes = {
        f"n{number}": {"rack": f"r{(number - 1) // 4}", "groups": ["odd"] * (number % 2)}
        for number in range(1, size + 1)
    }
    cluster.declare(site={"name": "x", "nodes": nodes}, config={"all": {"motd": "v1"}}, rollout=rollout)
    return cluster.plan()


@pytest.mark.parametrize(
    ("size", "waves", "sizes"),
    [
        (10, [1, "25%", "100%"], [1, 2, 7]),
        (4, [1, "25%", "100%"], [1, 3]),
        (10, [2, 5], [2, 3, 5]),
        (100, ["7%"], [7, 93]),
        (3, [1, 50], [1, 2]),
        (10, [4, "10%", "50%"], [4, 1, 5]),
    ],
)
def test_entries_are_running_totals_rounded_up_and_a_last_wave_takes_the_rest(tmp_path, size, waves, sizes):
    assert [len(wave.all_targets) for wave in planned(tmp_path, size, {"waves": waves}).waves] == sizes


def test_the_canaries_cover_every_profile_and_are_in_service(scheduled):
    scheduled.profiles, scheduled.drained = {"n1": "a", "n2": "a", "n3": "a", "n4": "b"}, {"n1": "fan"}
    scheduled.declare(config={"all": {"motd": "v2"}})
    assert [wave.all_targets for wave in scheduled.plan().waves] == [["n2", "n4"], ["n3", "n1"]]


def test_a_node_that_is_down_is_left_out_unless_the_plan_repairs_its_scheduler(scheduled):
    scheduled.slurm_down = {"n1", "n2"}
    scheduled.nodes["n2"].config["motd"] = "broken by hand"
    scheduled.declare(config={"all": {"motd": "v2"}})
    plan = scheduled.plan()
    assert [(result.target, "down" in result.reason) for result in plan.left_out] == [("n1", True)]
    assert [wave.all_targets for wave in plan.waves] == [["n3"], ["n4", "n2"]]


def test_approval_follows_the_last_part_of_its_entry_and_never_the_last_wave(tmp_path):
    rollout = {"waves": [1, 5, "100%"], "approve_after": [1, 2, 3], "budgets": {"cluster": 2}}
    plan = planned(tmp_path, 8, rollout, controllers=["n8"])
    assert [(len(wave.all_targets), wave.approval) for wave in plan.waves] == [
        (1, False),
        (1, True),
        (2, False),
        (2, True),
        (2, False),
    ]


@settings(max_examples=40)
@given(size=st.integers(1, 30), whole=st.integers(1, 12), rack=st.sampled_from([1, 2, "75%"]), odd=st.integers(1, 4))
def test_every_target_is_in_one_wave_and_no_wave_is_over_a_limit(tmp_path_factory, size, whole, rack, odd):
    rollout = {"waves": [1, "50%"], "budgets": {"cluster": whole, "rack": rack, "groups": {"odd": odd}}}
    plan = planned(tmp_path_factory.mktemp("s"), size, rollout, controllers=["n2", "n3"], redundant=[["n6", "n10"]])
    numbers = [[int(name[1:]) for name in wave.all_targets] for wave in plan.waves]
    assert sorted(node for wave in numbers for node in wave) == list(range(1, size + 1))
    for wave in numbers:
        assert len(wave) <= (1 if {2, 3} & set(wave) else whole)
        assert max(Counter((node - 1) // 4 for node in wave).values()) <= (3 if rack == "75%" else rack)
        assert sum(node % 2 for node in wave) <= odd
        assert not {6, 10} <= set(wave)


def test_too_many_unreachable_nodes_are_an_obstacle_unless_they_are_held(applied):
    applied.declare(config={"all": {"motd": "v2"}}, rollout={"max_left_out": 1})
    applied.down.update(["n1", "n2"])
    assert "2 of 4 targets cannot be read or are down (n[1-2]), and the limit is 1" in applied.plan().obstacles()[0]
    applied.hold("n1")
    assert applied.plan().obstacles() == []
    assert applied.apply().left_out == {"n2"}
    applied.down.clear()
    applied.apply()
    assert applied.values("motd") == ["v1", "v2", "v2", "v2"]


@pytest.mark.parametrize(
    ("rollout", "message"),
    [
        ({"waves": [5, 2]}, "larger than the one before"),
        ({"waves": [0]}, "with zero"),
        ({"waves": ["120%"]}, "not a count or a percentage"),
        ({"waves": [1], "approve_after": [2]}, "names wave 2"),
        ({"budgets": {"groups": {"od": 1}}}, "Did you mean 'odd'"),
        ({"gates": [{"name": "a"}]}, "exactly one of"),
        ({"gates": [{"name": "a", "run": "true"}] * 2}, "two gates are named a"),
        ({"gates": [{"name": "a", "run": "true", "nodes": "n9"}]}, "'n9' is not a node"),
        ({"gates": [{"name": "a", "run": "true", "timout": 1}]}, "Did you mean 'timeout'"),
        ({"gates": [{"name": "a", "run": "true", "stages": "image"}]}, "not a stage in use"),
        ({"gates": [{"name": "a", "check": "config.wrok"}]}, "Did you mean 'config.work'"),
        ({"gates": [{"name": "a", "job": "true"}]}, "needs a scheduler"),
        ({"gates": [{"name": "a", "prometheus": {"url": "http://p", "query": "up"}}]}, "any value would pass"),
        ({"gates": [{"name": "a", "prometheus": {"url": "http://p", "query": "up", "max": "nan"}}]}, "not a number"),
        ({"windows": [{"start": "22:00", "end": "02:00"}]}, "'zone' is missing"),
        ({"windows": [{"start": "22:00", "end": "02:00", "zone": "Europe/Berlim"}]}, "Did you mean 'Europe/Berlin'"),
        ({"windows": [{"start": "22:00", "end": "22:00", "zone": "UTC"}]}, "no length"),
    ],
)
def test_a_policy_that_cannot_work_is_refused_at_its_line(tmp_path, rollout, message):
    with pytest.raises(SiteError, match=rf"(?s)inventory/rollout.yaml:1: .*{message}"):
        planned(tmp_path, 4, rollout)
