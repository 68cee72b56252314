"""Machines that differ by design: their NVLinks, Fabric Manager, slots and RDMA ports, and what is learned of them."""

import pytest

from lifecycle.stages.hardware.in_band.facts import learn
from tests.stages.hardware.in_band_outputs import gpu, link_states, links, port, report, tags, width
from tests.stages.hardware.test_in_band import FIRST, SECOND, faults, node, severity_of, unreadable

UNFIT = (True, False)
BRIDGED = link_states(18, 4, 5, 10, 11, 16, 17)
NO_LINKS = "NVML: Unable to retrieve NVLink information as all links are inActive"
IDLE = {"manager": "Fabric Manager version is : 570.1\n", "service": "failed"}
JOINED = tags(state="Completed", status="Success")
GUEST = tags(virtualization_mode="Pass-Through")


def gpus(model, count=2, **sections):
    return report(*(gpu(number, product_name=f"NVIDIA {model}", **sections) for number in range(count)))


def pci(*slots, switches=0):
    return {"slot_widths": {f"0000:1{number}:00.0": slot for number, slot in enumerate(slots)}, "nvswitches": switches}


def found(reading, **rules):
    return [(slot, *rest) for slot, _, _, *rest in faults(reading, **rules)]


@pytest.mark.parametrize("model", ["H100 NVL", "H100 PCIe"])
def test_a_bridged_h100_has_twelve_of_its_links(model):
    assert found(node(gpus(model), links(BRIDGED, BRIDGED))) == []
    one_less = link_states(18, 0, 4, 5, 10, 11, 16, 17)
    assert found(node(gpus(model), links(BRIDGED, one_less))) == [
        (SECOND, "12", "11 (inactive: 0, 4, 5, 10, 11, 16, 17)")
    ]
    assert len(found(node(gpus(model, 4), links(BRIDGED, BRIDGED, NO_LINKS, NO_LINKS)))) == 2
    assert found(node(gpus(model, 3), links(BRIDGED, BRIDGED, NO_LINKS))) == []


@pytest.mark.parametrize("model", ["H100 80GB HBM3", "H200 NVL", "GB200"])
def test_other_gpus_need_all_eighteen(model):
    assert len(found(node(gpus(model), links(BRIDGED, BRIDGED)))) == 2


def test_a_lone_gh200_has_nothing_to_link_to():
    assert found(node(gpus("GH200 480GB", 1), links(NO_LINKS))) == []
    assert len(found(node(gpus("GH200 480GB", 1, fabric=JOINED), links(NO_LINKS)))) == 1
    assert len(found(node(gpus("GH200 120GB", 4), links(*[NO_LINKS] * 4)))) == 4


@pytest.mark.parametrize(
    ("query", "bus"),
    [
        (gpus("GB200", 4, fabric=JOINED), pci()),
        (gpus("GB300", 4, fabric=JOINED), pci(16, 16, 16, 16)),
        (gpus("GH200 480GB", 1, fabric=tags(state="Not Supported", status="Unknown Error")), pci()),
        (gpus("L40S"), pci()),
        (gpus("H100 NVL"), pci(16, 16)),
        (gpus("A100-SXM4-80GB", 4), pci(16, 16, 16, 16)),
    ],
    ids=["GB200", "GB300", "GH200", "L40S", "H100 NVL", "four A100"],
)
def test_fabric_manager_may_be_idle_without_nvswitches(query, bus):
    assert found(node(query, pci=bus, **IDLE)) == []
    assert ("Fabric Manager", "running", "not running") in found(node(query, pci=bus, **IDLE), fabric_manager=True)
    assert "fabric_manager" not in learn(node(query, pci=bus, **IDLE))


@pytest.mark.parametrize(
    ("query", "bus"),
    [
        (gpus("A100-SXM4-80GB", 8), pci(*[16] * 8, switches=6)),
        (gpus("H100 80GB HBM3", 8, fabric=JOINED), pci()),
        (gpus("B200", 8, fabric=JOINED), pci(*[16] * 8)),
        (gpus("GH200 480GB", 1, fabric=JOINED), pci(16, switches=1)),
    ],
    ids=["A100", "H100 on an unread bus", "B200", "GH200"],
)
def test_fabric_manager_must_run_with_nvswitches(query, bus):
    reading = node(query, pci=bus, **IDLE)
    assert ("Fabric Manager", "running", "not running") in found(reading)
    assert found(reading, **learn(reading)) == found(reading)


def test_nvswitches_need_fabric_manager_to_be_installed():
    board = {"query": gpus("A100-SXM4-80GB"), "pci": pci(16, 16, switches=6)}
    assert found(node(**board)) == [("Fabric Manager", "installed", "not installed")]
    assert found(node(**board, service="active")) == []  # In a container.


@pytest.mark.parametrize(
    ("fabric", "state"),
    [
        (tags(state="In Progress"), "In Progress"),
        (tags(state="Completed", status="Insufficient Resources"), "Insufficient Resources"),
        (JOINED + tags(health=tags(summary="Unhealthy")), "Unhealthy"),
        (JOINED + tags(health=tags(summary="N/A", route_unhealthy="True")), "Unhealthy route"),
    ],
)
def test_a_tray_that_is_not_in_its_fabric_is_unfit(fabric, state):
    reading = node(gpus("GB200", 1, fabric=fabric), **IDLE)
    assert ([fault[2] for fault in found(reading)], severity_of(reading)) == ([state], [UNFIT])


def test_a_link_is_as_wide_as_its_slot():
    narrow = gpus("L40S", pci=width("8x"))
    assert found(node(narrow, pci=pci(8, 8))) == []
    assert found(node(narrow, pci=pci(8, 16))) == [(SECOND, "x16", "x8")]
    assert found(node(gpus("L40S", 1, pci=width("4x")), pci=pci(8))) == [(FIRST, "x8", "x4")]
    assert len(found(node(narrow, pci=pci(8, 8)), pcie_width=16)) == 2
    for unread in (pci(), pci(None, 0), "OSError: x"):
        assert severity_of(node(narrow, pci=unread)) == [(True, True)] * 2


@pytest.mark.parametrize("emulated", [None, 1, 32])
def test_a_virtual_machine_hides_the_slot(emulated):
    def guest(model):
        return node(gpus(model, 1, pci=width("8x"), gpu_virtualization_mode=GUEST), pci=pci(emulated))

    assert severity_of(guest("A10G")) == [(False, False)]
    assert found(guest("A10G"), **learn(guest("A10G"))) == []
    assert severity_of(guest("A10G"), pcie_width=16) == severity_of(guest("H100 80GB HBM3")) == [(True, True)]


def ports(*groups):
    """Each group is a count, and the keywords of its ports."""
    return "".join(
        port(f"p{group}_{n}", **keywords) for group, (count, keywords) in enumerate(groups) for n in range(count)
    )


RAIL, DOWN = {}, {"state": "Down", "rate": 40}
SLOW, ETHERNET = {"rate": 200, "chip": "MT4125"}, {"layer": "Ethernet", "chip": "MT41692"}


@pytest.mark.parametrize(
    ("count", "rule", "groups", "active"),
    [
        (8, "8", [(6, RAIL), (2, DOWN), (4, SLOW)], "6"),
        (8, "8", [(7, RAIL), (1, {"rate": 200})], "7"),
        (8, "8", [(7, RAIL), (2, SLOW)], "7"),
        (8, "8", [(6, RAIL), (2, DOWN), (2, ETHERNET)], "6"),
        (8, {"count": 8, "rate": 400}, [(6, RAIL), (2, DOWN), (2, ETHERNET)], "6"),
        (8, {"count": 8, "link_layer": "infiniband"}, [(6, RAIL), (2, DOWN), (4, SLOW)], "6"),
        (8, "10", [(6, RAIL), (2, DOWN), (4, SLOW)], "6"),
        (8, "10", [(8, RAIL), (1, SLOW)], "9"),
        (8, "8", [(8, DOWN)], "0"),
        (4, "4", [(3, RAIL), (4, SLOW)], "3"),
        (4, "4", [(1, RAIL), (3, DOWN), (4, SLOW)], "1"),
        (4, "4", [(4, {"state": "Initializing"}), (4, SLOW)], "0"),
        (4, "4", [(3, RAIL), (1, DOWN), (4, ETHERNET)], "3"),
    ],
)
def test_other_ports_do_not_make_up_for_a_rail(count, rule, groups, active):
    reading = node(gpus("X1", count), ibstat=ports(*groups))
    assert [fault[2].split()[0] for fault in found(reading, rdma_ports=rule)] == [active]
    assert severity_of(reading, rdma_ports=rule) == [UNFIT]


@pytest.mark.parametrize(
    ("rule", "groups", "learned"),
    [
        ("8", [(8, RAIL), (4, SLOW)], (8, 400)),
        ("8", [(8, RAIL), (4, DOWN)], (8, 400)),
        ("8", [(8, RAIL), (8, DOWN)], (8, 400)),
        ("8", [(8, SLOW), (2, ETHERNET)], (8, 200)),
        ("8", [(8, SLOW), (2, RAIL)], (10, 200)),
        ("10", [(8, RAIL), (2, SLOW)], (8, 400)),
        ("4", [(4, RAIL), (4, DOWN)], (4, 400)),
        ({"count": 6, "rate": 200}, [(4, RAIL), (2, SLOW)], (4, 400)),
    ],
)
def test_spare_ports_and_those_for_storage_are_no_fault(rule, groups, learned):
    reading = node(gpus("X1", 8), ibstat=ports(*groups))
    assert found(reading, rdma_ports=rule) == found(reading, **learn(reading)) == []
    assert tuple(learn(reading)["rdma_ports"].values())[:2] == learned


@pytest.mark.parametrize(
    ("rule", "groups"),
    [
        ("8", [(8, DOWN), (8, SLOW)]),
        ("8", [(8, DOWN), (8, {"rate": 200})]),
        ("8", [(8, DOWN), (8, ETHERNET)]),
        ("8", [(8, DOWN | {"chip": "MT4126"}), (8, SLOW)]),
        ("8", [(7, DOWN), (1, {"rate": 100}), (8, SLOW)]),
        ("10", [(8, DOWN), (8, SLOW), (2, ETHERNET)]),
        ({"count": 8, "link_layer": "infiniband"}, [(8, DOWN), (8, SLOW)]),
        ({"count": 8, "rate": 400}, [(8, DOWN), (8, ETHERNET)]),
    ],
)
def test_ports_that_are_down_and_may_be_the_rails_are_never_healthy(rule, groups):
    reading = node(gpus("X1", 8), ibstat=ports(*groups))
    (why,) = unreadable(reading, rdma_ports=rule)
    assert why.startswith("the rails may be the ports that are down (p0_0/1, ")
    assert why.endswith("state the rails' `count`, `rate` and `link_layer` under `rdma_ports`")
    assert unreadable(reading, **learn(reading)) == [why]
    assert severity_of(reading, rdma_ports={"count": 8, "rate": 400, "link_layer": "infiniband"}) == [UNFIT]


@pytest.mark.parametrize(
    ("rule", "groups"),
    [
        ("8", [(8, RAIL), (8, DOWN)]),
        ("8", [(8, RAIL), (8, DOWN | SLOW | {"rate": 40})]),
        ("8", [(8, RAIL), (8, DOWN | ETHERNET)]),
        ("8", [(8, SLOW), (4, DOWN)]),
        ("0", [(8, SLOW), (8, DOWN)]),
        ("8", [(8, ETHERNET), (8, DOWN | ETHERNET)]),
        ({"count": 8, "link_layer": "ethernet"}, [(8, DOWN), (8, ETHERNET)]),
        ({"count": 8, "rate": 200}, [(8, DOWN), (8, SLOW)]),
        ({"count": 8, "rate": 400}, [(8, DOWN | {"chip": "MT4123"}), (8, ETHERNET)]),
    ],
)
def test_ports_that_are_down_and_cannot_be_the_rails_raise_no_doubt(rule, groups):
    reading = node(gpus("X1", 8), ibstat=ports(*groups))
    assert found(reading, rdma_ports=rule) == []


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        ({"query": gpus("X1", 8), "ibstat": ports((6, RAIL), (2, DOWN), (4, SLOW))}, "8 (infiniband, 400 Gb/s)"),
        ({"query": gpus("X1", 8), "ibstat": ports((7, RAIL), (1, {"rate": 200}))}, "8 (infiniband, 400 Gb/s)"),
        ({"nvlink": links(link_states(18), link_states(18, 3))}, "18"),
        ({"query": report(gpu(0), gpu(1, pci=width("8x")))}, "x16"),
        ({"query": gpus("L40S", 1, pci=width("8x")), "pci": pci(16)}, "x16"),
    ],
)
def test_a_fault_is_not_learned_as_the_rule(parts, expected):
    reading = node(**parts)
    assert [fault[1] for fault in found(reading, **learn(reading))] == [expected]


def test_what_differs_by_design_is_learned():
    mixed = node(report(gpu(0), gpu(1, pci=width("8x"))), pci=pci(16, 8))
    assert "pcie_width" not in learn(mixed)
    bridged = node(gpus("H100 NVL"), links(BRIDGED, BRIDGED))
    assert learn(bridged)["nvlinks"] == 12
    odd = node(gpus("H100 NVL", 3), links(BRIDGED, BRIDGED, NO_LINKS))
    assert "nvlinks" not in learn(odd)
