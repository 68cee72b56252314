"""The folder that a build writes to. Its files appear whole, and together."""

import contextlib
import os
import shutil
import signal
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from lifecycle.host.files import flush_to_disk, move_durably
from lifecycle.host.locking import locked
from lifecycle.host.waiting import poll

ISO = "deploy.iso"
DEPLOY_MANIFEST = "deploy.manifest"
HOST_KEY = "deploy_host_key"
IGNORED = f"/.building/\n/{HOST_KEY}\n/{ISO}\n/*.ext4.zst\n"


class RootFiles:
    def __init__(self, name: str) -> None:
        self.image = f"{name}.ext4.zst"
        self.manifest = f"{name}.manifest"
        self.digest = f"{name}.sha256"
        self.signature = f"{name}.sha256.sig"
        self.all = (self.image, self.manifest, self.signature, self.digest)


@contextlib.contextmanager
def work_folder(out: Path, on_wait: Callable[[], None]) -> Iterator[Path]:
    """Yields a scratch folder on the file system of `out`, for one build at a time."""
    _make_folder(out)
    work = out / ".building"
    with locked(out, on_wait):
        _clear(work)
        # The modes given to new files end up in the image.
        umask = os.umask(0o022)
        try:
            # Private, because it holds set-uid programs and a host key.
            work.mkdir(mode=0o700)
            yield work
        finally:
            os.umask(umask)
            _clear(work)


def publish(made: Path, out: Path, names: Sequence[str]) -> list[Path]:
    """Moves the files to `out`, in order. A file that was not made this time is from an older build, and is removed."""
    present, owner = [name for name in names if (made / name).exists()], out.stat()
    for name in present:
        # Under sudo, the files go to the owner of the folder.
        os.chown(made / name, owner.st_uid, owner.st_gid)
        flush_to_disk(made / name)  # Beforehand, since this is slow and signals are blocked during the moves.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGHUP})
    try:
        for name in set(names) - set(present):
            (out / name).unlink(missing_ok=True)
        for name in present:
            move_durably(made / name, out / name)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return [out / name for name in present]


def _make_folder(path: Path) -> None:
    if not path.is_dir():
        _make_folder(path.parent)
        path.mkdir(exist_ok=True)
        owner = path.parent.stat()
        os.chown(path, owner.st_uid, owner.st_gid)


def _clear(work: Path) -> None:
    def is_removed() -> bool:
        shutil.rmtree(work, ignore_errors=True)
        return not work.exists()

    # The processes of an interrupted build take a moment to end, and write until then.
    poll(is_removed, every=0.1, attempts=20)
