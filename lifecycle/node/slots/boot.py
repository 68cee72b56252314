"""The boot partition: kernels, the loader, and the entries that decide which slot starts.

All boot state is in the names of the files in loader/entries. The highest generation boots, and a name with a try
counter boots once, so a node that is not committed falls back to the other slot at its next start.
"""

import os
import re
import tempfile
from typing import Any, Optional

from lifecycle.node.slots.disk import ENTRIES, DiskError

_LOADERS = {"x64": "BOOTX64.EFI", "aa64": "BOOTAA64.EFI"}
_LOADER_FOLDER = "/usr/lib/systemd/boot/efi"
_CONTAINER_MARK = "/run/systemd/container"


def put_file(disk: Any, name: str, content: bytes) -> None:
    with tempfile.NamedTemporaryFile() as scratch:
        scratch.write(content)
        scratch.flush()
        disk.esp("mcopy", "-o", scratch.name, name)
    if disk.esp("mtype", name) != content:
        raise DiskError(f"{name} does not read back from the boot partition as it was written")


def copy_boot_files(disk: Any, letter: str, declared: Optional[str]) -> None:
    """Copies the declared kernel, or else the newest, with its initrd. Copies the loader if the disk has none."""
    names = disk.names_in(letter, "/boot")
    releases = [name[len("vmlinuz-") :] for name in names if name.startswith("vmlinuz-")]
    # A container, as in the lab, is started without a loader or a kernel.
    is_machine = not os.path.exists(_CONTAINER_MARK)
    if is_machine and not releases:
        raise DiskError("the image has no /boot/vmlinuz-RELEASE; was its /boot a partition of its own?")
    if declared and releases and declared not in releases:
        raise DiskError(f"the image has the kernel {', '.join(releases)}, not {declared}")
    release = declared or max(releases, key=lambda text: list(map(int, re.findall(r"\d+", text))), default="")
    sources = {"linux": [f"vmlinuz-{release}"], "initrd": [f"initrd.img-{release}", f"initramfs-{release}.img"]}
    for target, choices in sources.items():
        disk.esp("mdel", f"::/{letter}/{target}", check=False)
        for name in [choice for choice in choices if choice in names][:1]:
            put_file(disk, f"::/{letter}/{target}", disk.read(letter, f"/boot/{name}"))
    for machine, target in _LOADERS.items():
        loader = f"{_LOADER_FOLDER}/systemd-boot{machine}.efi"
        if os.path.exists(loader) and not disk.esp("mdir", "-b", f"::/EFI/BOOT/{target}", check=False):
            with open(loader, "rb") as stream:
                put_file(disk, f"::/EFI/BOOT/{target}", stream.read())
    if is_machine and not disk.esp("mdir", "-b", "::/EFI/BOOT", check=False).strip():
        raise DiskError(f"the disk has no boot loader, and the running system has none in {_LOADER_FOLDER}")


def remove_entry(disk: Any, letter: str) -> None:
    while letter in disk.entries():
        disk.esp("mdel", f"{ENTRIES}/{disk.entries()[letter].name}")
    disk.sync()


def rename_entry(disk: Any, letter: str, name: str) -> bool:
    present = disk.entries()[letter].name
    if present != name:
        disk.esp("mren", f"{ENTRIES}/{present}", f"{ENTRIES}/{name}")
    return bool(present != name)


def put_first(disk: Any, letter: str, counter: str) -> bool:
    """Makes the slot boot next: permanently, or once if `counter` is +1. Returns whether that changed anything."""
    entries = disk.entries()
    others = [entry.generation for slot, entry in entries.items() if slot != letter]
    generation = max(max(others, default=0) + 1, entries[letter].generation if letter in entries else 0)
    name = f"os-{generation}-{letter}{counter}.conf"
    if letter in entries:
        return rename_entry(disk, letter, name)
    present = disk.esp("mdir", "-b", f"::/{letter}", check=False).decode().split()
    own = disk.read(letter, "/etc/kernel/cmdline").decode(errors="replace").splitlines()
    options = [word for line in own if not line.lstrip().startswith("#") for word in line.split()]
    # The last `root=` counts.
    options += [f"root=PARTUUID={disk.slot(letter).uuid}", "rw", "panic=5", "systemd.gpt_auto=0"]
    options.append("systemd.mask=systemd-bless-boot.service")  # It would commit before the health check.
    lines = [f"title slot {letter}"]
    lines += [f"{key} /{letter}/{key}" for key in ("linux", "initrd") if f"::/{letter}/{key}" in present]
    put_file(disk, f"{ENTRIES}/{name}", "\n".join([*lines, f"options {' '.join(options)}", ""]).encode())
    return True
