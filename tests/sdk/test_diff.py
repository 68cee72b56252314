import json

import pytest

from lifecycle.engine.scan.result import Status, TargetResult
from lifecycle.report.data import difference_json
from lifecycle.report.differences import stage_lines
from lifecycle.sdk.baseline import Baseline, BaselineEntry
from lifecycle.sdk.diff import compare, list_differences
from lifecycle.sdk.document import Resource
from lifecycle.sdk.observation import Listing, Observation
from tests.engine.fakes import Cluster, FakeOwner

MOTD = ("files", "/etc/motd")
NEVER, NOT_THIS = object(), object()


def differences(desired, observed, applied, **options):
    baseline = (
        None if applied is NEVER else Baseline(entries={} if applied is NOT_THIS else {MOTD: BaselineEntry(applied)})
    )
    found = compare({MOTD: Resource(desired)}, Observation({MOTD: observed}), baseline, **options)
    return [(difference.field, difference.cause, difference.hand_edit) for difference in found]


@pytest.mark.parametrize(
    ("desired", "observed", "applied", "expected"),
    [
        ({"a": 1}, {"a": 1}, {"a": 0}, []),
        ({"a": 2}, {"a": 1}, {"a": 1}, [("a", "pending", False)]),
        ({"a": 1}, {"a": 2}, {"a": 1}, [("a", "drift", True)]),
        ({"a": 3}, {"a": 2}, {"a": 1}, [("a", "drift", True)]),
        ({"a": 2, "b": 1}, {"a": 1, "b": 9}, {"a": 1, "b": 1}, [("a", "pending", False), ("b", "drift", True)]),
        ({"a": 1}, None, {"a": 1}, [(None, "drift", True)]),
        (None, {"a": 1}, {"a": 1, "owner": "x"}, [(None, "pending", False)]),
        (None, {"a": 2}, {"a": 1}, [(None, "drift", True)]),
        (None, {"a": 1}, None, [(None, "drift", True)]),
        ({"a": 1}, None, None, [(None, "pending", False)]),
        ({"a": 1}, {"a": 2}, None, [("a", "drift", True)]),
        ({"a": 1}, {"a": 1, "extra": True}, {"a": 1}, [("extra", "drift", True)]),
        ({"a": 1}, {"a": 1, "old": True}, {"a": 1, "old": True}, [("old", "pending", False)]),
        ({"a": 1, "new": 1}, {"a": 1, "new": 0}, {"a": 1}, [("new", "pending", False)]),
        ({"a": 1}, {"a": 2}, NOT_THIS, [("a", "pending", False)]),
        ({"a": 1}, {"a": 2}, NEVER, [("a", "drift", False)]),
        ({"a": 1}, None, NEVER, [(None, "pending", False)]),
    ],
)
def test_three_way_causes(desired, observed, applied, expected):
    assert differences(desired, observed, applied) == expected


def test_nothing_is_pending_in_a_stage_that_only_observes():
    assert differences({"a": 1}, None, NEVER, managed=False) == [(None, "drift", False)]


def test_mappings_with_no_key_in_common_still_differ_by_field():
    fields = [field for field, _, _ in differences({"a": 1, "__b": 2}, {"c": 3, "it's [d]": 4}, NEVER)]
    assert fields == ["a", "__b", "c", "it's [d]"]


def test_an_unreadable_resource_is_not_taken_for_an_absent_one():
    assert compare({MOTD: Resource({"a": 1})}, Observation(unreadable={MOTD: "denied"})) == []


def test_a_field_stays_hidden_once_it_has_held_a_secret():
    baseline = Baseline(entries={MOTD: BaselineEntry({"content": "s"}, hidden=frozenset({"content"}))})
    (difference,) = compare({MOTD: Resource({"content": "p"})}, Observation({MOTD: {"content": "s"}}), baseline)
    assert difference.shown(difference.observed) == "(hidden)"


@pytest.mark.parametrize(
    ("desired", "observed"),
    [(500, 500.0), ([1, {"a": 500.0}], [1.0, {"a": 500}]), ((1, 2), [1, 2.0]), ({1: "a"}, {"1": "a"})],
)
def test_values_that_mean_the_same_do_not_differ_also_beside_one_that_does(desired, observed):
    assert differences({"a": desired}, {"a": observed}, NEVER) == []
    assert differences({"a": desired, "b": 1}, {"a": observed, "b": 2}, NEVER) == [("b", "drift", False)]
    assert differences({"a": "new"}, {"a": observed}, {"a": desired}) == [("a", "pending", False)]


@pytest.mark.parametrize(
    ("desired", "observed"),
    [(True, 1), (0, False), (1.0, True), ([True], [1]), ({"on": [{"x": 0}]}, {"on": [{"x": False}]}), (500, "500")],
)
def test_a_boolean_or_a_text_is_no_number(desired, observed):
    assert differences({"a": desired}, {"a": observed}, NEVER) == [("a", "drift", False)]
    assert differences({"a": "new"}, {"a": observed}, {"a": desired}) == [("a", "drift", True)]


def difference_in(desired, observed, **options):
    (difference,) = compare({MOTD: Resource({"set": desired}, **options)}, Observation({MOTD: {"set": observed}}))
    return difference


@pytest.mark.parametrize(
    ("desired", "observed", "expected"),
    [
        (
            {"log": {"max-file": 3, "size": 500}},
            {"log": {"max-file": 5, "size": 500.0}},
            "set.log.max-file is 5, not 3",
        ),
        ({"a": 1}, {"b": 2}, "set.a is absent, not 1; set.b is 2, not absent"),
        ({"example.com/gpu": "a", "__b": 1}, {"example.com/gpu": "b", "__b": 1}, 'set["example.com/gpu"] is b, not a'),
        ({"__b": 1}, {"__b": 2}, "set.__b is 2, not 1"),
        (["a", "b", "c"], ["x", "a", "b", "c"], "set[0] is x, not absent"),
        ([{"port": 80}, {"port": 443}], [{"port": 80}, {"port": 8443}], "set[1].port is 8443, not 443"),
        ([True, 2], [1, 2], "set[0] is 1, not True"),
        ({"a": {"on": [True]}}, {}, "set.a is absent, not {'on': [True]}"),
        ({"a": None}, {}, "set is {}, not {'a': None}"),
        ({"a": 1}, [1], "set is [1], not {'a': 1}"),
    ],
)
def test_only_the_inner_keys_and_items_that_differ_are_listed(desired, observed, expected):
    assert list_differences([difference_in(desired, observed)]).replace("files /etc/motd ", "") == expected


def lines_of(difference, *, as_plan):
    result = TargetResult("day2", "n1", Status.DIFFERS, {MOTD: Resource({})}, differences=[difference])
    return [line.text.strip() for line in stage_lines([result], as_plan=as_plan)][2:]


def test_reports_add_the_nested_paths_and_keep_the_whole_values_in_json():
    desired, observed = {"dns": ["a", "b"], "mtu": 9000}, {"dns": ["a", "c"], "mtu": 9000}
    difference = difference_in(desired, observed)
    assert difference_json(difference) == {
        "path": [*MOTD, "set"],
        "cause": "drift",
        "desired": desired,
        "observed": observed,
        "nested": [{"path": ["dns", 1], "desired": "b", "observed": "c"}],
    }
    assert lines_of(difference, as_plan=False) == ["set.dns[1]: c, expected b"]
    assert lines_of(difference, as_plan=True) == ["set.dns[1]: c -> b"]


def test_no_key_or_value_inside_a_hidden_field_is_revealed():
    difference = difference_in({"token": "new-secret"}, {"token": "old-secret"}, hidden=frozenset({"set"}))
    assert list_differences([difference]) == "files /etc/motd set is (hidden), not (hidden)"
    assert lines_of(difference, as_plan=False) == ["set: (hidden), expected (hidden)"]
    assert "token" not in json.dumps(difference_json(difference))


@pytest.mark.parametrize(
    ("after", "reported"),
    [
        ({"mtu": 9000.0, "up": True}, None),
        ({"mtu": 1500, "up": True}, "ports swp1 settings.mtu is 1500, and was 9000"),
        ({"mtu": 9000, "up": 1}, "ports swp1 settings.up is 1, and was True"),
    ],
)
def test_an_unplanned_change_is_reported_by_its_nested_path(tmp_path, monkeypatch, after, reported):
    cluster = Cluster(tmp_path, size=1)

    def list_all(_, work):
        settings = after if cluster.nodes["n1"].config else {"mtu": 9000, "up": True}
        return dict.fromkeys(work, Listing({("ports", "swp1"): {"settings": settings}}))

    monkeypatch.setattr(FakeOwner, "list_all", list_all)
    cluster.declare(config={"all": {"motd": "v1"}})
    failure = cluster.apply().failure
    assert failure.endswith(reported) if reported else failure is None
