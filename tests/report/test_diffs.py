import difflib
import io
import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lifecycle.report import text_diffs
from lifecycle.report.differences import stage_lines
from lifecycle.report.text_diffs import TextDiffs
from lifecycle.report.unified_diff import unified_diff
from tests.report.test_text import changing, motd

HOSTS = range(1, 41)


def conf(number, port, **other):
    values = {
        "name": f"gpu{number:02}",
        "address": f"10.0.0.{number}",
        "rack": (number + 4) // 5,
        "jobs": 100,
        "root": "no",
        "mac": f"0c:42:a1:{number * 5:02x}:ff:ee",
    } | other
    return "name={name}\nlisten={address}:{port}\nrack={rack} jobs={jobs} root={root} mac={mac}\n".format(
        port=port, **values
    )


def change(number, old, new):
    return changing(f"gpu{number:02}", motd(old.encode()), motd(new.encode()))


def fleet(**seventh):
    """Returns a change of the port on all hosts. `seventh` has the `old` or `new` text of gpu07."""
    texts = {number: {"old": conf(number, 80), "new": conf(number, 8080)} for number in HOSTS}
    texts[7] |= seventh
    return [change(number, **texts[number]) for number in HOSTS]


def shown(results, **options):
    return [line.text for line in stage_lines(results, as_plan=True, diffs=TextDiffs(**options))]


def headings(results, **options):
    return [line.split()[1] for line in shown(results, **options) if line.startswith("day2")]


def patched(old, diff):
    before, after, used = io.StringIO(old, newline="\n").readlines(), [], 0
    marked = diff.replace("\n\\ No newline at end of file", "\0")
    for line in marked.split("\n")[2:]:
        text = line[1:-1] if line.endswith("\0") else f"{line[1:]}\n"
        if hunk := re.match(r"@@ -(\d+)(,0)?", line):
            start = int(hunk[1]) - (not hunk[2])
            after, used = after + before[used:start], start
            continue
        if line[0] != "+":
            assert before[used] == text
            used += 1
        if line[0] != "-":
            after.append(text)
    return "".join(after + before[used:])


@settings(deadline=None)
@given(*[st.lists(st.sampled_from(["a\n", "b\n", "c", "\n", "\r", "\f", "d\n" * 8])).map("".join)] * 2)
def test_a_diff_turns_the_old_text_into_the_new_one(old, new):
    assert patched(old, unified_diff(old, new)) == new


def test_a_diff_has_the_usual_form():
    old = [f"{number}\n" for number in range(40)]
    for new in ([], old[1:], ["new\n", *old[:20], "other\n", *old[22:]], old[:1]):
        for pair in ((old, new), (new, old)):
            usual = "".join(difflib.unified_diff(*pair, "observed", "desired"))
            assert unified_diff(*map("".join, pair)) + "\n" == usual


def test_a_very_long_text_is_compared_unless_it_changes_throughout():
    old = "".join(f"{number}\n" for number in range(60_000))
    assert unified_diff(old, f"first\n{old}last\n").count("\n+") == 3
    lines = shown([change(1, old, old.replace("\n", " \n"))])
    assert lines[2].startswith("      content: sha256:")
    assert lines[3] == "      60000 -> 60000 lines, with too many changes to compare here"


def test_a_diff_is_computed_once_for_all_hosts(monkeypatch):
    calls = []
    monkeypatch.setattr(text_diffs, "unified_diff", lambda *texts: calls.append(texts) or unified_diff(*texts))
    assert headings([change(number, "a\n", "b\n") for number in HOSTS]) == ["gpu[01-40]"]
    assert calls == [("a\n", "b\n")]


def test_diffs_of_one_shape_fold_and_say_so():
    assert shown(fleet()) == [
        "day2  gpu[01-40]",
        "  ~ files /etc/motd",
        "      --- observed",
        "      +++ desired",
        "      @@ -1,3 +1,3 @@",
        "       name=<its name>",
        "      -listen=<10.0.0.1 to 10.0.0.40>:80",
        "      +listen=<10.0.0.1 to 10.0.0.40>:8080",
        "       rack=<1 to 8, shared> jobs=100 root=no mac=<0c:42:a1:05:ff:ee to 0c:42:a1:c8:ff:ee>",
        "      folded: the same lines change on 40 targets, each with its own values in <...>. "
        "--all-diffs shows each diff.",
    ]


def test_all_diffs_neither_folds_nor_cuts():
    assert headings(fleet(), show_all=True) == [f"gpu{number:02}" for number in HOSTS]
    long = [change(1, "", "x" * 2000 + "\n" + "line\n" * 300)]
    assert shown(long)[5].endswith("x ... (cut; --all-diffs shows the rest)")
    assert shown(long, show_all=True)[5:] == [f"      +{'x' * 2000}", *["      +line"] * 300]


@pytest.mark.parametrize(
    "other",
    [{"root": "yes"}, {"jobs": 0}, {"name": "gpu03"}, {"address": "10.9.0.7"}, {"address": "7"}, {"rack": 99}],
    ids=str,
)
def test_a_host_with_an_odd_value_is_shown_by_itself(other):
    results = fleet(old=conf(7, 80, **other), new=conf(7, 8080, **other))
    assert headings(results) == ["gpu[01-06,08-40]", "gpu07"]
    assert shown(results)[10:] == shown([results[6]])


@pytest.mark.parametrize(
    "seventh",
    [{"new": conf(7, 8081)}, {"old": conf(7, 80, address="10.0.0.77")}, {"old": conf(7, 80) + "debug=1\n"}],
    ids=["another port", "its address changes too", "another line"],
)
def test_a_host_with_another_change_is_shown_by_itself(seventh):
    assert headings(fleet(**seventh)) == ["gpu[01-06,08-40]", "gpu07"]


def setting(values, old=None):
    """Returns the change of each host to its value, from the one in `old` or from an empty file."""
    olds = [f"id = {value}\n" for value in old] if old else [""] * len(values)
    return [change(at + 1, olds[at], f"id = {value}\n") for at, value in enumerate(values)]


@pytest.mark.parametrize("count", [6, 90])
def test_values_that_change_do_not_look_like_values_that_stay(count):
    ids = range(10, 10 + count)
    span = f"10 to {ids[-1]}"
    assert shown(setting([each ^ 1 for each in ids], ids))[5:7] == [
        f"      -id = <{span}>",
        f"      +id = <new: {span}>",
    ]
    swapped = [change(each, f"a={each} b={each ^ 1}\n", f"a={each ^ 1} b={each}\n") for each in ids]
    assert shown(swapped)[5:7] == [f"      -a=<{span}> b=<{span} #2>", f"      +a=<{span} #2> b=<{span}>"]


@pytest.mark.parametrize(("count", "pairs"), [(6, 1), (7, 1), (40, 1), (40, 8), (40, 14), (40, 17), (40, 20)])
def test_no_fold_hides_a_shared_value(count, pairs):
    values = [f"10.9.0.{at // 2 if at < 2 * pairs else at}" for at in range(count)]
    text = "\n".join(shown(setting(values)))
    if 8 * pairs < 3 * count:
        assert headings(setting(values))[:pairs] == [f"gpu[{2 * at + 1:02}-{2 * at + 2:02}]" for at in range(pairs)]
        assert all(f"+id = 10.9.0.{at}\n" in text for at in range(pairs))
    else:
        assert f"<new: 10.9.0.0 to 10.9.0.{pairs - 1}, shared>" in text


@pytest.mark.parametrize("why", ["another line", "a hand edit"])
def test_a_value_that_is_shared_with_a_host_outside_the_fold_is_shown(why):
    more = "debug=1\n" if why == "another line" else ""
    results = fleet(old=conf(7, 80) + more, new=conf(7, 8080, address="10.0.0.20"))
    results[6].differences = [replace(each, hand_edit=not more) for each in results[6].differences]
    assert headings(results) == ["gpu[01-06,08-19,21-40]", "gpu07", "gpu20"]


@pytest.mark.parametrize(
    ("values", "line"),
    [
        ("2.1 1.9 3.5 4.2 5.1 10.0", "<new: 1.9 to 10.0>"),
        ("2:10 1:59 3:05 4:20 5:11 6:00", "<new: 1:59 to 6:00>"),
        ("007 8 9 10 11 12", "<new: 007 to 12>"),
        ("1.8 1.9 1.10 1.11 1.12 1.13", "1.8"),
    ],
)
def test_a_range_has_whole_values_in_their_order(values, line):
    assert shown(setting(values.split()))[5] == f"      +id = {line}"


def test_hosts_that_share_an_address_are_shown_by_themselves():
    results = fleet(old=conf(7, 80, address="10.0.0.8"), new=conf(7, 8080, address="10.0.0.8"))
    assert headings(results) == ["gpu[01-06,09-40]", "gpu07", "gpu08"]


def test_a_hand_edit_is_never_folded_by_shape():
    results = fleet()
    for result in results[:10]:
        result.differences = [replace(difference, hand_edit=True) for difference in result.differences]
    assert headings(results) == [*(f"gpu{number:02}" for number in range(1, 11)), "gpu[11-40]"]


def test_hosts_that_differ_only_where_nothing_is_printed_are_told_apart():
    for common in ("line\n" * 300, "x" * 2000, "\0"):
        results = [change(number, "", common + ("off\n" if number == 7 else "one\n")) for number in HOSTS]
        assert headings(results) == ["gpu[01-06,08-40]", "gpu07"]


def test_no_part_of_a_secret_shows_in_a_fold_or_at_a_cut():
    def redact(text):
        return re.sub(r"key-777\d\d-end", "(secret)", text)

    results = [change(number, f"{' ' * 990}key-777{number:02}-end\n", f"gpu{number:02}\n") for number in HOSTS]
    assert headings(results, redact=redact) == ["gpu[01-40]"]
    assert "777" not in "".join(shown(results, redact=redact))
