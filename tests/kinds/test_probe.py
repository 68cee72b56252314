"""The probe, run here as a node runs it."""

import asyncio
import os
import sys
from types import SimpleNamespace

from lifecycle.access.programs import Program, name_of
from lifecycle.kinds.files.resource import file_resource
from lifecycle.kinds.packages.kind import package_resource
from lifecycle.kinds.probe import probe_program, probe_request
from lifecycle.kinds.registry import KINDS
from lifecycle.node.changes import make_change
from lifecycle.node.files.write import write_files
from lifecycle.owners.nodes import NodeOwner
from lifecycle.sdk.document import Resource
from tests import on_device
from tests.access import functions


def ask(python, request):
    return on_device.ask(probe_program(KINDS, snapshot=request["snapshot"]), request, python=python, env={"LANG": "C"})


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
    old, new = (ask(python, probe_request(kinds, snapshot=True)) for python in (old_python, sys.executable))
    assert old["kinds"] == new["kinds"]
    assert old["kinds"]["files"][str(file)]["data"] == "AP8="
    assert (file.stat(), tmp_path.stat()) == before


def test_only_a_change_that_needs_a_stock_module_is_refused_where_python_is_too_old_for_ansible(old_python, tmp_path):
    async def answer_of(_, program, request, __):
        return on_device.ask(program, request, python=old_python)

    def each(targets, work):
        return {target: asyncio.run(work(target)) for target in targets}

    file, group = ("files", str(tmp_path / "new")), ("groups", "no-such-group")
    connections = SimpleNamespace(ssh=SimpleNamespace(answer_of=answer_of, each=each))
    env = SimpleNamespace(connections=connections, has_state=False, despite_file_errors=False, desired={})
    work = {"gpu01": {file: file_resource(file[1], b"x"), group: Resource({})}}
    refused = NodeOwner(env, "day2").snapshot(work)["gpu01"].refused
    assert list(refused) == [group]
    assert "Ansible's modules need Python 3." in refused[group]


def test_reading_and_writing_files_works_on_python_3_6_and_costs_no_slow_import(old_python, tmp_path):
    path = str(tmp_path / "new")
    read = probe_program(["files"]), probe_request({"files": {path: None}})
    order = KINDS["files"].variables({("files", path): file_resource(path, b"x")})
    change = {"writer": name_of(write_files), "order": order, "check": False, "remembered": {}}
    write = Program.of(make_change, write_files, effect="changes"), change
    loaded = Program.of(functions.loaded, effect="reads"), ["re", "json", "typing", "subprocess"]
    written, reading, slow = on_device.ask_all([write, read, loaded], python=old_python)
    assert (written["changed"], reading["kinds"], slow) == ([path], ask(sys.executable, read[1])["kinds"], [])
