"""Gives a disk the A/B layout."""

import fcntl
import os
import stat
import struct
from typing import Any, List

from lifecycle.node.slots.disk import ENTRIES, MIB, PARTITIONS, Disk, DiskError, run

ESP_MIB = 512
SMALLEST_DATA_MIB = 64
_BLKSSZGET = 0x1268


def contents_of(path: str) -> List[str]:
    """Returns the kinds of data that are found on the disk. The list is empty if it is blank."""
    signatures = run("wipefs", "--no-act", "--noheadings", "--output", "TYPE", path).decode().split()
    with open(path, "rb") as stream:
        is_erased = set(stream.read(MIB)) in ({0}, {255})
    return sorted(set(signatures)) or ([] if is_erased else ["data of an unknown kind"])


def format_esp(path: str, offset: int) -> None:
    with open(path, "rb") as stream:
        is_device = stat.S_ISBLK(os.fstat(stream.fileno()).st_mode)
        sector = struct.unpack("i", fcntl.ioctl(stream, _BLKSSZGET, bytes(4)))[0] if is_device else 512
    esp = f"{path}@@{offset}"
    geometry = f"-M {sector} -T {ESP_MIB * MIB // sector} -h 64 -s 32 -c {4096 // sector}".split()
    run("mformat", "-i", esp, "-F", *geometry, "-v", "ESP", "::")
    run("mmd", "-i", esp, "::/EFI", "::/EFI/BOOT", "::/loader", ENTRIES, "::/a", "::/b")


def partition(path: str, slot_mib: int) -> Any:
    with open(path, "rb") as stream:
        disk_mib = stream.seek(0, os.SEEK_END) // MIB
    sizes = [ESP_MIB, slot_mib, slot_mib, disk_mib - 2 - ESP_MIB - 2 * slot_mib]
    if sizes[-1] < SMALLEST_DATA_MIB:
        raise DiskError(f"{path} has {disk_mib} MiB, too little for two slots of {slot_mib} MiB; nothing was written")
    starts = [1 + sum(sizes[:index]) for index in range(len(sizes))]
    # This refuses a disk that is mounted or part of an array.
    run("wipefs", "--quiet", "--all", path)
    with open(path, "r+b") as stream:
        for start in (0, *starts):
            stream.seek(start * MIB)
            stream.write(bytes(MIB))
    # The table goes on last, so that a disk either has the whole layout or still counts as blank.
    format_esp(path, starts[0] * MIB)
    run("mkfs.ext4", "-qF", "-L", "data", "-E", f"offset={starts[-1] * MIB},nodiscard", path, f"{sizes[-1]}M")
    Disk(path).sync()
    lines = (
        f"start={start}MiB, size={size}MiB, type={'uefi' if name == 'esp' else 'linux'}, name={name}\n"
        for name, start, size in zip((*PARTITIONS, "data"), starts, sizes)
    )
    # udev opens a disk that was just written to, which sfdisk would take for somebody using it.
    table = ("label: gpt\n" + "".join(lines)).encode()
    run("sfdisk", "--quiet", "--no-reread", "--wipe-partitions", "never", path, stdin=table)
    return Disk(path)
