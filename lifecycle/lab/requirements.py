"""Checks that the host can run a lab."""

import os
import re
import shutil
import sys
from pathlib import Path

from lifecycle.host.programs import search_path
from lifecycle.lab.cgroup import unified_hierarchy

_PACKAGE_OF_PROGRAM = {
    "mmdebstrap": "mmdebstrap",
    "mkfs.ext4": "e2fsprogs",
    "zstd": "zstd",
    "ssh": "openssh-client",
    "ssh-keygen": "openssh-client",
    "mount": "mount",
    "unshare": "util-linux",
    "pivot_root": "util-linux",
}
HOST_PACKAGES: tuple[str, ...] = tuple(sorted(set(_PACKAGE_OF_PROGRAM.values())))

_CAP_SYS_ADMIN = 21
_FIRST_KERNEL_WITH_CGROUP_KILL = (5, 14)


def unavailable_reason() -> str | None:
    """Returns why this host cannot run a lab, or None if it can."""
    if sys.platform != "linux":
        return "the lab needs Linux"
    if os.geteuid() != 0:
        return "the lab needs root"
    if not _has_capability(_CAP_SYS_ADMIN):
        return "the lab needs CAP_SYS_ADMIN, which this root user lacks (a container must be privileged)"
    release = os.uname().release
    if tuple(int(part) for part in re.findall(r"\d+", release)[:2]) < _FIRST_KERNEL_WITH_CGROUP_KILL:
        return f"the lab needs Linux 5.14 or later, and this is {release}"
    hierarchy = unified_hierarchy()
    if hierarchy is None or not os.access(hierarchy, os.W_OK):
        return "the lab needs a writable cgroup2 mount at /sys/fs/cgroup or /sys/fs/cgroup/unified"
    if not Path("/dev/loop-control").exists():
        return "the lab needs loop devices; run: modprobe loop"
    missing = [program for program in _PACKAGE_OF_PROGRAM if not shutil.which(program, path=search_path())]
    if missing:
        packages = sorted({_PACKAGE_OF_PROGRAM[program] for program in missing})
        return f"the lab needs {', '.join(missing)}; run: apt-get install {' '.join(packages)}"
    return None


def _has_capability(bit: int) -> bool:
    effective = re.search(r"^CapEff:\s*(\w+)", Path("/proc/self/status").read_text(), re.MULTILINE)
    return effective is not None and bool(int(effective[1], 16) >> bit & 1)
