"""The real commands, with NAPALM's driver, on a fabric of four stand-ins."""

import pytest

from lifecycle.compile.catalog import installed_stages
from lifecycle.engine.workspace import open_workspace
from lifecycle.sdk.events import Events
from lifecycle.stages.fabric.nxos import timer
from tests.access.https import PASSWORD
from tests.stages.fabric.nxos.cli import CliError, Config
from tests.stages.fabric.nxos.intents import carry_out
from tests.stages.fabric.nxos.stand_in import CUTS_OFF, cabled_fabric, serving

QUICK = "checks: {window: 0.1s}\n"
FABRIC = f"nodes: all\nnodes_per_leaf: 2\nroce: true\n{QUICK}"
THRESHOLDS = QUICK + "manage: [qos]\nroce: {names: {queuing: LIFECYCLE-QUEUING}, ecn: {min: 950KB, max: 4000KB}}\n"
SAVE = "copy run startup-config"


@pytest.fixture
def switches():
    return cabled_fabric()


@pytest.fixture
def running_site(tmp_path, monkeypatch, switches):
    """Set up as FABRIC says by somebody else."""
    monkeypatch.setenv("SWITCH_PASSWORD", PASSWORD)
    with serving(tmp_path, switches.values()) as site:
        with open_workspace(site.write(fabric=FABRIC).root, installed_stages(), Events()) as workspace:
            for name, switch in switches.items():
                carry_out(switch.running, workspace.desired["fabric"][name])
                switch.startup = switch.running.copy()
        yield site


def configs(switches):
    """Which are also the saved ones."""
    for switch in switches.values():
        assert (switch.running.top, switch.timer) == (switch.startup.top, None)
    return {
        name: Config(switch.running.text(), switched=switch.running.switched).top for name, switch in switches.items()
    }


def test_a_fabric_is_brought_up_watched_and_taken_back_to_the_factory(tmp_path, switches):
    factory = configs(switches)
    with serving(tmp_path, switches.values(), signed=False) as site:
        site.write(fabric=FABRIC + "tenants: {red: 'gpu[1-2]', blue: 'gpu[3-4]'}\n")
        site.run("trust", "--yes", "--limit", "spine[1-2],leaf[1-2]", code=0)
        assert site.run("plan", "--json", code=2).statuses() == dict.fromkeys(switches, "differs")
        assert not any(each.log for each in switches.values())

        site.run("apply", "--yes", code=0)
        assert "ip access-group LIFECYCLE-TENANT-blue in" in configs(switches)["leaf2"]["interface Ethernet1/1"]
        assert switches["leaf1"].next_hops("10.255.0.130") == ["10.144.0.0", "10.144.0.2"]
        site.run("plan", code=0)

        switches["leaf1"].bgp["neighbor 10.144.0.0"]["password 3 s3cret-bgp"] = {}
        switches["leaf1"].startup = switches["leaf1"].running.copy()
        del switches["leaf2"].startup.ports()["Ethernet1/1"]["mtu 9000"]
        drift = site.run("drift", "--json", code=2)
        assert [(target, path) for _, target, path, _ in drift.differences()] == [
            ("leaf1", ("config", "router bgp", "neighbor 10.144.0.0 password")),
            ("leaf2", ("config", "interface Ethernet1/1", "saved")),
        ]
        repair = site.run("apply", "--yes", "--overwrite-drift", code=0)
        assert "s3cret-bgp" not in str(configs(switches))
        undone = site.run("rollback", "--yes", code=0)
        assert "s3cret-bgp" in str(configs(switches)["leaf1"])

        stored = b"".join(path.read_bytes() for path in (tmp_path / ".lifecycle").rglob("*") if path.is_file())
        for secret in ("s3cret", PASSWORD):
            assert secret not in drift.text + repair.text + undone.text
            assert secret.encode() not in stored

        site.run("rollback", "1", "--yes", "--overwrite-drift", code=0)
        assert configs(switches) == factory


def test_spines_change_one_by_one_with_no_traffic_on_them(running_site, switches):
    leaves, seen = {"leaf1": "10.255.0.130", "leaf2": "10.255.0.129"}, []

    def watch(spine):
        def hook(command):
            if "timers bgp" in command:
                hops = [(switches[leaf], ip) for leaf, to in leaves.items() for ip in switches[leaf].next_hops(to)]
                seen.append((spine, [leaf.sessions()[ip][0].name for leaf, ip in hops]))

        switches[spine].before_command = hook

    watch("spine1")
    watch("spine2")
    before = configs(switches)
    running_site.write(fabric=FABRIC + "lines:\n  spine: |\n    router bgp\n      timers bgp 3 9\n")
    running_site.run("apply", "--yes", code=0)
    assert seen == [("spine1", ["spine2", "spine2"]), ("spine2", ["spine1", "spine1"])]
    assert configs(switches)["spine2"]["router bgp 65000"] == before["spine2"]["router bgp 65000"] | {
        "timers bgp 3 9": {}
    }
    assert switches["leaf1"].log == switches["leaf2"].log == []


def test_a_change_that_cuts_the_controller_off_is_taken_back_by_the_switch(running_site, switches):
    before = configs(switches)
    running_site.write(fabric=FABRIC + f"lines: {{leaf: ['{CUTS_OFF}']}}\n")
    running_site.run("apply", "--yes", "--limit", "leaf1", code=3)
    assert switches["leaf1"].log[-2:] == [CUTS_OFF, "(timer fired)"]
    assert configs(switches) == before


def test_no_change_depends_on_a_timer_that_was_not_seen_to_take_typed_lines_back(running_site, switches, monkeypatch):
    def prepare(name):
        switches[name].log.clear()
        with open_workspace(running_site.root, installed_stages(), Events()) as workspace:
            error = workspace.owner("fabric").prepare({name: {}})[name].error
        return error, "(timer fired)" in switches[name].log

    before = configs(switches)
    assert [prepare("leaf1"), prepare("leaf1"), prepare("leaf2")] == [(None, True), (None, False), (None, False)]
    switches["leaf2"].version, switches["leaf2"].undoes_only_the_replace = "10.5(1)", True
    monkeypatch.setattr(timer, "_ROLLBACK_SECONDS", -30)
    for _ in range(2):
        assert "did not take back a line that was typed while it ran" in prepare("leaf2")[0]
    assert configs(switches) == before


def test_the_plan_prints_the_timers_test_for_as_long_as_a_version_has_not_passed(running_site, switches):
    with open_workspace(running_site.root, installed_stages(), Events()) as workspace:
        owner = workspace.owner("fabric")

        def due():
            return [name for name, its in owner.commands({"leaf1": {}, "leaf2": {}}).items() if its.changed]

        assert due() == ["leaf1", "leaf2"]
        owner.prepare({"leaf1": {}})
        assert due() == []
        switches["leaf1"].version = "10.5(1)"
        assert due() == ["leaf1"]
        owner.prepare({"leaf1": {}})
        assert due() == []


@pytest.mark.soak
def test_a_change_that_would_cut_the_controller_off_for_good_is_never_sent(running_site, switches):
    before, switches["leaf1"].undoes_only_the_replace = configs(switches), True
    running_site.write(fabric=FABRIC + f"confirm_within: 1s\nlines: {{leaf: ['{CUTS_OFF}']}}\n")
    ran = running_site.run("apply", "--yes", "--limit", "leaf1")
    assert CUTS_OFF not in switches["leaf1"].log
    assert (ran.code, "so a change would have no way back" in " ".join(ran.text.split())) == (3, True)
    assert configs(switches) == before


def test_a_command_that_is_refused_halfway_takes_the_earlier_ones_back(running_site, switches):
    def refuse(command):
        if command == "interface Ethernet1/3":
            raise CliError("ERROR: the port is locked")

    before, switches["leaf1"].before_command = configs(switches), refuse
    failed = running_site.write(fabric=FABRIC + "mtu: 9216\n").run("apply", "--yes", "--limit", "leaf1", code=3)
    assert "the switch refused `interface Ethernet1/3`: ERROR: the port is locked" in failed.text
    assert "mtu 9216" in switches["leaf1"].log
    assert SAVE not in switches["leaf1"].log
    assert configs(switches) == before


def test_two_thresholds_of_a_running_fabric_change_and_go_back(running_site, switches):
    before = configs(switches)
    refused = running_site.write(fabric=THRESHOLDS.replace("LIFECYCLE-QUEUING", "TYPO")).run("apply", "--yes", code=1)
    assert "has no `policy-map type queuing TYPO`" in refused.text
    assert not any(each.log for each in switches.values())

    running_site.write(fabric=THRESHOLDS).run("apply", "--yes", "--limit", "spine1,leaf1", code=0)
    for switch in (switches["spine1"], switches["leaf1"]):
        # The first switch has had its timer tested.
        log = switch.log[switch.log.index("(timer fired)") + 2 :] if switch.name == "spine1" else switch.log
        typed = [line for line in log if "prefix-list" not in line and "bootflash:" not in line]
        assert typed == [
            *("policy-map type queuing LIFECYCLE-QUEUING", "class type queuing c-out-8q-q3"),
            "random-detect minimum-threshold 950 kbytes maximum-threshold 4000 kbytes drop-probability 7 weight 0 ecn",
            *("exit", "exit", "configure replace commit", SAVE),
        ]
    running_site.run("rollback", "--yes", code=0)
    assert configs(switches) == before


def test_thresholds_that_cause_pauses_are_never_saved(running_site, switches):
    def congest(_):
        if "950 kbytes" in spine.running.text():
            spine.pauses += 100_000

    before, spine = configs(switches), switches["spine1"]
    spine.before_command = congest
    running_site.write(fabric=THRESHOLDS, rollout="gates: [{name: pauses, check: fabric.pfc}]")
    failed = running_site.run("apply", "--yes", "--limit", "spine1", code=3)
    assert "PFC pauses/s" in failed.text
    assert SAVE not in spine.log
    assert configs(switches) == before


def test_somebody_elses_bgp_is_replaced_only_with_consent(running_site, switches):
    leaf = switches["leaf1"]
    leaf.bgp["vrf red"] = {"neighbor 198.51.100.1": {"remote-as 64999": {}}}
    leaf.startup = leaf.running.copy()
    refused = running_site.run("apply", "--yes", code=1)
    assert "leaf1: fabric config router bgp exists and was not put there by this site" in refused.text
    assert not any(each.log for each in switches.values())


@pytest.mark.parametrize("narrower", [THRESHOLDS, f"nodes: all\nnodes_per_leaf: 2\nmanage: []\n{QUICK}"])
@pytest.mark.soak
def test_a_part_that_is_taken_back_stays_as_it_is(tmp_path, switches, narrower):
    pair = ("--yes", "--limit", "spine1,leaf1")
    with serving(tmp_path, switches.values()) as site:
        site.write(fabric=FABRIC + "lines: {spine: ['ntp server 192.0.2.1']}\n")
        site.run("apply", "--yes", code=0)
        before = configs(switches)["spine1"]
        site.write(fabric=narrower).run("apply", *pair, code=0)
        after = configs(switches)["spine1"]
        changed = [header for header in before | after if before.get(header) != after.get(header)]
        assert changed == ["policy-map type queuing LIFECYCLE-QUEUING"] * (narrower == THRESHOLDS)
        switches["spine1"].bgp["timers bgp 3 9"] = {}
        assert "--replace-existing" in site.write(fabric=FABRIC).run("apply", *pair, code=1).text
