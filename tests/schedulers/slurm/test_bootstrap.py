"""Accounting's files, the health check, and partitions whose nodes leave."""

import base64
import hashlib
import json
import os
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from lifecycle.node.slurm import gres, health
from lifecycle.node.slurm.gres import SLURM_CONF, slurm_conf_with
from lifecycle.schedulers.slurm.bootstrap.departures import with_known_nodes
from lifecycle.schedulers.slurm.bootstrap.health import PROGRAM
from lifecycle.schedulers.slurm.bootstrap.lock_out import locked_out
from lifecycle.schedulers.slurm.bootstrap.parsing import nodes_in
from lifecycle.site.diagnostics import SiteError

BOOTSTRAP = "slurm:\n  controller: head\n  nodes: {gpu: {cpus: 1, memory_mib: 1, gpus: 2, gpu_type: l40s}}\n  "
TWO_GPUS = r"printf 'GPU 0: A (UUID: a)\n  MIG 1g.10gb Device 0: (UUID: m)\nGPU 1: A (UUID: b)\n'"


def text(document, path):
    return base64.b64decode(document["files", path].payload["content"]).decode()


def test_accounting_is_off_unless_asked_for_and_lives_on_the_controller(compiled):
    assert "Accounting" not in text(compiled(bootstrap=BOOTSTRAP)["bootstrap"]["head"], "/etc/slurm/slurm.conf")
    nodes = compiled(bootstrap=BOOTSTRAP + "accounting: {gpu_types: 1g.6gb}")["bootstrap"]
    lines = text(nodes["gpu01"], "/etc/slurm/slurm.conf").splitlines()
    assert {"AccountingStorageHost=192.0.2.1", "AccountingStorageTRES=gres/gpu,gres/gpu:l40s,gres/gpu:1g.6gb"} <= set(
        lines
    )
    assert [node for node, document in nodes.items() if ("services", "mariadb") in document] == ["head"]
    assert "StoragePass" not in text(nodes["head"], "/etc/slurm/slurmdbd.conf")


def test_with_a_database_server_none_is_installed_and_its_password_is_hidden(compiled):
    head = compiled(bootstrap=BOOTSTRAP + "accounting: {server: {host: db1, password: 'env:PW'}}")["bootstrap"]["head"]
    conf = head["files", "/etc/slurm/slurmdbd.conf"]
    assert (("packages", "mariadb-server") in head, conf.hidden, conf.fields["mode"]) == (False, {"content"}, "0600")


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("accounting: {database: 'x`; DROP'}", "not a database's name"),
        ("accounting: {server: {host: db1, password: hunter2}}", "must be a reference"),
        ("health_check: {timeout: 1m}", "Slurm would kill the health check"),
        ("health_check:\n  settings: {healthcheckprogram: /usr/sbin/nhc}", "would replace `health_check`"),
    ],
)
def test_what_cannot_work_is_refused(compiled, lines, cause):
    with pytest.raises(SiteError, match=cause):
        compiled(bootstrap=BOOTSTRAP + lines)


@pytest.fixture
def health_check(compiled, tmp_path):
    """Runs the program that a node gets, with stand-ins for the tools. Returns the reason that it drained for."""

    def run(nvidia_smi=TWO_GPUS, state="IDLE", **commands):
        declared = json.dumps({"timeout": "2s", "commands": commands})
        node = compiled(bootstrap=f"{BOOTSTRAP}health_check: {declared}")["bootstrap"]["gpu01"]
        scontrol = 'if [ "$1" = update ]; then echo "$@" > told; else echo "NodeName=gpu01 State=$(cat state) X=1"; fi'
        files = {"nvidia-smi": f"#!/bin/sh\n{nvidia_smi}\n", "scontrol": f"#!/bin/sh\n{scontrol}\n"}
        files |= {"dmesg": "#!/bin/sh\necho Linux version 6\n"}
        files |= {"state": state, "told": "", "orders": text(node, health.HEALTH_SETTINGS)}
        for name, content in (files | {"check": text(node, PROGRAM).replace(health.HEALTH_SETTINGS, "orders")}).items():
            (tmp_path / name).write_text(content)
            (tmp_path / name).chmod(0o755)
        environment = {"PATH": f"{tmp_path}:{os.defpath}", "SLURMD_NODENAME": "gpu01"}
        done = subprocess.run([sys.executable, "check"], cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert "Traceback" not in done.stderr, done.stderr
        return (tmp_path / "told").read_text().strip().removeprefix("update NodeName=gpu01 State=DRAIN Reason=")

    return run


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        ({"scratch": "true"}, ""),
        (
            {"nvidia_smi": "echo 'GPU 0: A'; echo 'Unknown Error'; exit 15"},
            "health check: nvidia-smi lists 1 of 2 GPUs",
        ),
        ({"nvidia_smi": "echo 'no driver'; exit 9"}, "health check: nvidia-smi failed: no driver"),
        (
            {"a": "echo one; echo 'it is $(full)' >&2; false", "b": "exit 3"},
            "health check: a failed: it is $(full); b failed: exit status 3",
        ),
    ],
)
def test_the_health_check_says_why_it_drains(health_check, given, reason):
    assert health_check(**given) == reason


def test_the_health_check_outlasts_tools_that_hang(health_check):
    started = time.monotonic()
    told = health_check("sleep 600", mount="sleep 600")
    assert told == "health check: nvidia-smi did not finish within 2 s; mount did not finish within 2 s"
    assert time.monotonic() - started < 30


def test_the_health_check_keeps_off_the_gpus_and_the_reason_of_a_drained_node(health_check, tmp_path):
    assert health_check("touch asked; exit 9", state="MIXED+DRAIN") == ""
    assert not (tmp_path / "asked").exists()
    assert health_check("echo IDLE+DRAIN > state; exit 9") == ""


@pytest.mark.parametrize(
    ("line", "without_n2"),
    [
        ("PartitionName=a Nodes=n[1-3] MaxNodes=2", "PartitionName=a Nodes=n[1,3] MaxNodes=2 # not in Slurm: n2"),
        ("PartitionName=a MaxNodes=2 Nodes=n2 # mine", 'PartitionName=a MaxNodes=2 Nodes="" # mine # not in Slurm: n2'),
        ("PartitionName=a Nodes=ALL", "PartitionName=a Nodes=ALL"),
        ("partitionname=a nodes=n3,n1", "partitionname=a nodes=n3,n1"),
        ("# PartitionName=a Nodes=n2", "# PartitionName=a Nodes=n2"),
    ],
)
def test_a_node_that_leaves_is_set_aside_in_its_partitions_until_it_returns(line, without_n2):
    assert with_known_nodes(f"{line}\n", lambda node: node in ("n1", "n3")) == f"{without_n2}\n"
    assert with_known_nodes(without_n2, lambda node: node in ("n1", "n3")) == without_n2
    assert with_known_nodes(without_n2, lambda _: True) == line


def test_a_node_that_leaves_is_found_on_a_continued_line():
    text = "PartitionName=a \\\n  Nodes=n1,\\\nn2 LLN=YES\nPartitionName=b \\\n Nodes=n1\n"
    expected = "PartitionName=a Nodes=n1 LLN=YES # not in Slurm: n2\nPartitionName=b \\\n Nodes=n1\n"
    assert with_known_nodes(text, lambda node: node == "n1") == expected


@pytest.mark.parametrize(
    ("old", "new", "directories", "who"),
    [
        ("none", "associations,limits", [], "zoe, bob"),
        ("none", "safe", ["sss"], "zoe, bob, and any other user of sss who is in no account"),
        ("limits", "associations,limits,qos", [], None),
        ("none", "none", [], None),
    ],
)
def test_users_in_no_account_are_named_when_slurm_starts_to_turn_them_away(old, new, directories, who):
    found = {"logins": ["ann", "bob", "cy", "zoe"], "with_jobs": ["zoe", "root"], "in_accounts": ["cy"]}
    env = SimpleNamespace(
        connections=SimpleNamespace(ssh=SimpleNamespace(ask=lambda *_: found | {"directories": directories})),
        desired={"scheduling": {"head": {("members", "vision/ann"): None}}},
        site=SimpleNamespace(observe_only=()),
    )
    assert locked_out(env, "head", *(f"AccountingStorageEnforce={conf}" for conf in (old, new))) == who


def test_nodes_are_read_from_any_slurm_conf():
    conf = "NodeName=DEFAULT CPUs=2\n nodename=n[1-2] Gres=gpu:2 # Gres=gpu:9\n#NodeName=old\nNodeName=c1"
    assert nodes_in(conf) == {"n1": "gpu:2", "n2": "gpu:2", "c1": ""}


MIXED = """
slurm:
  controller: head
  nodes:
    gpu01: {cpus: 100, memory_mib: 800000, gpus: 8}
    gpu02: {cpus: 10, memory_mib: 200000, gpus: 4}
    head: {cpus: 8, memory_mib: 16000}
"""


def default_memory(conf):
    return [line.split(" #")[0] for line in conf.splitlines() if line.lower().startswith("defmem")]


@pytest.mark.parametrize(
    ("settings", "lines"),
    [
        ("{}", ["DefMemPerCPU=2000", "DefMemPerGPU=50000"]),
        ("{SelectTypeParameters: CR_CPU_Memory}", ["DefMemPerCPU=2000", "DefMemPerGPU=50000"]),
        ("{defmempernode: 5}", ["defmempernode=5"]),
        ("{DefMemPerCPU: 5}", ["DefMemPerCPU=5"]),
        ("{MaxMemPerNode: 5}", []),
        ("{SelectType: select/linear}", []),
        ("{SelectTypeParameters: CR_Core}", []),
    ],
)
def test_default_memory_fits_every_node_unless_the_site_decides(compiled, settings, lines):
    head = compiled(bootstrap=f"{MIXED}  settings: {settings}")["bootstrap"]["head"]
    assert default_memory(text(head, SLURM_CONF)) == lines


@pytest.mark.parametrize(("cgroup", "share"), [("{}", 800000 // 56), ("{ConstrainRAMSpace: yes}", 50000)])
def test_mig_lowers_a_gpus_share_only_where_that_kills_no_job(compiled, cgroup, share):
    whole = text(compiled(bootstrap=f"{MIXED}  cgroup: {cgroup}")["bootstrap"]["head"], SLURM_CONF)
    divided = slurm_conf_with(whole, {"gpu01": {"gres": "gpu:1g.10gb:56", "layout": "all: 1g.10gb"}})
    assert default_memory(divided) == ["DefMemPerCPU=2000", f"DefMemPerGPU={share}"]
    assert slurm_conf_with(divided, {}) == whole


def test_an_edit_of_the_share_that_mig_lowered_is_seen(compiled, monkeypatch):
    whole = text(compiled(bootstrap=MIXED)["bootstrap"]["head"], SLURM_CONF)
    divided = slurm_conf_with(whole, {"gpu01": {"gres": "gpu:1g.10gb:56", "layout": "all: 1g.10gb"}})

    def digest(conf):
        monkeypatch.setattr(gres, "text_of", {SLURM_CONF: conf}.get)
        return gres.read_mig_marks()["unmarked"][SLURM_CONF]

    assert digest(divided) == "sha256:" + hashlib.sha256(whole.encode()).hexdigest()
    assert digest(divided.replace("DefMemPerGPU=14285", "DefMemPerGPU=1")) != digest(divided)
