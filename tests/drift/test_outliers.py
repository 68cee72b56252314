from dataclasses import replace

from lifecycle.drift.outliers import compare_peers
from lifecycle.engine.workspace import open_workspace
from lifecycle.sdk.events import Events
from lifecycle.sdk.stage import Traits


def compared(cluster, values, chosen=None):
    """`values` has each node's version of config/tool: None if it lacks that, and an error if it is unreachable."""

    def traits(_, nodes):
        return {
            node: Traits({}, (str(value),)) if isinstance(value, OSError) else Traits({"config": value})
            for node, version in zip(cluster.nodes, values, strict=True)
            for value in [{"tool": version} if isinstance(version, str) else version or {}]
            if node in nodes
        }

    catalog = cluster.catalog()
    catalog["config"].code = replace(catalog["config"].code, traits=traits)
    with open_workspace(cluster.root, catalog, Events()) as workspace:
        comparison = compare_peers(workspace, chosen or cluster.nodes)
    return [(outlier.targets, outlier.value, outlier.usual) for outlier in comparison.outliers], comparison


def test_the_minority_is_reported_with_what_is_usual(cluster):
    assert compared(cluster, ["1", "1", "2", "1"])[0] == [(["n3"], "2", "1")]
    assert compared(cluster, [None, "1", None, None])[0] == [(["n2"], "1", "absent")]
    assert compared(cluster, ["1"] * 4)[0] == []


def test_without_a_majority_no_side_is_called_right(cluster):
    assert compared(cluster, ["1", "2", "2", "1"])[0] == [(["n1", "n4"], "1", None), (["n2", "n3"], "2", None)]


def test_a_silent_node_is_unknown_and_no_outlier(cluster):
    outliers, comparison = compared(cluster, ["1", "1", OSError("no route"), "1"])
    assert (outliers, comparison.unread) == ([], {"n3": "no route"})


def test_a_limit_narrows_the_report_and_not_the_peers(cluster):
    assert compared(cluster, ["1", "1", "2", "1"], {"n3"})[0] == [(["n3"], "2", "1")]
    assert compared(cluster, ["1", "1", "2", "1"], {"n1"})[0] == []


def test_peers_are_by_profile_unless_they_are_stated(applied):
    applied.profiles = {"n1": "head", "n2": "gpu", "n3": "gpu", "n4": "gpu"}
    outliers, comparison = compared(applied, ["9", "1", "1", "1"])
    assert (outliers, comparison.alone) == ([], ["n1"])
    applied.declare(drift={"peers": ["n[1-2]", "all"]})
    assert compared(applied, ["9", "9", "1", "1"])[0] == []


def test_what_is_declared_held_or_ignored_is_no_outlier(cluster):
    odd = [None, None, "2", None]
    cluster.declare(config={"n3": {"tool": "wanted"}})
    assert compared(cluster, odd)[0] == []
    cluster.declare(config={}, drift={"ignore": [{"path": "tool", "reason": "a trial", "stage": "outliers"}]})
    assert compared(cluster, odd)[0] == []
    cluster.declare(drift={})
    assert compared(cluster, odd)[0] != []
    cluster.hold("n3")
    assert compared(cluster, odd)[0] == []
