"""Installs and configures a system in a folder, with mmdebstrap."""

import os
import shlex
import shutil
from pathlib import Path

from lifecycle.errors import LifecycleError
from lifecycle.host import apt
from lifecycle.host.programs import SYSTEM_PATH, run
from lifecycle.stages.imaging.build.contents import Command, Contents
from lifecycle.stages.imaging.build.sources import this_machine

_INSIDE = "/tmp/lifecycle-build"
_PROXIES = ("http_proxy", "https_proxy", "no_proxy")
# What the slot writer runs, on the deploy image and on every image after it.
_NEEDED = (
    *("sshd", "systemctl", "udevadm", "python3", "curl", "zstd", "ssh-keygen"),
    *("sfdisk", "wipefs", "lsblk", "mcopy", "debugfs", "mkfs.ext4"),
)


def boot_loader() -> str:
    return f"usr/lib/systemd/boot/efi/systemd-boot{this_machine().efi}.efi"


def install(contents: Contents, folder: Path, purpose: str) -> Path:
    """Installs a system in the new `folder`, and returns the system's root."""
    folder.mkdir()
    # The kernel's packages would make an initrd again and again. A root image gets one at the end.
    environment = {"LIFECYCLE_STEPS": str(folder / "steps"), "TMPDIR": str(folder), "INITRD": "No"}
    run(*prepare(contents, folder), environment=environment, purpose=purpose)
    return folder / "root"


def prepare(contents: Contents, folder: Path) -> list[str]:
    """Writes what mmdebstrap reads, and returns its command line."""
    _write_steps(contents, folder / "steps")
    (folder / "lifecycle.sources").write_text(contents.sources)
    # In a file, because a proxy's URL may hold a password.
    (folder / "apt.conf").write_text("".join(f"{line}\n" for line in apt.transport_options()))
    # The user's environment stays out of the image's commands, except for the proxy settings.
    proxies = " ".join(f'${{{name}:+"{name}=${name}"}}' for name in _PROXIES)
    environment = f"env -i PATH={SYSTEM_PATH} HOME=/root LC_ALL=C.UTF-8 DEBIAN_FRONTEND=noninteractive {proxies}"
    return [
        *apt.MMDEBSTRAP,
        "--format=directory",
        f"--aptopt={folder / 'apt.conf'}",
        "--dpkgopt=force-unsafe-io",
        *(f"--dpkgopt=path-exclude={pattern}" for pattern in contents.excluded),
        *(f"--include={package}" for package in contents.packages),
        # Installing systemd-resolved has taken the host's name servers away.
        '--customize-hook=cp --remove-destination /etc/resolv.conf "$1/etc/resolv.conf" || true',
        f'--customize-hook=mv "$LIFECYCLE_STEPS" "$1{_INSIDE}"',
        f'--customize-hook={environment} chroot "$1" sh {_INSIDE}/run',
        *(contents.release, str(folder / "root"), str(folder / "lifecycle.sources")),
    ]


def _write_steps(contents: Contents, folder: Path) -> None:
    """Writes the script that runs the steps inside the image, where a symlink cannot lead to the host."""
    folder.mkdir()
    lines = ['fail() { printf "%s failed\\n" "$1" >&2; exit 1; }']
    for number, step in enumerate(contents.steps):
        if isinstance(step, Command):
            argv, name = ["sh", "-ec", step.script], step.name
        else:
            if isinstance(step.body, Path):
                shutil.copyfile(step.body, folder / str(number))
            else:
                (folder / str(number)).write_bytes(step.body)
            argv, name = ["install", "-DT", "-m", step.mode, f"{_INSIDE}/{number}", step.path], f"writing {step.path}"
        lines.append(f"{shlex.join(argv)} >&2 || fail {shlex.quote(name)}")
    (folder / "run").write_text("".join(f"{line}\n" for line in lines))


def check(root: Path) -> None:
    """Raises LifecycleError if the recipe has removed a tool that imaging needs."""
    folders = [root / path.lstrip("/") for path in SYSTEM_PATH.split(":")]
    missing = [name for name in _NEEDED if not any(os.path.lexists(folder / name) for folder in folders)]
    missing += [] if (root / boot_loader()).exists() else ["systemd-boot"]
    if missing:
        raise LifecycleError(f"the image lacks {', '.join(missing)}, which imaging needs")
