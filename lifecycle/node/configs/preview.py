"""Lets one process see files as a change would leave them.

The process gets its own mount namespace, in which a tmpfs covers each folder that changes. Nothing is written to a
disk, and no other process sees the change.
"""

import base64
import contextlib
import grp
import json
import os
import pwd
import shutil
from typing import Any, Callable, Dict, List, Optional

_CLONE_NEWNS = 0x20000
_MS_BIND, _MS_REC, _MS_PRIVATE = 0x1000, 0x4000, 0x40000


def in_preview(files: List[Dict[str, Any]], action: Callable[[], Any]) -> Optional[Any]:
    """Returns what `action` returns with the files in place, or None if this node allows no mount namespace."""
    reader, writer = os.pipe()
    pid = os.fork()
    if not pid:
        try:
            _enter(files)
            with os.fdopen(writer, "w") as stream:
                json.dump(action(), stream)
        finally:
            os._exit(0)
    os.close(writer)
    with os.fdopen(reader) as stream:
        answer = stream.read()
    os.waitpid(pid, 0)
    return json.loads(answer) if answer else None


def _call(name: str, *arguments: Any) -> None:
    import ctypes

    if getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments):
        raise OSError(ctypes.get_errno(), name + " failed")


def _mount(source: bytes, target: bytes, kind: Optional[bytes], flags: int) -> None:
    import ctypes

    _call("mount", source, target, kind, ctypes.c_ulong(flags), None)


def _enter(files: List[Dict[str, Any]]) -> None:
    _call("unshare", _CLONE_NEWNS)
    _mount(b"none", b"/", None, _MS_REC | _MS_PRIVATE)
    os.umask(0o022)
    by_folder: Dict[bytes, Dict[bytes, Dict[str, Any]]] = {}
    for item in files:
        parent, name = os.path.split(item["path"].encode())
        path = folder = os.path.join(os.path.realpath(parent), name)
        while folder == path or not os.path.isdir(folder):
            folder = os.path.dirname(folder)
        by_folder.setdefault(folder, {})[path] = item
    # A mount on the root would hide nothing from a process that is already running.
    by_folder.pop(b"/", None)
    for folder in sorted(by_folder):
        _cover_with_tmpfs(folder, by_folder[folder])
        for path, item in by_folder[folder].items():
            _put(path, item)
    os.chdir("/")


def _cover_with_tmpfs(folder: bytes, changing: Dict[bytes, Any]) -> None:
    """Covers a folder with a tmpfs that has the same entries. Relative names still lead to the real folder."""
    os.chdir(folder)
    _mount(b"preview", folder, b"tmpfs", 0)
    _copy_attributes(b".", folder)
    for name in os.listdir(b"."):
        path = os.path.join(folder, name)
        if os.path.islink(name):
            os.symlink(os.readlink(name), path)
        elif path in changing:
            shutil.copyfile(name, path)
            _copy_attributes(name, path)
        else:
            if os.path.isdir(name):
                os.mkdir(path)
            else:
                open(path, "wb").close()
            _mount(name, path, None, _MS_BIND | _MS_REC)


def _copy_attributes(source: bytes, path: bytes) -> None:
    status = os.stat(source)
    os.chown(path, status.st_uid, status.st_gid)
    os.chmod(path, status.st_mode & 0o7777)


def _put(path: bytes, item: Dict[str, Any]) -> None:
    fields = item["fields"]
    if os.path.islink(path) or (os.path.exists(path) and (fields is None or "link" in fields)):
        os.unlink(path)
    if fields is None:
        return
    os.makedirs(os.path.dirname(path), exist_ok=True)
    if "link" in fields:
        os.symlink(fields["link"].encode(errors="surrogateescape"), path)
        return
    with open(path, "ab" if item["data"] is None else "wb") as stream:
        stream.write(base64.b64decode(item["data"] or ""))
    uid, gid = fields.get("uid", fields.get("owner")), fields.get("gid", fields.get("group"))
    os.chown(path, _id_of(uid, pwd.getpwnam), _id_of(gid, grp.getgrnam))
    if "mode" in fields:
        os.chmod(path, int(fields["mode"], 8))


def _id_of(name: Optional[str], lookup: Callable[[str], Any]) -> int:
    if name is None:
        return -1
    with contextlib.suppress(KeyError):
        return int(name) if name.isdigit() else int(lookup(name)[2])
    return 65534  # An account that the same change makes. All that matters here is that it is not root.
