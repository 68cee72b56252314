import pytest

from lifecycle.engine.plan.consent import objections
from lifecycle.errors import LifecycleError
from lifecycle.sdk.consent import Consent
from lifecycle.sdk.snapshot import MissingPrerequisite
from tests.engine.fakes import Cluster, FakeOwner


def statuses(plan, stage):
    return [result.status for result in plan.results if result.stage == stage]


def waves(plan):
    return [wave.all_targets for wave in plan.waves]


def test_planning_writes_nothing(cluster):
    cluster.declare(config={"all": {"motd": "v1"}})
    assert len(cluster.plan().steps) == 4
    assert {action for _, action, _ in cluster.calls} == {"observe"}


def test_one_canary_then_growing_waves_after_the_controller(tmp_path):
    cluster = Cluster(tmp_path, size=24)
    cluster.controllers = ["n24"]
    cluster.declare(config={"all": {"motd": "v1"}})
    planned = waves(cluster.plan())
    assert planned[:2] == [["n24"], ["n1"]]
    assert list(map(len, planned)) == [1, 1, 4, 16, 2]


def test_new_nodes_share_one_wave_and_later_stages_wait_for_their_image(cluster):
    cluster.nodes["n1"].image["root"] = "v0"
    cluster.declare(image={"all": {"root": "v1"}}, config={"all": {"motd": "v1"}})
    plan = cluster.plan()
    assert waves(plan) == [["n1"], ["n2", "n3", "n4"]]
    assert list(plan.waves[1].targets) == ["image", "config"]
    assert statuses(plan, "config") == ["waiting"] * 4


@pytest.mark.parametrize("stages", [(), ("config",)])
def test_a_node_that_fails_validation_is_kept_out_by_name_and_reason(cluster, stages):
    for name, node in cluster.nodes.items():
        node.parts["gpus"] = "7" if name == "n3" else "8"
    cluster.declare(parts={"all": {"gpus": "8"}}, config={"all": {"motd": "v1"}})
    (kept_out,) = [result for result in cluster.plan(stages).left_out if result.stage == "config"]
    assert (kept_out.target, kept_out.reason) == ("n3", "kept out by parts: parts gpus value is 7, expected 8")
    cluster.apply(stages=stages)
    assert cluster.values("motd") == ["v1", "v1", None, "v1"]


def test_an_unreachable_node_is_unknown_and_never_the_canary(cluster):
    cluster.down.add("n1")
    cluster.declare(config={"all": {"motd": "v1"}})
    plan = cluster.plan()
    assert statuses(plan, "config") == ["unknown", "differs", "differs", "differs"]
    assert waves(plan) == [["n2"], ["n3", "n4"]]


def test_a_stage_that_only_observes_is_reported_and_never_applied(cluster):
    cluster.declare(
        site={"name": "x", "nodes": {"n1": None}, "observe_only": ["config"]}, config={"all": {"motd": "v1"}}
    )
    assert [result.is_finding for result in cluster.scan()] == [True]
    assert cluster.apply().run is None
    assert not cluster.written_to()


def test_a_hand_edit_and_a_first_image_each_need_their_own_consent(applied):
    applied.nodes["n1"].config["motd"] = "mine"
    applied.declare(image={"n[3-4]": {"root": "v1"}})
    steps = applied.plan().steps
    assert objections(steps, Consent(irreversible_on=frozenset({"n3"}))) == [
        "n4: image image root has no way back: blank disk (to go ahead, add --allow-irreversible 'n4')",
        "n1: config config motd was changed by hand (to go ahead, add --overwrite-drift)",
    ]
    assert objections(steps, Consent(overwrite_drift=True, irreversible_on=frozenset({"n3", "n4"}))) == []


def test_the_digest_follows_both_the_source_and_what_was_observed(applied):
    applied.declare(config={"all": {"motd": "v2"}})
    first = applied.plan().digest
    assert applied.plan().digest == first
    applied.nodes["n1"].config["motd"] = "mine"
    second = applied.plan().digest
    applied.declare(config={"all": {"motd": "v3"}})
    assert len({first, second, applied.plan().digest}) == 3


@pytest.mark.parametrize(
    ("stages", "limit", "message"),
    [
        (["confg"], None, "Did you mean 'config'"),
        (["image"], None, "not in use"),
        ([], "n9", "'n9' is not a node"),
        ([], "n4", "matches no target"),
    ],
)
def test_a_selection_with_nothing_in_it_is_an_error(cluster, stages, limit, message):
    cluster.declare(config={"n1": {"motd": "v1"}})
    with pytest.raises(LifecycleError, match=message):
        cluster.plan(stages, limit)


@pytest.mark.parametrize(
    ("why", "refused"), [(MissingPrerequisite("no user"), ["n2"]), ("a folder is there", ["n1", "n2"])]
)
def test_what_is_lacking_is_refused_only_where_no_earlier_stage_may_bring_it(cluster, monkeypatch, why, refused):
    take = FakeOwner.snapshot

    def snapshot(owner, work):
        taken = take(owner, work)
        for snapshot in taken.values() if owner.stage == "config" else ():
            snapshot.refused["config", "motd"] = why
        return taken

    monkeypatch.setattr(FakeOwner, "snapshot", snapshot)
    monkeypatch.setattr("lifecycle.engine.scan.result.TargetResult.reimages", False)
    cluster.declare(image={"n1": {"root": "v1"}}, config={"n[1-2]": {"motd": "v1"}})
    assert [result.target for result in cluster.plan().refused] == refused
