"""From what a node's tools print to its faults, facts and profile."""

import json

import pytest
from pydantic import ValidationError

from lifecycle.stages.hardware.in_band.facts import FACTS, facts_of, learn, problem_of
from lifecycle.stages.hardware.in_band.model import InBand, resources
from lifecycle.stages.hardware.in_band.reading import parse_answer
from lifecycle.stages.hardware.in_band.validation import observe, serials
from tests.stages.hardware.in_band_outputs import ecc, gpu, links, port, report, tags, width

FIRST, SECOND = "GPU 0000:10:00.0", "GPU 0000:11:00.0"
PAIR = report(gpu(0), gpu(1))
KNOWN = {FIRST: "770", SECOND: "771"}
UP = "\tLink 0: 26.562 GB/s\n\tLink 1: 26.562 GB/s"


def ran(out="", status=0, err=""):
    return out if isinstance(out, dict) else {"status": status, "out": out, "err": err, "silent": not out}


MISSING, HANGS = ran(status=127), ran(status=None)


def node(query=PAIR, nvlink="", dmesg="", journal=None, manager=MISSING, service="", ibstat=MISSING, **parts):
    answer = {
        "gpus": {"query": ran(query), "links": ran(nvlink), "module": parts.pop("module", "")},
        "kernel": {"ring": ran(dmesg), "journal": journal},
        "fabric": {"version": ran(manager), "service": service},
        "switches": [],
        "rdma": ran(ibstat),
    }
    return parse_answer(answer | parts, 30)


def observed(reading, known=None, **rules):
    wanted = resources(InBand.model_validate(rules), None)
    observation = observe(wanted, reading, known or {})
    assert sorted([*observation.state, *observation.unreadable]) == sorted(wanted)
    return [fault for faults in observation.faults.values() for fault in faults], list(observation.unreadable.values())


def faults(reading, known=None, **rules):
    found, unreadable = observed(reading, known, **rules)
    assert unreadable == []
    return [(fault.slot, fault.serial, fault.what, fault.expected, fault.found) for fault in found]


def severity_of(reading, **rules):
    return [(fault.unfit, fault.blocks) for fault in observed(reading, **rules)[0]]


def unreadable(reading, **rules):
    found, reasons = observed(reading, **rules)
    assert found == []
    return reasons


def second(**sections):
    return node(report(gpu(0), gpu(1, **sections)))


def slowdown(name, word="event"):
    return {f"clocks_{word}_reasons": tags(**{f"clocks_{word}_reason_{name}": "Active"})}


@pytest.mark.parametrize(
    ("sections", "what", "found"),
    [
        ({"pci": width("8x")}, "PCIe width", "x8"),
        ({"ecc_errors": ecc("2")}, "uncorrectable ECC errors", "2"),
        ({"ecc_errors": tags(volatile=tags(double_bit=tags(l2_cache=3, total=3)))}, "uncorrectable ECC errors", "3"),
        (
            {"ecc_errors": tags(volatile=tags(sram_uncorrectable_parity=1, sram_uncorrectable_secded=4))},
            "uncorrectable ECC errors",
            "5",
        ),
        ({"ecc_errors": tags(channel_repair_pending="Yes")}, "memory repair pending", "yes"),
        ({"remapped_rows": tags(remapped_row_pending="Yes")}, "row remapping pending", "yes"),
        ({"remapped_rows": tags(remapped_row_failure="Yes")}, "row remapping failed", "yes"),
        ({"retired_pages": tags(pending_blacklist="Yes", pending_retirement="N/A")}, "page retirement pending", "yes"),
        (slowdown("hw_power_brake_slowdown"), "throttling", "power brake"),
        (slowdown("hw_thermal_slowdown", "throttle"), "throttling", "hardware thermal slowdown"),
        ({"gpu_reset_status": tags(reset_required="Yes")}, "recovery action", "Reset"),
        ({"gpu_recovery_action": "Reboot"}, "recovery action", "Reboot"),
        ({"fan_speed": "GPU requires reset"}, "recovery action", "Reset"),
        ({"remapped_rows": "GPU is lost", "pci": width("1x")}, "state", "lost"),
    ],
)
def test_a_broken_gpu_is_named_and_unfit(sections, what, found):
    ((slot, serial, *fault),) = faults(second(**sections))
    assert (slot, serial, fault[0], fault[2]) == (SECOND, "771", what, found)
    assert severity_of(second(**sections)) == [(True, True)]


@pytest.mark.parametrize(
    "sections",
    [
        slowdown("gpu_idle"),
        slowdown("sw_power_cap"),
        {"ecc_errors": ecc("0", aggregate="7"), "remapped_rows": tags(remapped_row_unc=2)},
        {"ecc_errors": ecc("N/A"), "pci": None, "remapped_rows": "N/A"},
        {"gpu_reset_status": tags(reset_required="Requested functionality has been deprecated")},
        {"power_smoothing": "Insufficient Permissions"},
        {"mig_devices": tags(mig_device=tags(ecc_errors=ecc("9")))},
    ],
)
def test_what_is_no_fault(sections):
    assert faults(second(**sections)) == []


def test_stated_values_and_limits():
    worn = second(ecc_errors=ecc("1", aggregate="7"), pci=width("8x"))
    assert faults(worn, max_ecc_errors=1, max_lifetime_ecc_errors=7, pcie_width="x8", driver="580") == []
    assert faults(worn, max_ecc_errors=1, max_lifetime_ecc_errors=6, pcie_width=8) == [
        (SECOND, "771", "lifetime uncorrectable ECC errors", "at most 6", "7")
    ]
    assert faults(node(), driver="580.1") == [("GPU driver", None, "version", "580.1", "580.10.01")]
    assert severity_of(node(), driver="570") == [(False, False)]
    assert severity_of(second(vbios_version="95"), vbios="96.00.aa") == [(False, True)]
    assert severity_of(second(product_name="X2"), gpu_model="NVIDIA\xa0X1") == [(False, True)]
    assert severity_of(second(**slowdown("sw_thermal_slowdown"))) == [(False, False)]


def test_not_applicable_is_not_zero_and_a_refusal_is_not_not_applicable():
    without = second(ecc_errors=ecc("N/A"))
    assert [device["ecc_uncorrected_volatile"] for device in facts_of(without)["gpu_devices"]] == [0, None]
    assert unreadable(without, max_ecc_errors=0) == [f"{SECOND}: uncorrectable ECC errors: not reported"]
    assert unreadable(second(vbios_version="N/A"), vbios="96.00.AA") == [f"{SECOND}: VBIOS: not reported"]
    for word in ("Insufficient Permissions", "Unknown Error", "many"):
        assert unreadable(second(ecc_errors=ecc(word))) == [f"{SECOND}: uncorrectable ECC errors: {word}"]
        assert word in unreadable(second(remapped_rows=word))[0]


def test_a_mild_fault_does_not_hide_what_is_unknown():
    assert unreadable(second(ecc_errors=ecc("Unknown Error"), product_name="X2"), gpu_model="NVIDIA X1")
    assert len(faults(second(ecc_errors=ecc("Unknown Error"), pci=width("4x")))) == 1


def test_a_missing_gpu_is_named_by_its_last_serial():
    assert serials(node()) == KNOWN
    assert serials(second(serial="0000000000000")) == {FIRST: "770"}
    alone = node(report(gpu(1)))
    assert faults(alone, KNOWN, gpus=2) == [(FIRST, "770", "state", "present", "missing")]
    assert faults(alone, gpus=2) == [("GPUs", None, "count", "2", "1")]
    assert faults(node(report(gpu(5))), KNOWN, gpus=2) == [("GPUs", None, "count", "2", "1")]
    assert faults(node(), KNOWN, gpus=1) == [("GPUs", None, "count", "1", "2")]
    assert faults(node(ran("No devices were found", 6))) == [("GPUs", None, "count", "at least 1", "0")]


@pytest.mark.parametrize("name", ["GPU 0000:11:00.0", "GPU0000:11:00.0", "GPU1: 0000:11:00.0", "GPU1"])
@pytest.mark.parametrize("rest", ["", report(gpu(0))])
def test_a_gpu_without_a_handle_is_lost(name, rest):
    reading = node(ran(f"Unable to determine the device handle for {name}: Unknown Error\n{rest}", 255))
    assert faults(reading, KNOWN, gpus=2) == [(SECOND, "771", "state", "present", "lost")]


def test_a_corrupt_inforom_and_a_bad_status_beside_a_whole_report():
    warning = "WARNING: infoROM is corrupted at gpu 0000:11:00.0\n"
    for query in (ran(PAIR + warning, 14), ran(PAIR, 14, warning)):
        assert faults(node(query)) == [(SECOND, "771", "infoROM", "intact", "corrupt")]
    assert faults(node(ran(PAIR, 8))) == [("GPU driver", None, "nvidia-smi", "working", "exit status 8")]


@pytest.mark.parametrize(
    ("query", "blocks", "problem"),
    [
        (MISSING, False, None),
        (ran("Failed to initialize NVML: Driver/library version mismatch\nNVML library version: 1", 18), False, "mism"),
        (ran("NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.", 9), False, "communic"),
        (HANGS, True, "nvidia-smi: no answer within 30 s"),
    ],
)
def test_nvidia_smi_that_gives_nothing_is_one_fault(query, blocks, problem):
    reading = node(query)
    assert len(faults(reading, KNOWN, gpus=2, driver="580", nvlinks=2)) == 1
    assert severity_of(reading) == [(True, blocks)]
    assert (facts_of(reading)["gpu_driver"], facts_of(reading)["gpu_devices"]) == (None, None)
    assert problem in problem_of(reading) if problem else problem_of(reading) is None


def test_nonsense_from_one_tool_loses_nothing_else():
    for query in (PAIR[:300], "\0\x1b[2J", ran("Failed to initialize NVML: Insufficient Permissions", 4), ""):
        reading = node(query, dmesg="NVRM: Xid (PCI:0000:11:00): 79", ibstat=port("a"))
        found, reasons = observed(reading, rdma_ports="1")
        assert ([fault.what for fault in found], len(reasons)) == (["Xid 79"], 1)
        assert reasons[0].isprintable()
    reading = node(nvlink="what?", ibstat="what?", kernel="OSError: x", fabric="OSError: x")
    assert len(unreadable(reading, rdma_ports="1")) == 4
    assert len(facts_of(reading)["gpu_devices"]) == 2


def test_a_node_without_gpus_needs_no_driver():
    assert faults(node(MISSING, ibstat=port("a")), gpus=0, rdma_ports="1") == []


def test_nvlinks():
    one_down = node(nvlink=links(UP, "\tLink 0: 25 GB/s\n\tLink 1: <inactive>"))
    assert faults(one_down) == [(SECOND, "771", "active NVLinks", "all", "1 (inactive: 1)")]
    assert faults(one_down, nvlinks=1) == []
    assert faults(node(nvlink=links(UP, "Link 0: 25 GB/s")), nvlinks=2) == [(SECOND, "771", "active NVLinks", "2", "1")]
    all_down = node(nvlink=links(UP, "NVML: Unable to retrieve NVLink information as all links are inActive"))
    assert faults(all_down) == [(SECOND, "771", "active NVLinks", "all", "0")]
    assert faults(all_down, nvlinks=0) == []
    assert faults(node(nvlink=links(UP, "Nvlink queries are not supported for Devices in MIG mode")), nvlinks=2) == []
    for nvlink in ("", links(UP), links(UP, "Device does not have or support Nvlink")):
        assert faults(node(nvlink=nvlink)) == []
        assert "NVLink: not reported" in unreadable(node(nvlink=nvlink), nvlinks=2)[0]
    assert unreadable(node(nvlink=links(UP, "Link 0: Unknown Error"))) == [f"{SECOND}: NVLink: Link 0: Unknown Error"]
    assert severity_of(node(nvlink=HANGS)) == [(True, True)]


def test_only_cards_may_lack_their_nvlink_bridges():
    none = "NVML: Unable to retrieve NVLink information as all links are inActive"

    def two(model, *bodies):
        return node(report(*(gpu(n, product_name=model) for n in (0, 1))), nvlink=links(*bodies))

    assert faults(two("NVIDIA A100 80GB PCIe", none, none)) == []
    assert len(faults(two("NVIDIA A100 80GB PCIe", none, none), nvlinks=12)) == 2
    assert len(faults(two("NVIDIA H100 NVL", UP, none))) == 1
    assert len(faults(two("NVIDIA A100-SXM4-80GB", none, none))) == 2


def test_a_driver_that_fails_for_no_known_reason_takes_the_node_out():
    assert severity_of(node(ran("Failed to initialize NVML: Unknown Error", 255))) == [(True, False)]


def xids(*codes):
    return "\n".join(f"NVRM: Xid (PCI:0000:11:00): {code}" for code in codes)


def test_xids_by_class():
    assert faults(node(dmesg=xids(13, 31, 43, 45, 63, 94, 154))) == []
    assert faults(node(dmesg=xids(45, 79, 79))) == [
        (SECOND, "771", "Xid 79", "none", "in this boot (restart the machine)")
    ]
    assert severity_of(node(dmesg=xids(48, 65, 119))) == [(True, True), (False, False), (True, True)]
    rules = {"fatal": "92", "warn": ["48"], "ignore": ["109"], "unlisted": "ignore"}
    assert severity_of(node(dmesg=xids(48, 65, 92, 109)), xids=rules) == [(False, False), (True, True)]


def test_the_kernel_log_may_be_missing_but_not_refused():
    assert faults(node(dmesg=MISSING, journal=MISSING)) == []
    assert facts_of(node(dmesg=MISSING, journal=MISSING))["xids"] is None
    assert unreadable(node(dmesg=MISSING, journal=MISSING), xids={})
    refused = ran(status=1, err="dmesg: read kernel buffer failed: Operation not permitted")
    assert unreadable(node(dmesg=refused, journal=ran())) == [refused["err"]]
    assert len(faults(node(dmesg=refused, journal=ran(xids(79))))) == 1
    for journal in (MISSING, ran(), ran(status=1)):
        assert "no longer reaches back to the boot" in unreadable(node(journal=journal))[0]
    assert unreadable(node(journal=HANGS)) == ["journalctl: no answer in time"]


def test_only_fatal_errors_of_switches_count_and_each_once():
    logged = [
        "NVSwitch fatal error 20034 on fid 0 on NVSwitch pci bus id 00000000:c3:00.0",
        "NVSwitch non-fatal error 12028 on fid 0 on NVSwitch pci bus id 00000000:c3:00.0",
    ]
    expected = [("NVSwitch 0000:C3:00.0", None, "SXid 20034", "none", "in this boot (fatal)")]
    assert faults(node(switches=logged)) == expected
    assert faults(node(switches=logged, dmesg="SXid (PCI:0000:c3:00.0): 20034, Fatal")) == expected


def test_fabric_manager():
    same, other = (f"Fabric Manager version is : {version}\n" for version in ("580.10.01", "580.10.02"))
    assert faults(node(manager=same, service="active"), fabric_manager=True) == []
    assert faults(node(manager=other, service="failed")) == [
        ("Fabric Manager", None, "version", "580.10.01 (the driver's)", "580.10.02"),
        ("Fabric Manager", None, "service", "running", "not running"),
    ]
    assert faults(node(manager=other, service="failed"), fabric_manager=False) == []
    assert severity_of(node(), fabric_manager=True) == [(True, False)]
    mismatched = node(ran("Driver/library version mismatch", 18), manager=other, service="active", module="580.10.01")
    assert [fault[2] for fault in faults(mismatched)] == ["nvidia-smi", "version"]
    assert faults(second(fabric=tags(state="Completed", status="Success"))) == []
    for fabric, found in {
        tags(state="In Progress", status="N/A"): "In Progress",
        tags(state="Completed", status="Unknown Error"): "Unknown Error",
        tags(state="Completed", status="Success", health=tags(bandwidth="Degraded")): "Degraded",
    }.items():
        assert [(fault[0], fault[4]) for fault in faults(second(fabric=fabric))] == [(SECOND, found)]


def test_rdma_ports():
    reading = node(ibstat=port("a") + port("b", "Down") + port("c", layer="Ethernet") + port("d", rate=200))
    assert faults(reading) == faults(reading, rdma_ports={"count": 2, "rate": 200}) == []
    wanted = {"count": 2, "rate": 400, "link_layer": "InfiniBand"}
    assert [fault[3:] for fault in faults(reading, rdma_ports=wanted)] == [
        ("2 (infiniband, 400 Gb/s)", "1 (b/1 is Down, c/1 is Ethernet, d/1 has 200 Gb/s)")
    ]
    assert severity_of(reading, rdma_ports=wanted) == [(True, False)]
    assert unreadable(node(), rdma_ports="1") == ["ibstat: not installed"]
    panic = node(ibstat=ran(port("a"), 255, "ibpanic: [4711] main: stat of IB device 'b' failed: Success"))
    assert [fault[4] for fault in faults(panic, rdma_ports="1")] == ["stat of IB device 'b' failed: Success"]
    assert severity_of(panic, rdma_ports="1") == [(False, False)]


def test_a_learned_profile_fits_its_node_and_no_worse_one():
    ports = port("a") + port("b", rate=100, layer="Ethernet") + port("c", rate=100, layer="Ethernet")
    good = node(nvlink=links(UP, UP), ibstat=ports)
    learned = learn(good)
    assert learned == {
        "gpus": 2,
        "gpu_model": "NVIDIA X1",
        "driver": "580.10.01",
        "vbios": "96.00.AA",
        "pcie_width": 16,
        "nvlinks": 2,
        "rdma_ports": {"count": 1, "rate": 400, "link_layer": "infiniband"},
    }
    assert faults(good, **learned) == []
    assert len(faults(node(report(gpu(0)), links("Link 0: 25 GB/s"), ibstat=port("a", "Down")), **learned)) == 3
    assert tuple(json.loads(json.dumps(facts_of(good)))) == FACTS


@pytest.mark.parametrize(
    "value",
    ["maybe", {"pcie_width": "7"}, {"driver": "latest"}, {"xids": {"fatal": "45", "ignore": "45"}}, {"gpus": "-1"}],
)
def test_bad_rules_are_refused(value):
    with pytest.raises(ValidationError):
        InBand.model_validate(value)
