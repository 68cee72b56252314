"""Through the real command. A node runs the real ibnetdiscover, on a fabric that ibsim simulates."""

import json
import os
import re
import shutil
from collections import Counter
from pathlib import Path

import pytest

from lifecycle.errors import TargetError
from lifecycle.stages.fabric.checks.ibnetdiscover import read_subnet
from tests.hosts import PORT, wait_until

INTENT = "{nodes: all, ports: {nodes: 'mlx5_[0-1]'}, nodes_per_leaf: 4, speed: 200G%s}"
PLAN = {
    **{f"leaf{rail + 1} {n}": f"gpu0{n} mlx5_{rail}" for n in (1, 2, 3, 4) for rail in (0, 1)},
    **{f"leaf{leaf} {4 + spine}": f"spine{spine} {leaf}" for leaf in (1, 2) for spine in (1, 2)},
}
FACTORY = "MT4129 ConnectX7   Mellanox Technologies"
# ibsim offers one adapter to a process, which SIM_HOST chooses.
WRAPPER = '#!/bin/sh\necho "$*" >> /run/asked\nSIM_HOST="gpu01-$2" exec ibsim-run /usr/sbin/ibnetdiscover\n'


@pytest.fixture
def simulate(host):
    if not shutil.which("ibsim"):
        pytest.skip("ibsim-utils is not installed")
    host.write("/usr/local/sbin/ibnetdiscover", WRAPPER)
    host.sh("chmod +x /usr/local/sbin/ibnetdiscover")

    def start(cables, rates={}, descriptions={}):  # noqa: B006
        def split(end):
            device, port = end.split()
            return (f"{device}-{port}", 1) if "gpu" in device else (device, port)

        lines = {}
        for cable in cables.items():
            for (near, port), (far, far_port) in (map(split, ends) for ends in (cable, cable[::-1])):
                lids = "lid 0 lmc 0 " * ("gpu" in near) + '"" lid 0'
                lines.setdefault(near, []).append(
                    f'[{port}] "{far}"[{far_port}] # {lids} {rates.get(cable[0], "4xHDR")}'
                )
        text = ""
        for name, ports in lines.items():
            kind, said = (
                ("Ca 1", name.replace("-", " ")) if "gpu" in name else ("Switch 8", f"MF0;{name.upper()}:MQM8700/U1")
            )
            text += "\n".join([f'{kind} "{name}" # "{descriptions.get(name, said)}"', *ports, "\n"])
        host.write("/run/net", text)
        host.sh("rm -f /run/asked; ibsim -n -s /run/net > /run/ibsim.log 2>&1 < /dev/null & echo $! > /run/ibsim.pid")
        wait_until(lambda: "@sim:ctl" in host.read("/proc/net/unix").decode(), "ibsim listens")

    yield start
    host.sh("kill $(cat /run/ibsim.pid); umount /sys/class || true")
    wait_until(lambda: "@sim:ctl" not in host.read("/proc/net/unix").decode(), "ibsim ends")


def declare(site, host, first="gpu01", others=("gpu02", "gpu03", "gpu04"), switches=None):
    """Only the first node answers. The others are on the test network's own loopback, where nothing listens."""
    switches = switches or ("spine1", "spine2", "leaf1", "leaf2")
    nodes = {name: {"address": f"127.1.0.{n}"} for n, name in enumerate(others, 1)}
    declared = {
        "name": "ib",
        "ssh": {"user": "root", "port": PORT, "key": "keys/id_ed25519", "known_hosts": "keys/known_hosts"},
        "nodes": {first: {"address": host.address}} | nodes,
        "switches": {
            name: {"role": "spine" if "spine" in name else "leaf", "platform": "infiniband"} for name in switches
        },
    }
    site.put("keys/known_hosts", host.known_as())
    return site.write(site=json.dumps(declared), fabric=INTENT % "")


def failures(site):
    checks = site.run("verify", "--json", code=2).json["checks"]
    return {(each["check"], each["target"]): each["detail"] for each in checks if each["verdict"] != "passed"}


@pytest.mark.sshd
def test_a_right_fabric_passes_on_one_discovery_and_has_facts(site, host, simulate):
    simulate(PLAN, descriptions={"gpu02-mlx5_1": "gpu02.example.com HCA-2"})
    said = " ".join(declare(site, host).run("verify", code=0).out.split())
    assert "passed fabric cabling leaf[1-2]: 6 cables as planned" in said
    assert "passed fabric speed spine[1-2]: 2 links at 200G (4xHDR)" in said
    assert host.sh("cat /run/asked") == "-C mlx5_0"
    (leaf,) = site.run("facts", "--stage", "fabric", "--limit", "leaf2", "--json", code=0).json["results"]
    assert (leaf["facts"]["ports_up"], leaf["facts"]["neighbours"][1]) == (6, "2=gpu02:mlx5_1")


@pytest.mark.sshd
def test_swapped_unplugged_narrow_and_slow_cables_are_named(site, host, simulate):
    cables = PLAN | {"leaf1 3": "gpu03 mlx5_1", "leaf2 3": "gpu03 mlx5_0", "spine1 7": "spine2 7"}
    del cables["leaf1 1"]
    cables["gpu01 mlx5_0"] = "storage 1"
    simulate(cables, rates={"leaf2 2": "1xHDR", "leaf1 6": "4xEDR"})
    assert failures(declare(site, host)) == {
        ("cabling", "leaf1"): "swap the cables in gpu03 mlx5_0 and gpu03 mlx5_1: gpu03 mlx5_1 is on leaf1 3, belongs "
        "on leaf2 3, and gpu03 mlx5_0 is on leaf2 3, belongs on leaf1 3; "
        "gpu01 mlx5_0 is on STORAGE 1, belongs on leaf1 1",
        ("cabling", "leaf2"): "see leaf1",
        ("cabling", "spine1"): "the plan has no cable from spine1 7 to spine2 7",
        ("cabling", "spine2"): "see spine1",
        ("speed", "leaf1"): "leaf1 6 (for spine2 1) runs at 100G (4xEDR), and should run at 200G",
        ("speed", "leaf2"): "leaf2 2 (for gpu02 mlx5_1) runs at 50G (1xHDR), and should run at 200G",
        ("speed", "spine2"): "see leaf1",
    }


@pytest.mark.sshd
def test_what_has_no_name_is_unknown_until_a_node_or_an_alias_gives_its_guid(site, host, simulate):
    simulate(PLAN, descriptions={"gpu01-mlx5_1": FACTORY, "spine2": "Quantum Mellanox Technologies"})
    found = failures(declare(site, host))
    adapter, switch = re.findall(r"GUID 0x(\w+)\), which is not identified", found["cabling", "leaf2"])
    assert "put its GUID under `checks.aliases`" in found["cabling", "spine2"]
    host.sh("mount -t tmpfs tmpfs /sys/class")
    host.write("/sys/class/infiniband/mlx5_1/node_guid", ":".join(re.findall("....", adapter)) + "\n")
    site.write(fabric=INTENT % f", checks: {{aliases: {{spine2: 0x{switch}}}}}").run("verify", code=0)


@pytest.mark.sshd
def test_a_node_that_cannot_discover_leaves_every_switch_unknown(site, host):
    host.write("/usr/local/sbin/ibnetdiscover", "#!/bin/sh\necho 'iberror: [pid 7] discover failed' >&2; exit 255\n")
    host.sh("chmod +x /usr/local/sbin/ibnetdiscover")
    found = failures(declare(site, host))
    assert (len(found), set(found.values())) == (8, {"gpu01: iberror: discover failed"})


SAMPLE = """
Switch\t36 "S-00000000000000a1"\t\t# "MF0;sw-a:MQM9700/U1" enhanced port 0 lid 1 lmc 0
[1][ext 9]\t"H-00000000000000b1"[2](b2) \t\t# "odd "name" #1" lid 4 4xFDR10 s=4 w=2 v=4
[2]\t"H-00000000000000b1"[1](b1) \t\t# "odd "name" #1" lid 3 4x???

Ca\t2 "H-00000000000000b1"\t\t# "odd "name" #1"
[1](b1) \t"S-00000000000000a1"[2]\t\t# lid 3 lmc 0 "MF0;sw-a:MQM9700/U1" lid 1 4x???
"""


def test_odd_output_is_read_and_broken_output_is_refused():
    switch, adapter = read_subnet(SAMPLE.replace("\n", "\r\n")).values()
    assert (switch.names, adapter.description) == (("sw-a", ""), 'odd "name" #1')
    assert [(link.port, link.gbps) for link in switch.links.values()] == [(2, 40), (1, None)]
    for text, cause in (
        (SAMPLE.partition("Ca\t")[0], "cut short"),
        ("", "no switch"),
        (SAMPLE[:110], "cannot be read"),
    ):
        with pytest.raises(TargetError, match=cause):
            read_subnet(text)


@pytest.fixture
def capture():
    if not (folder := os.environ.get("LIFECYCLE_DEVICE_DATA")):
        pytest.skip("LIFECYCLE_DEVICE_DATA is not set")
    return Path(folder, "inventory/cabling/ibnetdiscover-dgx-ndr.txt").read_text()


def test_the_capture_of_a_dgx_fabric_is_read_whole(capture):
    subnet = read_subnet(capture)
    assert Counter(each.is_switch for each in subnet.values()) == {True: 40, False: 582}
    assert Counter(link.gbps for each in subnet.values() for link in each.links.values()) == {400: 1646}
    assert sum(not each.names[0] for each in subnet.values()) == 69 + 40


@pytest.mark.sshd
def test_the_capture_passes_against_its_own_plan_and_not_against_another(site, host, capture):
    """The plan is taken from the adapters' own records, which the check does not read."""
    adapters = {"HCA-1": "mlx5_0", "HCA-2": "mlx5_1", "HCA-5": "mlx5_4", "HCA-6": "mlx5_5"}
    found = re.findall(r'^Ca.*"(\S+-dgx-\S+) (\S+)"\n.*"\[(\d+)\].*;(\S+):', capture, re.MULTILINE)
    nodes = [node for node, count in Counter(each[0] for each in found).items() if count == 4]
    rows = [(node, adapters.get(its, its), leaf.lower(), port) for node, its, port, leaf in found if node in nodes]
    for spine, ports in re.findall(r"^Switch.*;(\S+SPINE\S+):.*\n((?:\[.*\n)+)", capture, re.MULTILINE):
        trunks = re.findall(r'^\[(\d+)\].*"\[(\d+)\].*;(\S+):', ports, re.MULTILINE)
        rows += [(spine.lower(), port, leaf.lower(), far) for port, far, leaf in trunks]
    switches = sorted({name for row in rows for name in row[::2]} - set(nodes))
    assert (len(nodes), len(switches), len(rows)) == (109, 40, 968)
    host.write("/run/capture", capture)
    host.write("/usr/local/sbin/ibnetdiscover", "#!/bin/sh\ncat /run/capture\n")
    host.sh("chmod +x /usr/local/sbin/ibnetdiscover")

    def verify():
        site.put("cables.csv", "\n".join(map(",".join, [("a_device", "a_port", "b_device", "b_port"), *rows])))
        return site.run("verify", "--json").json["checks"]

    declare(site, host, "ufm", nodes, switches).write(
        fabric="{cabling: cables.csv, speed: 400G, ports: {nodes: 'mlx5_[0,1,4,5]'}, checks: {discover_from: ufm}}"
    )
    assert Counter(each["verdict"] for each in verify()) == {"passed": 2 * len(switches)}
    rows[:2] = [rows[0][:2] + rows[1][2:], rows[1][:2] + rows[0][2:]]
    (told,) = (each["detail"] for each in verify() if "belongs" in each["detail"])
    assert told.startswith("swap the cables in ")
    assert all(" ".join(row[:2]) in told for row in rows[:2])
