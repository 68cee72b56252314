"""Slurm's health check judges the kernel's log as a scan does."""

import json
import os
import subprocess
import time

import pytest

from lifecycle.node.hardware.logs import FABRIC_LOG
from lifecycle.node.slurm.health import HEALTH_SETTINGS
from lifecycle.schedulers.slurm.bootstrap.health import PROGRAM
from tests.schedulers.slurm.test_bootstrap import BOOTSTRAP, TWO_GPUS, text
from tests.stages.hardware.log_lines import FATAL, HARMLESS, NIC, WARN, xid

SCONTROL = 'if [ "$1" = update ]; then echo "$@" > told; else echo "NodeName=gpu01 State=IDLE X=1"; fi'


@pytest.fixture
def installed(compiled, old_python, tmp_path):
    """Installs a node's health check. Returns a function that runs it on a log, and gives the reason of its drain."""

    def install(node="gpu01", **files):
        document = compiled(bootstrap=BOOTSTRAP + "health_check: {timeout: 4s}", **files)["bootstrap"][node]
        program = text(document, PROGRAM).replace(HEALTH_SETTINGS, "orders").replace(FABRIC_LOG, "fabric.log")
        (tmp_path / "check").write_text(program)
        (tmp_path / "orders").write_text(text(document, HEALTH_SETTINGS))
        return run

    def run(log="", dmesg="echo Linux version 6; cat log", journalctl="exit 1"):
        tools = {"nvidia-smi": TWO_GPUS, "scontrol": SCONTROL, "dmesg": dmesg, "journalctl": journalctl}
        for name, script in tools.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
            (tmp_path / name).chmod(0o755)
        (tmp_path / "log").write_text(log)
        (tmp_path / "told").write_text("")
        environment = {"PATH": f"{tmp_path}:{os.defpath}", "SLURMD_NODENAME": "gpu01"}
        argv = [old_python, "check"]
        done = subprocess.run(argv, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert "Traceback" not in done.stderr, done.stderr
        return (tmp_path / "told").read_text().strip().partition("Reason=health check: ")[2]

    return install


def test_it_drains_for_what_makes_a_node_unfit_and_for_nothing_else(installed):
    run = installed()
    assert run(xid("46, x")) == "GPU 0000:11:00.0 Xid 46 in this boot (reset the GPU)"
    assert [lines for lines in FATAL if not run(lines)] == []
    assert run("\n".join(WARN + HARMLESS)) == ""


def test_it_follows_the_profile_of_its_node(installed):
    rules = {"xids": {"warn": 109, "fatal": 63}, "kernel_messages": {"nic-failed": "ignore"}}
    hardware = json.dumps({"profiles": {"p": {"nodes": "gpu01", "in_band": rules}}})
    logs = xid("109, x"), f"{NIC} health recovery failed", xid("63, x")
    assert list(map(bool, map(installed("gpu01", hardware=hardware), logs))) == [False, False, True]
    assert list(map(bool, map(installed("gpu02", hardware=hardware), logs))) == [True, True, False]


def test_it_reads_the_other_logs_and_does_not_drain_for_one_that_is_unread(installed, tmp_path):
    run = installed()
    assert "Xid 79" in run(xid("79, x"), dmesg="echo wrapped", journalctl="cat log")
    assert run(dmesg="echo refused >&2; exit 1") == run(dmesg="sleep 600") == ""
    error = "detected NVSwitch fatal error 20034 on fid 0 on NVSwitch pci bus id 00000000:c3:00.0 port 3"
    (tmp_path / "fabric.log").write_text(f"[{time.strftime('%b %d %Y %H:%M:%S')}] [ERROR] [tid 1] {error}\n")
    assert run() == "NVSwitch 0000:C3:00.0 SXid 20034 in this boot (fatal)"
    (tmp_path / "fabric.log").unlink()
    (tmp_path / "fabric.log").mkdir()
    assert "Xid 79" in run(xid("79, x"))
