"""How often a run logs in to a real node, and how many requests it sends."""

from collections import Counter

import pytest

from lifecycle.access.concurrency import FileBudget
from lifecycle.api import open_site
from tests.drift.fleet import Fleet

pytestmark = pytest.mark.sshd


@pytest.fixture(scope="module")
def host(network):
    return network.loopback_host()


@pytest.fixture
def fleet(network, host, tmp_path):
    host.sh("rm -rf /srv/n*")
    return Fleet(network, host, tmp_path)


def log_of(fleet, caplog, command):
    caplog.clear()
    with caplog.at_level("INFO", "lifecycle"), open_site(fleet.root) as site:
        assert fleet.network.inside(getattr(site, command)).succeeded
    return caplog.messages


def test_a_change_after_the_canary_takes_seven_requests_and_its_rollback_six(fleet, caplog):
    fleet.declare(2, rollout="waves: [1, 2]")
    fleet.edit(0, content="kept")
    files = "{files: {/srv/n%d/file: {content: new}, /srv/n0/file: {content: kept}}}"
    fleet.write(day2=f"{{n1: {files % 1}, n2: {files % 2}}}")
    # The node that goes first also sends the list of packages that both have.
    for command, second, expected in (("apply", "n2", 7), ("rollback", "n1", 6)):
        assert sum(line.startswith(f"{second}: program ") for line in log_of(fleet, caplog, command)) == expected


def test_a_run_that_cannot_keep_all_connections_logs_in_three_times_at_most(fleet, monkeypatch, caplog):
    monkeypatch.setattr(FileBudget, "of", lambda *_, **__: FileBudget(kept=2, recent=0, in_use=8))
    fleet.declare(6, rollout="waves: [2, 4, 6]")
    logins = Counter(line.partition(":")[0] for line in log_of(fleet, caplog, "apply") if "-> logged in" in line)
    assert (len(logins), max(logins.values())) == (6, 3)
