"""Replaces a file in one step, so that a writer that is killed leaves no part of it behind."""

import errno
import os
import stat

from lifecycle.node.digests import sha256

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable, Optional

# A Python that was built for old kernels, as conda's, lacks the flag.
_UNNAMED = getattr(os, "O_TMPFILE", 0)


def temporary_for(path: bytes) -> bytes:
    """Returns the temporary name for a file. It is always the same, so the next write finds a leftover one."""
    digest = sha256(os.path.basename(path))[:16]
    return os.path.join(os.path.dirname(path), b".lifecycle-" + digest.encode())


def remove_temporary(path: bytes) -> None:
    if os.path.lexists(temporary_for(path)):
        os.unlink(temporary_for(path))


def write_whole(path: bytes, data: bytes) -> None:
    """Writes a new file, and names it only when it is complete. If this process is killed, nothing is left."""
    try:
        descriptor, is_named = os.open(os.path.dirname(path), _UNNAMED | os.O_WRONLY, 0o600), False
    except OSError as error:
        if error.errno not in (errno.ENOTSUP, errno.EISDIR):  # As on NFS, or without the flag.
            raise
        descriptor, is_named = os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600), True
    with os.fdopen(descriptor, "wb") as stream:
        stream.write(data)
        stream.flush()
        os.fsync(descriptor)
        if not is_named:
            # Python follows the link in /proc only if it is given a folder's descriptor, which the path then overrides.
            os.link(f"/proc/self/fd/{descriptor}", path, src_dir_fd=descriptor)


def replace_file(path: bytes, data: bytes, new_mode: int, on_new: "Optional[Callable[[bytes], None]]" = None) -> None:
    """Replaces a file atomically. An existing file keeps its mode and, if permitted, its owner and xattrs."""
    temporary, is_new = temporary_for(path), not os.path.lexists(path)
    remove_temporary(path)
    try:
        write_whole(temporary, data)
        if not is_new:
            _copy_attributes(path, temporary)
        os.chmod(temporary, new_mode if is_new else stat.S_IMODE(os.stat(path).st_mode))
        os.rename(temporary, path)
    finally:
        remove_temporary(path)
    if is_new and on_new:
        on_new(path)


def _copy_attributes(source: bytes, target: bytes) -> None:
    import contextlib

    status = os.stat(source)
    with contextlib.suppress(PermissionError):
        os.lchown(target, status.st_uid, status.st_gid)
    with contextlib.suppress(OSError):
        for name in os.listxattr(source):
            os.setxattr(target, name, os.getxattr(source, name))
