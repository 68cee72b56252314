"""Which modules a device is sent, and that they mean there what they mean here."""

import ast
import subprocess
import sys

import pytest

from lifecycle.access.programs import Program
from lifecycle.errors import TargetError
from lifecycle.paths import PACKAGE_DIR
from tests.access import functions
from tests.on_device import ask


def test_code_runs_as_it_is_written():
    assert ask(Program.of(functions.with_defaults), "a") == "  'a'"


def test_a_program_has_the_modules_that_it_imports_and_no_others():
    assert list(Program.of(functions.greet).sources) == ["tests.access.functions", "lifecycle.node.digests"]


def test_a_script_needs_no_other_file(tmp_path):
    (file := tmp_path / "at-boot.py").write_text(Program.of(functions.greet).script(ascii("größe")))
    assert subprocess.check_output([sys.executable, "-I", "-S", file]).decode() == "größe e3b0\n"


def test_a_function_that_is_killed_or_ends_its_process_has_failed():
    with pytest.raises(TargetError, match=r"^our Python on the node was killed by signal 9$"):
        ask(Program.of(functions.shell), "kill -9 $PPID")
    with pytest.raises(TargetError, match=r"^our Python on the node gave no answer$"):
        ask(Program.of(functions.die_with), "secret")


def test_the_code_for_devices_imports_only_itself_and_the_standard_library():
    for path in (PACKAGE_DIR / "node").rglob("*.py"):
        tree = ast.parse(path.read_text())
        assert path.name != "__init__.py" or len(tree.body) == 1, f"{path} is not sent, so it must hold no code"
        names = [alias.name for node in ast.walk(tree) if isinstance(node, ast.Import) for alias in node.names]
        names += [node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
        others = {name.partition(".")[0] for name in names if not name.startswith("lifecycle.node")}
        assert others <= sys.stdlib_module_names, path
