"""The root filesystems that a machine can boot."""

import os
import shutil
import stat
from dataclasses import dataclass
from pathlib import Path

from lifecycle.lab.layout import INSIDE_ROOTFS

_OVERLAYS = Path("/run/overlays")


@dataclass(frozen=True)
class Root:
    """A root filesystem, as arguments for mount(8)."""

    filesystem: str
    source: str
    options: str
    # The seconds until a system that cannot start reboots, as with the kernel's `panic=`. 0 means never.
    panic_reboot_s: int = 0


class Overlay:
    """An in-memory layer over the cached root filesystem. Creating one discards an earlier one of the same name."""

    def __init__(self, name: str) -> None:
        folder = _OVERLAYS / name
        shutil.rmtree(folder, ignore_errors=True)
        self._upper = folder / "upper"
        self._upper.mkdir(parents=True)
        (folder / "work").mkdir()
        self.root = Root("overlay", name, f"lowerdir={INSIDE_ROOTFS},upperdir={self._upper},workdir={folder}/work")

    def write(self, name: str, content: str, mode: int | None = None) -> None:
        path = self._place(Path(name))
        path.write_text(content)
        self._inherit(Path(name))
        if mode is not None:
            path.chmod(mode)

    def enable(self, unit: str) -> None:
        link = self._place(Path("etc/systemd/system/multi-user.target.wants", unit))
        link.symlink_to(f"/lib/systemd/system/{unit}")

    def _place(self, name: Path) -> Path:
        for parent in reversed(name.parents[:-1]):
            (self._upper / parent).mkdir(exist_ok=True)
            self._inherit(parent)
        return self._upper / name

    def _inherit(self, name: Path) -> None:
        """Gives a path the owner and mode of the file that it covers. A new path gets the owner of its folder."""
        path, covered = self._upper / name, INSIDE_ROOTFS / name
        model = covered.stat() if covered.exists() else path.parent.stat()
        os.chown(path, model.st_uid, model.st_gid)
        if covered.exists():
            path.chmod(stat.S_IMODE(model.st_mode))
