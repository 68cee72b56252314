import subprocess
import sys

import pytest

from tests.commands import SiteFolder


@pytest.fixture
def site(tmp_path):
    """One node, on a loopback port where nothing listens."""
    return SiteFolder(tmp_path, HOME=str(tmp_path)).write(
        site="{name: x, nodes: {n1: {address: 127.0.0.1}}, ssh: {port: 1}}", day2="all: {files: {/x: {content: a}}}"
    )


@pytest.mark.parametrize(
    "arguments",
    [
        ("plan", "--no-such-flag"),
        ("nonsense",),
        ("runs", "x"),
        ("runs", "7"),
        ("rollback", "--yes"),
        ("approve", "--yes"),
        ("resume", "--yes"),
        ("apply", "no-such-plan.json", "--yes"),
        ("hold", "n1"),
        ("hold", "n2", "--reason", "x"),
        ("hold", "n1", "--reason", "x", "--for", "999999999d"),
        ("release", "n1"),
        ("drift", "--limit", "n2"),
        ("apply", "--stage", "fabric"),
    ],
)
def test_misuse_exits_with_1(site, arguments):
    assert "rror" in site.run(*arguments, code=1).err


def test_an_error_is_one_json_object_too(site):
    assert site.run("plan", "--json", "--stage", "day3", code=1).json == {
        "schema": 1,
        "results": [],
        "error": "there is no stage 'day3'. Did you mean 'day2'?",
    }


@pytest.mark.parametrize("command", [("plan",), ("drift",), ("verify",), ("facts",), ("apply", "--yes")])
def test_a_node_that_cannot_be_reached_is_a_finding(site, command):
    (result,) = site.run(*command, "--json", code=2, fresh=True).json["results"]
    assert (result["status"], result["differences"]) == ("unknown", [])
    assert "refused" in result["reason"]


def test_stages_are_listed_in_order_with_their_owners(site):
    stages = site.run("stages", "--json", code=0).json["stages"]
    assert [(each["stage"], each["owner"], each["mode"]) for each in stages] == [
        ("hardware", "redfish", "unused"),
        ("fabric", "nornir", "unused"),
        ("imaging", "ansible-runner", "unused"),
        ("bootstrap", "ansible-runner", "unused"),
        ("scheduling", "pulumi", "unused"),
        ("day2", "ansible-runner", "manage"),
    ]


def test_a_misspelt_rollout_file_is_not_passed_over(site):
    site.write(rolout="waves: [1, 100%]")
    assert "misspelt rollout.yaml" in site.run("apply", "--yes", code=1).err


def test_a_hold_keeps_a_dead_node_from_failing_scans_until_it_expires_and_is_always_listed(site):
    site.run("hold", "n1", "--reason", "dead [bold]fan", code=0)
    for command in (["drift"], ["plan"], ["verify"], ["apply", "--yes"], ["hold"]):
        assert "Hold on n1: dead [bold]fan" in site.run(*command, code=0).out
    site.run("hold", "n1", "--reason", "again", "--for", "0.001s", code=0)
    ran = site.run("drift", "--json", code=2)
    assert (ran.statuses(), [each["expired"] for each in ran.json["holds"]]) == ({"n1": "held"}, [True])
    site.run("release", "n1", code=0)
    assert site.run("drift", "--json", code=2).statuses() == {"n1": "unknown"}


def test_a_reader_that_goes_away_does_not_change_the_exit_code(site):
    with subprocess.Popen(
        site.argv("drift"), stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=site.environment
    ) as drift:
        drift.stdout.close()
        assert (drift.stderr.read(), drift.wait()) == (b"", 2)


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["--help"], {"pydantic", "sqlalchemy", "asyncssh"}),
        (["validate"], {"sqlalchemy", "asyncssh", "sushy", "nornir"}),
        (["drift"], {"pulumi", "sushy", "nornir", "ansible_runner"}),
    ],
)
def test_a_command_loads_only_the_libraries_that_it_uses(site, arguments, unwanted):
    argv = [sys.executable, "-X", "importtime", "-m", "lifecycle", *arguments]
    log = subprocess.run(argv, cwd=site.root, env=site.environment, capture_output=True, text=True).stderr
    loaded = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "typer" in loaded
    assert not loaded & unwanted
