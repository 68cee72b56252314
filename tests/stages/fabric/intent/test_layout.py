"""Generated cabling, and the addresses and AS numbers that go with it."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st


def test_a_plain_fabric_has_all_ports_of_a_node_on_one_leaf_and_parallel_uplinks_side_by_side(site):
    site.declare("{nodes: gpu, layout: plain, rails: 2, nodes_per_leaf: 2, uplinks: 2}", "gpu[1-3]", platform="frr")
    assert site.cables() == [
        *("leaf1 swp1 gpu1 rail0", "leaf1 swp2 gpu1 rail1", "leaf1 swp3 gpu2 rail0", "leaf1 swp4 gpu2 rail1"),
        *("leaf2 swp1 gpu3 rail0", "leaf2 swp2 gpu3 rail1"),
        *("leaf1 swp5 spine1 swp1", "leaf1 swp6 spine1 swp2", "leaf1 swp7 spine2 swp1", "leaf1 swp8 spine2 swp2"),
        *("leaf2 swp5 spine1 swp3", "leaf2 swp6 spine1 swp4", "leaf2 swp7 spine2 swp3", "leaf2 swp8 spine2 swp4"),
    ]
    assert site.topology().units == [["gpu1", "gpu2"], ["gpu3"]]


def test_listed_ports_are_used_in_their_order_and_as_the_switch_spells_them(site):
    ports = 'ports: {nodes: "ens[1,3]np0", leaf: "et[1-2]/[1,5]", spine: [Ethernet3/1/1, Ethernet4/1/1]}'
    site.declare(f"nodes: gpu\nnodes_per_leaf: 3\n{ports}", "gpu2", spines="spine1", platform="eos")
    assert site.cables() == [
        *("leaf1 Ethernet1/5 gpu2 ens1np0", "leaf2 Ethernet1/5 gpu2 ens3np0"),
        *("leaf1 Ethernet2/5 spine1 Ethernet3/1/1", "leaf2 Ethernet2/5 spine1 Ethernet4/1/1"),
    ]


@st.composite
def fabrics(draw):
    """An intent, and the devices before and after some have come and some have gone, in any order."""
    rails, layout = draw(st.integers(1, 3)), draw(st.sampled_from(["plain", "rail-optimised"]))
    per_unit = 1 if layout == "plain" else rails
    intent = f"{{nodes: gpu, layout: {layout}, rails: {rails}, nodes_per_leaf: 3, uplinks: {draw(st.integers(1, 3))}}}"

    def devices():
        nodes = draw(st.lists(st.integers(1, 12), min_size=1, unique=True))
        needed = {(node - 1) // 3 * per_unit + leaf + 1 for node in nodes for leaf in range(per_unit)}
        leaves = draw(st.permutations(sorted(needed | draw(st.sets(st.integers(1, 14), max_size=2)))))
        spines = draw(st.lists(st.integers(1, 5), min_size=1, unique=True))
        return [[f"{noun}{n}" for n in each] for noun, each in (("gpu", nodes), ("leaf", leaves), ("spine", spines))]

    return intent, devices(), devices()


@settings(max_examples=40, suppress_health_check=list(HealthCheck))
@given(fabric=fabrics())
def test_whatever_comes_or_goes_the_rest_keep_their_ports_addresses_and_as_numbers(site, fabric):
    intent, *states = fabric
    before, after = (site.declare(intent, *devices).topology() for devices in states)
    kept = {name for each in states[0] for name in each} & {name for each in states[1] for name in each}

    def between_kept(topology):
        return {link for link in topology.links if {link.a.device, link.b.device} <= kept}

    assert between_kept(before) == between_kept(after)
    assert {name: before.routers.get(name) for name in kept} == {name: after.routers.get(name) for name in kept}
    ends = [end for link in after.links for end in link[:2]]
    addresses = [end.ip for end in ends] + [str(router.loopback) for router in after.routers.values()]
    assert len(set(addresses) - {None}) == len(addresses)
    assert len({(end.device, end.port) for end in ends}) == len(ends)


@pytest.mark.parametrize("platform", ["frr", "nxos", "eos"])
def test_a_leaf_that_is_added_ahead_of_the_others_changes_none_of_them(site, platform):
    intent = "{nodes: gpu, nodes_per_leaf: 2, uplinks: 2, roce: {accept_lossy: true}, tenants: {red: gpu3}}"
    before = site.declare(intent, "gpu[3-6]", "leaf[2-3]", platform=platform).desired()["fabric"]
    after = site.declare(intent, "gpu[1-6]", "leaf[1-3]", platform=platform).desired()["fabric"]
    assert [after[leaf] for leaf in ("leaf2", "leaf3")] == [before[leaf] for leaf in ("leaf2", "leaf3")]
    assert after["spine1"] != before["spine1"]


def test_a_name_that_has_left_keeps_its_place_in_a_numbered_range(site):
    intent = 'nodes: gpu\nnodes_per_leaf: 4\ndevices: {"r[1-2]n[1-2]": {number: 1}}'
    assert site.declare(intent, ["r1n1", "r2n[1-2]"], "leaf", "spine", "frr").cables()[:3] == [
        *("leaf swp1 r1n1 rail0", "leaf swp3 r2n1 rail0", "leaf swp4 r2n2 rail0")
    ]


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ("r[1-2]n[1-2]", "r1n1 and r2n1 are both node number 1"),
        ("gpu[0-3]", "gpu0 would be node number 0"),
        ("gpu[101-104]", "gpu[101-104] belong on leaf number 4"),
    ],
)
def test_names_that_give_no_numbers_are_refused_with_a_line_that_mends_it(site, nodes, cause):
    (error,) = site.declare("nodes: gpu", nodes).errors()
    assert cause in error
    assert site.declare(f"nodes: gpu\n{error.split('`')[1]}", nodes).errors() == []


def test_stated_addresses_and_as_numbers_reach_both_ends(site):
    site.declare("""
        nodes: gpu
        devices:
          spine[1-2]: {asn: 64512.7}
          leaf[1-2]: {asn: "6510[1-2]", loopback: [172.16.0.9, 172.16.0.7/32]}
          gpu[01-02]: {addresses: {rail0: "10.128.7.[0,3]"}}
        """)
    leaf1, spine1 = (site.intents()[name] for name in ("leaf1", "spine1"))
    assert (leaf1.routing.asn, leaf1.routing.loopback) == (65101, "172.16.0.9")
    assert (spine1.routing.asn, spine1.routing.peer_asns["leaf2"]) == (64512 * 65536 + 7, 65102)
    assert [(link.a.ip, link.b.ip) for link in leaf1.links[:3]] == [
        *(("10.128.7.1", "10.128.7.0"), ("10.128.7.2", "10.128.7.3"), ("10.128.0.4", "10.128.0.5"))
    ]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("devices: {leaf1: {asn: 65002}}", "leaf1 and leaf2 both have AS 65002"),
        ("devices: {spine1: {asn: 65001}}", "spine1 and leaf1 both have AS 65001"),
        ("devices: {leaf1: {asn: 23456}}", "not an AS number"),
        ("asn: 65533", "leaf2 would have AS 65535"),
        ("devices: {leaf1: {loopback: 10.255.0.1}}", "spine1 loopback and leaf1 loopback both have 10.255.0.1"),
        ("devices: {leaf1: {loopback: 10.128.0.0}}", "both have 10.128.0.0"),
        ("devices: {leaf1: {loopback: 127.0.0.9}}", "cannot be routed"),
        ("devices: {leaf1: {loopback: 192.0.2.1}}", "management address of head"),
        ('devices: {"leaf[1-2]": {loopback: "172.16.0.[1-3]"}}', "3 values for 2 devices"),
        ("devices: {gpu01: {addresses: {rail0: 10.128.0.2}}}", "both have 10.128.0.3"),
        ("devices: {gpu04: {addresses: {rail0: 10.128.0.1}}}", "gpu01 rail0 and gpu04 rail0 both have"),
        ("devices: {gpu01: {addresses: {rail0: 10.129.0.1}}}", "outside its rail's 10.128.0.0/16"),
        ("devices: {gpu01: {addresses: {rail0: 10.128.9.1/24}}}", "not an address"),
        ("devices: {gpu01: {addresses: {rail1: 10.129.0.1}}}", "no port 'rail1'"),
        ("devices: {gpu01: {number: 2}}", "gpu01 and gpu02 are both node number 2"),
        ("devices: {gpu01: {asn: 7}}", "gpu01 is a node"),
        ('devices: {leaf1: {asn: 7}, "leaf[1-2]": {asn: "[8-9]"}}', "stated differently"),
        ("devices: {laef1: {asn: 7}}", "Did you mean 'leaf1'?"),
        ("management: 10.130.0.0/24", "rail_network 10.128.0.0/12 overlaps the management network"),
        ("management: [192.0.2.0/24, 10.144.0.0/24]", "link_network 10.144.0.0/12 overlaps the management"),
        ("loopbacks: 192.0.2.0/24", "holds the management address of head"),
        ("rail_network: 224.0.0.0/12", "cannot be routed"),
        ("link_network: 10.128.0.0/16", "overlap"),
        ("link_network: 10.144.0.0/24", "too small for leaf2"),
        ("loopbacks: 10.255.0.0/25", "too small for leaf1"),
        ("rail_network: 10.128.0.0/30", "too small for 4 nodes"),
        ('ports: {leaf: "Ethernet1/[1-33]"}', "a leaf needs 34 ports"),
        ("ports: {spine: Ethernet1/1}", "a spine needs 2 ports"),
        ("ports: {leaf: [Ethernet1/1, ethernet1/1]}", "listed twice"),
        ('ports: {leaf: "Ethernet1/[1-9999]"}', "more than 4,096"),
        ('ports: {nodes: "=cmd()"}', "not a port's name"),
    ],
)
def test_what_collides_or_does_not_fit_is_refused_at_its_line(site, line, cause):
    site.declare(f"nodes: gpu\n{line}").expect(("fabric.yaml:2", cause))


def test_one_port_under_two_spellings_is_refused(site):
    site.declare("nodes: gpu\nports: {spine: [Eth1/1, Ethernet1/1]}").expect(("fabric.yaml:2", "listed twice"))


def test_a_refusal_of_every_port_is_cut_short(site):
    errors = site.declare('nodes: gpu\nports: {leaf: "swp[1-64]"}', "gpu[01-32]").errors()
    assert len(errors) == 21
    assert "14 more reasons" in errors[-1]


def test_more_parallel_uplinks_than_there_are_addresses_for_are_refused(site):
    site.declare("nodes: gpu\nuplinks: 33", spines="spine[1-3]").expect(("fabric.yaml:2", "no address for cable 33"))


def test_only_the_last_spine_of_a_leaf_has_nodes_behind_it(site):
    assert site.declare("nodes: gpu").intents()["spine1"].behind == ()
    assert site.declare("nodes: gpu", "gpu[1-2]", spines="spine1").intents()["spine1"].behind == ("gpu1", "gpu2")
