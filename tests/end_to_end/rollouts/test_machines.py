"""Clones, renamed nodes and swapped parts, through the real command. All hosts here have one machine id."""

import contextlib
import sqlite3

import pytest

from tests.hosts import run

pytestmark = pytest.mark.sshd
CONF, OLD = "/srv/app.conf", "/srv/old.conf"
HOST_KEY = "/etc/ssh/ssh_host_ed25519_key"


def declare(site, *paths):
    files = ", ".join(f"{path}: {{content: new}}" for path in paths)
    site.write(day2=f"all: {{files: {{{files}}}}}", rollout="waves: [100%]")


def read(hosts, path=CONF):
    return [host.read(path).decode() for host in hosts]


def causes(site):
    return {target: cause for _, target, _, cause in site.run("plan", "--json").differences()}


def in_state(site, statement):
    with contextlib.closing(sqlite3.connect(site.root / ".lifecycle/state.db")) as connection, connection:
        connection.execute(statement)


def swap_addresses(network, one, other):
    """As if their cables or leases were swapped. site.yaml stays as it is."""
    cables = {f"to{host.address.split('.')[2]}": host for host in (one, other)}
    one.address, other.address = other.address, one.address
    for cable, host in cables.items():
        host.sh(f"ip address flush dev eth0; ip address add {host.address}/24 dev eth0")
        near_end = host.address.rpartition(".")[0] + ".1/24"
        run(*network.enter, "sh", "-ec", f"ip address flush dev {cable}; ip address add {near_end} dev {cable}")


@pytest.fixture
def clones(network, site):
    """Two hosts that share their host key too, and whose own files a run has overwritten."""
    one, other = network.host(), network.host()
    for path in (HOST_KEY, f"{HOST_KEY}.pub"):
        other.write(path, one.read(path))
    other.key = one.key
    for host, name in ((one, "one"), (other, "other")):
        host.write("/etc/machine-id", "0123456789abcdef" * 2)
        for path in (CONF, OLD):
            host.write(path, name)
    declare(site.manage(n1=one, n2=other), CONF, OLD)
    site.run("apply", "--yes", code=0)
    return one, other


def test_clones_that_answer_at_each_others_addresses_get_nothing_of_each_other(clones, network, site):
    one, other = clones
    swap_addresses(network, one, other)
    declare(site, CONF)
    assert "the one known as n2" in site.run("apply", "--yes", code=2).out
    assert "the one known as n1" in site.run("rollback", "--yes", "--force", code=5).text
    assert read(clones) == read(clones, OLD) == ["new", "new"]

    site.manage(n1=one, n2=other).run("rollback", "--yes", code=0)
    assert read(clones) == read(clones, OLD) == ["one", "other"]


def test_baselines_holds_and_snapshots_follow_names_that_are_swapped_or_new(clones, site):
    one, other = clones
    site.run("hold", "n1", CONF, "--reason", "a fix", code=0)
    for host in clones:
        host.write(CONF, "by hand")
    site.manage(n2=one, n1=other)
    drift = site.run("drift", "--json", code=2)
    assert [(target, cause) for _, target, _, cause in drift.differences()] == [("n1", "drift"), ("n2", "held")]
    assert "n2: was called n1" in drift.err

    site.manage(first=one, second=other)
    assert "second: day2 files /srv/app.conf was changed by hand" in site.run("apply", "--yes", code=1).err
    assert read(clones) == ["by hand", "by hand"]

    other.write(CONF, "new")
    site.manage(second=one, first=other).run("rollback", "--yes", code=5)
    assert (read(clones), read(clones, OLD)) == (["by hand", "other"], ["one", "other"])


def test_replace_keeps_the_snapshots_of_a_node_whose_disk_is_the_same(clones, network, site):
    one, other = clones
    one.sh("ip link set eth0 address 02:00:00:00:00:01")
    run(*network.enter, "ip", "neighbour", "flush", "all")
    one.write(CONF, "by hand")
    site.run("retire", "n1", "--yes", code=0)
    assert "was changed by hand" in site.run("replace", "n1", "--yes", code=5).err
    one.write(CONF, "new")
    site.run("hold", "n2", "--reason", "retired colleague's node", code=0)
    assert "n2 is held" in site.run("replace", "n2", "--yes", code=1).err
    site.run("release", "n2", code=0)

    other.write("/etc/machine-id", "f" * 32)
    site.run("replace", "n2", "--yes", code=0)
    assert site.run("rollback", "1", "--yes", "--json", code=5).json["void"] == ["n2"]
    assert read(clones) == ["one", "new"]


@pytest.mark.soak
def test_a_clone_in_a_nodes_place_gets_nothing_of_the_machine_before_it(clones, network, site):
    one, other = clones
    fresh = network.host()
    fresh.write("/etc/machine-id", one.read("/etc/machine-id"))
    for path in (CONF, OLD):
        fresh.write(path, "new")
    declare(site.manage(n1=fresh, n2=other), CONF)
    assert causes(site) == {"n2": "pending"}
    assert site.run("rollback", "--yes", "--force").code in (1, 5)
    assert read([fresh]) == read([fresh], OLD) == ["new"]

    site.manage(n1=one, n2=other).run("rollback", "--yes", code=0)
    assert read(clones) == ["one", "other"]


def test_a_state_without_records_of_machines_follows_a_rename_and_rolls_back(clones, site):
    one, other = clones
    in_state(site, "DELETE FROM notes")
    one.write(CONF, "by hand")
    assert "was changed by hand" in site.manage(first=one, n2=other).run("apply", "--yes", code=1).err
    one.write(CONF, "new")
    site.run("rollback", "--yes", code=0)
    assert read(clones) == ["one", "other"]


def test_a_lost_state_is_refused_until_it_is_restored_or_started_afresh(host, site, tmp_path):
    declare(site.manage(n1=host), CONF)
    host.write(CONF, "new")
    site.run("apply", "--yes", code=0)
    site.run("state", "export", tmp_path / "backup.db", code=0)
    assert "is not lost" in site.run("state", "new", "--yes", code=1).err
    host.write(CONF, "by hand")
    database = site.root / ".lifecycle/state.db"

    database.write_bytes(b"")
    site.run("state", "import", tmp_path / "none.db", code=1)
    assert "state.db is empty" in site.run("apply", "--yes", code=1).err
    site.run("state", "import", tmp_path / "backup.db", code=0)
    assert "was changed by hand" in site.run("apply", "--yes", code=1).err

    database.unlink()
    assert "`lifecycle state new`" in site.run("apply", "--yes", code=1).err
    assert read([host]) == ["by hand"]
    site.run("state", "new", "--yes", code=0)
    site.run("plan", code=2)
