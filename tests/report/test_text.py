import pytest

from lifecycle.engine.scan.result import Status, TargetResult
from lifecycle.kinds.files.resource import file_resource
from lifecycle.report.differences import stage_lines
from lifecycle.report.text_diffs import MAX_DIFF_LINES
from lifecycle.sdk.diff import compare, list_differences
from lifecycle.sdk.document import Resource
from lifecycle.sdk.observation import Observation
from lifecycle.sdk.snapshot import Snapshot

MOTD = ("files", "/etc/motd")


def changing(target, before, after):
    differences = compare({MOTD: after}, Observation({MOTD: before.fields}))
    return TargetResult(
        "day2", target, Status.DIFFERS, {MOTD: after}, differences=differences, snapshot=Snapshot({MOTD: before})
    )


def motd(content, **options):
    return file_resource("/etc/motd", content, **options)


def shown(*results):
    return [line.text for line in stage_lines(results, as_plan=True)]


def test_equal_changes_fold_into_one_unified_diff():
    same = [changing(f"gpu0{number}", motd(b"a\nb\n"), motd(b"a\nc")) for number in (1, 2, 3, 5)]
    other = changing("gpu04", motd(b"a\nc", mode="0664"), motd(b"a\nc", mode="0644"))
    assert shown(*same, other) == [
        "day2  gpu[01-03,05]",
        "  ~ files /etc/motd",
        "      --- observed",
        "      +++ desired",
        "      @@ -1,2 +1,2 @@",
        "       a",
        "      -b",
        "      +c",
        "      \\ No newline at end of file",
        "day2  gpu04",
        "  ~ files /etc/motd",
        "      mode: 0664 -> 0644",
    ]


def test_neither_side_of_a_private_or_secret_file_is_shown():
    for before, after in [({"mode": "0640"}, {}), ({}, {"secret": True, "mode": "0644"})]:
        text = "\n".join(shown(changing("n1", motd(b"earlier\n", **before), motd(b"later\n", **after))))
        assert "content" in text
        assert "earlier" not in text
        assert "later" not in text


def test_binary_and_long_content_is_summed_up():
    assert shown(changing("n1", motd(b"\xff"), motd(b"\0\0")))[-1] == "      binary content: 1 -> 2 bytes"
    long = shown(changing("n1", motd(b""), motd(b"line\n" * 1000)))
    assert len(long) == 2 + MAX_DIFF_LINES + 1
    assert long[-1] == "      ... and 803 more lines (--all-diffs shows them)"


def setting(observed, desired, **options):
    address = ("objects", "app")
    wanted = {address: Resource({"data": desired}, **options)}
    differences = compare(wanted, Observation({address: None if observed is None else {"data": observed}}))
    return TargetResult("scheduling", "head", Status.DIFFERS, wanted, differences=differences)


@pytest.mark.parametrize("as_plan", [True, False])
@pytest.mark.parametrize(("name", "wrap"), [("data", str), ('data["app.conf"]', lambda text: {"app.conf": text})])
def test_a_value_of_several_lines_is_shown_as_an_indented_diff(as_plan, name, wrap):
    result = setting(wrap("a\nday2  n1  in sync"), wrap("a\nb"))
    assert [line.text for line in stage_lines([result], as_plan=as_plan)][2:] == [
        f"      {name}:",
        "        --- observed",
        "        +++ desired",
        "        @@ -1,2 +1,2 @@",
        "         a",
        "        -day2  n1  in sync",
        "        +b",
    ]


def test_a_value_of_several_lines_is_bounded_and_can_be_hidden():
    assert shown(setting(None, "line\n" * 1000))[-1] == "        ... and 803 more lines (--all-diffs shows them)"
    assert shown(setting("a\nb", "a\nc", hidden=frozenset({"data"})))[2:] == ["      data: (hidden) -> (hidden)"]
    assert shown(setting("a\n", "a"))[-1] == "        \\ No newline at end of file"


def test_a_line_feed_is_escaped_where_a_value_has_one_line():
    result = setting("a\nb", 1)
    assert shown(result)[2:] == [r"      data: a\nb -> 1"]
    assert list_differences(result.differences) == r"objects app data is a\nb, not 1"
