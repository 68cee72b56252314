"""A team's checkouts, through the real command."""

import signal

import pytest

from tests.commands import SiteFolder
from tests.hosts import PORT, Site, wait_until
from tests.postgres import PASSWORD, dump, execute

pytestmark = [pytest.mark.sshd, pytest.mark.postgres]
STATE = 'state: {url: "env:DB", key: "env:KEY"}'
ONE_ZONE = "workers: {zones: {east: gpu1}}"
DAY2 = "all: {files: {/srv/motd: {content: the-new-motd}}}"


def checkout(network, folder, database, hosts, user, state=STATE):
    nodes = ", ".join(f"gpu{number}: {{address: {host.address}}}" for number, host in enumerate(hosts, 1))
    site = Site(network, folder / user, DB=database, KEY="passphrase", SUDO_USER=user)
    login = f"user: root, port: {PORT}, key: keys/id_ed25519"
    return site.write(site=f"name: pod1\nssh: {{{login}}}\n{state}\nnodes: {{{nodes}}}", day2=DAY2)


def changed(hosts):
    return [host.exists("/srv/motd") for host in hosts]


def test_a_run_is_started_approved_resumed_and_rolled_back_from_different_checkouts(network, tmp_path, database):
    hosts = network.host(), network.host()
    alice, bob, carol = (checkout(network, tmp_path, database, hosts, user) for user in ("alice", "bob", "carol"))
    gate = "{name: g, run: 'touch /tmp/asked; while test -e /tmp/wait; do sleep 0.1; done'}"
    for site in (alice, bob, carol):
        site.write(rollout=f"{{waves: [1], approve_after: [1], approver: not_author, gates: [{gate}]}}")
    alice.run("trust", "--yes", code=0)
    alice.run("apply", "--yes", code=4)
    assert "somebody else has to approve" in alice.run("approve", "--yes", code=1).err
    assert changed(hosts) == [True, False]

    hosts[1].write("/tmp/wait", "")
    with bob.started("approve", "--yes") as process:
        wait_until(lambda: hosts[1].exists("/tmp/asked"), "the second wave is at its gate")
        assert "locked by `approve` of bob@" in carol.run("resume", "--yes", code=1).err
        process.kill()
    hosts[1].sh("rm /tmp/wait")
    carol.run("resume", "--yes", code=0)
    assert changed(hosts) == [True, True]
    bob.run("rollback", "--yes", code=0)
    assert changed(hosts) == [False, False]
    assert "wave 1: approved by bob@" in alice.run("runs", "1", code=0).out
    assert "the-new-motd" not in dump(database)
    for site in (alice, bob, carol):
        assert {path.name for path in (site.root / ".lifecycle").iterdir()} <= {"bin", "writer.lock"}


def test_a_controller_that_wakes_up_without_its_lock_stops_its_ansible(network, tmp_path, database):
    host = network.host()
    alice, bob = (checkout(network, tmp_path, database, [host], user) for user in ("alice", "bob"))
    # Ansible's way in waits here. The probe is started with -I, and passes.
    wait = "touch /tmp/waits; while test ! -e /tmp/go; do sleep 0.1; done"
    host.sh("mv /usr/bin/python3 /usr/bin/python3.real")
    host.write("/usr/bin/python3", f'#!/bin/sh\n[ "$1" = -I ] || {{ {wait}; }}\nexec python3.real "$@"\n')
    host.sh("chmod +x /usr/bin/python3")
    alice.write(day2="all: {groups: {ops: {gid: 4321}}, files: {/srv/motd: {content: new, group: ops}}}")
    alice.run("trust", "--yes", code=0)
    with alice.started("apply", "--yes") as process:
        wait_until(lambda: host.exists("/tmp/waits"), "Ansible has logged in")
        process.send_signal(signal.SIGSTOP)
        # As the server does with the sessions of a laptop that has gone to sleep.
        execute(database, "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'lifecycle'")
        bob.run("rollback", "--abandon", "--yes", code=0)
        host.write("/tmp/go", "")
        process.send_signal(signal.SIGCONT)
        assert "lost the site's lock" in process.communicate()[0]
    assert process.returncode == 5
    assert changed([host]) == [False]
    assert [run["status"] for run in bob.run("runs", "--json", code=0).json["runs"]] == ["abandoned"]


@pytest.mark.soak
def test_a_site_moves_to_the_database_and_back_and_can_still_roll_back(network, tmp_path, database):
    hosts = [network.host()]
    alone = checkout(network, tmp_path, database, hosts, "alice", state="")
    alone.run("trust", "--yes", code=0)
    alone.run("apply", "--yes", code=0)
    file = alone.root / "inventory/site.yaml"
    file.write_text(f"{file.read_text()}\n{STATE}")
    assert "lifecycle state import" in alone.run("plan", code=1).err
    alone.run("state", "import", alone.root / ".lifecycle/state.db", code=0)

    bob = checkout(network, tmp_path, database, hosts, "bob")
    assert "no run is unfinished" in bob.run("doctor", code=0).out
    assert bob.run("state", "export", tmp_path / "backup", "--json", code=0).json["runs"] == 1
    carol = checkout(network, tmp_path, database, hosts, "carol", state="")
    assert "--key" in carol.run("state", "import", tmp_path / "backup", code=1).err
    carol.run("state", "import", tmp_path / "backup", "--key", "env:KEY", code=0)
    carol.run("rollback", "1", "--yes", code=0)
    assert changed(hosts) == [False]


def test_doctor_checks_the_database_and_makes_no_state(network, tmp_path, database):
    site = checkout(network, tmp_path, database, [network.host()], "alice")
    ran = site.run("doctor", code=2)
    assert "there is none yet, and it can be made in the database" in ran.out
    assert "not pinned yet" in ran.out
    assert "lifecycle_" not in dump(database)
    site.environment["DB"] = database.replace(PASSWORD, "wrong-hunter2")
    ran = site.run("doctor", code=2)
    assert "password authentication failed" in ran.out
    assert "hunter2" not in ran.text


def test_a_url_needs_a_key(tmp_path):
    site = SiteFolder(tmp_path).write(site='name: x\nnodes: {a: }\nstate: {url: "env:DB"}')
    assert "`url` needs `key`" in site.run("validate", code=1).err
