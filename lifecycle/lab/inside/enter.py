"""The first process in the lab's new namespaces, started in the lab's folder: `enter ROOTFS APT_REPOSITORY`.

It replaces the host's file tree with the cached root filesystem. From then on the lab runs that filesystem's own
nspawn, ip and mtools, cannot reach the host's services through their sockets, and keeps no other mount busy.
"""

import os
import shutil
import sys
from pathlib import Path

from lifecycle.lab.inside.commands import CommandError, run
from lifecycle.lab.layout import INSIDE_APT, INSIDE_FOLDER, INSIDE_ROOTFS

_CODE = Path("/opt")
_ENVIRONMENT = {"PATH": "/usr/sbin:/usr/bin", "PYTHONPATH": str(_CODE), "LC_ALL": "C.UTF-8", "MTOOLS_SKIP_CHECK": "1"}


def _under_root(path: Path | str) -> Path:
    mount_point = Path(f"root{path}")
    mount_point.mkdir(parents=True, exist_ok=True)
    return mount_point


def _assemble_root(folder: Path, rootfs: Path, apt: Path) -> None:
    scratch = folder / "scratch"
    scratch.mkdir()
    run("mount", "-t", "tmpfs", "lab", scratch)
    # Relative paths from here on: overlay options cannot hold every character that the user's paths can.
    os.chdir(scratch)
    for name in ("lower", "upper", "work", "root"):
        os.mkdir(name)
    run("mount", "--bind", rootfs, "lower")
    run("mount", "-t", "overlay", "-o", "lowerdir=lower,upperdir=upper,workdir=work", "lab", "root")
    run("mount", "-t", "tmpfs", "-o", "mode=0755", "lab", _under_root("/run"))
    run("mount", "-t", "proc", "proc", _under_root("/proc"))
    run("mount", "-t", "sysfs", "sysfs", _under_root("/sys"))
    run("mount", "-t", "cgroup2", "cgroup2", _under_root("/sys/fs/cgroup"))
    run("mount", "--rbind", "/dev", _under_root("/dev"))
    run("mount", "--bind", folder, _under_root(INSIDE_FOLDER))
    run("mount", "--bind", "-o", "ro", rootfs, _under_root(INSIDE_ROOTFS))
    run("mount", "--bind", "-o", "ro", apt, _under_root(INSIDE_APT))
    for package in ("lab", "host"):
        shutil.copytree(Path(__file__).parents[2] / package, _under_root(_CODE / "lifecycle") / package)


def main(rootfs: Path, apt: Path) -> None:
    _assemble_root(Path.cwd(), rootfs, apt)
    os.chdir("root")
    run("pivot_root", ".", "mnt")
    os.chdir("/")
    run("umount", "--lazy", "/mnt")
    # The shell stays as process 1 to reap orphans. When the supervisor ends so does it, and with it the whole lab.
    os.execve("/bin/sh", ["sh", "-c", "python3 -m lifecycle.lab.inside.supervisor; exit"], _ENVIRONMENT)


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]), Path(sys.argv[2]))
    except CommandError as error:
        sys.exit(str(error))
