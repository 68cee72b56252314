"""Large waves under `ulimit -n 256`: nested slots of the connection limit, and connections lent to Ansible."""

import contextlib
import threading
from concurrent.futures import Future
from functools import partial

import pytest

from lifecycle.access.transport import Transport
from lifecycle.compile.catalog import installed_stages
from lifecycle.engine.workspace import open_workspace
from lifecycle.host.parallel import run_in_parallel
from lifecycle.sdk.events import Events
from lifecycle.stages.fabric.platforms import with_drivers
from tests.access.overlap import Overlap
from tests.commands import SiteFolder
from tests.drift.fleet import Fleet
from tests.hosts import PORT, Network, wait_until

SWITCHES = [f"leaf{number}" for number in range(1, 97)]
NODES = [f"gpu{number}" for number in range(1, 97)]
SITE = """
    name: pod1
    ssh: {timeout: 1s, python: python3}
    nodes:
      gpu[1-96]: {address: "127.0.1.[1-96]", bmc: {url: "https://127.0.3.[1-96]", user: ops, password: "env:BMC"}}
    switches:
      leaf[1-96]: {address: "127.0.2.[1-96]", role: leaf}
"""


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """Under `ulimit -n 256`. No test here connects to anything."""
    monkeypatch.setattr("resource.getrlimit", lambda _: (256, 256))
    monkeypatch.setenv("BMC", "password")
    with open_workspace(SiteFolder(tmp_path).write(site=SITE).root, installed_stages(), Events()) as opened:
        yield opened


def unless_it_hangs(call):
    result = Future()

    def run():
        try:
            result.set_result(call())
        except BaseException as error:
            result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return result.result(30)


def after_the_slots_are_taken(transport, work):
    """Returns `work`, held back until then."""
    is_full = threading.Event()

    def watch():
        wait_until(transport._limit._slots.locked, "no slot is free")
        is_full.set()

    threading.Thread(target=watch, daemon=True).start()
    return lambda *arguments: is_full.wait(30) and work(*arguments)


def test_a_large_frr_wave_prolongs_its_timers(workspace, monkeypatch):
    asked = []
    monkeypatch.setattr(Transport, "ask", lambda _, switch, *__: asked.append(switch) or {"result": None})
    prolong = after_the_slots_are_taken(workspace.connections.ssh, lambda driver: driver.prolong(60))
    assert unless_it_hangs(lambda: with_drivers(workspace.env, SWITCHES, prolong)) == dict.fromkeys(SWITCHES)
    assert sorted(asked) == sorted(SWITCHES)


@pytest.mark.parametrize("is_scan", [False, True])
@pytest.mark.parametrize("outer", ["threads", "BMCs"])
def test_slots_nest_to_any_depth_and_within_the_limit(workspace, outer, is_scan):
    transport, overlap = workspace.connections.ssh, Overlap(0.01)

    def in_threads(name):
        names = [f"{name} a", f"{name} b"]
        return transport.each_in_threads(names, lambda inner: transport.each([inner], overlap.work), 2)

    def work(node, *_):
        both = run_in_parallel({side: partial(in_threads, f"{node} {side}") for side in ("left", "right")})
        return [name for side in both.values() for found in side.values() for name in found.values()]

    each = workspace.connections.bmcs.each if outer == "BMCs" else partial(transport.each_in_threads, at_once=64)
    with transport.scanning() if is_scan else contextlib.nullcontext():
        found = unless_it_hangs(lambda: each(NODES, after_the_slots_are_taken(transport, work)))
    assert found == {node: [f"{node} {end}" for end in ("left a", "left b", "right a", "right b")] for node in NODES}
    assert 1 < overlap.most <= transport.file_budget.in_use


def with_256_open_files(site):
    site.argv = lambda *words: ["prlimit", "--nofile=256", *type(site).argv(site, *words)]
    return site


@pytest.mark.sshd
@pytest.mark.soak
def test_a_wave_of_96_nodes_is_applied_with_256_open_files(tmp_path):
    with contextlib.closing(Network(tmp_path)) as network:
        fleet = Fleet(network, network.loopback_host(), tmp_path)
        fleet.declare(96, rollout="waves: [100%]", ssh="timeout: 60s")
        with_256_open_files(fleet).run("apply", "--yes", code=0)
        assert fleet.host.sh("ls /srv/n*/file | wc -l") == "96"


# Each address of one host is a switch with files of its own. FRR and systemd only store and answer.
_SHAM_SWITCHES = {
    "/usr/local/bin/enter": """
        set -- "$2" $SSH_CONNECTION
        own=/srv/$4
        if mkdir $own 2> /dev/null; then
            mkdir $own/run $own/frr
            touch $own/frr/vtysh.conf $own/frr/frr.conf $own/frr/running
            tr -d - < /proc/sys/kernel/random/uuid > $own/id
            cat /proc/sys/kernel/random/uuid > $own/boot
        fi
        exec unshare -m sh -ec "mount -n --bind $own/frr /etc/frr; mount -n --bind $own/id /etc/machine-id
            mount -n --bind $own/boot /proc/sys/kernel/random/boot_id; mount -n --bind $own/run /run
            PATH=/usr/local/bin:$PATH exec sh -c \\"\\$0\\"" "$1"
    """,
    "/usr/local/bin/vtysh": 'case "$*" in *running-config) cat /etc/frr/running;; *json) echo {};; esac',
    "/usr/lib/frr/frr-reload.py": '[ "$1" = --test ] || cp "$4" /etc/frr/running',
    "/usr/local/bin/systemctl": "exit 3",
    "/usr/local/bin/systemd-run": "echo >> /etc/frr/timers",
}


@pytest.mark.sshd
@pytest.mark.soak
def test_a_wave_of_96_switches_with_a_gate_is_applied_with_256_open_files(network, site):
    host = network.loopback_host()
    for path, script in _SHAM_SWITCHES.items():
        host.write(path, f"#!/bin/sh\n{script}\n")
        host.sh(f"chmod +x {path}")
    host.sh("mkdir -p /etc/frr; touch /etc/machine-id; usermod -s /usr/local/bin/enter root")
    site.put("keys/known_hosts", host.known_as("127.*"))
    site.write(
        site=f"""
            name: pod1
            ssh: {{user: root, port: {PORT}, key: keys/id_ed25519, known_hosts: keys/known_hosts, timeout: 30s}}
            nodes: {{gpu1: {{address: 127.0.1.1}}}}
            switches: {{"leaf[1-96]": {{address: "127.0.2.[1-96]", role: leaf}}}}
        """,
        fabric="{manage: [lines], lines: {leaf: [log syslog]}, confirm_within: 10m}",
        rollout="gates: [{name: g, run: 'true', stages: [fabric]}]",
    )
    with_256_open_files(site).run("apply", "--yes", code=0)
    assert host.sh("cat /srv/127.0.2.*/frr/frr.conf | grep -c 'log syslog'") == "96"
    assert host.sh("cat /srv/127.0.2.*/frr/timers | wc -l") == str(2 * 96)
