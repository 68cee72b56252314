import pytest

from lifecycle.sdk.baseline import Baseline, Entry
from lifecycle.sdk.diff import compare
from lifecycle.sdk.document import Observation, Resource

MOTD = ("files", "/etc/motd")
NEVER, NOT_THIS = object(), object()


def differences(desired, observed, applied, **options):
    baseline = None if applied is NEVER else Baseline(entries={} if applied is NOT_THIS else {MOTD: Entry(applied)})
    found = compare({MOTD: Resource(desired)}, Observation({MOTD: observed}), baseline, **options)
    return [(each.field, each.cause, each.hand_edit) for each in found]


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
    baseline = Baseline(entries={MOTD: Entry({"content": "s"}, hidden=frozenset({"content"}))})
    (difference,) = compare({MOTD: Resource({"content": "p"})}, Observation({MOTD: {"content": "s"}}), baseline)
    assert difference.shown(difference.observed) == "(hidden)"
