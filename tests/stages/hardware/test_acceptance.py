"""`lifecycle acceptance` on nodes with stand-ins for the tools."""

import json

import pytest

from tests.hosts import wait_until
from tests.stages.hardware.in_band_fleet import populate
from tests.stages.hardware.in_band_outputs import diag, gpu, printing, report, smi, table
from tests.stages.hardware.log_lines import xid

pytestmark = pytest.mark.sshd
PAIR = report(gpu(0), gpu(1))


def tools(bandwidth=400, **others):
    return {
        "nvidia-smi": smi(PAIR),
        "dcgmi": printing(diag({"name": "memory", "results": [{"status": "Pass"}]})),
        "all_reduce_perf": printing(table(bandwidth)),
    } | others


def accept(site, *arguments, code):
    checks = site.run("acceptance", "--yes", "--json", *arguments, code=code).json["checks"]
    return {check["target"]: (check["verdict"], check["detail"]) for check in checks}


def profiles(site, **tests):
    by_name = {name: {"nodes": nodes, "acceptance": acceptance} for name, (nodes, acceptance) in tests.items()}
    site.write(hardware=json.dumps({"profiles": by_name}))


def test_each_node_gets_its_own_verdict(site, shared_host):
    nodes = {
        "good": tools(all_reduce_perf=f"echo $* > /tmp/arguments\n{printing(table(400))}"),
        "slow": tools(299),
        "wrong": tools(all_reduce_perf=printing(table(400, wrong="1"))),
        "busy": tools(dcgmi="touch /tmp/disturbed", all_reduce_perf="touch /tmp/disturbed")
        | {"nvidia-smi": smi(PAIR, jobs="17\n17\n18")},
        "blind": tools(dcgmi="touch /tmp/disturbed") | {"nvidia-smi": smi(PAIR, jobs="[Insufficient Permissions]")},
        "bare": {name: script for name, script in tools().items() if name != "dcgmi"},
        "stuck": tools(dcgmi="sleep 601 & trap 'touch /tmp/asked; exit' TERM; wait"),
    }
    populate(site, shared_host, nodes)
    tests = {"dcgm": {"level": 1}, "nccl": {"min_bus_bandwidth": 300}}
    profiles(site, p=("all", tests), q=("stuck", tests | {"dcgm": {"timeout": "2s"}}))
    found = accept(site, code=2)
    assert {node: verdict for node, (verdict, _) in found.items()} == {
        "good": "passed",
        "slow": "failed",
        "wrong": "failed",
        "busy": "busy",
        "blind": "unknown",
        "bare": "unknown",
        "stuck": "failed",
    }
    assert found["good"][1] == (
        "DCGM level 1 passed 1 test; bus bandwidth 400.0 GB/s at 1 GiB, meets the minimum of 300 GB/s, "
        "too few peers to compare with (1 of 2)"
    )
    assert "299.0 GB/s at 1 GiB, below the minimum of 300 GB/s" in found["slow"][1]
    assert found["busy"][1] == "dcgmi was not run: the GPUs are in use by 2 processes"
    assert found["stuck"][1] == "dcgmi did not finish within 2 s"
    assert shared_host.sh("cat /tmp/arguments").endswith("-g 2")
    assert (shared_host.exists("/tmp/disturbed"), shared_host.exists("/tmp/asked")) == (False, True)
    wait_until(lambda: not shared_host.sh("pgrep -f '^sleep 601' || true"), "the whole test has ended")


def test_a_node_is_compared_with_its_peers_of_now_and_before(site, shared_host):
    figures = {"a1": 400, "a2": 410, "a3": 420, "a4": 300, "b1": 100}
    populate(site, shared_host, {node: tools(figure) for node, figure in figures.items()})
    profiles(site, a=("a[1-4]", {"nccl": True}), b=("b1", {"nccl": True}))
    found = accept(site, code=2)
    assert [node for node, (verdict, _) in found.items() if verdict != "passed"] == ["a4"]
    assert "73% of the median of 3 peers (410.0 GB/s), below the minimum of 90%" in found["a4"][1]
    assert "too few peers" in found["b1"][1]
    # The figure of the node that failed was not kept.
    assert "of 2 peers (415.0 GB/s)" in accept(site, "--limit", "a1", code=0)["a1"][1]
    profiles(site, a=("a[1-4]", {"nccl": {"command": "all_reduce_perf -e 1M"}}))
    assert "too few peers to compare with (0 of 2)" in accept(site, "--limit", "a4", code=0)["a4"][1]


def test_split_gpus_are_not_tested_and_a_crash_fails(site, shared_host):
    split = report(gpu(0), gpu(1, mig_mode="<current_mig>Enabled</current_mig>"))
    nodes = {
        "split": tools(dcgmi="touch /tmp/split") | {"nvidia-smi": smi(split)},
        "crash": tools(dcgmi="kill -9 $$"),
    }
    populate(site, shared_host, nodes)
    profiles(site, p=("all", {"dcgm": 1}))
    assert accept(site, code=2) == {
        "split": ("unknown", "dcgmi was not run: it does not support GPUs in MIG mode"),
        "crash": ("failed", "dcgmi was ended by signal 9"),
    }
    assert not shared_host.exists("/tmp/split")
    assert "MIG mode" in site.run("replace", "split", "--yes", code=2).out
    assert "split was not tested" in site.run("replace", "split", "--yes", "--skip-acceptance", code=0).out


def test_a_swapped_gpu_is_noticed_without_a_bmc(site, shared_host):
    def fit(query, **profile):
        populate(site, shared_host, {"n1": {"nvidia-smi": smi(query), "dmesg": "echo Linux version 6"}})
        site.write(hardware=json.dumps({"profiles": {"p": {"nodes": "all", "in_band": True, **profile}}}))

    fit(PAIR)
    site.run("drift", code=0)
    fit(PAIR.replace(">771<", ">999<"))
    for _ in range(2):
        (fault,) = site.run("drift", "--json", code=2).json["results"][0]["faults"]
        assert (fault["what"], fault["expected"], fault["found"]) == ("serial", "771", "999")
    site.run("replace", "n1", "--yes", code=0)
    site.run("drift", code=0)
    fit(PAIR, serials=False)
    site.run("drift", code=0)


def test_what_the_kernel_logs_under_load_fails_a_node_whose_tests_pass(site, shared_host):
    def logging(name, line):
        test = f"echo '{line}' > /tmp/log-{name}\n{printing(table(400))}"
        return tools(all_reduce_perf=test, dmesg=f"echo Linux version 6; cat /tmp/log-{name}")

    lines = {"fatal": xid("146, TLW_RX Fatal"), "mild": xid("145, RLW_RXPIPE Nonfatal"), "waived": xid("109, x")}
    nodes = {name: logging(name, line) for name, line in lines.items()}
    populate(site, shared_host, nodes | {"blind": tools(dmesg="echo refused >&2; exit 1")})
    profile = {"nodes": "all", "acceptance": {"nccl": True}, "in_band": {"xids": {"warn": 109}}}
    site.write(hardware=json.dumps({"profiles": {"p": profile}}))
    found = accept(site, code=2)
    verdicts = {node: verdict for node, (verdict, _) in found.items()}
    assert verdicts == {"fatal": "failed", "mild": "passed", "waived": "passed", "blind": "unknown"}
    assert "GPU 0000:11:00.0 Xid 146 in this boot (reset the GPU)" in found["fatal"][1]
