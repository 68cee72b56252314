import re
import shutil
from pathlib import Path

import pytest

from lifecycle.review.reviewing import RULES, read_design, review
from lifecycle.site.diagnostics import SiteError
from tests.site.offline import OfflineSite

PROJECT = Path(__file__).parents[2]
DOC = (PROJECT / "docs/how-to/design-review.md").read_text()


@pytest.fixture
def site(tmp_path):
    return OfflineSite(shutil.copytree(PROJECT / "examples/review", tmp_path / "site"))


def test_the_example_reads_as_in_the_docs_and_passes_once_all_is_waived(site, tmp_path):
    ran = site.run("review", code=2)
    shown = re.search(r"(?s)\$ lifecycle review.*?\n(.*?)```", DOC)[1].splitlines()
    assert [line for line in shown if line not in ran.out.splitlines()] == []
    assert [rule for rule in RULES if f"`{rule}`" not in DOC] == []

    site.edit("design", "waive:", "waive:\n  fabric.bisection: <b>Accepted</b>\n  power.row: Not needed")
    report = site.run("review", "--json", "--out", str(tmp_path / "review.html"), code=0).json
    assert (report["findings"], report["idle_waivers"]) == ([], ["power.row"])
    assert "Waived: &lt;b&gt;Accepted" in (tmp_path / "review.html").read_text()
    assert not (site.root / ".lifecycle").exists()


def test_a_waiver_covers_only_what_it_names(site):
    site.edit("design", "rack: 45kW", "rack: 40kW").edit(
        "design", "waive:", "waive:\n  power.rack: {only: 'r[1-2]', reason: Capped}"
    )
    found = [result for result in review(site.load(), site.desired()).judgements if result.rule == "power.rack"]
    assert {(result.verdict, result.subjects) for result in found} == {
        ("ok", ("net1",)),
        ("waived", ("r1", "r2")),
        ("finding", ("r3", "r4")),
    }


@pytest.mark.parametrize(
    ("design", "message"),
    [
        ("waive: {power.rack: }", "'reason' is missing"),
        ("waive: {power.rack: true}", "needs a reason"),
        ("waive: {power.racks: Why}", "Did you mean 'power.rack'"),
        ("facility: {rack: 40}", "Write it like 900W or 40kW"),
        ("facility: {rows: {a: r9}}", "no device is in the rack 'r9'"),
        ("equipment: {gpus: {gpus: 8}}", "Did you mean 'gpu'"),
        ("workload: {parameters: 70B}", "go together"),
        ("storage: {read: 0GB/s}", "is not a rate"),
    ],
)
def test_a_mistake_in_the_design_is_named_and_holds_up_nothing_else(site, design, message):
    assert site.write(design=design).errors() == []
    assert site.load().unread_files == []
    with pytest.raises(SiteError, match=rf"(?s)design\.yaml:1: .*{message}"):
        read_design(site.load())
