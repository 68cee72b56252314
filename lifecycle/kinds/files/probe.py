"""The probe's fragment for files."""

import base64
import errno
import grp
import hashlib
import os
import pwd
import stat
from typing import Any, Callable, Dict, List

from lifecycle.kinds.probe import Readings, one_by_one

LARGEST_FILE = 8 * 2**20
_TYPES = {
    stat.S_IFREG: "file",
    stat.S_IFLNK: "symlink",
    stat.S_IFDIR: "directory",
    stat.S_IFIFO: "pipe",
    stat.S_IFSOCK: "socket",
}


def read_files(keys: Dict[str, Any], snapshot: bool) -> Readings:
    return one_by_one(keys, lambda key: _read_file(key.encode("utf-8"), snapshot))


def _read_file(path: bytes, snapshot: bool) -> Dict[str, Any]:
    try:
        status = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        missing = _missing_parents(path)
        nearest = os.path.dirname(missing[-1] if missing else path)
        blocked_by = None if os.path.isdir(nearest) else nearest.decode("utf-8")
        return {"type": None, "missing_parents": [each.decode("utf-8") for each in missing], "blocked_by": blocked_by}
    reading: Dict[str, Any] = {
        "type": _TYPES.get(stat.S_IFMT(status.st_mode), "device"),
        "mode": format(stat.S_IMODE(status.st_mode), "04o"),
        "uid": str(status.st_uid),
        "gid": str(status.st_gid),
        "owner": _name_of(pwd.getpwuid, status.st_uid),
        "group": _name_of(grp.getgrgid, status.st_gid),
    }
    if reading["type"] == "symlink":
        reading["link"] = os.readlink(path).decode("utf-8", "surrogateescape")
    elif reading["type"] == "file":
        content = _content_of(path) if status.st_size <= LARGEST_FILE else b""
        reading["too_large"] = max(status.st_size, len(content)) > LARGEST_FILE
        reading["content"] = (
            "too large to read" if reading["too_large"] else "sha256:" + hashlib.sha256(content).hexdigest()
        )
        reading["xattrs"] = _xattrs_of(path)
        if snapshot and not reading["too_large"]:
            reading["data"] = base64.b64encode(content).decode()
    return reading


def _content_of(path: bytes) -> bytes:
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    try:
        descriptor = os.open(path, flags | os.O_NOATIME)
    except PermissionError:  # Only a file's owner may leave its access time alone.
        descriptor = os.open(path, flags)
    with os.fdopen(descriptor, "rb") as stream:
        return stream.read(LARGEST_FILE + 1)


def _xattrs_of(path: bytes) -> Dict[str, str]:
    try:
        return {name: base64.b64encode(os.getxattr(path, name)).decode() for name in os.listxattr(path)}
    except OSError as error:
        if error.errno == errno.ENOTSUP:
            return {}
        raise


def _missing_parents(path: bytes) -> List[bytes]:
    """Deepest first."""
    parent = os.path.dirname(path)
    return [] if os.path.lexists(parent) else [parent, *_missing_parents(parent)]


def _name_of(lookup: Callable[[int], Any], number: int) -> str:
    try:
        return str(lookup(number)[0])
    except KeyError:
        return str(number)
