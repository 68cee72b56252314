"""Replaces a file in one step, so that no reader, kill or power cut finds a part of it."""

import errno
import os
import stat

from lifecycle.node.digests import sha256

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable, Optional, Union

    AnyPath = Union[str, bytes, os.PathLike[str]]

# A Python that was built for old kernels, as conda's, lacks the flag.
_UNNAMED = getattr(os, "O_TMPFILE", 0)


def temporary_for(path: bytes) -> bytes:
    """Returns the temporary name for a file. It is always the same, so the next write finds a leftover one."""
    digest = sha256(os.path.basename(path))[:16]
    return os.path.join(os.path.dirname(path), b".lifecycle-" + digest.encode())


def remove_temporary(path: bytes) -> None:
    if os.path.lexists(temporary_for(path)):
        os.unlink(temporary_for(path))


def write_new(path: bytes, data: bytes) -> None:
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


def swap_in(path: bytes, build: "Callable[[bytes], None]") -> None:
    """Has `build` make the new file under a temporary name, and then gives it the old one's place, durably."""
    remove_temporary(path)
    try:
        build(temporary_for(path))
        os.rename(temporary_for(path), path)
    finally:
        remove_temporary(path)
    folder = os.open(os.path.dirname(path), os.O_RDONLY)
    try:
        os.fsync(folder)
    except OSError as error:
        if error.errno != errno.EINVAL:  # Some network file systems cannot flush a folder.
            raise
    finally:
        os.close(folder)


def replace_file(
    path: "AnyPath",
    data: "Union[str, bytes]",
    new_mode: int = 0o644,
    on_new: "Optional[Callable[[bytes], None]]" = None,
) -> None:
    """Replaces a file, or a link. An existing file keeps its mode and, if permitted, its owner and xattrs."""
    # A masked unit is a link to /dev/null, whose mode is not one to keep.
    name, is_new = os.fsencode(path), not os.path.isfile(path)

    def build(temporary: bytes) -> None:
        write_new(temporary, data.encode(errors="surrogateescape") if isinstance(data, str) else data)
        if not is_new:
            _copy_attributes(name, temporary)
        os.chmod(temporary, new_mode if is_new else stat.S_IMODE(os.stat(name).st_mode))

    swap_in(name, build)
    if is_new and on_new:
        on_new(name)


def store_text(path: str, text: str) -> None:
    """Like `replace_file`, but follows a link, and makes the folders that are missing."""
    path = os.path.realpath(path)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    replace_file(path, text)


def _copy_attributes(source: bytes, target: bytes) -> None:
    import contextlib

    status = os.stat(source)
    with contextlib.suppress(PermissionError):
        os.lchown(target, status.st_uid, status.st_gid)
    with contextlib.suppress(OSError):
        for name in os.listxattr(source):
            os.setxattr(target, name, os.getxattr(source, name))
