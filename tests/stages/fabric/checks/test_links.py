"""Speed, MTU and counters."""

import pytest

from lifecycle.stages.fabric.driver import PortState


def test_a_slow_link_is_named_once_against_the_stated_speed_or_similar_links(build):
    for intent, ending in (("speed: 400G", "and should run at 400G"), ("", "while similar links run at 400G")):
        fabric = build(intent)
        for end in ("leaf1 swp2", "leaf2 swp5", "spine1 swp2"):
            fabric.set(end, speed_gbps=100)
        assert fabric.faults("speed") == {
            "leaf1": f"leaf1 swp2 (for gpu02 rail0) runs at 100G, {ending}",
            "leaf2": f"leaf2 swp5 (for spine1 swp2) runs at 100G, {ending}",
            "spine1": "see leaf2",
        }


def test_trunks_may_be_faster_than_nodes_and_an_unreported_speed_is_unknown(fabric):
    for link in fabric.topology.links:
        fabric.set(f"{link.a.device} {link.a.port}", speed_gbps=400 if link.rail is None else 200)
    assert fabric.faults("speed") == {}
    fabric.set("leaf1 swp1", speed_gbps=None)
    assert fabric.faults("speed") == {"leaf1": "? it reports no speed for swp1"}


def test_a_switch_on_which_nothing_could_be_measured_does_not_pass(fabric):
    fabric.unplug("spine1 swp1")
    fabric.unplug("spine1 swp2")
    assert fabric.faults("speed") == fabric.faults("errors") == {"spine1": "? no link is up"}


def test_the_mtu_is_judged_at_both_ends_also_if_only_one_is_a_target(fabric):
    fabric.set("gpu03 rail1", mtu=1500)
    fabric.set("spine1 swp1", mtu=9216)
    trunk = "spine1 swp1 has MTU 9216, and should have 9000 (leaf1 swp5 has 9000)"
    assert fabric.faults("mtu") == {
        "leaf1": trunk,
        "leaf2": "gpu03 rail1 has MTU 1500, and should have 9000 (leaf2 swp3 has 9000)",
        "spine1": "see leaf1",
    }
    assert fabric.faults("mtu", targets=["leaf1"]) == {"leaf1": trunk}


def test_an_end_whose_mtu_was_not_seen_is_unknown(fabric):
    fabric.silent = {"gpu01", "gpu02"}
    fabric.set("spine2 swp1", mtu=None)
    assert fabric.faults("mtu", targets=["leaf1"]) == {
        "leaf1": "? the far end cannot be read on gpu[01-02] (gpu01: no answer); spine2 swp1 reports no MTU"
    }


def test_ports_that_are_not_handed_over_may_leave_room_and_must_agree(build):
    fabric = build("manage: [qos]\nroce: {dscp: 24}", platform="nxos")
    for device, port in fabric.ends:
        fabric.set(f"{device} {port}", mtu=4200 if "gpu" in device else 9216)
    assert fabric.faults("mtu") == {}
    fabric.set("leaf1 Ethernet1/1", mtu=1500)
    fabric.set("spine1 Ethernet1/2", mtu=9000)
    assert fabric.faults("mtu", targets=["leaf1", "leaf2"]) == {
        "leaf1": "gpu01 rail0 has MTU 4200, and leaf1 Ethernet1/1 at the other end has 1500",
        "leaf2": "spine1 Ethernet1/2 has MTU 9000, and leaf2 Ethernet1/5 at the other end has 9216",
    }


OVER = "more than 2 errors/s: {} on swp2 (for gpu02 rail0)"


@pytest.mark.parametrize(
    ("counts", "fault"),
    [
        ([10**12], None),
        ([7, 27], None),
        ([7, 28], OVER.format(2.1)),
        ([10**6, 0, 3], None),
        ([10**6, 500, 1500], OVER.format(100)),
        ([2**32 - 5, 4, 5], None),
        ([2**64 - 5, 10**5, 2 * 10**5], OVER.format("10,000")),
        ([90, 50, 10], "? the count of errors keeps being reset on swp2"),
        ([90, 50, None], "? the count of errors keeps being reset on swp2"),
        ([None], "? it reports no count of errors for swp2"),
        ([None, 0], "? it reports no count of errors for swp2"),
    ],
)
def test_errors_are_judged_by_their_rise(build, counts, fault):
    fabric = build("checks: {window: 10s, max_errors: 120/m}")
    fabric.counts["leaf1", "swp2"] = {"errors": counts}
    assert fabric.faults("errors") == ({"leaf1": fault} if fault else {})


def test_errors_and_pauses_share_one_window(build):
    fabric = build("roce: true\nchecks: {max_pauses: 50}", platform="eos")
    fabric.counts["spine1", "Ethernet1"] = {"pauses": [0, 300]}
    fabric.counts["spine1", "Ethernet2"] = {"pauses": [0, 900]}
    failed = [(each.check, each.detail) for each in fabric.results("errors", "pfc") if not each.passed]
    listed = "180 on Ethernet2 (for leaf2 Ethernet5), 60 on Ethernet1 (for leaf1 Ethernet5)"
    assert failed == [("pfc", f"more than 50 PFC pauses/s: {listed}")]
    assert (fabric.clock.now, set(fabric.asked.values())) == (5, {2})


def test_without_a_plan_the_ports_that_count_are_watched_and_none_is_unknown(build):
    fabric = build("manage: [qos]\nroce: {dscp: 24}", platform="nxos", cabled=False)
    fabric.join("leaf1 Ethernet1/7", "spine1 Ethernet1/1")
    fabric.join("leaf1 mgmt0", "leaf2 mgmt0")
    fabric.ports["leaf1", "mgmt0"] = fabric.ports["leaf2", "mgmt0"] = PortState(True)
    fabric.counts["spine1", "Ethernet1/1"] = {"pauses": [0, 10**6]}
    assert fabric.faults("pfc") == {
        "spine1": "more than 1,000 PFC pauses/s: 200,000 on Ethernet1/1",
        "spine2": "? no link is up",
        "leaf2": "? it reports no count of PFC pauses for mgmt0",
    }
    assert {each.check for each in fabric.results()} == {"bgp", "errors", "pfc"}


def test_facts_survive_a_part_that_cannot_be_read(fabric):
    fabric.silent = {"spine1", ("leaf2", "neighbours")}
    fabric.unplug("leaf1 swp5")
    facts = fabric.workspace.catalog["fabric"].code.facts(fabric.workspace.env, ["leaf1", "leaf2", "spine1"])
    leaf, reason = facts["leaf1"]
    assert (reason, leaf["version"], leaf["ports_up"], leaf["neighbour_count"]) == (None, "1.0", 5, 5)
    assert (leaf["bgp_established"], leaf["bgp"]) == (1, {"swp5": "Active", "swp6": "Established"})
    assert facts["leaf2"][1] == "neighbours: no answer"
    assert (facts["leaf2"][0]["neighbours"], facts["leaf2"][0]["bgp_established"]) == (None, 2)
    assert facts["spine1"] == (dict.fromkeys(leaf), "no answer")
