"""The real commands, through Nornir and NAPALM, against a fabric of stand-ins."""

import contextlib
import json
import os
import signal
import threading

import pytest

from tests.access.https import PASSWORD
from tests.commands import SiteFolder
from tests.stages.fabric.eos.cli import RejectedError, settings
from tests.stages.fabric.eos.switches import LOCK_OUT, SECRETS, Fabric, Switch, factory
from tests.workers.processes import Worker

OLD_BGP = "router bgp 64999\n   neighbor OLD peer group\n   neighbor OLD password 7 oldbgpsecret\n"
PROFILE = """\
qos profile LOSSLESS
   uc-tx-queue 3
      no priority
      random-detect ecn minimum-threshold 256 kbytes maximum-threshold 512 kbytes max-mark-probability 90
interface Ethernet1
   service-profile LOSSLESS
"""
QUICK = "checks: {window: 1s}\n"
WHOLE = QUICK + "nodes: gpu\nrails: 1\nnodes_per_leaf: 2\nroce: true\n"
ECN = QUICK + "manage: [qos]\nroce: {ecn: {min: 300KB, max: 900KB}, names: {profile: LOSSLESS}}\n"
NEW_ECN = "random-detect ecn minimum-threshold 300 kbytes maximum-threshold 900 kbytes max-mark-probability 90"


@pytest.fixture
def fabric():
    made = Fabric()
    for name in ("spine1", "spine2", "leaf1", "leaf2"):
        Switch(name, factory(name, OLD_BGP), made, version="4.34.2F" if name.endswith("1") else "4.30.1F")
    for leaf in (1, 2):
        for other in (1, 2):
            made.connect((f"leaf{leaf}", f"Ethernet{other}"), (f"gpu0{2 * leaf - 2 + other}", "rail0"))
            made.connect((f"leaf{leaf}", f"Ethernet{2 + other}"), (f"spine{other}", f"Ethernet{leaf}"))
    return made


@pytest.fixture
def leaves(site):
    made = [Switch(name, factory(name, OLD_BGP + PROFILE), queue_word="uc-tx-queue") for name in ("leaf1", "leaf2")]
    for each in made:
        each.fabric.connect((each.name, "Ethernet1"), ("gpu01", each.name))
    site.serve(*made).write(fabric=ECN)
    return made


def configs(switches):
    """Running and saved."""
    return [(each.lines, settings(each.startup)) for each in switches]


@pytest.mark.soak
def test_a_fabric_is_built_changed_spine_by_spine_and_rolled_back(site, fabric):
    switches = list(fabric.switches.values())
    site.serve(*switches, trusted=False).write(fabric=WHOLE)
    untouched, said = configs(switches), []

    def run(*arguments, code):
        said.append(site.run(*arguments, code=code))
        return said[-1]

    run("trust", "--yes", "--limit", "spine[1-2],leaf[1-2]", code=0)
    assert "neighbor OLD password" in run("plan", code=2).text
    assert configs(switches) == untouched
    run("apply", "--yes", "--replace-existing", code=0)
    built = configs(switches)
    assert all(running == saved for running, saved in built)
    assert len(fabric.ways(fabric.switches["leaf1"], fabric.switches["leaf2"].loopback)) == 2
    run("plan", code=0)

    # The rollback moves the traffic too, although by then the file has a typo.
    for command, text in (("apply", WHOLE + "mtu: 9214\n"), ("rollback", "cabling: typo.csv")):
        site.write(fabric=text)
        fabric.changes.clear()
        run(command, "--yes", code=0)
        for spine in ("spine1", "spine2"):
            # Whether traffic crossed it as the diversion began, as the ports changed, and as the diversion ended.
            assert [carried for name, _, carried in fabric.changes if name == spine] == [True, False, False]
            assert fabric.carries_traffic(fabric.switches[spine])
            assert fabric.switches[spine].port("Ethernet1").value("mtu") == ("9214" if command == "apply" else "9000")
    assert configs(switches) == built
    assert "lifecycle" not in repr([each.saved for each in switches])

    run("rollback", "1", "--yes", code=0)
    assert configs(switches) == untouched
    told = "".join(each.text for each in said).encode() + site.state()
    assert [each for each in (*SECRETS, PASSWORD) if each.encode() in told] == []


def test_two_thresholds_are_changed_and_drift_is_seen(site, leaves):
    before = leaves[0].lines
    site.run("apply", "--yes", code=0)
    assert leaves[0].lines - before == {("qos profile LOSSLESS", "uc-tx-queue 3", NEW_ECN)}
    assert len(before - leaves[0].lines) == 1

    edit = ("configure terminal", "qos profile LOSSLESS", "uc-tx-queue 3")
    leaves[0].by_hand(*edit, NEW_ECN.replace("probability 90", "probability 50"), "end")
    leaves[1].by_hand(*edit, NEW_ECN.replace("300", "310"), "end", "write memory")
    assert site.run("drift", "--json", code=2).differences() == [
        ("fabric", "leaf2", ("qos", "profile LOSSLESS ecn", "tx-queue 3 ecn min"), "drift")
    ]


def test_a_command_that_one_switch_rejects_takes_the_change_back_everywhere(site, leaves):
    def reject(command):
        if command == NEW_ECN:
            raise RejectedError("Threshold out of range", 1000)

    before, leaves[1].before = configs(leaves), reject
    ran = site.run("apply", "--yes", code=3)
    assert "Threshold out of range" in ran.text
    assert NEW_ECN in leaves[0].log
    assert configs(leaves) == before
    assert [(each.sessions, each.timer) for each in leaves] == [({}, None)] * 2


def test_a_gate_judges_the_change_before_it_is_confirmed(site, leaves):
    before = configs(leaves)
    site.write(rollout="gates: [{name: nccl, run: 'false', where: controller}]")
    assert "nccl" in site.run("apply", "--yes", code=3).text
    assert NEW_ECN in leaves[0].log
    assert (configs(leaves), leaves[0].timer) == (before, None)
    assert NEW_ECN not in repr(leaves[0].saved)


def test_a_change_that_cuts_us_off_reverts_by_itself(site, leaves):
    before = configs(leaves)
    site.write(fabric=f"manage: [lines]\nconfirm_within: 2s\nlines: {{leaf: ['{LOCK_OUT}']}}\n")
    site.run("apply", "--yes", code=3)
    assert LOCK_OUT in leaves[0].log
    assert configs(leaves) == before
    assert not [each for each in leaves[0].log if each.endswith(" abort")]


def test_another_persons_session_stops_the_run_before_it_starts(site, leaves):
    leaves[1].by_hand("configure session alice", "logging host 192.0.2.7", "end")
    leaves[1].by_hand("configure session alice commit timer 00:10:00")
    before = configs(leaves)
    assert "somebody's session `alice`" in site.run("apply", "--yes", code=1).text
    assert (configs(leaves), leaves[1].timer["name"]) == (before, "alice")


def test_a_wrong_certificate_or_password_leaves_the_switch_unknown(site, leaves):
    site.servers["leaf1"].renew_certificate()
    site.environment["SWITCH_PASSWORD"] = "not-the-password"
    ran = site.run("plan", "--json", code=2)
    assert ran.statuses() == {"leaf1": "unknown", "leaf2": "unknown"}
    assert "the certificate does not pass" in ran.out
    assert "the login was refused" in ran.out
    assert "not-the-password" not in ran.text
    assert (site.servers["leaf1"].logins, site.servers["leaf2"].logins) == ([], [False])


@pytest.fixture
def built(site, fabric):
    site.serve(*fabric.switches.values()).write(fabric=WHOLE).run("apply", "--yes", "--replace-existing", code=0)
    return list(fabric.switches.values())


@pytest.mark.soak
def test_tenants_own_lines_and_roce_come_and_go(site, built):
    before, secret = configs(built), "neighbor fabric password 7 newbgpsecret"
    lines = ["router bgp", "   timers bgp 3 9", f"   {secret}", "ntp server 192.0.2.5"]
    site.write(fabric=f"{WHOLE}tenants: {{red: gpu01, blue: 'gpu[02-04]'}}\nlines: {{leaf: {lines}}}\n")
    assert "newbgpsecret" not in site.run("apply", "--yes", code=0).text
    assert b"newbgpsecret" not in site.state()
    assert {secret, "timers bgp 3 9", "ntp server 192.0.2.5"} <= {line[-1] for line in built[2].lines}
    assert sum(line[-1].startswith("ip access-group") for line in built[2].lines) == 2
    site.write(fabric=WHOLE).run("apply", "--yes", code=0)
    assert configs(built) == before
    site.write(fabric=WHOLE.replace("roce: true", "")).run("apply", "--yes", code=0)
    assert [line for each in built for line in each.lines if "roce" in line[-1] or "watchdog" in line[-1]] == []
    site.run("plan", code=0)


@pytest.mark.soak
def test_single_values_can_grow_into_the_whole_fabric(site, fabric):
    for each in fabric.switches.values():
        each.by_hand("configure terminal", *map(str.strip, PROFILE.replace("uc-", "").splitlines()), "end")
    site.serve(*fabric.switches.values()).write(fabric=ECN).run("apply", "--yes", code=0)
    site.write(fabric=WHOLE.replace("roce: true", ECN.splitlines()[-1]))
    site.run("apply", "--yes", "--replace-existing", code=0)
    site.run("plan", code=0)
    assert ("qos profile LOSSLESS", "tx-queue 3", NEW_ECN.replace("y 90", "y 7")) in fabric.switches["leaf1"].lines


@pytest.mark.soak
@pytest.mark.parametrize("lines", [[LOCK_OUT], ["router bgp", "   neighbor fabric shutdown"]])
def test_a_spine_that_a_change_breaks_gets_its_traffic_back_only_as_it_was(site, fabric, built, lines):
    before = configs(built)
    site.write(fabric=f"{WHOLE}confirm_within: 10s\nlines: {{spine: {lines}}}\n").run("apply", "--yes", code=3)
    assert lines[-1].strip() in built[0].log
    assert lines[-1].strip() not in built[1].log
    assert configs(built) == before
    assert fabric.carries_traffic(built[0])


@pytest.mark.parametrize("then", ["resume", "rollback"])
def test_a_run_that_is_killed_before_it_confirms(site, leaves, then):
    before, reached, killed = configs(leaves), threading.Event(), threading.Event()

    def hang(command):
        if leaves[0].timer and not killed.is_set():
            reached.set()
            killed.wait(60)

    leaves[0].before = hang
    with site.started("apply", "--yes") as process:
        assert reached.wait(60)
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        killed.set()
    assert settings(leaves[0].startup) == before[0][1] != leaves[0].lines
    site.run(then, "--yes", code=0)
    assert [each.timer for each in leaves] == [None, None]
    assert all(running == saved for running, saved in configs(leaves))
    assert [NEW_ECN in repr(each.lines) for each in leaves] == [then == "resume"] * 2


@pytest.mark.soak
@pytest.mark.postgres
def test_a_fabric_in_two_zones_is_built_by_workers_that_alone_have_its_password(site, fabric, database):
    switches = list(fabric.switches.values())
    site.serve(*switches, trusted=False).write(fabric=WHOLE)
    zones = {"east": ["spine1", "leaf1"], "west": ["spine2", "leaf2"]}
    settings = {"state": {"url": "env:DB", "key": "env:KEY"}, "workers": {"zones": zones}}
    site.write(site=json.dumps(json.loads((site.root / "inventory/site.yaml").read_text()) | settings))
    site.environment |= {"DB": database, "KEY": "key"}
    office, untouched = SiteFolder(site.root, **site.environment, SWITCH_PASSWORD=""), configs(switches)
    with contextlib.ExitStack() as cleanup:
        for zone in zones:
            cleanup.callback(Worker(site, zone).start().kill)
        office.run("trust", "--yes", "--limit", "spine[1-2],leaf[1-2]", code=0)
        office.run("apply", "--yes", "--replace-existing", code=0)
        assert all(running == saved for running, saved in configs(switches))
        assert len(fabric.ways(fabric.switches["leaf1"], fabric.switches["leaf2"].loopback)) == 2
        office.run("rollback", "--yes", code=0)
    assert configs(switches) == untouched
