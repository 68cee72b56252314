import threading
import time
from datetime import UTC, datetime, timedelta

import pytest

from lifecycle.drift.history import record
from lifecycle.engine.scan.scan import scan
from lifecycle.engine.scan.selection import select_in_use
from tests.engine.fakes import NOTIFY


@pytest.fixture
def watched(applied):
    applied.declare(drift={"notify": NOTIFY})
    return applied


def edit(cluster, *nodes, value="mine"):
    for node in nodes:
        cluster.nodes[node].config["motd"] = value


def test_drift_is_told_once_when_it_appears_and_once_when_it_clears(watched):
    edit(watched, "n1", "n2")
    first = watched.drift().first_seen([("config", "n1", "config", "motd")])
    assert watched.drift().first_seen([("config", "n1", "config", "motd")]) == first
    assert watched.news() == [("appeared", "n[1-2]", "motd")]
    edit(watched, "n1", value="v1")
    watched.drift()
    watched.drift()
    assert watched.news() == [("cleared", "n1", "motd")]
    assert [(episode.target, episode.outcome) for episode in watched.episodes()] == [("n1", "resolved"), ("n2", None)]


def test_a_pending_change_is_no_episode(watched):
    watched.declare(config={"all": {"motd": "v2"}})
    assert not watched.drift().has_findings
    assert watched.episodes() == []


def test_what_a_scan_did_not_see_has_not_cleared(watched):
    watched.declare(parts={"all": {"gpus": "8"}})
    for node in watched.nodes.values():
        node.parts["gpus"] = "8"
    edit(watched, "n1")
    watched.drift()
    watched.news()
    edit(watched, "n1", value="v1")
    watched.drift(limit="n2")
    watched.drift(stages=["parts"])
    watched.down.add("n1")
    watched.drift(stages=["config"])
    assert (watched.news(), watched.episodes()[0].ended) == ([], None)


@pytest.mark.parametrize(("after", "news"), [("5m", []), ("0.001s", [("unreadable", "n1"), ("readable", "n1")])])
def test_a_target_is_announced_as_unreadable_only_once_it_has_been_so_for_a_while(watched, after, news):
    watched.declare(drift={"notify": NOTIFY, "unreadable_after": after})
    for down in ({"n1", "n2"}, {"n1"}, {"n1"}, set()):
        watched.down = down
        watched.drift()
    assert watched.news() == news


@pytest.mark.parametrize(
    ("action", "outcome"),
    [
        (lambda cluster: cluster.hold("n1"), "held"),
        (lambda cluster: cluster.hold("n1", "motd"), "held"),
        (
            lambda cluster: cluster.declare(drift={"notify": NOTIFY, "ignore": [{"path": "m*", "reason": "x"}]}),
            "ignored",
        ),
        (lambda cluster: cluster.declare(site={"name": "x", "nodes": {"n2": None}}), "unmanaged"),
    ],
)
def test_drift_that_is_only_out_of_sight_is_not_called_resolved(watched, action, outcome):
    edit(watched, "n1")
    watched.drift()
    action(watched)
    assert not watched.drift().has_findings
    assert watched.news() == [("appeared", "n1", "motd"), (outcome, "n1", "motd")]


def test_the_third_time_within_a_day_is_flapping(watched):
    flapping = []
    for value in ("a", "v1", "b", "v1", "c"):
        edit(watched, "n1", value=value)
        flapping.append(bool(watched.drift().flapping))
    assert flapping == [False, False, False, False, True]


@pytest.mark.parametrize(("then", "now"), [("mine", "v1"), ("v1", "mine")])
def test_a_slow_scan_does_not_overrule_one_that_began_later(watched, then, now):
    edit(watched, "n1")
    watched.drift()
    edit(watched, "n1", value=then)
    with watched.open() as workspace:
        began, selection = datetime.now(UTC), select_in_use(workspace)
        stale = scan(workspace, selection)
        edit(watched, "n1", value=now)
        watched.drift()
        record(workspace, selection, stale, began)
    assert [bool(episode.ended) for episode in watched.episodes()] == [now == "v1"]


def test_pruning_takes_old_episodes_and_nothing_that_is_open_owed_or_needed_for_a_rollback(watched):
    watched.declare(drift={"notify": NOTIFY, "retention": "0.01s", "flapping": {"within": "0.01s"}})
    edit(watched, "n1", "n2")
    watched.drift()
    edit(watched, "n1", value="v1")
    watched.drift()
    time.sleep(0.02)
    watched.drift()
    assert [episode.target for episode in watched.episodes()] == ["n2"]
    assert len(watched.news()) == 2
    assert watched.rollback(force=True).status == "rolled_back"
    assert watched.values("motd") == ["old"] * 4


def test_a_scan_is_good_if_it_covers_the_stage_and_reads_most_of_it(watched):
    watched.down = {"n1"}
    good = watched.drift().scans["config"].last_good
    assert good
    watched.drift(limit="n2")
    watched.down = {"n1", "n2", "n3"}
    scans = watched.drift().scans["config"]
    assert (scans.last_good, scans.number) == (good, 2)


@pytest.mark.parametrize(
    ("rule", "ignored"),
    [
        ({"path": "motd"}, ["n1", "n2"]),
        ({"path": "config:mo*", "targets": "n2", "field": "value"}, ["n2"]),
        ({"path": "motd", "stage": "image"}, []),
        ({"path": "motd", "field": "mode"}, []),
        ({"path": "motd", "until": f"{datetime.now(UTC) + timedelta(hours=2):%Y-%m-%d}"}, ["n1", "n2"]),
        ({"path": "motd", "until": f"{datetime.now(UTC) - timedelta(days=1):%Y-%m-%d}"}, []),
    ],
)
def test_an_ignore_rule_covers_what_it_names_until_it_expires(watched, rule, ignored):
    watched.declare(drift={"ignore": [rule | {"reason": "testing"}]})
    edit(watched, "n1", "n2")
    results = watched.drift().results
    assert [result.target for result in results if result.ignored] == ignored
    assert [result.target for result in results if result.is_finding] == [
        node for node in ("n1", "n2") if node not in ignored
    ]


def test_a_rule_for_a_field_does_not_hide_that_the_resource_is_gone(watched):
    watched.declare(drift={"ignore": [{"path": "motd", "field": "*", "reason": "testing"}]})
    del watched.nodes["n1"].config["motd"]
    assert watched.drift().has_findings


def test_stages_are_read_at_the_same_time(cluster):
    cluster.declare(parts={"all": {"gpus": "8"}}, image={"all": {"root": "v1"}}, config={"all": {"motd": "a"}})
    together = threading.Barrier(3)
    cluster.on_call = lambda *_: together.wait(30)
    assert [result.stage for result in cluster.scan()][::4] == ["parts", "image", "config"]


def test_what_flaps_is_told_once_and_its_end_only_when_it_has_calmed_down(watched):
    for value in ["mine", "v1"] * 6:
        edit(watched, "n1", value=value)
        watched.drift()
    assert [event for event, *_ in watched.news()] == ["appeared", "cleared", "appeared", "cleared", "appeared"]
    watched.declare(drift={"notify": NOTIFY, "flapping": {"calm_for": "0.001s"}})
    watched.drift()
    watched.drift()
    assert watched.news() == [("cleared", "n1", "motd")]


def test_the_first_channel_hears_of_drift_from_before_it_existed(applied):
    edit(applied, "n1")
    applied.drift()
    applied.declare(drift={"notify": NOTIFY})
    applied.drift()
    assert applied.news() == [("appeared", "n1", "motd")]


def test_a_reinstall_that_takes_the_file_away_has_not_cleared_its_drift(watched):
    edit(watched, "n1")
    watched.drift()
    watched.nodes["n1"].image["root"] = "another"
    watched.drift()
    assert watched.news()[-1] == ("pending", "n1", "motd")
