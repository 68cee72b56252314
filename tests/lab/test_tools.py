"""The stand-ins for a GPU node's programs, run as a node runs them."""

import json
import re
from xml.etree import ElementTree

import pytest

from tests import gpu_tools
from tests.hosts import host, network  # noqa: F401

pytestmark = pytest.mark.sshd

A100 = "NVIDIA A100-SXM4-40GB"


@pytest.fixture
def node(host):  # noqa: F811
    gpu_tools.install(host, gpus=2, rdma_ports=2)
    return host


def attempt(node, command):
    said, _, status = node.sh(f"set +e; echo .; {command} 2>&1; printf '\\n%s' $?").rpartition("\n")
    return int(status), said[1:].strip()


def query(node, fields):
    return node.sh(f"nvidia-smi --query-gpu={fields} --format=csv,noheader,nounits").splitlines()


def report(node):
    return ElementTree.fromstring(node.sh("nvidia-smi -q -x")).findall("gpu")


def rows(table):
    return [line.strip("| ").split() for line in table.splitlines() if " MIG " in line]


def test_a_gpu_keeps_its_address_when_one_before_it_is_missing(node):
    second = gpu_tools.read(node)["gpus"][1]
    gpu_tools.remove(node, 0)
    assert node.sh("nvidia-smi -L") == f"GPU 0: {gpu_tools.H100} (UUID: {second['uuid']})"
    for name in ("0", second["uuid"], "0000:11:00.0"):
        said = node.sh(f"nvidia-smi -i {name} --query-gpu=index,gpu_bus_id,power.limit --format=csv")
        assert said == "index, pci.bus_id, power.limit [W]\n0, 00000000:11:00.0, 700.00 W"
    assert attempt(node, "nvidia-smi -i 1 -L") == (6, "No devices were found")


def test_faults_show_on_their_gpu_alone(node):
    gpu_tools.change(node, gpu=1, ecc_errors=3, pcie_width=8, nvlinks_down=2)
    paths = ("ecc_errors/volatile/dram_uncorrectable", ".//current_link_width", ".//reset_required", "gpu_module_id")
    found = [[gpu.findtext(path) for path in paths] for gpu in report(node)]
    assert found == [["0", "16x", "No", "1"], ["3", "8x", "Yes", "2"]]
    links = node.sh("nvidia-smi nvlink -s")
    assert (links.count("26.562 GB/s"), links.count("<inactive>")) == (34, 2)
    gpu_tools.change(node, gpu=1, nvlinks_down=18)
    assert node.sh("nvidia-smi nvlink -s -i 1").endswith("all links are inactive")


def test_a_lost_gpu_is_listed_without_readings_and_takes_no_setting(node):
    gpu_tools.change(node, gpu=1, is_lost=True)
    assert [gpu.findtext("fb_memory_usage/total") for gpu in report(node)] == ["81559 MiB", "GPU is lost"]
    assert attempt(node, "nvidia-smi -L")[0] == attempt(node, "nvidia-smi -pm 1")[0] == 15
    assert query(node, "persistence_mode") == ["Enabled", "Disabled"]


def test_it_hangs_when_told_to(node):
    gpu_tools.change(node, nvidia_smi_hangs=True)
    assert attempt(node, "timeout 1 nvidia-smi -L") == (124, "")


def test_a_boot_loses_volatile_settings_and_applies_the_ecc_mode(node):
    fields = "persistence_mode,power.limit,ecc.mode.current,ecc.mode.pending,mig.mode.current,mig.mode.pending"
    said = node.sh("for each in '-pm 1' '-pl 450' '-mig 1' '-e 0'; do nvidia-smi -i 0 $each; done")
    assert said.endswith("All done.\nReboot required.")
    untouched = "Disabled, 700.00, Enabled, Enabled, Disabled, Disabled"
    assert query(node, fields) == ["Enabled, 450.00, Enabled, Disabled, Enabled, Enabled", untouched]
    gpu_tools.reboot(node)
    assert query(node, fields) == ["Disabled, 700.00, Disabled, Disabled, Disabled, Disabled", untouched]
    assert report(node)[0].findtext("ecc_errors/volatile/dram_uncorrectable") == "N/A"


def test_settings_need_root_and_a_value_in_range(node):
    nobody = "setpriv --reuid=65534 nvidia-smi"
    for setting in ("-pm 1", "-pl 300", "-e 0", "-mig 1", "--gpu-reset"):
        assert attempt(node, f"{nobody} {setting}")[0] == 4
    status, said = attempt(node, "nvidia-smi -pl 701")
    assert (status, "between 200.00 W and 700.00 W" in said) == (2, True)
    node.sh("umask 077; nvidia-smi -i 1 -pl 200")
    assert node.sh(f"{nobody} --query-gpu=power.limit --format=csv,noheader") == "700.00 W\n200.00 W"


def test_ampere_takes_a_reset_to_change_its_mig_mode_and_keeps_it(node):
    gpu_tools.install(node, gpus=1, model=A100)
    assert "pending enable state" in node.sh("nvidia-smi -mig 1")
    assert attempt(node, "nvidia-smi mig -cgi 19") == (6, "No MIG-enabled devices found.")
    node.sh("nvidia-smi --gpu-reset; nvidia-smi mig -cgi 1g.5gb -C")
    gpu_tools.reboot(node)
    assert query(node, "mig.mode.current") == ["Enabled"]
    assert attempt(node, "nvidia-smi mig -lgi") == (6, "No GPU instances found: Not Found")


def test_some_models_have_no_mig(node):
    gpu_tools.install(node, gpus=1, model="NVIDIA L40S")
    assert query(node, "mig.mode.current") == ["[N/A]"]
    assert attempt(node, "nvidia-smi -mig 1")[0] == 3


@pytest.mark.parametrize(
    ("profiles", "created", "complaint"),
    [
        ("9,14,19,19", [2, 3, 9, 10], ""),
        ("4g.40gb,'MIG 3g.40gb'", [1, 2], ""),
        ("19,19,14,9", [13, 11, 3], "Insufficient Resources"),
        ("19:0,19:1,14:2,9", [7, 8, 4, 2], ""),
        ("9,9,19", [2, 1], "Insufficient Resources"),
        ("20,20", [13], "Insufficient Resources"),
        ("14:1", [], "Invalid Argument"),
        ("1g.5gb", [], "Invalid Argument"),
    ],
)
def test_instances_are_placed_in_the_order_given(node, profiles, created, complaint):
    status, said = attempt(node, f"nvidia-smi -i 0 -mig 1; nvidia-smi mig -cgi {profiles}")
    assert [int(number) for number in re.findall(r"created GPU instance ID +(\d+)", said)] == created
    assert (bool(status), said.partition("Failed to create GPU instances: ")[2]) == (bool(complaint), complaint)


def test_instances_are_listed_have_devices_and_go_in_order(node):
    node.sh("nvidia-smi -i 1 -mig 1; nvidia-smi mig -cgi 9,19; nvidia-smi mig -gi 2 -cci")
    assert rows(node.sh("nvidia-smi mig -lgi")) == [
        ["1", "MIG", "1g.10gb", "19", "7", "0:1"],
        ["1", "MIG", "3g.40gb", "9", "2", "4:4"],
    ]
    assert rows(node.sh("nvidia-smi mig -lci")) == [["1", "2", "MIG", "3g.40gb", "2", "0", "0:3"]]
    assert [row[4] for row in rows(node.sh("nvidia-smi mig -lgip"))] == [
        "3/7",
        "1/1",
        "1/4",
        "1/3",
        "0/2",
        "0/1",
        "0/1",
    ]
    assert "GPU  1 Profile ID 14 Placements: {0,2,4}:2" in node.sh("nvidia-smi mig -lgipp")
    assert node.sh("nvidia-smi -L").splitlines()[2].startswith("  MIG 3g.40gb     Device  0: (UUID: MIG-")
    assert report(node)[1].findtext("mig_devices/mig_device/gpu_instance_id") == "2"
    assert node.sh("nvidia-smi nvlink -s").endswith("not supported for Devices in MIG mode")
    devices = "find -L /dev/nvidia-caps -type c -printf '%f\\n' | sort"
    assert node.sh(devices).split() == ["nvidia-cap156", "nvidia-cap157", "nvidia-cap201"]

    for too_early in ("mig -dgi", "-i 1 -mig 0"):
        assert "In use by another client" in attempt(node, f"nvidia-smi {too_early}")[1]
    node.sh("nvidia-smi mig -dci; nvidia-smi mig -dgi; nvidia-smi -mig 0")
    assert node.sh(devices) == ""


def test_a_process_blocks_mig_changes_on_its_gpu(node):
    node.sh("nvidia-smi -i 0 -mig 1; nvidia-smi mig -cgi 0 -C")
    gpu_tools.occupy(node, 0, 1)
    for change in ("mig -dci", "-i 1 -mig 1", "-r"):
        status, said = attempt(node, f"nvidia-smi {change}")
        assert (bool(status), "In use by another client" in said) == (True, True)
    gpu_tools.occupy(node, 0)
    node.sh("nvidia-smi -i 1 -mig 1")
    said = node.sh("nvidia-smi --query-compute-apps=gpu_bus_id,used_memory --format=csv,noheader")
    assert said == "00000000:10:00.0, 1024 MiB"


def test_concurrent_calls_lose_no_change(node):
    node.sh("nvidia-smi -i 0 -mig 1; for each in $(seq 7); do nvidia-smi mig -cgi 19 & done; wait")
    assert len(rows(node.sh("nvidia-smi mig -lgi"))) == 7


@pytest.mark.parametrize(
    "command",
    [
        "dmesg --follow",
        "dcgmi diag -r 1",
        "ibstat -p",
        "all_reduce_perf -d int8",
        "nvidia-smi topo -m",
        "nvidia-smi -q",
        "nvidia-smi --query-gpu=fan.speed --format=csv",
    ],
)
def test_what_is_not_modelled_fails_loudly(node, command):
    status, said = attempt(node, command)
    assert (status, "is the lab's stand-in, and does not model" in said) == (64, True)


def test_dmesg_ends_with_what_the_driver_logged(node):
    xid = "NVRM: Xid (PCI:0000:11:00): 79, pid=0, GPU has fallen off the bus."
    gpu_tools.change(node, kernel_log=[xid])
    assert re.fullmatch(r"\[ +\d+\.\d{6}\] " + re.escape(xid), node.sh("dmesg").splitlines()[-1])
    assert re.fullmatch(r"\[\w{3} \w{3} .* \d{4}\] " + re.escape(xid), node.sh("dmesg -kT").splitlines()[-1])
    assert node.sh("dmesg -t --color=never --level=err,warn").splitlines()[1:] == [xid]


def test_ibstat_has_an_adapter_for_each_port(node):
    assert node.sh("ibstat -l").split() == ["mlx5_0", "mlx5_1"]
    assert re.findall(r"(?:State|Rate): (\w+)", node.sh("ibstat")) == ["Active", "400"] * 2
    assert attempt(node, "ibstat mlx5_2")[0] == 255


@pytest.mark.parametrize(
    ("fault", "level", "status", "failed"),
    [
        ({}, 4, 0, []),
        ({"ecc_errors": 2}, 2, 205, ["Page Retirement/Row Remap", "GPU Memory"]),
        ({"pcie_width": 8}, 1, 0, []),
        ({"pcie_width": 8}, 2, 226, ["PCIe"]),
        ({"nvlinks_down": 1}, 3, 226, ["PCIe"]),
        ({"is_lost": True}, 1, 226, ["Permissions and OS Blocks"]),
    ],
)
def test_the_diagnostic_fails_the_test_that_fits_the_fault(node, fault, level, status, failed):
    gpu_tools.change(node, gpu=1, **fault)
    exited, said = attempt(node, f"dcgmi diag -r {level} -j")
    failures = [
        (test["name"], int(result["gpu_id"]))
        for category in json.loads(said)["DCGM GPU Diagnostic"]["test_categories"]
        for test in category["tests"]
        for result in test["results"]
        if result["status"] == "Fail"
    ]
    assert (exited, failures) == (status, [(name, 1) for name in failed])


def test_neither_acceptance_test_runs_under_mig(node):
    node.sh("nvidia-smi -i 0 -mig 1; nvidia-smi mig -cgi 9,9 -C")
    status, said = attempt(node, "dcgmi diag -r 1 -j")
    assert (status, "MIG" in json.loads(said)["DCGM GPU Diagnostic"]["runtime_error"]) == (226, True)
    assert attempt(node, "all_reduce_perf -g 2")[0] == 2


def test_bus_bandwidth_rises_to_that_of_the_hardware(node):
    gpu_tools.install(node, gpus=8, bus_bandwidth=300.0)
    said = node.sh("all_reduce_perf -b 8 -e 8G -f 4 -g 8")
    table = [line.split() for line in said.splitlines() if not line.startswith("#")]
    assert [int(row[0]) for row in table] == [8 * 4**step for step in range(16)]
    bandwidths = [float(row[7]) for row in table]
    assert bandwidths == sorted(bandwidths)
    assert bandwidths[-1] == pytest.approx(300, rel=0.01) == float(table[-1][6]) * 2 * 7 / 8
    average = float(re.search(r"Avg bus bandwidth +: (\S+)", said)[1])
    assert average == pytest.approx(sum(bandwidths) / 16, abs=0.01)

    gpu_tools.remove(node, 3)
    status, said = attempt(node, "all_reduce_perf -g 8")
    assert (status, "invalid device ordinal" in said, "Avg" in said) == (2, True, False)
