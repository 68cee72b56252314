"""Reads files and symbolic links."""

import binascii
import errno
import grp
import os
import pwd
import stat
import sys

from lifecycle.node.digests import sha256
from lifecycle.node.reading import Readings, one_by_one

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Dict, List, Optional, Tuple

LARGEST_FILE = 8 * 2**20
_TYPES = {
    stat.S_IFREG: "file",
    stat.S_IFLNK: "symlink",
    stat.S_IFDIR: "directory",
    stat.S_IFIFO: "pipe",
    stat.S_IFSOCK: "socket",
}
_FS_IOC_GETFLAGS, _IMMUTABLE, _APPEND_ONLY = 0x80086601, 0x10, 0x20
_names: "Dict[Any, str]" = {}
_resolved_folders: "Dict[bytes, Tuple[bytes, List[bytes], bool]]" = {}


def read_files(keys: "Dict[str, Any]", snapshot: bool) -> "Readings":
    _names.clear()
    _resolved_folders.clear()
    return one_by_one(keys, lambda key: _read_path(key, keys[key] or {}, snapshot))


def _read_path(key: str, request: "Dict[str, Any]", snapshot: bool) -> "Dict[str, Any]":
    path = _path_bytes(request.get("real_path", key))
    folder, links, is_private = _resolve_folder(os.path.dirname(path))
    reading = _read_file(path, request.get("data_up_to", LARGEST_FILE) if snapshot else None)
    if is_private:
        reading["is_private"] = True
    if request.get("made_parents"):
        reading["parents"] = [parent for parent in request["made_parents"] if os.path.isdir(_path_bytes(parent))]
    if snapshot:
        real_path = os.path.join(folder, os.path.basename(path))
        reading.update(
            _read_place(real_path), real_path=_path_text(real_path), links=[_path_text(link) for link in links]
        )
        lookups = (("owner", pwd.getpwnam), ("group", grp.getgrnam))
        reading["unknown"] = [name for name, lookup in lookups if not _is_account(request.get(name), lookup)]
    return reading


def _resolve_folder(folder: bytes) -> "Tuple[bytes, List[bytes], bool]":
    """Returns a folder's real path, the links on the way to it, and whether some users cannot get there."""
    if not folder.strip(b"/"):
        return b"/", [], False
    if folder not in _resolved_folders:
        parent, links, is_private = _resolve_folder(os.path.dirname(folder))
        path = os.path.normpath(os.path.join(parent, os.path.basename(folder)))
        _resolved_folders[folder] = path, links, is_private  # This also ends a loop of links.
        if os.path.islink(path):
            real, more, is_private = _resolve_folder(os.path.join(parent, os.readlink(path)).rstrip(b"/"))
            _resolved_folders[folder] = real, [*links, path, *more], is_private
        elif os.path.isdir(path) and not os.stat(path).st_mode & stat.S_IXOTH:
            _resolved_folders[folder] = path, links, True
    return _resolved_folders[folder]


def _read_place(path: bytes) -> "Dict[str, Any]":
    """Returns what would prevent a write to this path, and who would own a new file there."""
    missing = _missing_parents(path)
    nearest = os.path.dirname(missing[-1] if missing else path)
    place: Dict[str, Any] = {"missing_parents": [_path_text(parent) for parent in missing]}
    if not os.path.isdir(nearest):
        return dict(place, cannot_replace=_path_text(nearest) + " is not a directory")
    status = os.stat(nearest)
    place["new"] = {
        "uid": str(os.geteuid()),
        "gid": str(status.st_gid if status.st_mode & stat.S_ISGID else os.getegid()),
    }
    # A file can be a mount of its own, as /etc/hosts is in a container.
    is_file = os.path.isfile(path) and not os.path.islink(path)
    if os.statvfs(path if is_file else nearest).f_flag & os.ST_RDONLY:
        place["cannot_change"] = "its file system is mounted read-only"
    elif is_file and _flags_of(path) & (_IMMUTABLE | _APPEND_ONLY):
        place["cannot_change"] = "it is immutable or append-only; see `lsattr`"
    elif _flags_of(nearest) & (_IMMUTABLE | _APPEND_ONLY):
        place["cannot_replace"] = _path_text(nearest) + " is immutable or append-only; see `lsattr -d`"
    elif os.geteuid() and not os.access(nearest, os.W_OK):
        place["cannot_replace"] = "the login may not write to " + _path_text(nearest)
    return place


def _flags_of(path: bytes) -> int:
    """Returns what `lsattr` shows, or 0 where the file system has no such flags."""
    import fcntl

    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            return int.from_bytes(fcntl.ioctl(descriptor, _FS_IOC_GETFLAGS, bytes(8))[:4], sys.byteorder)
        finally:
            os.close(descriptor)
    except OSError:
        return 0


def _is_account(name: "Optional[str]", lookup: "Callable[[str], Any]") -> bool:
    try:
        return not name or name.isdigit() or bool(lookup(name))
    except KeyError:
        return False


def _path_text(path: bytes) -> str:
    return path.decode("utf-8", "surrogateescape")


def _path_bytes(path: str) -> bytes:
    return path.encode("utf-8", "surrogateescape")


def _read_file(path: bytes, data_up_to: "Optional[int]") -> "Dict[str, Any]":
    """Returns the file's state. With `data_up_to` that has its size, and its content unless it is larger than that."""
    try:
        status = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return {"type": None}
    reading: Dict[str, Any] = {
        "type": _TYPES.get(stat.S_IFMT(status.st_mode), "device"),
        "mode": format(stat.S_IMODE(status.st_mode), "04o"),
        "uid": str(status.st_uid),
        "gid": str(status.st_gid),
        "owner": _name_of(pwd.getpwuid, status.st_uid),
        "group": _name_of(grp.getgrgid, status.st_gid),
    }
    if reading["type"] == "symlink":
        reading["link"] = _path_text(os.readlink(path))
        reading["xattrs"] = _xattrs_of(path)
    elif reading["type"] == "file":
        content = _content_of(path) if status.st_size <= LARGEST_FILE else b""
        reading["too_large"] = max(status.st_size, len(content)) > LARGEST_FILE
        reading["content"] = "too large to read" if reading["too_large"] else "sha256:" + sha256(content)
        reading["xattrs"] = _xattrs_of(path)
        if data_up_to is not None and not reading["too_large"]:
            reading["size"] = len(content)
            if len(content) <= data_up_to:
                reading["data"] = _base64(content)
    return reading


def _content_of(path: bytes) -> bytes:
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    try:
        descriptor = os.open(path, flags | os.O_NOATIME)
    except PermissionError:  # Only a file's owner may leave its access time alone.
        descriptor = os.open(path, flags)
    try:
        content = b""
        while len(content) <= LARGEST_FILE:
            part = os.read(descriptor, max(2**16, len(content)))
            if not part:
                break
            content += part
        return content
    finally:
        os.close(descriptor)


def _xattrs_of(path: bytes) -> "Dict[str, str]":
    try:
        names = os.listxattr(path, follow_symlinks=False)
        return {name: _base64(os.getxattr(path, name, follow_symlinks=False)) for name in names}
    except OSError as error:
        if error.errno == errno.ENOTSUP:
            return {}
        raise


def _base64(data: bytes) -> str:
    """Returns the data in base64. The module `base64` is avoided, since it imports `re`, which is slow."""
    return binascii.b2a_base64(data, newline=False).decode()


def _missing_parents(path: bytes) -> "List[bytes]":
    """Returns the parent folders that do not exist, the deepest first."""
    parent = os.path.dirname(path)
    return [] if os.path.lexists(parent) else [parent, *_missing_parents(parent)]


def _name_of(lookup: "Callable[[int], Any]", number: int) -> str:
    """Returns an account's name. It is cached for one request, since a lookup may go to a directory server."""
    if (lookup, number) not in _names:
        try:
            _names[lookup, number] = str(lookup(number)[0])
        except KeyError:
            _names[lookup, number] = str(number)
    return _names[lookup, number]
