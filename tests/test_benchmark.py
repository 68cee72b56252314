"""The benchmark's harness, at a tiny size. No test looks at a tool's time."""

import json

import pytest

from benchmarks import network, workers
from benchmarks.__main__ import main
from benchmarks.commands import Finished, Timing
from benchmarks.fleet import Fleet
from benchmarks.jobs import JOBS
from benchmarks.peers import Pyinfra
from benchmarks.procedures import ROLLBACK
from benchmarks.report import Report
from benchmarks.targets import OTHER, OURS, Figure, Key
from benchmarks.testbed import open_testbed

TINY = ["--max-hosts", "2", "--repeats", "1"]


@pytest.mark.sshd
def test_a_tiny_run(tmp_path, capsys):
    saved = tmp_path / "results.json"
    assert main([*TINY, "--only", "one-file-128,scan-1024", "--tools", "lifecycle,ssh", "--json", str(saved)]) == 0
    results = json.loads(saved.read_text())
    assert [(each["job"], each["tool"], each["step"]) for each in results["figures"]] == [
        ("one-file", "lifecycle", ""),
        ("one-file", "lifecycle", "rollback"),
        ("scan", "lifecycle", ""),
        ("scan", "ssh", ""),
    ]
    assert [each["Verdict"] for each in results["targets"]] == ["trial", "trial"]
    assert "| one-file-128 | One file changed | 2 |" in capsys.readouterr().out


@pytest.mark.sshd
def test_a_tool_that_only_says_it_applied_gives_no_figure(monkeypatch, capsys):
    monkeypatch.setattr(Pyinfra, "apply", lambda tool: Finished(1))
    assert main([*TINY, "--only", "one-file-128", "--tools", "pyinfra"]) == 1
    printed = capsys.readouterr().out
    assert "ERROR in one-file-128, pyinfra: the files of node0001 are not as they should be" in printed
    assert "| one-file-128" not in printed


@pytest.mark.sshd
@pytest.mark.parametrize(
    ("edited", "expected", "error"), [(1, 2, "missed"), (2, 1, "reported but not planted")], ids=["fewer", "more"]
)
def test_a_scan_must_find_exactly_the_planted_changes(monkeypatch, capsys, edited, expected, error):
    def plant(fleet, file, names, real=Fleet.plant):
        real(fleet, file, names[:edited])
        return {(name, file) for name in names[:expected]}

    monkeypatch.setattr(Fleet, "plant", plant)
    assert main([*TINY, "--only", "scan-256", "--tools", "ssh"]) == 1
    assert f"ERROR in scan-256, ssh: {error}: 1 changes, such as file15.conf on node0002" in capsys.readouterr().out


@pytest.mark.sshd
def test_hosts_are_machines_of_their_own_behind_the_delay_line():
    script = "cat /etc/machine-id /proc/sys/kernel/random/boot_id; mkdir /etc/x /var/x /srv/x /root/x /tmp/x /run/x"
    with open_testbed() as testbed, network.delayed(testbed.near, testbed.far) as round_trip:
        assert round_trip >= 0.020
        fleet, known, ids = testbed.own_hosts(2), testbed.new_folder() / "known_hosts", set()
        known.write_text(fleet.known_hosts())
        ssh = ("ssh", "-F", "/dev/null", "-i", testbed.key, "-o", f"UserKnownHostsFile={known}")
        for node in fleet.nodes.values():
            ids.update(testbed.command(*ssh, "-p", node.port, node.address, script).run().output.split())
    assert len(ids) == 4


@pytest.mark.soak
@pytest.mark.sshd
def test_every_job_at_a_tiny_size():
    names = ",".join(job.at(min({**job.sizes, **job.large})) for job in JOBS if not job.delayed)
    assert main([*TINY, "--only", names, "--tools", "lifecycle"]) == 0


@pytest.mark.soak
@pytest.mark.sshd
@pytest.mark.postgres
def test_a_tiny_run_through_workers(capsys):
    assert workers.main(["--hosts", "4", "--zones", "2"]) == 0
    results = json.loads(capsys.readouterr().out)
    assert results["workers for 16384"] == 8192
    assert results["direct"]["workers_cpu"] == 0 < results["workers"]["workers_cpu"]


def test_every_target_rests_on_figures_that_can_be_taken():
    figures = {
        Key(size, tool, step, job.name): Figure(size, [Timing(1)])
        for job in JOBS
        for size in (*job.sizes, *job.large)
        for tool, step in [(OURS, ROLLBACK), *((tool, "") for tool in (OURS, OTHER, *job.peers))]
    }
    assert len(list(Report("", figures=figures).verdicts())) == sum(len(job.targets) for job in JOBS)


@pytest.mark.parametrize(
    ("figures", "result", "verdict"),
    [
        ({("new-files", 64, "lifecycle"): 5, ("new-files", 64, "pyinfra"): 40}, "8.00 times as fast", "met"),
        ({("new-files", 64, "lifecycle"): 8, ("new-files", 64, "pyinfra"): 40}, "5.00 times as fast", "MISSED"),
        ({("one-file", 1, "lifecycle"): 2, ("one-file", 1, "pyinfra"): 1}, "2.00 times as long", "MISSED"),
        ({("hung", 256, "lifecycle"): 17, ("scan", 256, "lifecycle"): 9}, "8.00 s", "met"),
        ({("one-file", 1024, "lifecycle"): 44, ("one-file", 128, "lifecycle"): 5}, "1.10 times as long", "met"),
    ],
)
def test_a_verdict_follows_the_figures(figures, result, verdict):
    taken = {Key(size, tool, "", job): Figure(size, [Timing(took)]) for (job, size, tool), took in figures.items()}
    first = next(Report("", figures=taken).verdicts())
    assert (first["Result"], first["Verdict"]) == (result, verdict)
