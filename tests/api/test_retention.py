"""Which runs pruning takes, when it happens by itself, and that nothing else notices it."""

import os
import random
from datetime import UTC, datetime, timedelta

import pytest

from lifecycle import api
from lifecycle.engine.runs import exclusive_writer
from lifecycle.sdk.scheduler import SchedulerError
from lifecycle.state import tables
from lifecycle.state.database import Sqlite, StateError
from tests.commands import SiteFolder
from tests.engine.fakes import Cluster, Crash, FakeScheduler, crash


def apply_each(site, cluster, *values, key="motd"):
    for value in values:
        cluster.declare(config={"all": {key: value}})
        assert site.apply().succeeded


def numbers(site):
    return sorted(run.record.id for run in site.runs())


def set_retention(cluster, retention):
    cluster.declare(site={"name": "fake", "nodes": dict.fromkeys(cluster.nodes), "state": {"retention": retention}})


def end_days_ago(cluster, days, *runs):
    with cluster.open() as workspace, workspace.store.database.transaction(writing=True) as connection:
        ended = datetime.now(UTC) - timedelta(days=days)
        connection.execute(tables.runs.update().where(tables.runs.c.id.in_(runs)).values(ended=ended))


def readable_state(cluster):
    with cluster.open() as workspace:
        store = workspace.store
        return str([store.vault.cipher.unseal(row["id"], row["sealed"]) for row in store.rows(tables.blobs.select())])


def test_an_old_secret_goes_and_what_rollback_and_a_drop_need_stays(site, cluster):
    apply_each(site, cluster, "hunter2", "v2", "v3")
    assert "hunter2" in readable_state(cluster)
    assert site.prune_state(keep_runs=1).runs == [1, 2]
    assert "hunter2" not in readable_state(cluster)
    site.rollback()
    assert cluster.values("motd") == ["v2"] * 4
    assert site.prune_state(keep_runs=0).runs == [3]
    with pytest.raises(api.LifecycleError, match="the runs up to 3 have been pruned"):
        site.rollback()
    cluster.declare(config={"all": {}})
    site.apply()
    assert (cluster.values("motd"), numbers(site)) == (["old"] * 4, [4])
    for call in (site.rollback, site.run, site.log, site.resume):
        with pytest.raises(api.LifecycleError, match="run 2 has been pruned"):
            call(2)
    with pytest.raises(api.LifecycleError, match="there is no run 5"):
        site.run(5)


def test_a_run_stays_if_either_key_keeps_it_and_one_that_changed_nothing_does_not_count(site, cluster):
    apply_each(site, cluster, "v1", "v2", "v3", "v4")
    for node in cluster.nodes.values():
        node.config["issue"] = "as found"
    cluster.declare(config={"all": {"motd": "v4", "issue": "as found"}})
    site.apply()
    end_days_ago(cluster, 40, 1, 2, 4, 5)
    end_days_ago(cluster, 20, 3)
    for keep, going in [
        ({"keep_for": "50d"}, []),
        ({"keep_for": "30d"}, [1, 2]),
        ({"keep_for": "10d"}, [1, 2, 3]),
        ({"keep_for": "10d", "keep_runs": 3}, [1]),
        ({"keep_runs": 9}, []),
    ]:
        assert site.prune_state(**keep, dry_run=True).runs == going
    with pytest.raises(api.NotConfirmedError):
        site.prune_state(keep_runs=1, confirm=lambda _: False)
    with cluster.open() as workspace, exclusive_writer(workspace, "apply"), pytest.raises(api.LockedError):
        site.prune_state(keep_runs=1)
    assert numbers(site) == [1, 2, 3, 4, 5]


def test_an_unfinished_run_stays_and_can_be_finished(site, cluster):
    site.apply()
    cluster.declare(config={"all": {"motd": "v2"}}, rollout={"waves": [1, "100%"], "approve_after": [1]})
    site.apply()
    pruned = site.prune_state(keep_runs=0)
    assert (pruned.runs, pruned.needed_run, pruned.why_needed) == ([1], 2, "it is paused")
    assert site.approve().succeeded
    site.rollback()
    assert cluster.values("motd") == ["v1"] * 4


def test_a_run_whose_rollback_waits_for_a_hold_stays_with_all_later_ones(site, cluster):
    apply_each(site, cluster, "v1", "v2")
    site.hold("n1", reason="debugging")
    site.rollback()
    cluster.declare(config={"all": {"motd": "v1", "issue": "new"}})
    site.apply()
    pruned = site.prune_state(keep_runs=0)
    assert (numbers(site), pruned.why_needed) == ([2, 3], "its rollback has left out n1, which is still on hold")
    site.release("n1")
    site.rollback(2)
    assert cluster.values("motd") == ["v1"] * 4
    assert site.prune_state(keep_runs=0).runs == [2, 3]


def test_a_run_stays_for_as_long_as_it_may_have_a_node_drained(cluster, monkeypatch):
    def no_answer(_):
        raise SchedulerError("no answer")

    cluster.has_scheduler = True
    site = api.open_site(cluster.root, catalog=cluster.catalog())
    apply_each(site, cluster, "535", key="driver")
    cluster.declare(config={"all": {"driver": "550"}})
    cluster.when("apply", "n1", crash)
    with pytest.raises(Crash):
        site.apply()
    site.abandon()
    assert site.prune_state(keep_runs=0).why_needed == "it still has n1 drained"
    with monkeypatch.context() as patch:
        patch.setattr(FakeScheduler, "states", no_answer)
        assert site.prune_state(keep_runs=0).why_needed == "it may still have nodes drained: no answer"
    cluster.drained["n1"] = "lifecycle run 21"
    assert site.prune_state(keep_runs=0).runs == [2]


def test_an_apply_prunes_only_with_a_retention_and_once_a_day(site, cluster):
    apply_each(site, cluster, "v1", "v2")
    end_days_ago(cluster, 1000, 1, 2)
    apply_each(site, cluster, "v3")
    assert numbers(site) == [1, 2, 3]
    set_retention(cluster, {"keep_runs": 2})
    apply_each(site, cluster, "v4", "v5")
    assert numbers(site) == [3, 4, 5]
    end_days_ago(cluster, 1.1, 2)
    site.apply()
    assert numbers(site) == [4, 5]


def test_a_failure_to_prune_is_only_a_warning_and_the_next_apply_makes_up_for_it(cluster, monkeypatch):
    class Warnings(api.Observer):
        def warning(self, text):
            said.append(text)

    def fail(_):
        raise StateError("the disk is full")

    said = []
    set_retention(cluster, {"keep_runs": 1})
    with api.open_site(cluster.root, catalog=cluster.catalog(), on_event=Warnings()) as site:
        monkeypatch.setattr(Sqlite, "compact", fail)
        apply_each(site, cluster, "v1", "v2")
        assert said == ["the state could not be pruned: the disk is full"]
        monkeypatch.setattr(Sqlite, "compact", lambda _: said.append("compacted"))
        apply_each(site, cluster, "v2", "v2")
    assert said[1:] == ["compacted"]


def test_pulumis_copies_of_earlier_stacks_go_with_their_runs(site, cluster):
    apply_each(site, cluster, "v1", "v2")
    folder = cluster.root / ".lifecycle/pulumi/.pulumi"
    staying = {"meta.yaml", "stacks/p/s.json", "stacks/p/s.json.attrs", "history/p/s/new.json"}
    for name in (*staying, "stacks/p/s.json.bak", "history/p/s/s-1.checkpoint.json", "backups/p/s/s.1.json"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
        if "new" not in name:
            os.utime(folder / name, (0, 0))
    site.prune_state(keep_runs=1)
    assert {str(file.relative_to(folder)) for file in folder.rglob("*") if file.is_file()} == staying


@pytest.mark.parametrize(
    ("retention", "error"),
    [
        ("30", "has no unit"),
        ({"keep_for": "soon"}, "not a duration"),
        ({}, "does not say what to keep"),
        ({"keep_runs": 0}, "keep_runs"),
    ],
)
def test_a_retention_that_may_not_be_meant_is_refused(site, cluster, retention, error):
    set_retention(cluster, retention)
    with pytest.raises(api.SiteError) as raised:
        site.prune_state()
    assert error in api.describe_error(raised.value)


def test_the_command_previews_asks_and_prunes(site, cluster):
    apply_each(site, cluster, "v1", "v2", "v3")
    (cluster.root / "inventory/config.yaml").unlink()
    run = SiteFolder(cluster.root).run
    assert "say what to keep" in run("state", "prune", code=1).err
    assert "To prune: runs 1 to 2, with " in run("state", "prune", "--keep-runs", "1", code=1).out
    done = run("state", "prune", "--keep-runs", "0", "--yes", "--json", code=0).json
    assert {key: done[key] for key in ("runs", "runs_kept", "needed", "pruned")} == {
        "runs": [1, 2, 3],
        "runs_kept": 0,
        "needed": None,
        "pruned": True,
    }
    assert "The runs up to 3 have been pruned" in run("runs", code=0).out


def operate(site, cluster, seed, run):
    """Does one random thing, and returns all that the user sees of it. `run` is the one to roll back, if it does."""
    dice = random.Random(seed)
    action = dice.choices(["apply", "rollback", "edit", "hold", "repair"], [10, 5, 1, 1, 2])[0]
    node, key = dice.choice(list(cluster.nodes)), dice.choice("abc")
    try:
        if action == "apply":
            cluster.declare(config={"all": {key: dice.choice("123") for key in "abc" if dice.random() < 0.7}})
            cluster.deaf = {node} if dice.random() < 0.15 else set()
            limit = node if dice.random() < 0.2 else None
            result = site.apply(limit=limit, consent=api.Consent(overwrite_drift=True)).status
            cluster.deaf = set()
        elif action == "rollback":
            result = run and site.rollback(run, force=dice.random() < 0.5).status
        elif action == "hold":
            result = len(site.release(node) if node in held(site) else site.hold(node, reason="x"))
        else:
            result = cluster.nodes[node].config[key] = "by hand"
            if action == "repair":
                site.drift()
                result = (repair := site.repair(retry=True).result) and repair.status
    except api.HarmfulRollbackError as error:
        result = str(error)
    return action, result, cluster.state(), cluster.causes()


def held(site):
    return {hold.target for hold in site.holds()}


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.soak) for seed in range(1, 40))])
def test_random_operations_end_the_same_with_pruning_in_between(cluster, tmp_path, seed):
    dice, twins = random.Random(seed), [Cluster(tmp_path / name, size=2) for name in ("pruned", "whole")]
    for twin in twins:
        twin.nodes["n1"].config.update(a="as found on n1", b="as found")
        twin.nodes["n2"].config.update(a="as found on n2")
        twin.declare(config={"all": {"a": "1"}}, drift={"repair": {"kinds": ["config"]}})
    with (
        api.open_site(twins[0].root, catalog=twins[0].catalog()) as pruned,
        api.open_site(twins[1].root, catalog=twins[1].catalog()) as whole,
    ):
        for _ in range(16):
            step, run = dice.random(), dice.choice(numbers(pruned) or [None])
            assert operate(pruned, twins[0], step, run) == operate(whole, twins[1], step, run)
            pruned.prune_state(keep_runs=dice.choice([0, 1, 2, 2, 3, 3]))
        assert pruned.last_pruned_run()
        for site, twin in zip((pruned, whole), twins, strict=True):
            for node in held(site):
                site.release(node)
            twin.declare(config={"all": {}})
            assert site.apply(consent=api.Consent(overwrite_drift=True)).succeeded
        assert twins[0].state() == twins[1].state()
        assert numbers(pruned) == numbers(whole)[pruned.last_pruned_run() :]


@pytest.mark.postgres
def test_a_teams_state_is_pruned_under_the_shared_lock(site, cluster, database, monkeypatch):
    monkeypatch.setenv("STATE_URL", database)
    monkeypatch.setenv("STATE_KEY", "passphrase")
    state = {"url": "env:STATE_URL", "key": "env:STATE_KEY", "retention": {"keep_runs": 1}}
    cluster.declare(site={"name": "fake", "nodes": dict.fromkeys(cluster.nodes), "state": state})
    apply_each(site, cluster, "v1", "v2")
    site.rollback()
    assert (numbers(site), cluster.values("motd")) == ([2], ["v1"] * 4)
