import random
import re

import pytest

from lifecycle.stages.fabric.driver import Neighbour

RAILS_SWAPPED = (
    "swap the cables in gpu03 rail0 and gpu03 rail1: gpu03 rail1 is on leaf1 swp3, belongs on leaf2 swp3, "
    "and gpu03 rail0 is on leaf2 swp3, belongs on leaf1 swp3"
)


def test_a_healthy_fabric_passes_on_one_reading_of_each_thing(fabric):
    results = fabric.results("bgp", "ecmp", "cabling", "speed", "mtu")
    assert {each.check: each.detail for each in results if each.target == "leaf1"} == {
        "bgp": "2 sessions established",
        "ecmp": "2 paths to every other leaf in service",
        "cabling": "6 cables as planned",
        "speed": "6 links at 400G",
        "mtu": "right at both ends of 6 cables",
    }
    assert [each.passed for each in results] == [True] * 20
    assert set(fabric.asked.values()) == {1}


def test_a_nodes_swapped_rails_are_one_finding(fabric):
    fabric.swap("gpu03 rail0", "gpu03 rail1")
    assert fabric.faults("cabling") == {"leaf1": RAILS_SWAPPED, "leaf2": "see leaf1"}
    assert fabric.faults("cabling", targets=["leaf1"]) == {
        "leaf1": "gpu03 rail1 is on leaf1 swp3, belongs on leaf2 swp3; "
        "gpu03 rail0 has a link to somewhere else, belongs on leaf1 swp3"
    }


@pytest.mark.parametrize(
    ("one", "other"), [("leaf1 swp1", "leaf1 swp2"), ("spine2 swp1", "spine2 swp2"), ("leaf2 swp5", "leaf2 swp6")]
)
def test_a_swap_is_told_at_the_switch_where_it_was_made(fabric, one, other):
    fabric.swap(one, other)
    told = {target: text for target, text in fabric.faults("cabling").items() if not text.startswith("see ")}
    (text,) = told.values()
    assert list(told) == one.split()[:1]
    assert text.startswith(f"swap the cables in {one} and {other}: ")
    assert text.count("belongs") == 2


@pytest.mark.parametrize("ages", [{"rail0": 5, "rail1": 9}, {"rail0": 9, "rail1": 5}])
def test_the_wording_does_not_depend_on_which_cable_was_heard_first(fabric, ages):
    fabric.swap("gpu03 rail0", "gpu03 rail1")
    fabric.says = lambda device, port: [Neighbour(device, port, ages.get(port, 500))]
    assert fabric.faults("cabling") == {"leaf1": RAILS_SWAPPED, "leaf2": "see leaf1"}


def test_unplugged_cables_are_named_once_whatever_lldp_remembers(fabric):
    fabric.unplug("gpu02 rail1")
    fabric.unplug("leaf1 swp6")
    fabric.heard["leaf2", "swp2"] = [Neighbour("gpu02", "rail1", 500)]
    assert fabric.faults("cabling") == {
        "leaf1": "spine2 swp1 is unplugged or has no link, belongs on leaf1 swp6",
        "leaf2": "gpu02 rail1 is unplugged or has no link, belongs on leaf2 swp2",
        "spine2": "see leaf1",
    }
    assert "belongs on leaf1 swp6" in fabric.faults("cabling", targets=["spine2"])["spine2"]
    fabric.set("gpu02 rail1", is_up=False)
    assert fabric.faults("cabling")["leaf2"] == "gpu02 rail1 is set down on the node, belongs on leaf2 swp2"


def test_spare_ports_strangers_and_missing_ports(fabric):
    fabric.join("gpu01 rail0", "leaf1 swp40")
    fabric.join("storage9 eth2", "leaf1 swp2")
    fabric.join("oob1 ge7", "leaf1 eth0")
    fabric.unplug("leaf2 swp4")
    del fabric.ports["leaf2", "swp4"]
    faults = fabric.faults("cabling")
    assert set(faults["leaf1"].split("; ")) == {
        "gpu01 rail0 is on leaf1 swp40, belongs on leaf1 swp1",
        "storage9 eth2 is on leaf1 swp2, where gpu02 rail0 belongs",
    }
    assert faults["leaf2"] == "leaf2 has no port swp4, for gpu04 rail1"


@pytest.mark.parametrize("seed", range(8))
def test_following_the_findings_mends_any_miscabling_and_no_right_cable_is_named(build, seed):
    fabric, chance = build(nodes="gpu[01-08]", leaves=4), random.Random(seed)
    plan = dict(fabric.cables)
    ends = [" ".join(end) for end in plan if end[0].startswith("leaf")]
    for _ in range(4):
        fabric.swap(*chance.sample(ends, 2))
    for end in chance.sample(ends, 2):
        fabric.unplug(end)
    text = " ".join(fabric.faults("cabling").values())
    orders = re.findall(r"(\w+ (?:swp|rail)\d+) (?:is|has) [^,]+, belongs on (\w+ swp\d+)", text)
    orders += re.findall(r"is on (\w+ swp\d+), where (\w+ \w+) belongs", text)
    named = [frozenset(tuple(end.split()) for end in order) for order in orders]
    assert set(named) == {frozenset(cable) for cable in plan.items() - fabric.cables.items()}
    assert len(named) == len(set(named))


@pytest.mark.parametrize(
    ("heard", "fault"),
    [
        ([("gpu09", "rail0", 900), ("gpu01", "rail0", 5)], None),
        ([("gpu01", "rail0", 5), ("gpu02", "rail0", 90)], None),
        ([("gpu01", "rail0", None), ("gpu02", "rail0", None)], None),
        ([("gpu01", "rail0", 900), ("gpu09", "rail0", 5)], "gpu09 rail0 is on leaf1 swp1, where gpu01 rail0 belongs"),
        ([("gpu01", "rail0", 900), ("guest", "eth0", 400)], None),
        ([("gpu01", "rail0", 900), ("1070.fd00.0001", "1070.fd00.0001", 400)], None),
        ([("gpu01", "rail0", None), ("1070.fd00.0001", "1070.fd00.0001", None)], None),
        (
            [("gpu01", "rail0", 900), ("1070.fd00.0001", "1070.fd00.0001", 5)],
            "? leaf1 swp1 leads to 1070.fd00.0001, which is not identified, and should lead to gpu01 rail0",
        ),
        (
            [("gpu01", "rail0", None), ("gpu09", "rail0", None)],
            "? LLDP has leaf1 swp1 on gpu01 rail0 and on gpu09 rail0, and does not tell which is stale",
        ),
        ([], "? the ports for gpu01 are up, but no LLDP is heard on them"),
    ],
)
def test_of_two_neighbours_the_stale_one_is_ignored_and_hides_nothing(fabric, heard, fault):
    fabric.heard["leaf1", "swp1"] = [Neighbour(*each) for each in heard]
    for _ in ("in either order", "!"):
        assert fabric.faults("cabling") == ({"leaf1": fault} if fault else {})
        fabric.heard["leaf1", "swp1"].reverse()


@pytest.mark.parametrize("ages", [(900, 3), (None, None), (4, 4)])
def test_stale_right_neighbours_never_hide_a_swap(fabric, ages):
    fabric.swap("gpu03 rail0", "gpu03 rail1")
    for leaf, right, wrong in (("leaf1", "rail0", "rail1"), ("leaf2", "rail1", "rail0")):
        fabric.heard[leaf, "swp3"] = [Neighbour("gpu03", right, ages[0]), Neighbour("gpu03", wrong, ages[1])]
    faults = fabric.faults("cabling")
    assert list(faults) == ["leaf1", "leaf2"]
    assert faults["leaf1"] == RAILS_SWAPPED if ages[0] == 900 else faults["leaf1"].startswith("? LLDP has ")


def test_a_trunks_far_end_does_not_vouch_for_it_against_a_second_neighbour(fabric):
    fabric.says = lambda *end: [Neighbour(*end)]
    fabric.heard["leaf1", "swp5"] = [Neighbour("spine1", "swp1"), Neighbour("core9", "swp1")]
    assert fabric.faults("cabling")["leaf1"].startswith("? LLDP has leaf1 swp5 on core9 swp1 and on spine1 swp1")


def test_a_neighbour_that_has_since_been_heard_elsewhere_is_stale(fabric):
    fabric.join("gpu01 rail0", "leaf1 swp40")
    fabric.join("mute eth0", "leaf1 swp1")
    fabric.heard = {
        ("leaf1", "swp1"): [Neighbour("gpu01", "rail0", 900)],
        ("leaf1", "swp40"): [Neighbour("gpu01", "rail0", 9)],
    }
    assert fabric.faults("cabling") == {"leaf1": "gpu01 rail0 is on leaf1 swp40, belongs on leaf1 swp1"}


def dotted(mac):
    return ".".join(re.findall("....", mac.replace(":", "")))


SPELLINGS = {
    "domain": lambda device, port, mac: (f"{device}.pod1.example.com.", port),
    "case": lambda device, port, mac: (device.upper(), port.upper()),
    "serial": lambda device, port, mac: (f"{device}.example.com(FDO2148AB12)", port),
    "abbreviated": lambda device, port, mac: (device, port.replace("Ethernet", "Eth")),
    "shortest and quoted": lambda device, port, mac: (device, f'"{port.replace("Ethernet", "Et")}"'),
    "MAC for a port": lambda device, port, mac: (device, mac if "gpu" in device else port),
    "unnamed host": lambda device, port, mac: ("localhost", mac.upper()) if "gpu" in device else (device, port),
    "firmware": lambda device, port, mac: (dotted(mac), "ConnectX-7, 400G OSFP") if "gpu" in device else (device, port),
    "kernel's name": lambda device, port, mac: (device, port.replace("rail", "ens")),
}


@pytest.mark.parametrize("platform", ["nxos", "eos"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_neighbours_are_known_however_they_name_themselves(build, platform, spelling):
    fabric = build(platform=platform)
    fabric.altnames = {end: (end[1].replace("rail", "ens"), end[1]) for end in fabric.ends}
    fabric.says = lambda *end: [Neighbour(*SPELLINGS[spelling](*end, fabric.macs[end]))]
    assert fabric.faults("cabling") == {}
    fabric.swap("gpu03 rail0", "gpu03 rail1")
    assert re.sub(r"Ethernet(1/)?", "swp", fabric.faults("cabling")["leaf1"]) == RAILS_SWAPPED


def test_a_mac_address_that_no_node_owns_up_to_is_unknown(fabric):
    fabric.says = lambda *end: [Neighbour(end[0], fabric.macs[end] if end[0] == "gpu02" else end[1])]
    fabric.silent.add("gpu02")
    assert re.fullmatch(
        r"\? leaf1 swp2 leads to gpu02 \(02:.*\), which may or may not be its rail0", fabric.faults("cabling")["leaf1"]
    )
    fabric.swap("leaf1 swp1", "leaf1 swp2")
    assert re.search(r"gpu02 \(02:.*\) is on leaf1 swp1, where gpu01 rail0 belongs", fabric.faults("cabling")["leaf1"])


def test_one_end_of_a_trunk_is_enough_if_the_other_hears_only_a_mac_address(fabric):
    fabric.says = lambda *end: [Neighbour(end[0], fabric.macs[end] if end[0] == "spine1" else end[1], 7)]
    assert fabric.faults("cabling") == {}


def test_aliases_and_short_names_but_no_namesake_from_another_domain(build):
    fabric = build("checks: {aliases: {spine1: [core-a, '0c:42:a1:00:00:01']}}", nodes="gpu[01-04].east")
    names = {"spine1": "CORE-A.example.com", "gpu01.east": "gpu01", "gpu02.east": "gpu02.west"}
    fabric.says = lambda device, port: [Neighbour(names.get(device, device), port)]
    fabric.heard["leaf2", "swp5"] = [Neighbour("0c42.a100.0001", "swp2")]
    assert fabric.faults("cabling", targets=["leaf1", "leaf2"]) == {
        f"leaf{n + 1}": f"gpu02.west rail{n} is on leaf{n + 1} swp2, where gpu02.east rail{n} belongs" for n in (0, 1)
    }


def test_a_switch_that_cannot_be_read_is_unknown_and_its_peers_are_judged(fabric):
    fabric.silent = {"leaf1", ("spine1", "neighbours")}
    assert fabric.faults("cabling") == {"leaf1": "? no answer", "spine1": "? no answer"}


def test_of_a_node_that_is_not_set_up_no_link_is_expected_but_a_wrong_one_is_named(fabric):
    fabric.unplug("gpu04 rail0")
    away = {"unsettled": frozenset({"gpu03", "gpu04"}), "targets": ["leaf1"]}
    (result,) = fabric.results("cabling", **away)
    assert (result.passed, result.is_partial) == (True, True)
    assert result.detail == "5 cables as planned; none is expected yet to gpu04"
    fabric.swap("gpu03 rail0", "gpu03 rail1")
    assert fabric.faults("cabling", **away) == {"leaf1": "gpu03 rail1 is on leaf1 swp3, belongs on leaf2 swp3"}


def test_what_a_device_says_stays_one_short_line(fabric):
    fabric.heard["leaf1", "swp1"] = [Neighbour("evil\n\x1b[2J" + "x" * 5000, "a\rb")]
    text = fabric.faults("cabling")["leaf1"]
    assert (text.isprintable(), len(text) < 200) == (True, True)
