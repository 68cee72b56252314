"""What real and virtual EOS switches printed. The expected values were read off the files."""

import json
import os
import re
from pathlib import Path

import pytest

from lifecycle.stages.fabric.driver import Neighbour
from lifecycle.stages.fabric.eos import state
from lifecycle.stages.fabric.eos.config import read_config
from lifecycle.stages.fabric.eos.platform import PLATFORM
from lifecycle.stages.fabric.intent import Ecn
from tests.stages.fabric.eos.intents import KB, leaf, qos_alone
from tests.stages.fabric.eos.switches import Switch

CAPTURES = Path(os.environ.get("LIFECYCLE_DEVICE_DATA", "unset"), "switch", "eos")
pytestmark = pytest.mark.skipif(not CAPTURES.is_dir(), reason="LIFECYCLE_DEVICE_DATA names no folder of captures")
CONFIGS = ["veos-leaf2a-running.cfg", "veos-leaf2b-running.cfg", "veos-spine1-running.cfg", "avd-qos-pfc.cfg"]


def capture(name):
    text = (CAPTURES / name).read_text()
    return json.loads(text) if name.endswith(".json") else text


def answering(site, command, name):
    switch = Switch("leaf1", "")
    switch.answers[command] = capture(name)
    return switch, site.driven(switch)


def test_bgp_summaries(site):
    _, driven = answering(site, "show ip bgp summary vrf all", "show-bgp-summary.json")
    with driven as drive:
        assert drive(lambda driver: driver.bgp_states()) == {"10.0.0.1": "Established", "10.0.0.3": "Active"}
    peers = ("192.168.1.2 vrf RED", "192.168.2.2 vrf WHITE", "192.168.3.2 vrf BLUE", "192.168.3.3 vrf BLUE")
    assert state.bgp_states(capture("show_ip_bgp_summary_vrf.txt")) == dict.fromkeys(peers, "Established")


def test_lldp_as_json():
    found = state.neighbours(capture("show-lldp-detail.json"), 1454588300)
    assert set(found) == {f"Ethernet{each}" for each in range(1, 48) if each not in (11, 12, 23, 24, 35, 36)}
    assert found["Ethernet8"] == [Neighbour("78m3", "eth3", pytest.approx(71589.4, abs=0.1))]
    assert found["Ethernet3"] == [Neighbour("ord78", "eth2", pytest.approx(166629.2, abs=0.1))]
    assert [each[:2] for each in found.pop("Ethernet47")] == [("ms01.bru01", "597")]
    # Each server has eth2 on an odd port, and eth3 on the next.
    for odd in (each for each in range(1, 47, 2) if f"Ethernet{each}" in found):
        (first,), (second,) = found[f"Ethernet{odd}"], found[f"Ethernet{odd + 1}"]
        assert (first.device, first.port, second.port) == (second.device, "eth2", "eth3")


def test_lldp_as_text(site):
    switch, driven = answering(site, "show lldp neighbors", "show_lldp_neighbors.txt")
    switch.answers["show lldp neighbors detail"] = "text only"
    with driven as drive:
        assert drive(lambda driver: driver.neighbours()) == {
            "Ethernet1": [Neighbour("localhost", "Ethernet1")],
            "Ethernet2": [Neighbour("localhost", "Ethernet2")],
            "Ethernet3/1": [Neighbour("tg104.sjc.aristanetworks.com", "Ethernet3/2")],
            "Management1/1": [Neighbour("dc1-rack11-tor1.sjc", "1/1")],
        }


def test_interfaces_as_json():
    found = state.ports(capture("show-interfaces.json"), None)
    assert {
        name: (each.is_up, each.speed_gbps, each.mtu, each.errors, each.pauses) for name, each in found.items()
    } == {
        "Management1": (True, 1, 1500, 0, None),
        **{f"Ethernet{each}": (True, None, 9214, 0, None) for each in range(1, 5)},
        "Ethernet5": (True, 0.0025, 9214, 0, None),
    }


def test_interfaces_as_text(site):
    switch, driven = answering(site, "show interfaces status", "show_interfaces_status.txt")
    switch.answers["show interfaces"] = "text only"
    with driven as drive:
        assert {name: (each.is_up, each.speed_gbps) for name, each in drive(lambda driver: driver.ports()).items()} == {
            "Ethernet3/1/1": (True, 40),
            "Ethernet3/1/4": (False, None),
            **{f"Ethernet3/2/{each}": (False, 10) for each in (1, 2, 4, 5)},
        }


@pytest.mark.parametrize(
    ("name", "asn", "address"),
    [(CONFIGS[0], 65102, "172.31.255.5"), (CONFIGS[1], 65102, "172.31.255.9"), (CONFIGS[2], 65001, "172.31.255.0")],
)
def test_running_configs(name, asn, address):
    config = read_config(capture(name))
    assert sum(header.startswith("interface Ethernet") for header in config) == 12
    assert {"no switchport", f"ip address {address}/31", "mtu 1500", "no shutdown"} < config[
        "interface Ethernet1"
    ].keys()
    assert config["interface Ethernet9"].keys() == {"switchport", "mtu 1500", "no shutdown"}
    assert "maximum-paths 2 ecmp 2" in config[f"router bgp {asn}"]
    assert "neighbor IPv4-UNDERLAY-PEERS activate" in config[f"router bgp {asn}"]["address-family ipv4"]
    assert ("ip routing" in config, "no ip routing" in config) == (True, False)


def test_qos_config():
    config = read_config(capture("avd-qos-pfc.cfg"))
    classes = dict(re.findall(r"^qos map dscp (\d+) to traffic-class (\d)", "\n".join(config), re.MULTILINE))
    assert (len(classes), [classes[each] for each in ("0", "8", "24", "26", "46", "48")]) == (64, list("111456"))
    assert sum(header.startswith("qos profile ") for header in config) == 8
    assert config["qos profile uc_mc_queues_test"]["tx-queue 4"].keys() == {
        "bandwidth guaranteed percent 10",
        "random-detect ecn minimum-threshold 320 segments maximum-threshold 320 segments"
        " max-mark-probability 100 weight 10",
    }
    assert "priority-flow-control priority 0 no-drop" in config["qos profile test_with_pfc"]


@pytest.mark.parametrize("name", CONFIGS)
def test_only_owned_sections_change_and_then_nothing_is_left_to_do(site, name):
    ports = ["Ethernet1", "Ethernet3", "Ethernet6", "Ethernet4"]
    ours = re.compile(
        r"interface (Ethernet[1346]|Loopback0)$|router bgp |ip routing$|qos profile roce$|ip access-list red$"
        r"|qos map (dscp 26|traffic-class 6) |priority-flow-control (all off|pause watchdog (action|default timeout))"
    )
    switch, document = Switch("leaf1", capture(name)), PLATFORM.document(leaf(ports))
    before = switch.lines
    with site.driven(switch) as drive:
        taken = drive(lambda driver: driver.snapshot(document))
        assert not taken.refused
        assert "REDACTED" not in repr(drive(lambda driver: driver.observe(document, saved_too=True)))
        drive(lambda driver: (driver.load(document, 60), driver.confirm(document)))
        assert [line for line in before ^ switch.lines if not ours.match(line[0])] == []
        assert ("router bgp 65001", "neighbor 10.144.0.2 remote-as 65000") in switch.lines
        found = drive(lambda driver: driver.observe(document, saved_too=True))
        assert found.state == {address: each.fields for address, each in document.items()}
        drive(lambda driver: (driver.load(taken.resources, 60), driver.confirm(taken.resources)))
    assert switch.lines == before


@pytest.mark.parametrize(("profile", "word"), [("test", "tx-queue"), ("uc_mc_queues_test", "uc-tx-queue")])
def test_two_thresholds_in_an_existing_profile(site, profile, word):
    switch = Switch("leaf1", capture("avd-qos-pfc.cfg"), queue_word=word)
    intent = qos_alone("ecn.min", "ecn.max", profile=profile, priority=2, ecn=Ecn(200 * KB, 900 * KB, 7))
    before, document = switch.lines, PLATFORM.document(intent)
    with site.driven(switch) as drive:
        drive(lambda driver: (driver.load(document, 60), driver.confirm(document)))
    line = "random-detect ecn minimum-threshold {} kbytes maximum-threshold {} kbytes max-mark-probability 90"
    assert before - switch.lines == {(f"qos profile {profile}", f"{word} 2", line.format(320, 320))}
    assert switch.lines - before == {(f"qos profile {profile}", f"{word} 2", line.format(200, 900))}
