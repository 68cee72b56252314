"""A small site pays for nothing that it does not use."""

import subprocess
import sys

from tests.site.offline import OfflineSite

PROGRAM = """
import atexit, sys
from lifecycle.cli.main import main
atexit.register(lambda: print(*sys.modules))
main()
"""


def modules_of(folder, *arguments):
    argv = [sys.executable, "-c", PROGRAM, *arguments, "--site", folder.root]
    return set(subprocess.run(argv, capture_output=True, text=True, check=True).stdout.splitlines()[-1].split())


def test_a_command_loads_only_what_the_site_uses(tmp_path):
    folder = OfflineSite(tmp_path).small().write(day2="all: {files: {/etc/motd: {content: hello}}}")
    stages = {f"lifecycle.stages.{name}.stage" for name in ("hardware", "fabric", "imaging", "bootstrap", "scheduling")}
    unused = {*stages, "alembic", "sqlalchemy.dialects.postgresql", "deepdiff", "jinja2"}
    validating = modules_of(folder, "validate")
    assert validating & {*unused, "sqlalchemy", "asyncssh"} == set()
    assert "lifecycle.stages.day2.stage" in validating
    assert modules_of(folder, "hold", "gpu01", "--reason", "creates the state") & unused == set()
    assert (folder.root / ".lifecycle/state.db").exists()
