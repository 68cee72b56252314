"""The probe, run here as a node runs it."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from lifecycle.access.interpreter import interpreter_command
from lifecycle.access.programs import answer_in, with_request
from lifecycle.kinds.files.resource import file_resource
from lifecycle.kinds.packages.kind import package_resource
from lifecycle.kinds.probe_program import probe_program
from lifecycle.kinds.registry import KINDS
from lifecycle.owners.nodes import NodeOwner


def ask(python, request):
    done = subprocess.run(
        [python, "-I", "-B", "-"], input=with_request(probe_program(), request), capture_output=True, env={"LANG": "C"}
    )
    assert done.returncode == 0, done.stderr
    return answer_in(done.stdout.decode())


def test_python_3_6_gives_the_same_answer_and_writes_nothing(old_python, tmp_path):
    (file := tmp_path / "größe").write_bytes(b"\0\xff")
    (tmp_path / "link").symlink_to("日本")
    os.utime(file, (1, 1))
    before = file.stat(), tmp_path.stat()
    kinds = {
        "files": dict.fromkeys(str(tmp_path / name) for name in ("größe", "link", "ö/missing")),
        "sysctl": {"kernel.ostype": None},
        "packages": {"dpkg": KINDS["packages"].snapshot_request(package_resource("dpkg"))},
        "services": {"no-such-unit": None},
    }
    old, new = (ask(python, {"kinds": kinds, "snapshot": True}) for python in (old_python, sys.executable))
    assert old["kinds"] == new["kinds"]
    assert old["kinds"]["files"][str(file)]["data"] == "AP8="
    assert (file.stat(), tmp_path.stat()) == before


def test_a_change_is_refused_where_python_is_too_old_for_ansible(old_python, tmp_path):
    transport = SimpleNamespace(ask_each=lambda _, requests, __: {"gpu01": ask(old_python, requests["gpu01"])})
    address = ("files", str(tmp_path / "new"))
    owner = NodeOwner(
        SimpleNamespace(
            connections=SimpleNamespace(ssh=transport), has_state=False, despite_file_errors=False, desired={}
        ),
        "day2",
    )
    snapshot = owner.snapshot({"gpu01": {address: file_resource(address[1], b"x")}})["gpu01"]
    assert "Python 3.8" in snapshot.refused[address]


def test_the_resident_runs_on_python_3_6_and_files_cost_it_no_slow_import(old_python):
    loaded = "import sys\ndef answer(_): return sorted({'re', 'json', 'typing', 'subprocess'} & set(sys.modules))"
    request = {"kinds": {"files": {"/etc/passwd": None}}, "snapshot": False}
    lines = f"{(0, probe_program(['files']), request, 60)!a}\n{(1, loaded, None, 60)!a}\n"
    done = subprocess.run(interpreter_command(str(old_python)), shell=True, input=lines, capture_output=True, text=True)
    reading, slow = (json.loads(line)["answer"] for line in done.stdout.splitlines()[1::2])
    assert (reading["kinds"], slow) == (ask(sys.executable, request)["kinds"], [])


@pytest.mark.parametrize("snapshot", [False, True])
def test_the_program_for_one_kind_defines_every_name_that_it_uses(snapshot, tmp_path):
    for kind in KINDS:
        (tmp_path / f"only_{kind}.py").write_text(probe_program([kind], snapshot=snapshot))
    lint = [sys.executable, "-m", "ruff", "check", "--isolated", "--no-cache", "--select", "F821", tmp_path]
    done = subprocess.run(lint, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
