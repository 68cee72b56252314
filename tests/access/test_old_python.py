"""All code that runs on devices, on the oldest Python that they may have. Its files are found by name."""

import ast
import json
import subprocess
import sys

import pytest

from lifecycle.access.interpreter import interpreter_command
from lifecycle.access.programs import answer_in, lean_program, read_program, with_request
from lifecycle.paths import PACKAGE_DIR

FILES = sorted(
    path
    for folder in (PACKAGE_DIR, PACKAGE_DIR / "stages")
    for pattern in ("*agent.py", "probe.py", "parallel_commands.py")
    for path in folder.rglob(pattern)
)
# Only Ansible runs it, and the plan refuses a change where Python is too old for that.
NEEDS_3_8 = PACKAGE_DIR / "kinds/kubernetes/write_agent.py"
LOAD_EACH = """
def answer(programs):
    errors = {}
    for name, program in programs.items():
        try:
            exec(program, {"__name__": "program"})
        except Exception as error:
            errors[name] = repr(error)
    return errors
"""
C_LOCALE = {"LC_ALL": "C"}


def ask(python, program, request):
    sent = with_request(program, request)
    done = subprocess.run([python, "-I", "-B", "-"], input=sent, capture_output=True, env=C_LOCALE)
    assert done.returncode == 0, done.stderr.decode()
    return answer_in(done.stdout.decode())


def test_every_program_loads_whole_and_lean(old_python):
    assert PACKAGE_DIR / "schedulers/slurm/scheduling/entry_agent.py" in FILES
    programs = {}
    for path in FILES:
        functions = (node.name for node in ast.parse(path.read_text()).body if isinstance(node, ast.FunctionDef))
        programs |= {f"{path}": read_program(path), f"{path}, lean": lean_program((path,), tuple(functions))}
    assert ask(old_python, LOAD_EACH, programs) == {}


def test_no_program_calls_what_came_later(tmp_path):
    """Loading does not run the functions, so vermin reads them."""
    for path in set(FILES) - {NEEDS_3_8}:
        (tmp_path / ".".join(path.relative_to(PACKAGE_DIR).parts)).write_text(read_program(path))
    options = ["--target=3.6-", "--violations", "--eval-annotations", "--no-tips", "--processes=1"]
    done = subprocess.run(
        [sys.executable, "-c", "import vermin; vermin.main()", *options, tmp_path], capture_output=True
    )
    assert done.returncode == 0, done.stdout.decode()


@pytest.mark.parametrize("is_scan", [False, True])
def test_files_are_utf_8_in_the_c_locale_too(old_python, tmp_path, is_scan):
    (file := tmp_path / "slurm.conf").write_text("# Größe")
    program = "def answer(path): return open(path).read()"
    if is_scan:
        line = f"{(0, program, str(file), 60)!a}\n"
        said = subprocess.check_output(
            interpreter_command(str(old_python)), shell=True, input=line, text=True, env=C_LOCALE
        )
        assert json.loads(said.splitlines()[1]) == {"answer": "# Größe"}
    else:
        assert ask(old_python, program, str(file)) == "# Größe"
