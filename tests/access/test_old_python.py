"""All code that runs on devices, on the oldest Python that they may have."""

import subprocess
import sys
from dataclasses import replace

import pytest

from lifecycle.access.programs import Program
from lifecycle.paths import PACKAGE_DIR
from tests.access import functions
from tests.on_device import ask

FILES = sorted((PACKAGE_DIR / "node").rglob("[!_]*.py"))
C_LOCALE = {"LC_ALL": "C"}


def test_every_module_loads(old_python):
    names = [".".join(path.relative_to(PACKAGE_DIR.parent).with_suffix("").parts) for path in FILES]
    assert "lifecycle.node.slurm.scheduling.entry" in names
    program = replace(Program.of(functions.import_each, effect="reads"), uses=tuple(names))
    assert ask(program, names, python=old_python, env=C_LOCALE) == {}


def test_no_module_calls_what_came_later():
    """Loading does not run the functions, so vermin reads them."""
    options = ["--target=3.6-", "--violations", "--eval-annotations", "--no-tips", "--processes=1"]
    done = subprocess.run([sys.executable, "-c", "import vermin; vermin.main()", *options, *FILES], capture_output=True)
    assert done.returncode == 0, done.stdout.decode()


@pytest.mark.parametrize("effect", ["reads", "runs"])
def test_files_are_utf_8_in_the_c_locale_too(old_python, tmp_path, effect):
    (file := tmp_path / "slurm.conf").write_text("# Größe")
    assert ask(Program.of(functions.text_of, effect=effect), str(file), python=old_python, env=C_LOCALE) == "# Größe"
