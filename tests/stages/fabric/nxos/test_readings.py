"""What a Nexus prints, read from captures of real ones and from small samples with the same quirks."""

import json
import os
import re
from pathlib import Path

import pytest

from lifecycle.errors import TargetError
from lifecycle.stages.fabric.driver import Neighbour, PortState
from lifecycle.stages.fabric.intent import Ecn
from lifecycle.stages.fabric.nxos import state
from lifecycle.stages.fabric.nxos.config import PortDefaults, read_config
from lifecycle.stages.fabric.nxos.dialect import NXOS
from lifecycle.stages.fabric.nxos.platform import PLATFORM
from lifecycle.stages.fabric.vendor_config import readings
from tests.stages.fabric.nxos.cli import Config
from tests.stages.fabric.nxos.intents import KB, carry_out, leaf, managed_parts, read, refused

CAPTURES = Path(os.environ.get("LIFECYCLE_DEVICE_DATA", "unset"), "switch", "nxos")
needs_captures = pytest.mark.skipif(not CAPTURES.is_dir(), reason="LIFECYCLE_DEVICE_DATA names no folder of captures")
UP = "Established"
AZURE = {
    "queuing": "QOS_EGRESS_PORT",
    "network_qos": "QOS_NETWORK",
    "classification": "AZS_SERVICES",
    "data_class": "RDMA",
}


def text(name):
    """Up to where a terminal capture goes on with the same in JSON."""
    return re.split(r"^\S+# .*\| json", (CAPTURES / name).read_bytes().decode(), flags=re.MULTILINE)[0]


def as_json(name):
    """The terminal has wrapped long lines."""
    return json.loads((CAPTURES / name).read_text().rpartition("| json-pretty")[2].replace("\n", ""))


@needs_captures
def test_captured_bgp_summaries():
    states = state.bgp_states(as_json("show-bgp-summary.json"))
    assert len(states) == (CAPTURES / "show-bgp-summary.json").read_text().count('"neighborid"') == 14
    assert {
        peer: each for peer, each in states.items() if " vrf " not in peer or "RED-PRE-PROD" in peer
    } == dict.fromkeys(("10.1.1.134", "10.1.1.135", "10.1.1.177 vrf RED-PRE-PROD", "10.1.1.179 vrf RED-PRE-PROD"), UP)
    assert state.bgp_states(as_json("n9k-10-show-bgp-all-summary.txt")) == {
        **dict.fromkeys(("192.168.100.1", "192.168.100.9", "192.168.100.18", "2001:db8::1", "2001:db8::2"), UP),
        "192.168.100.5": "Idle",
    }
    assert state.bgp_states(text("show_ip_bgp_summary2.txt")) == {
        **{f"10.0.0.{last}": UP for last in (66, 67, 74, 75, 82, 83, 90, 91)},
        "10.0.0.81": "Idle (Admin)",
    }


@needs_captures
def test_captured_neighbours():
    three = {
        "mgmt0": [Neighbour("PERIMETER.cisco.com", "Fa1/0/9")],
        **{port: [Neighbour("n9k2.ntc.com", port)] for port in ("Ethernet1/1", "Ethernet1/2")},
    }
    assert state.neighbours(text("show-lldp-short.txt")) == state.neighbours(text("show-lldp-detail.txt")) == three
    assert state.neighbours(as_json("n9kv-9.3-leaf-lldp.json")) == {
        "Ethernet1/1": [Neighbour("spine01", "Ethernet1/1")],
        "Ethernet1/2": [Neighbour("spine02", "Ethernet1/1")],
        **{port: [Neighbour("leaf02", port)] for port in ("Ethernet1/5", "Ethernet1/6")},
    }

    wrapped = state.neighbours(text("show_lldp_neighbors_multiline.txt"))
    assert sum(map(len, wrapped.values())) == len(wrapped) == 15
    assert wrapped["mgmt0"] == [Neighbour("dcx3.org.local", "Gi1/0/37")]
    assert wrapped["Ethernet1/1"] == [Neighbour("r2-services", "Eth1/1")]
    assert wrapped["Ethernet1/8"] == [Neighbour("fw2-clinical-partner", "ethernet1/10")]
    assert wrapped["Ethernet3/1"] == [Neighbour("cr-ebc.org.local", "Fo1/0/8")]

    detail = state.neighbours(text("n9k-10-show-lldp-neighbor-detail.txt"))
    assert list(detail) == [f"Ethernet1/{number}" for number in (*range(1, 33), 41, 42, 44, *range(47, 52))]
    assert detail["Ethernet1/1"] == [Neighbour("1111.2222.3301", "1111.2222.3301")]
    assert detail["Ethernet1/48"] == [Neighbour("CONTOSO-DC1-SPINE-02.contoso.com", "Ethernet1/12/3")]
    detail = state.neighbours(as_json("n9k-10-show-lldp-neighbor-detail.txt"))
    assert list(detail) == [f"Ethernet1/{number}" for number in (33, 34, 35, "36/1", "36/2", "36/4")]
    assert detail["Ethernet1/36/4"] == [Neighbour("rr1-n42-r07-9348bmc-13-1", "Ethernet1/51")]


@needs_captures
def test_captured_ports_counters_and_version():
    links = state.links(text("n9k-10-show-interface-status.txt"))
    assert len(links) == 67
    down = {"mgmt0", "Vlan1", *(f"Ethernet1/{number}" for number in (7, 25, 29, 30, 32, "36/3"))}
    assert {name for name, port in links.items() if not port.is_up} == down
    speeds = [links[name].speed_gbps for name in ("Ethernet1/1", "Ethernet1/7", "Ethernet1/36/4", "port-channel50")]
    assert speeds == [100, None, 10, 100]
    links = state.links(text("show_interface_status.txt"))
    assert len(links) == 73
    assert {name: port.speed_gbps for name, port in links.items() if port.is_up} == {
        "mgmt0": 0.1,
        "loopback10": None,
        "nve1": None,
    }

    # The 4303 discards on Po700 are no errors.
    counters = state.errors(text("n9k-10-show-interface-counter-errors.txt"))
    assert (len(counters), counters["port-channel700"], set(counters.values())) == (60, 0, {0})
    counters = state.errors(as_json("n9k-10-show-interface-counter-errors.txt"))
    assert (len(counters), counters["Ethernet1/36/4"], set(counters.values())) == (43, 0, {0})

    for answer in (text("n9k-10-show-version.txt"), as_json("n9k-10-show-version.txt")):
        assert (state.version(answer), state.serial(answer)) == ("10.6(1)", "FLM27210AP2")


@needs_captures
def test_captured_policies():
    shown = text("n9k-10-show-class-map.txt") + text("n9k-10-show-policy-map.txt")
    intent = managed_parts(AZURE, "ecn.min", "ecn.max", "ecn.probability", "bandwidth", "priority", "mtu")
    for config in (shown, text("n93180-roce-pfc.cfg")):
        tree = read_config(config, PortDefaults(is_switched=False, is_switched_shut=True))
        found = readings.observation(NXOS, PLATFORM.document(intent), tree).state
        assert {name: value for fields in found.values() for name, value in fields.items()} == {
            "RDMA qos-group": "3",
            "c-8q-nq3 pfc-cos": "3",
            "c-8q-nq3 mtu": "9216",
            "c-out-8q-q3 bandwidth": "50",
            "c-out-8q-q3 ecn min": "300 kbytes",
            "c-out-8q-q3 ecn max": "300 kbytes",
            "c-out-8q-q3 ecn probability": "100",
        }
        assert tree["class-map type qos match-all RDMA"] == {"match cos 3": {}}
    assert sum(line.startswith("class-map") for line in read_config(shown, PortDefaults(False, True))) == 42


@needs_captures
def test_two_thresholds_on_the_captured_roce_switch():
    config = Config(text("n93180-roce-pfc.cfg"))
    document = PLATFORM.document(managed_parts(AZURE, "ecn.min", "ecn.max", ecn=Ecn(150 * KB, 3000 * KB, 7)))
    assert refused(config, document) == []
    assert carry_out(config, document)[0] == [
        *("policy-map type queuing QOS_EGRESS_PORT", "class type queuing c-out-8q-q3"),
        "random-detect minimum-threshold 150 kbytes maximum-threshold 3000 kbytes drop-probability 100 weight 0 ecn",
        *("exit", "exit"),
    ]


@needs_captures
@pytest.mark.parametrize(
    ("name", "switched", "interfaces", "ports", "first_port"),
    [
        ("n93180-roce-pfc.cfg", False, 81, "1/1 1/17 1/41 1/47", {"switchport", "no shutdown", "mtu 9216"}),
        ("n9k-10-show-run-interface.txt", False, 86, "1/45 1/1 1/47 1/49", {"switchport", "shutdown", "mtu 9216"}),
        ("n9kv-9.3-leaf-running.cfg", True, 76, "1/7 1/3 1/1 1/5", {"switchport", "no shutdown", "mtu 1500"}),
        ("n9kv-evpn-running.cfg", True, 133, "1/2 1/1 1/3 1/128", {"no switchport", "no shutdown", "mtu 1500"}),
        ("napalm-running.cfg", True, 148, "2/8 2/1 2/2 4/48", {"no switchport", "shutdown", "mtu 1500"}),
    ],
)
def test_a_captured_config_changes_only_where_it_is_ours_and_comes_back(name, switched, interfaces, ports, first_port):
    ports = [f"Ethernet{number}" for number in ports.split()]
    config = Config(text(name), switched=switched)
    as_captured = read_config(text(name), PortDefaults(switched, not switched))
    assert as_captured == read(config)
    assert sum(line.startswith("interface ") for line in as_captured) == interfaces
    assert as_captured[f"interface {ports[0]}"].keys() >= first_port

    before, document = config.copy(), PLATFORM.document(leaf(ports))
    assert refused(config, document) == []
    _, way_back = carry_out(config, document)
    ours = rf"interface ({'|'.join(ports)}|loopback0)|router bgp \d+|system qos|feature (bgp|lldp)|ip access-list RED"
    ours += r"|(class|policy)-map .* LIFECYCLE-\S+|priority-flow-control watch-dog-interval on"
    changed = {line for line in before.top | config.top if before.top.get(line) != config.top.get(line)}
    assert {line for line in changed if not re.fullmatch(ours, line)} == set()
    assert changed > {f"interface {port}" for port in ports}
    assert "REDACTED" not in repr(way_back)

    carry_out(config, way_back)
    assert Config(config.text(), switched=switched).top == Config(before.text(), switched=switched).top


def test_a_peer_is_up_only_in_every_family_and_each_vrf_has_its_own():
    summary = """\
BGP summary information for VRF default, address family IPv4 Unicast
Neighbor        V    AS MsgRcvd MsgSent   TblVer  InQ OutQ Up/Down  State/PfxRcd
192.0.2.1       4 65001      10      10        5    0    0 00:01:02 Idle
192.0.2.3       4 4200000001
                             10      10        5    0    0     1d02h 0
BGP summary information for VRF default, address family IPv6 Unicast
192.0.2.1       4 65001      10      10        5    0    0 00:01:02 4
2001:db8:1234:5678::1
                4 65002       0       0        0    0    0 never    Shut (Admin)
BGP summary information for VRF blue, address family IPv4 Unicast
192.0.2.1       4 65001      10      10        5    0    0 00:01:02 4
"""
    assert state.bgp_states(summary) == {
        "192.0.2.1": "Idle",
        "192.0.2.3": UP,
        "2001:db8:1234:5678::1": "Shut (Admin)",
        "192.0.2.1 vrf blue": UP,
    }


def test_neighbours_with_long_names_no_name_and_a_mac_for_a_port():
    table = "a-name-that-is-too-long\n      Eth1/1  120   BR   Ethernet1/7  \nexactly-twenty-charsEth1/2  120    swp3\n"
    assert state.neighbours(table) == {
        "Ethernet1/1": [Neighbour("a-name-that-is-too-long", "Ethernet1/7")],
        "Ethernet1/2": [Neighbour("exactly-twenty-chars", "swp3")],
    }
    entry = "Chassis id: 0000.5e00.5301\nPort id: 0000.5e00.5302\nLocal Port id: Eth1/3\n"
    entry += "Port Description: {}\nSystem Name: {}\n"
    assert state.neighbours(entry.format("rail1", "gpu03") + entry.format("A NIC, 400G", "null")) == {
        "Ethernet1/3": [Neighbour("gpu03", "rail1"), Neighbour("0000.5e00.5301", "0000.5e00.5302")]
    }


def test_ports_and_counters_in_text():
    status = (
        "Port          Name               Status    Vlan      Duplex  Speed   Type\r\n"
        "Eth1/1        not connected 10G  notconnec routed    auto    auto    QSFP-100G-P\r\nCC\r\n"
        "Eth1/2/1      --                 connected 1         full    a-1000  --\r\n"
    )
    assert state.links(status) == {"Ethernet1/1": PortState(False), "Ethernet1/2/1": PortState(True, 1)}
    counters = (
        "Port  Align-Err FCS-Err Xmit-Err Rcv-Err UnderSize OutDiscards\nmgmt0 0 4 -- -- -- --\nEth1/1 0 5 2 7 0 900\n"
        "Port  InDiscards\nEth1/1 800\n"
    )
    assert state.errors(counters) == {"mgmt0": 4, "Ethernet1/1": 9}
    assert state.pauses("Ethernet1/1  Auto Off      0   0\nEthernet1/2  On   On  (8)   120    3\n") == {
        "Ethernet1/1": 0,
        "Ethernet1/2": 123,
    }


def test_only_paths_in_use_to_that_very_address_count():
    paths = [{"ipnexthop": "192.0.2.1", "ubest": "true"}, {"ipnexthop": "192.0.2.3", "ubest": "false"}]
    table = {"TABLE_prefix": {"ROW_prefix": {"ipprefix": "192.0.2.9/32", "TABLE_path": {"ROW_path": paths}}}}
    assert state.next_hops("192.0.2.9", table) == {"192.0.2.1"}
    assert state.next_hops("192.0.2.8", table) == set()


@pytest.mark.parametrize("reader", [state.version, state.links])
def test_an_answer_that_says_nothing_is_an_error(reader):
    with pytest.raises(TargetError):
        reader("Permission denied\n")
