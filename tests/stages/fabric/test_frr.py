import json
import os
from dataclasses import replace
from pathlib import Path

import pytest

from lifecycle.node.frr import actions as agent
from lifecycle.node.frr.acl import acl_fields
from lifecycle.node.frr.actions import edited
from lifecycle.node.frr.config import all_lines, masked, parse_config, with_sections
from lifecycle.node.frr.removals import removal_commands, removals
from lifecycle.sdk.document import Disruption
from lifecycle.stages.fabric.driver import PortState
from lifecycle.stages.fabric.frr.answers import bgp_states_in, neighbours_in, port_state
from lifecycle.stages.fabric.frr.platform import PLATFORM
from lifecycle.stages.fabric.frr.readings import as_change, listing_of, observation_of, snapshot_of
from lifecycle.stages.fabric.intent import Acl, Ecn, End, Link, Lossless, Routing, SwitchIntent

CAPTURES = Path(os.environ.get("LIFECYCLE_DEVICE_DATA", "unset"), "switch")
needs_captures = pytest.mark.skipif(not CAPTURES.is_dir(), reason="LIFECYCLE_DEVICE_DATA names no folder of captures")

LEAF = SwitchIntent(
    "leaf1",
    "leaf",
    [
        Link(End("leaf1", "swp1", "10.128.0.0"), End("gpu1", "rail0", "10.128.0.1"), 0),
        Link(End("leaf1", "swp2"), End("spine1", "swp1")),
        Link(End("leaf1", "swp3", "10.254.0.1"), End("spine2", "Ethernet1/1", "10.254.0.0")),
    ],
    9000,
    Routing(65001, "10.255.0.129", {}),
    behind=("gpu1",),
)
ONLY_LINES = replace(LEAF, mtu=None, routing=None)
RED = Acl("red", ["10.128.0.1/32"], ["10.128.0.0/31", "10.128.0.2/31"], ["10.128.0.0/12"], ["swp1"])
THEIRS = """frr defaults datacenter
vrf a
 vni 1
exit-vrf
vrf b
 vni 2
exit-vrf
interface eth0
 description theirs
exit
router bgp 64999
 neighbor 192.0.2.1 password hunter2
 address-family ipv4 unicast
  network 192.0.2.0/24
 exit-address-family
exit
"""


def reading(running, saved=None, **more):
    sections = {"running": parse_config(running), "saved": parse_config(saved or running)}
    facts = {"in_kernel": {}, "default_routes": [], "bgpd": True, "nft": True, "unknown_lines": []}
    return sections | facts | {"acls": {}, "saved_acls": {}, "ports": {}, "sysctl": {}, "at_boot": {}} | more


def loaded(config, document):
    return edited(config, json.loads(json.dumps(as_change(document))), parse_config(config))


def lines_in(config):
    return set(all_lines(parse_config(config)).values())


def is_in_sync(document, config):
    state = observation_of(document, reading(config), saved_too=True).state
    return state == {address: each.fields for address, each in document.items()}


def test_a_link_to_another_platform_is_numbered_and_not_announced():
    document = PLATFORM.document(LEAF)
    assert "ip address 10.254.0.1/31" in document["config", "interface swp3"].fields
    assert [name for name in document["config", "router bgp"].fields if "peer-group " in name or "network" in name] == [
        "neighbor swp2 interface peer-group fabric",
        "neighbor 10.254.0.0 peer-group fabric",
        "ipv4 unicast: network 10.255.0.129/32",
        "ipv4 unicast: network 10.128.0.0/31",
    ]


def test_only_the_parts_that_are_handed_over_are_owned():
    assert [key for _, key in PLATFORM.document(replace(LEAF, mtu=None)) if "swp" in key] == []
    assert [key for _, key in PLATFORM.document(replace(LEAF, routing=None)) if "swp" not in key] == []
    assert list(PLATFORM.document(replace(ONLY_LINES, acls=[RED]))) == [("acls", "red")]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"lossless": Lossless(26, 3, 48, None, Ecn(1, 2, 7), 50, None, None, 9000, ())}, "FRR has no PFC"),
        ({"lines": ["router bgp", "  do  write"]}, "is a command"),
        ({"lines": ["bgp graceful-shutdown"]}, "never saved"),
        ({"lines": ["ip prefix-list A permit 10.0.0.0/8"]}, "`seq`"),
        ({"lines": ["router bgp 65000", " timers bgp 1 3"]}, "another AS"),
        ({"links": [Link(End("leaf1", "swp1; reboot"), End("spine1", "swp1"))]}, "name of a port"),
        ({"links": [Link(End("leaf1", "swp1"), End("spine1", "a\nexit"))]}, "description"),
        ({"acls": [RED._replace(name="a b")]}, "table"),
    ],
)
def test_what_frr_cannot_carry_out_is_refused(change, cause):
    assert PLATFORM.refusals(LEAF) == []
    (refusal,) = PLATFORM.refusals(replace(LEAF, **change))
    assert cause in refusal


def test_own_lines_join_our_sections_as_frr_prints_them():
    lines = ["router bgp", "    maximum-paths   8", "    network 192.0.2.0 mask 255.255.255.0", "    timers bgp 1 3"]
    lines += ["! a comment", "interface swp1", "  description mine"]
    plain, document = PLATFORM.document(LEAF), PLATFORM.document(replace(LEAF, lines=lines))
    assert document.keys() == plain.keys()
    assert document["config", "router bgp"].fields.keys() - plain["config", "router bgp"].fields.keys() == {
        "timers bgp 1 3",
        "ipv4 unicast: maximum-paths 8",
        "ipv4 unicast: network 192.0.2.0/24",
    }
    assert document["config", "interface swp1"].payload["lines"].count(" description mine") == 1
    assert document["config", "interface swp1"].fields["description"] == "mine"


def test_own_lines_in_sections_that_are_not_ours_come_and_go_alone():
    lines = ["router bgp", " maximum-paths 8", " neighbor 192.0.2.1 password new", "interface eth0", " shutdown"]
    lines += ["route-map X permit 10", " set metric 5", "interface eth1", " description x", "log syslog"]
    document = PLATFORM.document(replace(ONLY_LINES, lines=lines))
    assert document["lines", "log syslog"].disruption_of([None]) is Disruption.HARMLESS
    assert document["lines", "interface eth0 > shutdown"].disruption_of([None]) is Disruption.DRAIN
    changed = loaded(THEIRS, document)
    assert (is_in_sync(document, THEIRS), is_in_sync(document, changed)) == (False, True)
    assert lines_in(THEIRS) - lines_in(changed) == {("router bgp 64999", "neighbor 192.0.2.1 password hunter2")}
    assert ("router bgp 64999", "address-family ipv4 unicast", "maximum-paths 8") in lines_in(changed)
    assert lines_in(loaded(changed, snapshot_of(document, reading(THEIRS)).resources)) == lines_in(THEIRS)


@pytest.mark.parametrize("intent", [LEAF, ONLY_LINES])
def test_a_changed_password_differs_and_is_in_no_key_or_field(intent):
    old, new = (
        PLATFORM.document(replace(intent, lines=["router bgp", f" neighbor fabric password {word}"]))
        for word in ("hunter2", "hunter3")
    )
    (address,) = (address for address, each in new.items() if each.fields != old[address].fields)
    assert "hunter" not in str((address, new[address].fields))
    assert {name for name, value in new[address].fields.items() if value != old[address].fields[name]} == set(
        new[address].hidden
    )


@pytest.mark.parametrize(
    "start",
    [
        "ip rip authentication string",
        "ip nhrp authentication",
        "ipv6 ospf6 authentication key-id 1 hash-algo hmac-sha-256 key",
        "tcp-md5-auth",
    ],
)
def test_the_secrets_of_other_daemons_are_masked(start):
    assert masked(f"{start} hunter2") == f"{start} (hidden)"


@pytest.mark.parametrize(
    ("config", "in_kernel", "is_in_service"),
    [
        (
            "interface mgmt0\n description oob\nip route 0.0.0.0/0 192.0.2.1",
            {"mgmt0": ["192.0.2.9"], "swp1": []},
            False,
        ),
        ("", {"enp1s0": ["192.0.2.9"]}, False),
        ("router ospf\n network 10.0.0.0/8 area 0", {}, True),
        ("router bgp 65001 vrf red", {}, True),
        ("interface swp1\n ip address 10.0.0.0/31", {}, True),
        ("", {"swp1": ["bridge"]}, True),
    ],
)
def test_a_switch_that_routes_or_has_a_port_set_up_is_not_blank(config, in_kernel, is_in_service):
    found = reading(config, in_kernel=in_kernel, default_routes=[{"dev": "enp1s0"}])
    assert observation_of({}, found, saved_too=True).in_service is is_in_service


def test_the_listing_differs_only_by_what_is_neither_ours_nor_a_diversion():
    document = PLATFORM.document(replace(LEAF, lines=["interface eth1", " description x", "route-map X permit 10"]))
    before = set(listing_of(document, f"no ip forwarding\n{THEIRS}"))
    after = loaded(THEIRS, document) + "bgp graceful-shutdown\ninterface swp9\n"
    assert set(listing_of(document, after)) == before
    assert set(listing_of(document, f"{after}password hunter3\n")) ^ before == {
        ("password (hidden)", "password hunter3")
    }


def test_a_line_that_has_to_go_is_read_with_those_under_it():
    document = PLATFORM.document(replace(ONLY_LINES, lines=["route-map X permit 10"]))
    way_back = snapshot_of(document, reading(THEIRS)).resources
    edited_since = reading(f"{THEIRS}route-map X permit 10\n set metric 5\n")
    (fields,) = observation_of(way_back, edited_since, saved_too=True).state.values()
    assert fields == {"present": True, "set metric 5": True}
    overwritten = snapshot_of(way_back, edited_since).resources
    assert ("route-map X permit 10", "set metric 5") in lines_in(loaded(THEIRS, overwritten))
    assert is_in_sync(overwritten, loaded(THEIRS, overwritten))


@pytest.mark.parametrize(
    ("going", "commands"),
    [
        ("password hunter2", ["no password"]),
        ("line vty\n no login", ["line vty", " login", " exit"]),
        ("line vty\n exec-timeout 5 0", ["line vty", " exec-timeout 10 0", " exit"]),
        ("interface swp9\n description why? so", ["interface swp9", " no description", " exit"]),
        ("bgp as-path access-list A seq 5 permit 1?", ["no bgp as-path access-list A seq 5 permit 1?"]),
        ("bfd\n profile P\n  detect-multiplier 5", ["no bfd"]),
        ("key chain K\n key 1\n  key-string why?", ["no key chain K"]),
        ("enable password hunter2\ninterface swp9\n description a?b", []),
    ],
)
def test_what_frr_reload_would_leave_behind_is_removed_first(going, commands):
    running = f"{THEIRS}{going}\n"
    assert removal_commands(removals(running, THEIRS)) == commands
    assert removals(running, running) == {}


def test_a_line_that_frr_cannot_take_back_is_marked_in_the_plan_or_refused():
    document = PLATFORM.document(replace(ONLY_LINES, lines=["agentx", "password hunter2"]))
    adding = snapshot_of(document, reading(THEIRS))
    assert (list(adding.irreversible), adding.refused) == ([("lines", "agentx")], {})
    assert snapshot_of(document, reading(loaded(THEIRS, document))).irreversible == {}
    assert list(snapshot_of(adding.resources, reading(loaded(THEIRS, document))).refused) == [("lines", "agentx")]
    port = ("config", "interface swp1")
    ours = PLATFORM.document(replace(LEAF, lines=["interface swp1", " multicast"]))
    assert (
        "`multicast` can only be removed by editing frr.conf"
        in snapshot_of({port: ours[port]}, reading(THEIRS)).refused[port]
    )


def test_forwarding_is_not_saved_while_frr_would_turn_it_off_at_its_start():
    address = ("sysctl", "net.ipv4.ip_forward")
    document = {address: PLATFORM.document(LEAF)[address]}
    kernel = {"sysctl": {address[1]: {"value": "1"}}, "at_boot": agent.kernel_commands(as_change(document))}
    sound, turned_off = (reading(THEIRS, saved, **kernel) for saved in (THEIRS, f"no ip forwarding\n{THEIRS}"))
    assert "saved" not in observation_of(document, sound, saved_too=True).state[address]
    assert "saved" in observation_of(document, turned_off, saved_too=True).state[address]
    way_back = snapshot_of(document, turned_off).resources
    assert observation_of(way_back, sound, saved_too=True).state == {address: {"value": "1"}}
    assert [as_change(each)["only_saved"] for each in (document, way_back)] == [
        {"no ip forwarding": None},
        {"no ip forwarding": ["no ip forwarding"]},
    ]


@pytest.mark.parametrize("before", ["", "interface swp1\nexit\n"])
@pytest.mark.parametrize("after", ["", "interface swp1\nexit\n"])
def test_the_header_of_a_port_with_nothing_set_makes_no_difference(before, after):
    port = ("config", "interface swp1")
    way_back = snapshot_of({port: PLATFORM.document(LEAF)[port]}, reading(THEIRS + before)).resources
    assert is_in_sync(way_back, THEIRS + after)
    assert is_in_sync({port: replace(way_back[port], fields={})}, THEIRS + after)


def test_the_end_of_a_vrf_is_no_section():
    assert "exit-vrf" not in parse_config(THEIRS)


def test_what_is_not_ours_in_a_saved_file_stays_as_it_is_written():
    above, below = "# by hand\n\nvrf a\n\tvni 1\nexit-vrf\n", "! why\nline vty\n  exec-timeout 0 0\n"
    text = f"{above}interface swp1\n\tdescription old\nexit\n!\n{below}interface swp1\n shutdown\nend\n"
    changed = with_sections(text, {"interface swp1": ["interface swp1", " description new"], "log syslog": None})
    assert changed == f"{above}interface swp1\n description new\nexit\n!\n{below}"
    assert with_sections(changed, {"interface swp1": None}) == above + below


def test_the_way_back_is_written_without_what_vtysh_prints_around_it(tmp_path, monkeypatch):
    monkeypatch.setattr(agent, "SAVED_CONFIG", tmp_path / "frr.conf")
    (tmp_path / "vtysh.conf").touch()
    argv = agent.reload_command(tmp_path / "good", f"Building configuration...\nCurrent configuration:\n{THEIRS}end\n")
    assert Path(argv[-1]).read_text() == THEIRS


def test_a_saved_file_without_indentation_is_refused():
    flat = "\n".join(map(str.strip, THEIRS.splitlines()))
    bgp = {("config", "router bgp"): PLATFORM.document(LEAF)["config", "router bgp"]}
    refused = snapshot_of(bgp, reading(THEIRS, flat)).refused
    assert "`description theirs` is not indented" in refused["config", "router bgp"]


def test_an_acl_reads_the_same_as_nft_lists_it_and_differs_when_it_is_switched_off():
    listed = """table ip lifecycle_red {
\tset ports {\n\t\ttype ifname\n\t\telements = { "swp1" }\n\t}
\tset sources {\n\t\ttype ipv4_addr\n\t\tflags interval\n\t\telements = { 10.128.0.1 }\n\t}
\tset permit {\n\t\ttype ipv4_addr\n\t\tflags interval\n\t\telements = { 10.128.0.0/30 }\n\t}
\tset deny {\n\t\ttype ipv4_addr\n\t\tflags interval\n\t\telements = { 10.128.0.0/12 }\n\t}

\tchain from_nodes {
\t\ttype filter hook prerouting priority filter; policy accept;
\t\tiifname @ports ip saddr @sources ip daddr @permit accept
\t\tiifname @ports ip daddr @deny drop
\t}
}
"""
    document = PLATFORM.document(replace(ONLY_LINES, acls=[RED]))
    wanted = document["acls", "red"].fields
    assert acl_fields(listed) == wanted != acl_fields(listed.replace("{\n", "{\n\tflags dormant\n", 1))
    unsaved = observation_of(document, reading("", acls={"red": listed}), saved_too=True)
    assert unsaved.state["acls", "red"].keys() - wanted.keys() == {"saved"}
    assert "nftables" in snapshot_of(document, reading("", nft=False)).refused["acls", "red"]


def test_the_rendering_has_every_part():
    intent = replace(LEAF, acls=[RED], lines=["ip route 192.0.2.0/24 blackhole"])
    text = PLATFORM.render(intent)
    in_frr = {address: each for address, each in PLATFORM.document(intent).items() if address[0] in ("config", "lines")}
    assert is_in_sync(in_frr, text)
    for part in ("ip link set dev swp3 mtu 9000 up", "/proc/sys/net/ipv4/ip_forward", "ip daddr @deny drop"):
        assert part in text


def test_a_port_without_carrier_is_down_and_has_no_speed():
    link = {
        "flags": ["NO-CARRIER", "UP"],
        "mtu": 9000,
        "speed": -1,
        "stats64": {"rx": {"errors": 2}, "tx": {"errors": 1}},
    }
    assert port_state(link) == PortState(False, None, 9000, 3)
    assert port_state(link | {"flags": ["UP", "LOWER_UP"], "speed": 400_000}) == PortState(True, 400, 9000, 3)


@needs_captures
def test_captured_sessions_and_neighbours_are_read():
    summary = list(bgp_states_in((CAPTURES / "frr/sonic-bgp-summary.json").read_text()).values())
    assert (summary.count("Established"), summary.count("Active"), len(summary)) == (8, 16, 24)
    details = bgp_states_in((CAPTURES / "frr/cumulus-bgp-neighbors.json").read_text())
    assert details == {"swp1": "Established", "swp2": "Established"}
    neighbours = neighbours_in((CAPTURES / "cumulus/lldp.json").read_text())
    assert neighbours == {
        "swp1": [("spine01", "swp1", 533)],
        "swp2": [("spine02", "swp1", 533)],
        "swp3": [("leaf02", "swp3", 533)],
        "swp4": [("leaf02", "swp4", 533)],
    }


@needs_captures
def test_on_a_captured_config_only_our_sections_change_and_a_second_plan_is_empty():
    captured = (CAPTURES / "frr/cumulus-4.2-leaf-frr.conf").read_text()
    document = {address: each for address, each in PLATFORM.document(LEAF).items() if address[0] == "config"}
    changed = loaded(captured, document)
    before, after = parse_config(captured), parse_config(changed)
    assert {key for key in before | after if before.get(key) != after.get(key)} == {key for _, key in document}
    assert is_in_sync(document, changed)
    assert parse_config(loaded(changed, snapshot_of(document, reading(captured)).resources)) == before
