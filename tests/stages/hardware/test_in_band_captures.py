"""Output of real GPU nodes, through the real commands."""

import json
import os
import re
from pathlib import Path

import pytest

from lifecycle.stages.hardware.in_band.facts import learn
from tests.stages.hardware.in_band_fleet import populate
from tests.stages.hardware.in_band_outputs import gpu, install, printing, report, smi
from tests.stages.hardware.test_in_band import node, unreadable

DEVICES = Path(os.environ.get("LIFECYCLE_DEVICE_DATA", "unset"))
# Not the marker `sshd`, under which a skip for want of captures would count as a failure.
pytestmark = [
    pytest.mark.skipif(not DEVICES.is_dir(), reason="LIFECYCLE_DEVICE_DATA names no folder of captures"),
    pytest.mark.skipif(os.geteuid() != 0, reason="namespaces for the test's SSH servers need root"),
]

NARROW = ("PCIe width", "x8")
BAD_MEMORY = [
    ("GPU 0000:0A:00.0", "row remapping failed", "yes"),
    ("GPU 0000:0A:00.0", "uncorrectable ECC errors", "5"),
]
FAULTS = {
    "a10g": [("GPU 0000:00:1E.0", *NARROW)],
    "tesla-t4": [("GPU 0000:00:1E.0", *NARROW)],
    "l40s-1gpu": [("GPU 0000:30:00.0", *NARROW)],
    "mocknvml-gb200-ecc-injected": BAD_MEMORY,
    "mocknvml-gb200-lost": [*BAD_MEMORY, ("GPU 0000:0B:00.0", "state", "lost")],
}


def capture(name):
    return (DEVICES / "gpu-node" / name).read_text()


def facts(site):
    return {entry["target"]: entry["facts"] for entry in site.run("facts", "--json", code=0).json["results"]}


def faults(site, command="drift"):
    results = site.run(command, "--json", code=2).json["results"]
    for entry in results:
        assert entry["status"] == ("differs" if entry["faults"] else "in_sync"), entry
    return {
        entry["target"]: sorted((fault["slot"], fault["what"], fault["found"]) for fault in entry["faults"])
        for entry in results
        if entry["faults"]
    }


def profiles(site, key, by_node):
    site.write(
        hardware=json.dumps({"profiles": {node: {"nodes": node, key: rules} for node, rules in by_node.items()}})
    )


def summary(of_node):
    devices = of_node["gpu_devices"]

    def total(name):
        values = [device[name] for device in devices if device[name] is not None]
        return sum(values) if values else None

    return {
        "driver": of_node["gpu_driver"],
        "cuda": of_node["cuda"],
        "gpu_count": len(devices),
        "product_names": [device["model"] for device in devices],
        "mig_mode": [{True: "Enabled", False: "Disabled", None: None}[device["mig"]] for device in devices],
        "mig_devices": total("mig_devices"),
    } | {
        name: total(name)
        for name in ("ecc_uncorrected_volatile", "ecc_uncorrected_aggregate", "remapped_rows_uncorrectable")
    }


def test_reports_of_every_driver(site, shared_host):
    listed = json.loads((DEVICES / "expected.json").read_text())["nvidia-smi"]
    expected = {Path(name).stem: shown for name, shown in listed.items()}
    assert set(expected) == {path.stem for path in DEVICES.glob("gpu-node/xml/*.xml")}
    populate(site, shared_host, {name: {"nvidia-smi": smi(capture(f"xml/{name}.xml"))} for name in expected})
    by_node = facts(site)
    for name in expected:
        wanted = {key: value for key, value in expected[name].items() if key != "attached_gpus"}
        wanted["cuda"] = None if wanted["cuda"] == "Not Found" else wanted["cuda"]
        wanted["mig_mode"] = [None if mode == "N/A" else mode for mode in wanted["mig_mode"]]
        assert summary(by_node[name]) == wanted, name
    rules = {name: {"gpus": want["gpu_count"], "gpu_model": want["product_names"]} for name, want in expected.items()}
    profiles(site, "in_band", rules)
    assert faults(site) == FAULTS
    results = site.run("drift", "--json", code=2).json["results"]
    unfit = {entry["target"] for entry in results if any(fault["unfit"] for fault in entry["faults"])}
    assert unfit == {"mocknvml-gb200-ecc-injected", "mocknvml-gb200-lost"}
    # In these virtual machines, only a profile can know that a link of x8 is meant.
    narrow = ("a10g", "tesla-t4", "l40s-1gpu")
    profiles(site, "in_band", rules | {name: rules[name] | {"pcie_width": 8} for name in narrow})
    assert faults(site, "verify") == {name: want for name, want in FAULTS.items() if name not in narrow}


def test_other_output_in_place_of_the_xml_is_unknown_and_not_a_node_without_gpus(site, shared_host):
    paths = {path.stem: path for folder in ("text", "topo") for path in (DEVICES / "gpu-node" / folder).iterdir()}
    populate(site, shared_host, {name: {"nvidia-smi": smi(path.read_text())} for name, path in paths.items()})
    profiles(site, "in_band", dict.fromkeys(paths, True))
    ran = site.run("drift", "--json", code=2)
    assert ran.statuses() == dict.fromkeys(paths, "unknown")
    assert all("nvidia-smi: " in entry["reason"] and not entry["faults"] for entry in ran.json["results"])


def test_links_logs_and_ports(site, shared_host):
    one, eight = report(gpu(0)), report(*map(gpu, range(8)))
    warning = capture("text/table-inforom-corrupt.txt").splitlines()[-1]
    infiniband = {"count": 8, "link_layer": "infiniband"}
    cases = {
        "linked": ({"nvidia-smi": smi(eight, capture("nvlink/nvlink-a100.txt"))}, {"nvlinks": 12}),
        "unlinked": ({"nvidia-smi": smi(one, capture("nvlink/nvlink-all-inactive.txt"))}, True),
        "mig": ({"nvidia-smi": smi(one, capture("nvlink/nvlink-h100-mig.txt"))}, {"nvlinks": 18}),
        "inforom": ({"nvidia-smi": smi(one.replace("00000000:10", "00000008:00") + warning)}, True),
        "xid": ({"dmesg": printing(capture("logs/dmesg-xid-119.log"))}, True),
        "active": ({"ibstat": printing(capture("ib/ibstat-h100-all-active.txt"))}, {"rdma_ports": infiniband}),
        "panic": ({"ibstat": printing(capture("ib/ibstat-a100-ibpanic.txt")) + "exit 255"}, {"rdma_ports": infiniband}),
        "down": ({"ibstat": printing(capture("ib/ibstat-h100-some-down-polling.txt"))}, {"rdma_ports": 8}),
        "eight": ({"ibstat": printing(capture("ib/ibstat-h100-all-active.txt"))}, {"rdma_ports": 8}),
        "nine": (
            {"nvidia-smi": smi(eight), "ibstat": printing(capture("ib/ibstat-h100-all-active.txt"))},
            {"rdma_ports": 9},
        ),
    }
    populate(site, shared_host, {name: {"nvidia-smi": smi(one)} | tools for name, (tools, _) in cases.items()})
    found = facts(site)
    assert [links_of_gpu["active"] for links_of_gpu in found["linked"]["nvlink"]] == [12] * 8
    assert [len(found[name]["rdma_ports"]) for name in ("active", "panic", "down")] == [9, 8, 12]
    assert found["xid"]["xids"] == [{"slot": "GPU 0000:9B:00.0", "code": 119, "class": "reset the GPU"}]
    profiles(site, "in_band", {name: rules for name, (_, rules) in cases.items()})
    found = faults(site)
    ((_, _, ports),) = found.pop("down")
    assert ports.startswith("6 (mlx5_1/1 has 100 Gb/s, mlx5_11/1 is Down,")
    assert "expected 8 (ethernet, 400 Gb/s), found 6" in site.run("learn", "down", code=1).err
    assert found == {
        "unlinked": [("GPU 0000:10:00.0", "active NVLinks", "0")],
        "inforom": [("GPU 0008:00:00.0", "infoROM", "corrupt")],
        "xid": [("GPU 0000:9B:00.0", "Xid 119", "in this boot (reset the GPU)")],
        "panic": [("RDMA", "ibstat", "stat of IB device 'mlx5_8' failed: No such file or directory")],
    }


def test_ports_for_storage_do_not_pass_for_rails_that_are_all_down():
    adapters = re.split(r"(?m)^(?=CA ')", capture("ib/ibstat-h100-some-down-polling.txt"))
    down = next(adapter for adapter in adapters if "mlx5_11" in adapter)
    text = "".join(
        down.replace("mlx5_11", f"rail{index}") if "MT4129" in adapter else adapter
        for index, adapter in enumerate(adapters)
    )
    reading = node(ibstat=text)
    assert unreadable(reading, rdma_ports="4") == unreadable(reading, **learn(reading)) != []


def test_the_log_of_fabric_manager(site, shared_host, request):
    path, log = "/var/log/fabricmanager.log", capture("logs/fabricmanager.log")
    request.addfinalizer(lambda: shared_host.sh(f"rm -f {path}"))
    populate(site, shared_host, {"n1": {"nvidia-smi": smi(report(gpu(0))), "dmesg": "echo Linux version 6"}})
    shared_host.sh(f"mkdir -p /var/log; cat > {path}", log.encode())
    assert facts(site)["n1"]["xids"] == []
    # Only what was logged since the boot counts.
    shared_host.sh(f"cat > {path}", re.sub(r"(?m)^(\[\w+ \d+) \d{4}", r"\1 2999", log).encode())
    assert facts(site)["n1"]["xids"] == [{"slot": "NVSwitch 0000:86:00.0", "code": 12028, "class": "non-fatal"}]
    profiles(site, "in_band", {"n1": {"xids": {"fatal": 12028}}})
    assert faults(site) == {"n1": [("NVSwitch 0000:86:00.0", "SXid 12028", "in this boot (non-fatal)")]}


def test_acceptance_tests(site, shared_host):
    expected = {
        "dcgm/diag-pass.json": ("passed", "passed 9 tests"),
        "dcgm/diag-fail.json": ("failed", "failed Persistence Mode"),
        "nccl/allreduce-a100-8gpu.log": ("passed", "235.3 GB/s at 8 GiB"),
        "nccl/allgather-a100-8gpu.log": ("failed", "223.4 GB/s at 8 GiB, below"),
        "nccl/allreduce-h100-mpi-prefixed.log": ("passed", "437.8 GB/s at 2 GiB"),
    }
    names = {Path(name).stem: name for name in expected}
    printers = {node: dict.fromkeys(("dcgmi", "all_reduce_perf"), printing(capture(names[node]))) for node in names}
    populate(site, shared_host, {node: {"nvidia-smi": smi(report(gpu(0)))} | printers[node] for node in names})
    tests = {"dcgm": {"dcgm": 1}, "nccl": {"nccl": {"min_bus_bandwidth": 230}}}
    profiles(site, "acceptance", {node: tests[Path(name).parent.name] for node, name in names.items()})
    checks = site.run("acceptance", "--yes", "--json", code=2).json["checks"]
    assert len(checks) == len(expected)
    for check in checks:
        verdict, detail = expected[names[check["target"]]]
        assert (check["verdict"], detail in check["detail"]) == (verdict, True), check


def test_real_machines_on_the_bus_that_they_would_have(site, shared_host, request):
    slots = {"tesla-t4": ("0000:00:1e.0", 8), "l40s-1gpu": ("0000:30:00.0", 16), "gb200-4gpu": ("0000:29:00.0", 16)}
    shared_host.sh("mount -t tmpfs none /sys; mkdir -p /sys/bus/pci/devices")
    request.addfinalizer(lambda: shared_host.sh("umount /sys; rm /usr/local/bin/nv-fabricmanager"))
    for name, (bus, lanes) in slots.items():
        shared_host.sh(
            f"mkdir -p /sys/{name}/{bus}; cd /sys/{name}; echo {lanes} > max_link_width; echo 0x10de > {bus}/vendor;"
            f"echo 0x030200 > {bus}/class; ln -s $PWD/{bus} /sys/bus/pci/devices"
        )
    install(shared_host, "nv-fabricmanager", "echo 'Fabric Manager version is : 1.2'")
    nodes = {name: {"nvidia-smi": smi(capture(f"xml/{name}.xml"))} for name in (*slots, "b200-8gpu")}
    populate(site, shared_host, nodes)
    profiles(site, "in_band", dict.fromkeys(nodes, True))
    assert faults(site) == {
        "l40s-1gpu": [("GPU 0000:30:00.0", *NARROW)],
        "b200-8gpu": [("Fabric Manager", "service", "not running"), ("Fabric Manager", "version", "1.2")],
    }
