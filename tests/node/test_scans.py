"""What a scan loads into the process that stays on a node, and that it leaves that process as it was."""

import json
import subprocess
import sys

import pytest

from lifecycle.access.programs import Program
from lifecycle.kinds.probe import probe_program, probe_request
from lifecycle.kinds.registry import KINDS

KEYS = {
    "configs": {"in effect": ["/etc/ssh/sshd_config"]},
    "files": {"/etc/passwd": None},
    "groups": {"root": None},
    "kernel_args": {"quiet": None},
    "kubernetes": {"worker": None},
    "modules": {"dummy": None},
    "mounts": {"/proc": {"spec": {"source": "proc", "type": "proc", "options": []}, "known_lines": [], "services": []}},
    "nics": {"no-such-nic": None},
    "packages": {"bash": None},
    "ssh_keys": {"nobody": {"saved": [".ssh/authorized_keys"]}},
    "sysctl": {"vm.swappiness": None},
    "users": {"root": None},
}
STATE = """
import os
def state():
    with open(f"/proc/self/task/{os.getpid()}/children") as stream:
        children = stream.read()
    ids = os.getresuid(), os.getresgid(), os.getgroups()
    return [os.listdir("/proc/self/fd"), ids, os.getcwd(), os.umask(0o027), dict(os.environ), children]
"""


def printed_after(program, request, code):
    script = program.script(repr(request)) + code
    return subprocess.check_output([sys.executable, "-I", "-S", "-"], input=script, text=True)


@pytest.mark.parametrize("kind", ["files", "sysctl"])
def test_the_commonest_scans_and_writers_need_no_slow_import(kind):
    writers = [task.write for task in KINDS[kind].tasks.values()]
    program = probe_program([kind])
    program = Program(program.function, (*program.uses, *(Program.of(write).function for write in writers)))
    imports = "".join(f"import {write.__module__}\n" for write in writers)
    loaded = printed_after(program, probe_request({kind: KEYS[kind]}), f"{imports}import sys; print(*sys.modules)")
    assert f"lifecycle.node.{kind}.read" in loaded.split()
    assert not {"typing", "re", "subprocess", "json", "pathlib"}.intersection(loaded.split())


def test_a_scan_of_packages_is_not_sent_what_changes_them():
    sent = {name.rpartition(".")[2] for name in probe_program(["packages"]).sources}
    assert not sent & {"apt", "dnf", "solving", "saving"}


def test_reading_leaves_the_process_as_it_was():
    request = probe_request(KEYS)
    code = f"""{STATE}
os.umask(0o027)
before, answer, after = state(), read_resources({request!r}), state()
import json
print(json.dumps([before, answer["kinds"], after]))
"""
    before, readings, after = json.loads(printed_after(probe_program(KEYS), probe_request({}), code))
    assert after == before
    assert readings["mounts"]["/proc"]["live"]
    assert readings["ssh_keys"]["nobody"]["files"]
