"""The benchmark's harness, at a tiny size. No test looks at a time."""

import json

import pytest

from benchmarks import workers
from benchmarks.__main__ import main
from benchmarks.checks import InvalidRunError
from benchmarks.commands import Timing
from benchmarks.fleet import Fleet
from benchmarks.measurements import MEASUREMENTS, Figure
from benchmarks.targets import TARGETS, compare_with_targets
from benchmarks.testbed import open_testbed

TINY = ["--max-hosts", "2", "--files", "2", "--repeats", "1"]


@pytest.mark.sshd
def test_a_tiny_run(tmp_path, capsys):
    names = {"floor-1024", "round-trip-1024", "drift-1024", "jump-256"}
    saved = tmp_path / "results.json"
    assert main([*TINY, "--only", ",".join(names), "--json", str(saved)]) == 0
    results = json.loads(saved.read_text())
    assert set(results["figures"]) == names
    assert [each["verdict"] for each in results["targets"]] == ["trial"]
    assert "| drift-1024 | `lifecycle drift` | 2 |" in capsys.readouterr().out


@pytest.mark.sshd
def test_a_run_that_does_not_find_the_planted_change_gives_no_figure(monkeypatch, capsys):
    monkeypatch.setattr(Fleet, "plant", lambda fleet, hosts: {min(fleet.everything())})
    assert main([*TINY, "--only", "round-trip-32"]) == 1
    printed = capsys.readouterr().out
    assert "ERROR in round-trip-32: missed" in printed
    assert "| round-trip-32" not in printed


@pytest.mark.sshd
def test_a_run_that_reports_other_changes_gives_no_figure(monkeypatch, capsys):
    plant = Fleet.plant
    monkeypatch.setattr(Fleet, "plant", lambda fleet, hosts: {min(plant(fleet, hosts))})
    assert main([*TINY, "--only", "drift-32"]) == 1
    assert "ERROR in drift-32: reported but not planted" in capsys.readouterr().out


@pytest.mark.sshd
def test_a_repair_that_leaves_the_change_on_disk_is_noticed():
    with open_testbed() as testbed:
        fleet = Fleet(testbed, hosts=2, files=2, shared=False)
        fleet.put_in_sync()
        fleet.require_in_sync()
        fleet.plant(["node0002"])
        with pytest.raises(InvalidRunError, match="node0002"):
            fleet.require_in_sync()


@pytest.mark.soak
@pytest.mark.sshd
@pytest.mark.postgres
def test_a_tiny_run_through_workers(capsys):
    assert workers.main(["--hosts", "4", "--zones", "2", "--files", "2"]) == 0
    results = json.loads(capsys.readouterr().out)
    assert results["workers for 16384"] == 8192
    assert results["direct"]["workers_cpu"] == 0 < results["workers"]["workers_cpu"]


def test_every_target_rests_on_measurements_that_exist():
    assert {name for target in TARGETS for name in target.needs} <= {each.name for each in MEASUREMENTS}


@pytest.mark.parametrize(("seconds", "verdict"), [(10, "met"), (11, "MISSED")])
def test_a_verdict_follows_the_ratio(seconds, verdict):
    figures = {"pyinfra-256": Figure(256, [Timing(150)]), "drift-256": Figure(256, [Timing(seconds)])}
    assert [each.verdict for each in compare_with_targets(figures, trial=False)] == [verdict]
