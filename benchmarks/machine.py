"""Describes the machine and the software versions that the figures were taken with."""

import os
import platform
import re
import sys
from importlib.metadata import version
from pathlib import Path

from benchmarks.peers import PYINFRA
from benchmarks.testbed import Testbed
from lifecycle.host.programs import ProgramError, run_program
from lifecycle.units import GIB


def describe_machine() -> str:
    model = re.search(r"(?m)^model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / GIB
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, {memory:.0f} GiB, "
        f"Linux {platform.release()}, load {os.getloadavg()[0]:.1f} at the start"
    )


def versions(testbed: Testbed) -> dict[str, str]:
    package = testbed.command(sys.executable, "-c", "import lifecycle; print(lifecycle.__path__[0])").run().output
    commit = _last_word("git", "-C", package.strip(), "describe", "--always", "--dirty")
    return {
        "lifecycle": f"{version('lifecycle')} (commit {commit})",
        "Python": platform.python_version(),
        "OpenSSH": run_program(["ssh", "-V"]).stderr_text.split()[0].partition("_")[2],
        **{name: version(name) for name in ("asyncssh", "ansible-core", "mitogen")},
        "pyinfra": _last_word(str(PYINFRA), "--version").removeprefix("v"),
    }


def _last_word(*argv: str) -> str:
    try:
        return run_program(argv).stdout_text.split()[-1]
    except ProgramError:
        return "unknown"
