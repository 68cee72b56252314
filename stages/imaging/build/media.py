"""Packs an installed system as a root image or as the deploy ISO. Nothing is mounted."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

from lifecycle.host.programs import run
from lifecycle.stages.imaging.build.manifest import kernel_of
from lifecycle.stages.imaging.build.sources import this_machine
from lifecycle.stages.imaging.build.tree import boot_loader
from lifecycle.units import MIB

_BLOCK = 4096
_INODE_BYTES = 256
_JOURNAL_MIB = 64
# Listed in full, because a newer host's defaults include features that an older image's tools refuse.
_FEATURES = (
    "none,has_journal,ext_attr,resize_inode,dir_index,filetype,extent,64bit,flex_bg,"
    "sparse_super,large_file,huge_file,dir_nlink,extra_isize,metadata_csum"
)


def make_filesystem(root: Path, image: Path, free_mib: int) -> None:
    found = [os.lstat(Path(folder, name)) for folder, folders, files in os.walk(root) for name in folders + files]
    sizes = {status.st_ino: status.st_size for status in found}.values()
    used = sum(-(-size // _BLOCK) for size in sizes) * _BLOCK + free_mib * MIB
    inodes = max(len(sizes) + 4096, used // 16384)
    # The last part is for bitmaps, and for the descriptors that let it grow.
    mib = (used + inodes * _INODE_BYTES) // MIB + _JOURNAL_MIB + 32 + used // (32 * MIB)
    run(
        *("mkfs.ext4", "-q", "-O", _FEATURES, "-b", str(_BLOCK), "-I", str(_INODE_BYTES), "-N", str(inodes)),
        *("-m", "1", "-J", f"size={_JOURNAL_MIB}", "-d", root, image, f"{mib}M"),
        purpose="make the image's filesystem",
    )


def digest_of(path: Path) -> str:
    with path.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def compress(image: Path, destination: Path) -> None:
    run("zstd", "-q", "-T0", "--rm", image, "-o", destination, purpose="compress the image")


def make_iso(root: Path, kernel_args: Sequence[str], iso: Path) -> None:
    """Packs `root` as a bootable ISO, and damages `root` in doing so.

    The whole system is the initrd, so the medium is not read again once the kernel runs.
    """
    work = root.parent
    esp, fat, empty = work / "esp", work / "esp.img", work / "empty"
    for folder in (esp / "EFI/BOOT", esp / "loader/entries", empty):
        folder.mkdir(parents=True)
    (root / f"boot/vmlinuz-{kernel_of(root)}").rename(esp / "linux")
    for initrd in root.glob("boot/initrd.img-*"):
        initrd.unlink()
    (esp / f"EFI/BOOT/BOOT{this_machine().efi.upper()}.EFI").write_bytes((root / boot_loader()).read_bytes())
    # Left to itself, systemd may mount partitions that it finds on the disk that it was started from.
    options = " ".join(["systemd.gpt_auto=0", *kernel_args])
    (esp / "loader/entries/deploy.conf").write_text(f"title deploy\nlinux /linux\ninitrd /initrd\noptions {options}\n")
    archive = 'cd "$1" && find . -print0 | cpio --quiet --null --create --format=newc | zstd -q -T0 -6 -o "$2"'
    run("bash", "-o", "pipefail", "-c", archive, "-", root, esp / "initrd", purpose="pack the deploy image")

    mib = max(64, sum(path.stat().st_size for path in esp.rglob("*")) * 103 // 100 // MIB + 4)
    geometry = ("-T", str(mib * 2048), "-h", "64", "-s", "32")
    run("mformat", "-C", "-F", "-i", fat, *geometry, "-v", "DEPLOY", "::", purpose="format the ISO's boot partition")
    run("mcopy", "-s", "-i", fat, *sorted(esp.iterdir()), "::", purpose="fill the ISO's boot partition")
    # One copy is both a CD's boot image and a USB stick's EFI partition.
    run(
        *("xorriso", "-as", "mkisofs", "-quiet", "-V", "LIFECYCLE_DEPLOY", "-o", iso, "-partition_offset", "16"),
        *("-append_partition", "2", "0xef", fat, "-appended_part_as_gpt"),
        *("-e", "--interval:appended_partition_2:all::", "-no-emul-boot", empty),
        purpose="make the deploy ISO",
    )
