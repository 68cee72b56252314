"""EOS offline: what is refused, what is rendered, and how its output is read."""

from dataclasses import replace

import pytest

from lifecycle.sdk.document import Disruption
from lifecycle.stages.fabric.driver import Neighbour
from lifecycle.stages.fabric.eos import state
from lifecycle.stages.fabric.eos.config import read_config
from lifecycle.stages.fabric.eos.dialect import EOS
from lifecycle.stages.fabric.eos.obstacles import obstacles
from lifecycle.stages.fabric.eos.owned import owned_parts
from lifecycle.stages.fabric.eos.platform import PLATFORM
from lifecycle.stages.fabric.intent import Acl, Buffers, End, Link
from lifecycle.stages.fabric.vendor_config.readings import differing
from lifecycle.stages.fabric.vendor_config.resources import document_of
from tests.stages.fabric.eos.cli import Terminal, boot, printed
from tests.stages.fabric.eos.intents import leaf, qos_alone, roce
from tests.stages.fabric.eos.switches import factory

SCATTERED = [f"10.128.{each}.0/31" for each in range(101)]


@pytest.mark.parametrize(
    ("intent", "why"),
    [
        (leaf(mtu=9216), "an MTU of 9214 at most"),
        (leaf(lossless=roce(priority=1)), "all unmarked traffic in class 1"),
        (leaf(lossless=roce(priority=7)), "keeps class 7"),
        (leaf(lossless=roce(cnp_queue=2)), "the CNP queue (2) has to be above the data's (3)"),
        (qos_alone("dscp", dscp=24), "`dscp` needs `priority` stated too"),
        (qos_alone("cnp_dscp", "priority"), "`cnp_dscp` needs `cnp_queue` stated too"),
        (leaf(lossless=roce(watchdog_ms=105)), "steps of 10ms"),
        (leaf(lossless=roce(watchdog_ms=61_000)), "10ms to 60s"),
        (leaf(lossless=roce(buffers=Buffers(3, 2, 1))), "takes no `buffers`"),
        (leaf(["Management1", "Ethernet2", "Ethernet3", "Ethernet4"]), "'Management1' is not a front port"),
        (leaf(links=[Link(End("leaf1", "Ethernet1", "10.0.0.0"), End("a", "b\nend", "10.0.0.1"), 0)]), "description"),
        (leaf(links=leaf().links[2:3] * 65), "64 uplinks at most"),
        (leaf(acls=[Acl("a b", [], [], [], [])]), "cannot be the name of an ACL"),
        (leaf(acls=[Acl("red", SCATTERED, SCATTERED, [], [])]), "over 10,000 rules"),
        (leaf(lines=["management api http-commands", "   shutdown"]), "AAA, management, SNMP and banners stay"),
        (leaf(lines=["interface Ma1", "   shutdown"]), "AAA, management, SNMP and banners stay"),
        (leaf(lines=["system control-plane", "   ip access-group X in"]), "AAA, management, SNMP and banners stay"),
        (leaf(lines=["no sys control"]), "AAA, management, SNMP and banners stay"),
        (leaf(lines=["policy-map type copp copp-system-policy"]), "AAA, management, SNMP and banners stay"),
        (leaf(lines=["interface Ethernet1", "   write"]), "not one line of config"),
        (leaf(lines=["erase startup-config"]), "not one line of config"),
        (leaf(lines=["interface et1", "   mtu 1500"]), "fabric.yaml sets that already"),
        (leaf(lines=["qos map dscp 25 26 to traffic-class 1"]), "fabric.yaml sets that already"),
    ],
)
def test_refusals(intent, why):
    (refusal,) = PLATFORM.refusals(intent)
    assert why in refusal


def test_what_is_rendered_can_be_typed_and_then_nothing_differs():
    own = [
        "qos map dscp 24 25 to traffic-class 1",
        "router bgp",
        "   timers bgp 3 9",
        "interface Et1",
        "   speed 400g-8",
    ]
    intent, config = leaf(lines=own), boot(factory("leaf1"))
    assert PLATFORM.refusals(intent) == []
    document, terminal = PLATFORM.document(intent), Terminal(config, "tx-queue")
    assert len(differing(EOS, document, read_config(printed(config)))) == 19
    for line in PLATFORM.render(intent).splitlines():
        if line != "!":
            terminal.type(line.strip())
    assert differing(EOS, document, read_config(printed(config))) == []
    assert config.at("interface Ethernet1").value("speed") == "400g-8"


@pytest.mark.parametrize("own", [[], ["interface Ethernet1", "   load-interval 5"]])
def test_the_quick_way_to_a_document_gives_what_parsing_does(own):
    assert PLATFORM.document(leaf(lines=own)) == document_of(EOS, owned_parts(leaf(lines=own))[0])


def test_only_ports_and_routing_drain():
    document = PLATFORM.document(leaf())
    assert {kind for (kind, _), each in document.items() if each.disruption} == {"ports", "config"}
    assert document["ports", "Ethernet1"].drains_nodes == ("gpu01",)
    assert document["ports", "Ethernet3"].drains_nodes == ("gpu01", "gpu02")
    assert document["ports", "Ethernet3"].disruption_of(["description"]) is Disruption.HARMLESS
    assert not any(each.disruption for each in PLATFORM.document(qos_alone("ecn.min", "dscp", "watchdog")).values())


def test_defaults_are_filled_in_however_a_release_prints_them():
    terse = "interface Ethernet1\nqos profile p\n   tx-queue 3\n      no priority\nrouter bgp 1\n   maximum-paths 64\n"
    wordy = (
        "interface Ethernet1\r\n   mtu 1500\r\n   switchport\r\nqos map dscp 24-26,30 to traffic-class 3\r\n"
        "qos profile p\r\n   !! why\r\n"
        "   priority-flow-control priority 1 drop\r\n   uc-tx-queue 3\r\n      no priority\r\n"
        "   uc-tx-queue 6\r\n      priority strict\r\nrouter bgp 1\r\n   maximum-paths 64 ecmp 64\r\n"
    )
    assert read_config(terse) == read_config(wordy)
    assert read_config("router bgp 1.2\n neighbor 10.0.0.1 remote-as 2.0\n") == read_config(
        "router bgp 65538\n neighbor 10.0.0.1 remote-as 131072\n"
    )
    assert "mtu 9214" in read_config(f"interface defaults\n   mtu 9214\n{terse}")["interface Ethernet1"]


def test_tables_of_releases_without_json():
    summary = (
        "BGP summary information for VRF default\n"
        "  Description  Neighbor    V  AS     MsgRcvd  MsgSent  InQ OutQ  Up/Down State  PfxRcd PfxAcc\n"
        "  spine 1      10.144.0.0  4  65000       10       12    0    0 00:05:00 Estab  3      3\n"
        "               10.144.0.2  4  65000        0        0    0    0    2d01h Idle(NoIf)\n"
    )
    assert state.bgp_states(summary) == {"10.144.0.0": "Established", "10.144.0.2": "Idle(NoIf)"}
    status = (
        "Port   Name           Status     Vlan   Duplex Speed Type\n"
        "Et1/1  connected 10G  notconnect routed full   400G  400GBASE-DR4\n"
    )
    port = state.ports(status, None)["Ethernet1/1"]
    assert (port.is_up, port.speed_gbps, port.errors) == (False, 400, None)


def test_a_port_that_lldp_names_by_its_mac_address():
    info = {"interfaceIdType": "macAddress", "interfaceId": "0200.0000.0001", "interfaceDescription": "rail1"}
    detail = {
        "lldpNeighbors": {"Ethernet1": {"lldpNeighborInfo": [{"systemName": "gpu01", "neighborInterfaceInfo": info}]}}
    }
    assert state.neighbours(detail, 0) == {"Ethernet1": [Neighbour("gpu01", "rail1")]}


def test_a_default_route_is_no_path():
    table = {"vrfs": {"default": {"routes": {"0.0.0.0/0": {"vias": [{"interface": "Management1"}]}}}}}
    assert state.ports_towards("10.255.0.66", table) == set()


LOSSLESS = """\
interface Ethernet1
   service-profile LOSSLESS
qos profile LOSSLESS
   priority-flow-control on
   priority-flow-control priority 3 no-drop
   tx-queue 1
      bandwidth percent 40
   tx-queue 3
      bandwidth percent 40
      random-detect ecn minimum-threshold 100 kbytes maximum-threshold 320 kbytes
   mc-tx-queue 1
      bandwidth percent 90
"""


def refused_in_plan(config, intent):
    assert PLATFORM.refusals(intent) == []
    return list(obstacles(read_config(config), PLATFORM.document(intent)).values())


@pytest.mark.parametrize(
    ("intent", "old", "new", "why"),
    [
        (qos_alone("ecn.min"), "320 kbytes", "149 kbytes", "ECN from 150 kbytes to 149 kbytes"),
        (qos_alone("ecn.max"), "100 kbytes", "3001 kbytes", "ECN from 3001 kbytes to 3000 kbytes"),
        (qos_alone("ecn.min"), "kbytes", "segments", "ECN from 150 kbytes to 320 segments"),
        (qos_alone("bandwidth", bandwidth=60), "percent 40", "percent 41", "would share 101%"),
        (qos_alone("ecn.min"), "service-profile LOSSLESS", "service-profile other", "nothing on the switch uses"),
        (qos_alone("ecn.min"), "priority 3 no-drop", "priority 0 no-drop", "pauses priority 0, and not 3"),
        (qos_alone("dscp", "priority"), "   priority-flow-control on\n", "", "PFC is off"),
        (qos_alone("priority"), "interface", "priority-flow-control all off\ninterface", "PFC is off"),
        (qos_alone("cnp_queue"), "interface", "qos map traffic-class 6 to tx-queue 2\ninterface", "class 6 to"),
    ],
)
def test_a_qos_value_that_would_be_wrong_or_in_vain_is_refused(intent, old, new, why):
    assert refused_in_plan(LOSSLESS, intent) == []
    (refusal,) = refused_in_plan(LOSSLESS.replace(old, new), intent)
    assert why in refusal


@pytest.mark.parametrize(
    ("stated", "maps"),
    [
        (["priority", "cnp_queue"], []),
        (["dscp", "priority"], ["qos map dscp 26 to traffic-class 4"]),
        (["cnp_dscp", "cnp_queue"], ["qos map dscp 48 to traffic-class 5"]),
    ],
)
def test_a_map_is_written_only_with_both_its_ends_stated(stated, maps):
    lines = PLATFORM.render(qos_alone(*stated, priority=4, cnp_queue=5)).splitlines()
    assert [line for line in lines if line.startswith("qos map")] == maps


IN_A_VRF = """\
ip route vrf MGMT 0.0.0.0/0 192.0.2.1
ip access-list GUARD
   10 permit ip any any
system control-plane
   ip access-group GUARD vrf MGMT in
"""
IN_NO_VRF = "interface Management1\n   ip address 192.0.2.20/24\nip route 0.0.0.0/0 192.0.2.1\n"


@pytest.mark.parametrize(
    ("lines", "in_a_vrf", "in_no_vrf"),
    [
        (["no vrf instance MGMT"], "the VRF of the Management", None),
        (["no VRF inst MGMT"], "the VRF of the Management", None),
        (["no ip route vrf MGMT 0.0.0.0/0 192.0.2.1"], "the VRF of the Management", None),
        (["ip route vrf MGMT 198.51.100.0/24 Null0"], "the VRF of the Management", None),
        (["interface Vlan5", "   vrf MGMT"], "the VRF of the Management", None),
        (["ip access-list GUARD", "   5 deny ip any any"], "guards the switch itself", None),
        (["no ip route 0.0.0.0/0 192.0.2.1"], None, "a route of the Management"),
        (["no ip route 0.0.0.0 0.0.0.0"], None, "a route of the Management"),
        (["ip route 0.0.0.0/0 10.144.0.0"], None, "a route of the Management"),
        (["ip route 192.0.2.7/32 Null0"], None, "a route of the Management"),
        (["ip route 198.51.100.0/24 Ma1"], "a route of the Management", "a route of the Management"),
        (["ip route 10.0.0.0/8 10.144.0.0", "ip route vrf red 0.0.0.0/0 192.0.2.1", "vrf instance MGMT2"], None, None),
        (["ntp server vrf MGMT 192.0.2.5", "logging vrf MGMT host 192.0.2.5", "ip routing"], None, None),
    ],
)
def test_what_management_depends_on_is_refused(lines, in_a_vrf, in_no_vrf):
    for config, why in ((factory("leaf1", IN_A_VRF), in_a_vrf), (IN_NO_VRF, in_no_vrf)):
        refusals = refused_in_plan(config, replace(qos_alone(), lines=lines))
        assert len(refusals) == bool(why)
        assert all(why in each for each in refusals)


@pytest.mark.parametrize(
    ("lines", "good", "bad"),
    [
        ("interface Ethernet6\n   ip address {}", "10.1.1.30/24", ["10.1.1.300/24", "10.1.1.3/33", "10.1.1.3/x"]),
        ("interface Vlan6\n   ipv6 address {}", "2001:db8::1/64", ["2001:db8::g/64", "2001:db8:1/64"]),
        ("ip route {} Ethernet6.1", "10.1.1.0/24", ["10.1.1/24", "10.1.1.1.0/24"]),
        ("router bgp\n   neighbor {} remote-as 1.2", "fe80::1%Et1/1", ["10.1.1.1000", "2001::db8::1"]),
        ("interface Ethernet6\n   {}", "description was 10.1.1.300", []),
    ],
)
def test_a_malformed_address_is_refused_offline(lines, good, bad):
    assert PLATFORM.refusals(leaf(lines=[lines.format(good)])) == []
    for address in bad:
        (refusal,) = PLATFORM.refusals(leaf(lines=[lines.format(address)]))
        assert f"{address} is not an IPv" in refusal
