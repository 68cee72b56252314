"""Describes the machine and the software versions that the figures were taken with."""

import os
import platform
import re
from importlib.metadata import distributions, version
from pathlib import Path

from benchmarks.peers import PEERS
from lifecycle.host.programs import ProgramError, run_program
from lifecycle.units import GIB


def describe_machine() -> str:
    model = re.search(r"(?m)^model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / GIB
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, {memory:.0f} GiB, "
        f"Linux {platform.release()}, load {os.getloadavg()[0]:.1f} at the start"
    )


def describe_versions(other: Path | None) -> str:
    peers = {each.name: each.version for each in distributions(path=list(map(str, PEERS.glob("lib/*/site-packages"))))}
    versions = {
        "lifecycle": f"{version('lifecycle')} at {_commit(Path(__file__).parent)}",
        **({"the other checkout": f"at {_commit(other)}"} if other else {}),
        "Python": platform.python_version(),
        "OpenSSH": run_program(["ssh", "-V"]).stderr_text.split()[0].partition("_")[2],
        **{name: version(name) for name in ("asyncssh", "ansible-core")},
        **{f"the peers' {name}": peers[name] for name in ("pyinfra", "ansible-core", "mitogen") if name in peers},
    }
    return ", ".join(f"{name} {number}" for name, number in versions.items())


def _commit(folder: Path) -> str:
    try:
        return run_program(["git", "-C", str(folder), "describe", "--always", "--dirty"]).stdout_text.strip()
    except ProgramError:
        return "an unknown commit"
