"""docs/tutorial.md is true. Its first steps bring up the shared lab, and its last step removes it (conftest.py)."""

import pytest

from tests.end_to_end.tutorial import PAGE, Command, Edit, Reader, read_steps, shows

INSTALL = "```sh\nmake install\n```\n"


@pytest.mark.lab
def test_the_tutorial_works_as_shown(lab, tutorial_reader):
    assert lab.latest_run().id == 1, "the tutorial names runs by number, so it must be the first test on the lab"
    day2 = lab.root / "inventory/day2.yaml"
    before = day2.read_text()
    while len(tutorial_reader.remaining) > 1:
        tutorial_reader.carry_out(tutorial_reader.remaining.pop(0))
    tutorial_reader.assert_output_was_as_shown()
    assert day2.read_text() == before


def test_the_page_ends_by_removing_the_lab():
    assert read_steps(PAGE.read_text())[-1].line == "lifecycle lab down"


def test_commands_exit_codes_and_edits_are_read_from_a_page():
    page = INSTALL + "```console\n$ a\none\n$ echo $?\n2\n$ b\n```\n```diff\n--- f\n x\n-y\n+z\n```\n"
    assert read_steps(page) == [Command("a", ["one"], 2), Command("b", []), Edit("f", "x\ny\n", "x\nz\n")]


@pytest.mark.parametrize("block", ["```yaml\na: 1\n```\n", "```console\noutput\n```\n", "  ```console\n  $ a\n  ```\n"])
def test_a_block_that_would_not_be_tested_is_refused(block):
    with pytest.raises(AssertionError):
        read_steps(INSTALL + block)


@pytest.mark.parametrize(
    ("shown", "is_true"),
    [
        (["ok apply (9.9 s)", "  mode: 0644", "Run 2"], True),
        (["...", "Run 2", "..."], True),
        (["ok apply (9.9 s)", "Run 2"], False),
        (["...", "  mode: 0644"], False),
        (["...", "Run 3"], False),
        (["...", "Run"], False),
        (["...", "Run 2", "...", "  mode: 0644", "..."], False),
        ([], False),
    ],
)
def test_only_times_and_marked_gaps_may_differ(shown, is_true):
    assert shows(shown, "...  apply  still working\nok apply (0.1 s)\n  mode: 0644\nRun 2\n") is is_true


def test_wrong_output_and_a_wrong_exit_code_fail(tmp_path):
    reader = Reader(tmp_path)
    reader.carry_out(Command("echo real", ["shown"]))
    with pytest.raises(AssertionError, match=r"echo real\n *real"):
        reader.assert_output_was_as_shown()
    with pytest.raises(AssertionError, match="exit code 1, not 0"):
        reader.carry_out(Command("false | cat", []))
