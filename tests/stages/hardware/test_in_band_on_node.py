"""The program that runs on a node, with tools that misbehave."""

import os
import subprocess
import time
from pathlib import Path

import pytest

from lifecycle.access.programs import Program
from lifecycle.node.hardware import in_band as agent
from lifecycle.node.hardware import logs, tools
from lifecycle.node.hardware.acceptance import run_acceptance
from lifecycle.stages.hardware.in_band.facts import facts_of
from lifecycle.stages.hardware.in_band.reading import parse_answer
from lifecycle.stages.hardware.in_band.smi import Failure
from tests import on_device
from tests.hosts import host, network, wait_until  # noqa: F401
from tests.stages.hardware.in_band_outputs import gpu, install, port, printing, report, smi

PROGRAM = Program.of(agent.read_in_band)


@pytest.fixture
def node(host):  # noqa: F811
    host.sh("rm -f /usr/local/bin/* /tmp/calls /var/log/fabricmanager.log")
    install(host, "dmesg", "echo '[0.0] Linux version 6.8'")
    return host


def read(node, timeout=20):
    path = {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
    return parse_answer(on_device.ask(PROGRAM, timeout, python="python3", env=path, host=node), timeout)


@pytest.mark.sshd
def test_a_hanging_nvidia_smi_is_called_once_and_ended(node):
    install(node, "nvidia-smi", "echo $* >> /tmp/calls; sleep 600")
    install(node, "ibstat", printing(port("a")))
    reading = read(node, 2)
    assert (reading.report.failure, len(reading.rdma.ports)) == (Failure.HANGS, 1)
    assert node.sh("cat /tmp/calls") == "-q -x"
    wait_until(lambda: not node.sh("pgrep -f '^sleep 600' || true"), "its child has ended too")


@pytest.mark.sshd
def test_no_call_is_piled_onto_one_that_still_hangs(node):
    install(node, "nvidia-smi", "echo $* >> /tmp/calls; test -z $HANG || sleep 600\n" + smi(report(gpu(0))))
    start = "HANG=1 setsid /usr/local/bin/nvidia-smi {} >/dev/null 2>&1 & echo $!"
    watcher, stuck = node.sh(start.format("-l 5 -q -x")), node.sh(start.format("-q -x"))
    time.sleep(2.2)
    assert read(node, 2).report.failure is Failure.HANGS
    assert len(node.sh("cat /tmp/calls").splitlines()) == 2
    node.sh(f"kill -KILL -{stuck}")
    assert len(read(node, 2).report.gpus) == 1
    node.sh(f"kill -KILL -{watcher}")


@pytest.mark.parametrize(("state", "pending", "is_stuck"), [("D", "100", True), ("D", "0", False), ("Z", "100", False)])
def test_a_killed_process_that_lives_on_is_stuck(tmp_path, state, pending, is_stuck):
    (tmp_path / "stat").write_text(f"7 (nvidia-smi) {state}" + " 0" * 30)
    (tmp_path / "status").write_text(f"Threads:\t1\nShdPnd:\t{pending:0>16}\n")
    assert tools._is_stuck(str(tmp_path), 1) is is_stuck


@pytest.mark.sshd
def test_the_name_of_a_job_cannot_spoil_the_report(node):
    install(node, "nvidia-smi", smi(report(gpu(0, processes="<process_name>a & <b</process_name>"))))
    assert [device.serial for device in read(node).report.gpus] == ["770"]


@pytest.mark.sshd
def test_the_journal_is_read_only_when_the_ring_has_wrapped(node):
    lines = """\
NVRM: GPU at PCI:0000:3b:00: GPU-aa
NVRM: GPU Board Serial Number: 4242
NVRM: Xid (PCI:0000:3b:00 GPU-I:05): 94, pid=7, name=Xid 48
NVRM: GPU 0000:5d:00.0: GPU has fallen off the bus.
nvidia-nvswitch1: SXid (PCI:0000:c3:00.0): 20034, Fatal, Link 3"""
    install(node, "journalctl", printing(lines))
    assert facts_of(read(node))["xids"] == []
    install(node, "dmesg", "yes '[9.0] audit: noise' | head -n 100000; printf '[9.1] NVRM: Xid (0000:3b:00): 13, x'")
    logged = read(node).logged
    assert [(event.slot[-7:], event.code) for event in logged.xids] == [
        ("3B:00.0", 13),
        ("3B:00.0", 94),
        ("5D:00.0", 79),
        ("C3:00.0", 20034),
    ]
    assert logged.serials == (("GPU 0000:3B:00.0", "4242"),)


@pytest.mark.sshd
def test_fabric_manager_runs_with_or_without_systemd(node):
    install(node, "nv-fabricmanager", 'test "$1" || sleep 600; echo "Fabric Manager version is : 580.10.01"')
    install(node, "systemctl", "echo failed; exit 3")
    assert facts_of(read(node))["fabric_manager"] == {"version": "580.10.01", "service": "failed", "problem": None}
    daemon = node.sh("setsid /usr/local/bin/nv-fabricmanager >/dev/null 2>&1 & echo $!")
    wait_until(lambda: node.sh(f"cat /proc/{daemon}/comm").startswith("nv-"), "it runs")
    assert read(node).fabric_manager.service == "active"
    node.sh(f"kill -KILL -{daemon}")


@pytest.mark.parametrize("arguments", [[], ["--version"]])
def test_a_process_that_has_ended_and_is_not_yet_reaped_is_no_daemon(tmp_path, arguments):
    program = tmp_path / f"d{os.getpid()}-ended"
    program.symlink_to("/bin/true")
    with subprocess.Popen([program, *arguments]) as process:
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        assert Path(f"/proc/{process.pid}/comm").read_text() == f"{program.name}\n"
        assert not tools.is_running(program.name)


@pytest.mark.parametrize(
    ("arguments", "is_daemon"), [("", True), ("-c a.cfg", True), ("--version", False), ("-v", False), ("-h", False)]
)
def test_a_call_that_only_asks_is_no_daemon(tmp_path, arguments, is_daemon):
    program = tmp_path / f"d{os.getpid()}-asked"
    program.write_text("#!/bin/sh\necho ready; read -r _\n")
    program.chmod(0o755)
    with subprocess.Popen([program, *arguments.split()], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"ready\n"
        assert tools.is_running(program.name) is is_daemon


def test_errors_of_switches_from_earlier_boots_are_left_out(tmp_path, monkeypatch):
    error = "NVSwitch fatal error {} on fid 0 on NVSwitch pci bus id 00000000:c3:00.0"
    stamps = {20034: "Jan 02 2001 03:04:05", 22013: time.strftime("%b %d %Y %H:%M:%S")}
    log = tmp_path / "log"
    log.write_text(
        "".join(f"[{stamp}] [ERROR] [tid 1] detected {error.format(n)} port 3\n" for n, stamp in stamps.items())
    )
    monkeypatch.setattr(logs, "FABRIC_LOG", str(log))
    assert logs.read_fabric_log(1) == [error.format(22013)]


def test_the_bus_tells_of_slots_and_nvswitches(tmp_path, monkeypatch):
    devices = {
        "port8/0000:10:00.0": ("0x10de", "0x030200"),
        "port8/0000:10:00.1": ("0x10de", "0x040300"),
        "root/0000:11:00.0": ("0x10de", "0x030000"),
        "root/0000:02:00.0": ("0x1a03", "0x030000"),
        "root/0000:c3:00.0": ("0x10de", "0x068000"),
        "root/0008:00:00.0": ("0x10de", "0x060400"),  # A root port of a Grace CPU.
    }
    (tmp_path / "devices").mkdir()
    for path, (vendor, kind) in devices.items():
        (tmp_path / path).mkdir(parents=True)
        (tmp_path / path / "vendor").write_text(f"{vendor}\n")
        (tmp_path / path / "class").write_text(f"{kind}\n")
        (tmp_path / path / "max_link_width").write_text("16\n")
        (tmp_path / "devices" / Path(path).name).symlink_to(f"../{path}")
    (tmp_path / "port8/max_link_width").write_text("8\n")
    monkeypatch.setattr(agent, "PCI_DEVICES", str(tmp_path / "devices"))
    assert agent._pci(1) == {"slot_widths": {"0000:10:00.0": 8, "0000:11:00.0": None}, "nvswitches": 1}


def test_the_programs_run_on_python_3_6(old_python, tmp_path):
    tool = tmp_path / "nvidia-smi"
    tool.write_text(f"#!/bin/sh\n{smi(report(gpu(0)))}")
    tool.chmod(0o755)

    def ask(program, request):
        return on_device.ask(program, request, python=old_python, env={"PATH": f"{tmp_path}:/usr/bin:/bin"})

    answer = ask(PROGRAM, 60)
    assert [part for part in answer.values() if isinstance(part, str)] == []
    assert parse_answer(answer, 60).report.driver == "580.10.01"
    tester = Program.of(run_acceptance)
    assert (
        ask(tester, {"argv": ["echo", "{gpus}"], "timeout": 60, "smi_timeout": 60, "settle": 0})["test"]["out"] == "1\n"
    )
