"""The machine and the versions that the figures belong to."""

import os
import platform
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from benchmarks.peers import PYINFRA
from benchmarks.testbed import Testbed


def describe_machine() -> str:
    model = re.search(r"(?m)^model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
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
        "OpenSSH": subprocess.run(["ssh", "-V"], capture_output=True, text=True).stderr.split()[0].partition("_")[2],
        **{name: version(name) for name in ("asyncssh", "ansible-core", "mitogen")},
        "pyinfra": _last_word(str(PYINFRA), "--version").removeprefix("v"),
    }


def _last_word(*argv: str) -> str:
    try:
        return subprocess.run(argv, capture_output=True, text=True, check=True).stdout.split()[-1]
    except (OSError, subprocess.CalledProcessError):
        return "unknown"
