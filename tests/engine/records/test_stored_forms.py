"""Stored records keep their exact form, since their digests are compared across releases."""

import contextlib
import json
import sqlite3
from dataclasses import replace
from pathlib import Path

import pytest

from lifecycle.engine.plan.saved_plan import replan_saved
from lifecycle.engine.plan.stored_plan import StoredPlan
from lifecycle.engine.records.baselines import load_baseline, save_baseline
from lifecycle.engine.records.plan import PlanFileModel, StoredPlanModel
from lifecycle.engine.records.resources import load_resource
from lifecycle.engine.records.undo import UndoRecord, UndoRecordModel
from lifecycle.engine.run.apply import apply_plan
from lifecycle.engine.run.retention import plan_pruning, prune
from lifecycle.report.plan_file import read_plan
from lifecycle.sdk import machines
from lifecycle.sdk.baseline import Baseline, BaselineEntry
from lifecycle.sdk.document import Disruption, Resource
from lifecycle.sdk.stage import Stage, StageCode
from lifecycle.sdk.stored import DamagedRecordError
from lifecycle.site.model import Retention
from lifecycle.state.rows import StoredBaseline
from tests.engine.fakes import ANYTHING_GOES

STAGE = Stage("config", None, StageCode(None, None, None))
RELEASED = Path(__file__).with_name("released")
ODD = "é \x00 \udcff"


def as_stored(value):
    return json.loads(json.dumps(value))


@pytest.fixture
def released(cluster, monkeypatch):
    """The cluster as the release left it. See released/README.md."""
    monkeypatch.setenv("STATE_KEY", "right")
    cluster.declare(
        site={"name": "fake", "nodes": dict.fromkeys(cluster.nodes), "state": {"key": "env:STATE_KEY"}},
        config={"all": {"motd": "v2", "driver": "550"}},
        rollout={"waves": [1, "100%"], "approve_after": [1]},
    )
    cluster.has_scheduler = True
    for name, node in cluster.nodes.items():
        node.config.update({"motd": "v2", "driver": "550"} if name == "n1" else {"motd": "v1"})
    with cluster.open() as workspace:
        folder = workspace.site.state_dir
    folder.mkdir(mode=0o700, exist_ok=True)
    with contextlib.closing(sqlite3.connect(folder / "state.db")) as connection:
        connection.executescript((RELEASED / "state.sql").read_text())
    return cluster


def test_the_records_of_the_release_are_written_back_under_the_same_digests(released):
    with released.open() as workspace:
        store, vault = workspace.store, workspace.store.vault
        steps = [*store.steps(1), *store.steps(2)]
        assert len(steps) == 5
        for step in steps:
            model = UndoRecordModel.from_json(vault.get(step.undo_record))
            assert vault.name_of(model.to_json()) == step.undo_record
            assert save_baseline(load_baseline(vault, STAGE, model.baseline_after), vault) == model.baseline_after
            for _, _, name in model.intent + model.snapshot:
                assert vault.name_of(load_resource(vault, name).to_json()) == name
        for run in store.runs():
            assert vault.name_of(StoredPlanModel.from_json(vault.get(run.stored_plan)).to_json()) == run.stored_plan
    saved = read_plan(RELEASED / "plan.json")
    del saved["seal"]
    assert as_stored(PlanFileModel.from_json(saved).to_json()) == saved


def test_a_paused_run_of_the_release_goes_on_with_its_hold_and_its_drains(released):
    released.release("n4", "motd")
    assert released.approve().status == "applied"
    assert released.values("motd") == ["v2", "v2", "v2", "v1"]
    assert (released.values("driver"), released.harmed) == (["550"] * 4, [])


def test_the_runs_of_the_release_are_rolled_back(released):
    released.release("n4", "motd")
    assert [released.rollback(run).status for run in (2, 1)] == ["rolled_back"] * 2
    assert [node.config for node in released.nodes.values()] == [{"motd": "old"}] * 4


def test_a_plan_file_of_the_release_is_applied(released):
    released.rollback(2)
    with released.open() as workspace:
        plan = replan_saved(workspace, read_plan(RELEASED / "plan.json"), "plan.json")
        assert apply_plan(workspace, plan, ANYTHING_GOES).status == "paused"
    assert released.values("motd") == ["v2", "v1", "v1", "v1"]


def test_the_keys_that_came_after_the_release_keep_their_names(released):
    released.approve()
    released.declare(config={"all": {"motd": "v3"}})
    run = released.apply().run
    with released.open() as workspace:
        store, vault = workspace.store, workspace.store.vault
        old_plan, new_plan = (vault.get(row.stored_plan) for row in store.runs()[1::-1])
        old_undo, new_undo = (vault.get(store.steps(number)[0].undo_record) for number in (1, run))
    added = {"expected", "left", "is_proved", "unplanned", "overwritten", "has_side_effects_listed"}
    assert new_undo.keys() ^ old_undo.keys() == added
    assert new_plan.keys() ^ old_plan.keys() == {"settings"}
    assert new_plan["consent"].keys() ^ old_plan["consent"].keys() == {"lock_out_users"}
    assert new_plan["holds"] == old_plan["holds"]
    assert new_plan["settings"].keys() == {"files", "schedulers"}
    assert new_plan["settings"]["files"]["config"][0] == "inventory/config.yaml"


def test_a_resource_keeps_its_stored_form_with_any_text():
    fields, kernel = {ODD: [ODD, 500.0, True]}, ("packages", ODD)
    resource = Resource(
        fields,
        {"content": {ODD: None}},
        triggers=(("restart", ODD),),
        hidden=frozenset("ba"),
        disruption=Disruption.DRAIN,
        updatable_in_place=("mode",),
        drains_nodes=("n2", "n1"),
        follows=frozenset("dc"),
        reimages=True,
        tested_on_reboot=kernel,
    )
    stored = {
        "fields": fields,
        "payload": {"content": {ODD: None}},
        "triggers": [["restart", ODD]],
        "hidden": ["a", "b"],
        "disruption": "DRAIN",
        "renews": True,
        "calm": ["mode"],
        "cuts_off": ["n2", "n1"],
        "follows": ["c", "d"],
        "tries_out": list(kernel),
    }
    assert json.dumps(resource.to_json()) == json.dumps(stored)
    assert Resource.from_json(stored) == resource
    assert stored.keys() - replace(resource, tested_on_reboot=None).to_json().keys() == {"tries_out"}


def test_a_baseline_keeps_its_stored_form(applied):
    entry = BaselineEntry(
        {"a": ODD}, "before", (("restart", "x"),), frozenset("ba"), ("claim",), "after", ("part",), {"b": 1}
    )
    baseline = Baseline("id", {("files", ODD): entry, ("files", "gone"): BaselineEntry(None)})
    with applied.open() as workspace:
        vault = workspace.store.vault
        stored = save_baseline(baseline, vault)
        assert vault.get(stored.entries) == [
            [
                "files",
                ODD,
                {"a": ODD},
                "before",
                [["restart", "x"]],
                ["a", "b"],
                ["claim"],
                "after",
                ["part"],
                {"b": 1},
            ],
            ["files", "gone", None, None, [], [], [], None, []],
        ]
        load_baseline(vault, STAGE, stored).entries.clear()
        assert load_baseline(vault, STAGE, stored) == baseline


def test_a_machine_record_keeps_its_stored_form(applied):
    record = machines.MachineRecord().with_machine(machines.Machine("id", {"disks": [ODD]}))
    with applied.open() as workspace:
        machines.save_records(workspace.env, {"n1": record})
        stored = {"address": None, "machines": {"": {"installation": "id", "parts": {"disks": [ODD]}}}, "current": ""}
        assert workspace.env.notes("machine", ["n1"]) == {"n1": stored}
        assert machines.load_records(workspace.env, ["n1"]) == {"n1": record}


@pytest.mark.parametrize(
    ("data", "load", "message"),
    [
        ({"intent": "hunter2"}, UndoRecord.load, r"a step's undo record is damaged.* \(intent: .* valid list\)"),
        (["hunter2"], load_resource, "a stored resource is damaged"),
        (Resource({}).to_json() | {"disruption": "hunter2"}, load_resource, r"is damaged.* \(disruption: "),
        (Resource({}).to_json() | {"later": "hunter2"}, load_resource, r"a newer release of lifecycle \(later: "),
        (
            [["files", "hunter2"]],
            lambda vault, name: load_baseline(vault, STAGE, StoredBaseline(None, name)),
            "a stored baseline",
        ),
    ],
)
def test_a_damaged_record_is_named_without_its_values(applied, data, load, message):
    with applied.open() as workspace, pytest.raises(DamagedRecordError, match=message) as raised:
        load(workspace.store.vault, workspace.store.vault.put(data))
    assert "hunter2" not in str(raised.value)


def test_a_damaged_stored_plan_is_named(applied):
    with applied.open() as workspace, pytest.raises(DamagedRecordError, match=r"stored plan is damaged.*\(stages: "):
        StoredPlan.load(workspace, workspace.store.vault.put({}))


def test_the_settings_that_a_fingerprint_covers_are_spelled_as_in_the_release(cluster):
    """Renaming one of these classes or fields would make every saved plan and paused run stale."""
    nodes = dict.fromkeys(cluster.nodes)
    slurm, kubernetes = ({"controller": name, "nodes": name} for name in ("n1", "n2"))
    cluster.declare(site={"name": "fake", "nodes": nodes, "scheduler": slurm, "kubernetes": kubernetes})
    with cluster.open() as workspace:
        assert repr(workspace.site.scheduler) == "SchedulerSettings(controller='n1', type='slurm', nodes='n1')"
        assert repr(workspace.site.kubernetes) == (
            "KubernetesAccess(controller='n2', nodes='n2', kubeconfig=None, "
            "kubeconfig_on_controller='/etc/kubernetes/admin.conf', context=None)"
        )


def test_the_releases_runs_can_be_pruned_and_the_rest_still_rolled_back(released):
    with released.open() as workspace:
        prune(workspace, pruning := plan_pruning(workspace, Retention(keep_runs=1)))
    assert (pruning.runs, bool(pruning.values)) == ([1], True)
    released.release("n4", "motd")
    released.rollback()
    assert released.values("motd") == ["v1"] * len(released.nodes)
    released.declare(config={"all": {}}, rollout={})
    released.apply()
    assert released.values("motd") == ["old"] * len(released.nodes)
