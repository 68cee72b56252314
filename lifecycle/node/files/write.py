"""Puts files and symbolic links in an exact state.

Ansible's own `copy` and `file` expand $VARIABLES in paths, cannot put extended attributes back, and need the content
in a clear file on the controller.
"""

import errno
import grp
import os
import pwd
import stat
from binascii import a2b_base64

from lifecycle.node.atomic import remove_temporary, swap_in, write_new
from lifecycle.node.changes import converge_all
from lifecycle.node.copies import keep_copy
from lifecycle.node.digests import sha256
from lifecycle.node.labels import give_default_label, make_folders

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Dict, List, Optional


class State:
    def __init__(
        self,
        type: str,
        data: bytes = b"",
        mode: int = 0o644,
        uid: int = -1,
        gid: int = -1,
        xattrs: "Optional[Dict[str, bytes]]" = None,
    ) -> None:
        self.type, self.data, self.mode, self.uid, self.gid, self.xattrs = type, data, mode, uid, gid, xattrs


def read_state(path: bytes) -> State:
    try:
        status = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return State("absent")
    if stat.S_ISLNK(status.st_mode):
        return State("symlink", os.readlink(path), uid=status.st_uid, gid=status.st_gid, xattrs=xattrs_of(path))
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EEXIST, "something that is neither a file nor a link is in its place")
    with open(path, "rb") as stream:
        return State("file", stream.read(), stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid, xattrs_of(path))


def xattrs_of(path: bytes) -> "Dict[str, bytes]":
    try:
        return {
            name: os.getxattr(path, name, follow_symlinks=False) for name in os.listxattr(path, follow_symlinks=False)
        }
    except OSError as error:
        if error.errno == errno.ENOTSUP:
            return {}
        raise


def wanted_state(item: "Dict[str, Any]", now: State) -> State:
    """Returns the state that the item asks for. What it does not specify stays as it is."""
    state = State(**vars(now)) if now.type == item["type"] else State(item["type"])
    if item["link"] or item["data"] is not None:
        state.data = a2b_base64(item["link"] or item["data"])
    if item["mode"]:
        state.mode = int(item["mode"], 8)
    if item["owner"]:
        state.uid = number_of(item["owner"], pwd.getpwnam, "user")
    if item["group"]:
        state.gid = number_of(item["group"], grp.getgrnam, "group")
    if item["xattrs"] is not None:
        state.xattrs = {name: a2b_base64(value) for name, value in item["xattrs"].items()}
    return state


def number_of(name: str, lookup: "Callable[[str], Any]", what: str) -> int:
    try:
        return int(name) if name.isdigit() else int(lookup(name)[2])
    except KeyError:
        raise OSError(errno.EINVAL, f"there is no {what} {name}") from None


def write_state(path: bytes, state: State, now: State) -> None:
    if state.type == "absent":
        os.unlink(path)
    elif state.type == now.type == "file" and state.data == now.data:
        # The same inode, for the sake of its hard links and of programs that have it open.
        set_attributes(path, state)
    else:
        try:
            make_folders(os.path.dirname(path))
            swap_in(path, lambda temporary: build(temporary, state, path))
        except OSError as error:
            if error.errno != errno.EBUSY or state.type != "file":
                raise
            overwrite(path, state)


def overwrite(path: bytes, state: State) -> None:
    """Writes a file in place. That is needed for a mount point, such as /etc/hosts in a container."""
    os.truncate(path, 0)
    set_attributes(path, state)
    with open(path, "wb") as stream:
        stream.write(state.data)
    set_attributes(path, state)  # Writing clears setuid and capabilities.


def build(temporary: bytes, state: State, path: bytes) -> None:
    """Makes the file or link that is to take the place of `path`."""
    if state.type == "symlink":
        os.symlink(state.data, temporary)
        os.lchown(temporary, state.uid, state.gid)
        set_xattrs(temporary, state.xattrs)
    else:
        write_new(temporary, state.data)
        set_attributes(temporary, state)
    if state.xattrs is None:
        give_default_label(temporary, path)


def set_attributes(path: bytes, state: State) -> None:
    # In this order: chown clears setuid and capabilities, and setting an ACL changes the mode.
    os.chown(path, state.uid, state.gid)
    set_xattrs(path, state.xattrs)
    os.chmod(path, state.mode)


def set_xattrs(path: bytes, xattrs: "Optional[Dict[str, bytes]]") -> None:
    if xattrs is not None:
        now = xattrs_of(path)
        for inherited in set(now) - set(xattrs):
            os.removexattr(path, inherited, follow_symlinks=False)
        for name, value in xattrs.items():
            # A mount with one label for all its files refuses even that label.
            if now.get(name) != value:
                os.setxattr(path, name, value, follow_symlinks=False)


def converge(item: "Dict[str, Any]", check: bool) -> bool:
    """Returns whether the file differed."""
    path = a2b_base64(item["path"])
    if not check:
        remove_temporary(path)
    now = read_state(path)
    wanted = wanted_state(item, now)
    differs = vars(wanted) != vars(now)
    if check or not differs:
        return differs
    loses_content = now.type == "file" and (wanted.type, wanted.data) != (now.type, now.data)
    if loses_content and item.get("only_if") not in (None, "sha256:" + sha256(now.data)):
        if not item.get("else_copy_to"):
            raise OSError(errno.EBUSY, "somebody has just written to it, so it was left alone")
        keep_copy(os.fsdecode(path), now.data, item["else_copy_to"])
    write_state(path, wanted, now)
    return True


def write_files(items: "List[Dict[str, Any]]", check: bool) -> "List[str]":
    os.umask(0o022)
    parents = {a2b_base64(parent) for item in items for parent in item["remove_parents"]}
    try:
        return converge_all(converge, items, check)
    finally:
        for parent in [] if check else sorted(parents, reverse=True):
            try:
                os.rmdir(parent)
            except OSError:
                continue  # A folder that is not empty stays.
