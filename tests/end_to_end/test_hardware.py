"""Faults, BIOS changes and swaps on the lab."""

import contextlib
import json

import pytest

from tests.drift.fleet import serving
from tests.end_to_end.lab_site import GPU_NODES
from tests.lab.driving import eventually
from tests.soak import in_soak

pytestmark = pytest.mark.lab

BUS_OF_GPU3 = "GPU 0000:13:00.0"
# The lab's arguments, the part that is broken, and the slot, what, expected and found of a line that must name it.
FAULTS = {
    "missing-gpu": (("--slot", "3"), ("gpus", 3), ("GPU3", "presence", "fitted", "missing")),
    "lost-gpu": (("--slot", "3"), ("gpus", 3), (BUS_OF_GPU3, "state", "present", "lost")),
    "ecc": (("--slot", "3"), ("gpus", 3), (BUS_OF_GPU3, "uncorrectable ECC errors", "0", "2")),
    "xid": (("--slot", "3", "--code", "48"), ("gpus", 3), (BUS_OF_GPU3, "Xid 48", "none", "needs service")),
    "pcie": (("--slot", "3"), ("gpus", 3), (BUS_OF_GPU3, "PCIe width", "x16", "x8")),
    "nvlink": (("--slot", "3"), ("gpus", 3), (BUS_OF_GPU3, "NVLinks", "all", "16")),
    "psu": (("--slot", "1"), ("power_supplies", 1), ("PSU1", "health", "OK", "Critical")),
    "bmc": ((), None, ("BMC", "answer", "one", "none")),
    "hang": ((), None, ("GPU driver", "nvidia-smi", "working", "no answer")),
}
# These take the same path as "ecc" once they are read, and tests/stages/hardware has their readings.
VARIANTS = ("lost-gpu", "xid", "pcie", "nvlink", "hang")


def built(lab, node):
    return json.loads((lab.root / f".lifecycle/lab/machines/{node}/sound-hardware.json").read_text())


@contextlib.contextmanager
def broken(lab, node, *fault):
    lab.run("lab", "fault", node, *fault, code=0)
    try:
        yield
    except BaseException:
        # Or the node would stay drained for the tests that follow.
        lab.run("lab", "fault", node, "--clear", code=0)
        lab.run("apply", "--yes")
        raise
    lab.run("lab", "fault", node, "--clear", code=0)


def faults(ran):
    return [(result["target"], each) for result in ran.json["results"] for each in result.get("faults", ())]


def nodes_that_take_a_job(lab):
    idle = lab.on("head", "sinfo -h -N -p train -t idle -o '%N %t' | grep ' idle$' | cut -d' ' -f1").split()
    return sorted(lab.on("head", f"srun --chdir=/ --immediate=30 --nodes={len(idle)} --gres=gpu:8 hostname").split())


@pytest.mark.parametrize("fault", [*(each for each in FAULTS if each not in VARIANTS), *in_soak(VARIANTS)])
def test_a_fault_is_named_and_keeps_only_its_node_out_until_it_is_mended(lab, fault):
    arguments, part, (slot, what, expected, found) = FAULTS[fault]
    server = built(lab, "gpu02")
    serial = server[part[0]][part[1]]["serial"] if part else server["serial"] if fault == "bmc" else None
    with broken(lab, "gpu02", fault, *arguments):
        ran = lab.run("apply", "--yes", "--json", code=2)
        assert {node for node, _ in faults(ran)} == {"gpu02"}
        (named,) = (each for _, each in faults(ran) if each["slot"] == slot and what in each["what"])
        assert (named["serial"], named["expected"], found in named["found"]) == (serial, expected, True)
        assert list(ran.json["drained"]) == list(lab.drained()) == ["gpu02"]
        assert lab.drained()["gpu02"].startswith("lifecycle fault: ")
        assert nodes_that_take_a_job(lab) == ["gpu01", "gpu03", "gpu04"]
    assert lab.run("apply", "--yes", "--json", code=0).json["returned"] == ["gpu02"]
    assert lab.drained() == {}


def test_xid_45_alone_takes_no_node_out(lab):
    with broken(lab, "gpu02", "xid", "--code", "45"):
        assert lab.run("apply", "--yes", "--json").json["drained"] == lab.drained() == {}


def test_serve_drains_a_faulty_node_if_it_may_and_leaves_its_return_to_an_apply(lab):
    lab.write(drift="{schedule: {all: never, hardware: 2s}, drain_faulty: true}")
    with serving(lab) as server:
        with broken(lab, "gpu03", "pcie"):
            eventually(lambda: "gpu03" in lab.drained())
        server.scans(stage="hardware")
        assert list(lab.drained()) == ["gpu03"]
    assert "Returned to service: gpu03." in lab.run("apply", "--yes", code=0).out


def test_a_slow_node_fails_acceptance_against_its_peers_and_is_out_until_it_passes(lab):
    lab.edit("hardware", "nccl: {min_bus_bandwidth: 400}", "nccl: true")
    job = lab.start_job("gpu01", "sleep 600")
    try:
        with broken(lab, "gpu04", "slow"):
            checks = {each["target"]: each for each in lab.run("acceptance", "--yes", "--json", code=2).json["checks"]}
        assert lab.job_state(job) == "RUNNING"
    finally:
        lab.on("head", f"scancel {job}")
    assert [checks[node]["verdict"] for node in GPU_NODES] == ["busy", "passed", "passed", "failed"]
    assert "% of the median of" in checks["gpu04"]["detail"]
    lab.run("apply", "--yes")
    assert list(lab.drained()) == ["gpu04"]
    assert "Returned to service: gpu04." in lab.run("acceptance", "--yes", "--limit", "gpu04", code=0).out
    assert lab.drained() == {}


def test_a_bios_change_rolls_out_in_waves_behind_the_acceptance_tests_and_back(lab):
    def sriov():
        learned = (lab.run("learn", node, "--json", code=0).json["profiles"][node] for node in GPU_NODES[:3])
        return [each["bios"]["sriov"] for each in learned]

    def boots():
        return {(node, lab.boot_id(node)) for node in ("head", *GPU_NODES)}

    lab.edit("hardware", "sriov: enabled", "sriov: disabled")
    lab.write(rollout="{waves: [1, 100%], approve_after: 1, gates: [{name: burn-in, check: hardware.acceptance}]}")
    before = boots()
    canary = lab.run("apply", "--yes", "--json", "--limit", "gpu[01-02]", code=4)
    assert [each["detail"] for each in canary.json["gates"]] == ["gate burn-in passed on gpu01, after the change"]
    assert {node for node, _ in boots() - before} == {"gpu01"}
    lab.run("approve", "--yes", code=0)
    assert sriov() == ["disabled", "disabled", "enabled"]
    assert lab.run("apply", "--yes", "--json", "--limit", "gpu[01-02]", code=0).json["run"] is None

    changed = boots()
    lab.run("rollback", "--yes", code=0)
    assert sriov() == ["enabled"] * 3
    assert {node for node, _ in boots() - changed} == {"gpu01", "gpu02"}
    assert nodes_that_take_a_job(lab) == GPU_NODES


@pytest.mark.parametrize(
    ("part", "is_unfit"), [("gpu-tray", True), pytest.param("disk", False, marks=pytest.mark.soak)]
)
def test_a_swapped_part_is_noticed_by_its_serial_until_the_node_is_replaced(lab, part, is_unfit):
    before = built(lab, "gpu03")
    lab.run("lab", "swap", "gpu03", part, code=0)
    old, new = (
        each["tray_serial"] if is_unfit else each["drives"][-1]["serial"] for each in (before, built(lab, "gpu03"))
    )
    ((node, fault),) = faults(lab.run("apply", "--yes", "--json", code=2))
    assert (node, fault["what"], fault["expected"], fault["found"]) == ("gpu03", "serial", old, new)
    assert list(lab.drained()) == ["gpu03"] * is_unfit

    replaced = lab.run("replace", "gpu03", "--yes", "--json", code=0).json
    assert (replaced["state"], replaced["pinned"]) == ("in_service", [])
    assert [each["verdict"] for each in replaced["acceptance"]] == ["passed"]
    assert lab.drained() == {}


@pytest.mark.soak
def test_a_server_is_retired_and_another_takes_its_place(lab):
    lab.append("day2", "gpu04: {files: {/srv/old: {content: old}}}")
    lab.run("apply", "--yes", "--stage", "day2", code=0)
    on_the_old_server = str(lab.latest_run().id)
    job = lab.start_job("gpu04", "sleep 600")
    assert f"busy with job {job}" in lab.run("retire", "gpu04", "--yes", code=4).out
    lab.on("head", f"scancel {job}")
    eventually(lambda: lab.job_state(job) == "CANCELLED")
    lab.run("retire", "gpu04", "--yes", "--reason", "RMA 4411", code=0)
    assert lab.drained() == {"gpu04": "lifecycle retire: RMA 4411"}

    lab.run("lab", "swap", "gpu04", "server", code=0)
    lab.run("drift", code=0)
    assert "--allow-irreversible" in lab.run("replace", "gpu04", "--yes", code=5).text
    assert list(lab.drained()) == ["gpu04"]
    replaced = lab.run("replace", "gpu04", "--yes", "--allow-irreversible", "gpu04", "--json", code=0).json
    assert (replaced["state"], [each["verdict"] for each in replaced["acceptance"]]) == ("in_service", ["passed"])
    assert nodes_that_take_a_job(lab) == GPU_NODES

    assert lab.run("rollback", on_the_old_server, "--yes", "--json").json["void"]
    assert lab.on("gpu04", "cat /srv/old") == "old"
    lab.edit("day2", "{content: old}", "absent")
    lab.run("apply", "--yes", "--stage", "day2", code=0)
    lab.reset_files()
    lab.run("apply", "--yes", "--stage", "day2", code=0)
