"""Chooses the initramfs files to rebuild, and keeps a copy of each. Each has its own copy of modprobe.d."""

import glob
import json
import os
import shutil
from pathlib import Path
from typing import Any, Dict, List, Optional

from lifecycle.node.atomic import replace_file
from lifecycle.node.digests import sha256
from lifecycle.node.reading import has_program

EARLIER_INITRAMFS = "/boot/lifecycle-earlier"
_INITRAMFS_NAMES = ("/boot/initrd.img-{}", "/boot/initramfs-{}.img")


def initramfs_tool() -> Optional[str]:
    """Returns the program that rebuilds the initramfs. None if there is none, or the node boots an image."""
    tools = () if os.path.exists("/etc/lifecycle/image.json") else ("update-initramfs", "dracut")
    return next(filter(has_program, tools), None)


def initramfs_to_rebuild(next_kernel: Optional[str]) -> Dict[str, str]:
    """Returns, by release, the files of the running kernel and of the one that boots next."""
    releases = filter(None, (os.uname().release, next_kernel))
    return {
        release: name.format(release)
        for release in releases
        for name in _INITRAMFS_NAMES
        if os.path.exists(name.format(release))
    }


def earlier_initramfs(file: str) -> str:
    return os.path.join(EARLIER_INITRAMFS, os.path.basename(file))


def room_lacking_in_boot(files: List[str]) -> int:
    """Returns how many bytes /boot lacks for a copy of each file, and for a new one beside the largest."""
    if not files:
        return 0
    sizes, disk = list(map(os.path.getsize, files)), os.statvfs("/boot")
    reused = sum(map(os.path.getsize, glob.glob(EARLIER_INITRAMFS + "/*")))
    return max(0, sum(sizes) + max(sizes) - reused - disk.f_bfree * disk.f_frsize)


def modprobe_config_now() -> Dict[str, Any]:
    """Returns the digest of /etc/modprobe.d, and when it last changed."""
    paths = sorted(filter(os.path.isfile, glob.glob("/etc/modprobe.d/*.conf")))
    digest = sha256(ascii([(path, Path(path).read_bytes()) for path in paths]).encode())
    times = [os.stat(path).st_mtime_ns for path in (*paths, *glob.glob("/etc/modprobe.d"))]
    return {"digest": digest, "changed": max(times, default=0)}


class EarlierInitramfs:
    """The copy of one file. Its record has the boot that it was made in, its config, and what replaced it."""

    def __init__(self, file: str) -> None:
        self._file, self._copy = Path(file), Path(earlier_initramfs(file))
        self._record_file = Path(earlier_initramfs(file) + ".json")
        try:
            self._record = json.loads(self._record_file.read_text()) if self._copy.exists() else {}
        except (OSError, ValueError):
            self._record = {}

    def _stamp(self) -> List[int]:
        return [self._file.stat().st_size, self._file.stat().st_mtime_ns]

    def put_back(self, config: Dict[str, Any]) -> bool:
        """Restores the copy, and returns True, if it was built from this config and nobody has rebuilt it since."""
        if (self._record.get("config"), self._record.get("replaced_by")) != (config["digest"], self._stamp()):
            return False
        self._copy.replace(self._file)
        self._file.touch()
        self._record_file.unlink()
        return True

    def keep(self, config: Optional[Dict[str, Any]]) -> None:
        """Copies the file, unless that would replace a good copy by a file that has never booted.

        `config` is the one from before the change, or None if an earlier change is still unconfirmed.
        """
        boot_id = Path("/proc/sys/kernel/random/boot_id").read_text()
        if not self._record or (config and self._record["boot_id"] != boot_id):
            self._copy.parent.mkdir(mode=0o700, exist_ok=True)
            if self._record:
                self._record_file.unlink()
            shutil.copy2(str(self._file), str(self._copy))
            is_current = config and config["changed"] <= self._file.stat().st_mtime_ns
            self._record = {"boot_id": boot_id, "config": config["digest"] if config and is_current else None}
        elif self._record["replaced_by"] != self._stamp():
            self._record["config"] = None
        self.note_replacement()

    def note_replacement(self) -> None:
        self._record["replaced_by"] = self._stamp()
        replace_file(self._record_file, json.dumps(self._record))


def drop_earlier_initramfs(except_for: List[str]) -> None:
    staying = [earlier_initramfs(file) + suffix for file in except_for for suffix in ("", ".json")]
    for path in set(glob.glob(EARLIER_INITRAMFS + "/*")).difference(staying):
        os.remove(path)
    if os.path.isdir(EARLIER_INITRAMFS) and not os.listdir(EARLIER_INITRAMFS):
        os.rmdir(EARLIER_INITRAMFS)
