import pytest

from lifecycle.compile.catalog import all_needs, in_order, installed_stages
from lifecycle.errors import LifecycleError
from lifecycle.sdk.stage import Manifest, Stage


def stage(name, *needs, source=None):
    manifest = Manifest(
        summary=name, owner="nornir", source=source or f"{name}.yaml", scope="node", needs=needs, way_back="none"
    )
    return Stage(name, manifest, installed_stages()["day2"].code)


def test_each_built_in_stage_comes_after_all_that_it_needs():
    catalog = installed_stages()
    assert set(catalog) == {"hardware", "fabric", "imaging", "bootstrap", "scheduling", "day2"}
    assert all_needs(catalog, "day2") == {"hardware", "fabric", "imaging", "bootstrap"}
    for position, name in enumerate(catalog):
        assert all_needs(catalog, name) <= set(list(catalog)[:position])


def test_order_follows_the_manifests_and_not_the_names():
    assert list(in_order([stage("a", "b"), stage("b", "c"), stage("c")])) == ["c", "b", "a"]


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        ([stage("a", "b"), stage("b", "a")], "form a cycle: a > b > a"),
        ([stage("a", "a")], "form a cycle: a > a"),
        ([stage("a", "storage")], "a needs storage, which does not exist"),
        ([stage("a"), stage("b", source="a.yaml")], "a and b both have a.yaml"),
        ([stage("a"), stage("a", source="b.yaml")], "two stages are named a"),
    ],
)
def test_stages_that_cannot_be_ordered_are_refused(stages, message):
    with pytest.raises(LifecycleError, match=message):
        in_order(stages)
