"""An Ansible module that puts files and symbolic links in an exact state.

Ansible's own `copy` and `file` expand $VARIABLES in paths, cannot put extended attributes back, and need the content
in a clear file on the controller.
"""

import base64
import contextlib
import errno
import grp
import hashlib
import os
import pwd
import stat
from typing import Any, Callable, Dict, List, NamedTuple, Optional

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.lifecycle_atomic import temporary_for, write_whole
from ansible.module_utils.lifecycle_copies import keep_copy
from ansible.module_utils.lifecycle_labels import give_default_label, make_folders


class State(NamedTuple):
    type: str
    data: bytes = b""
    mode: int = 0o644
    uid: int = -1
    gid: int = -1
    xattrs: Optional[Dict[str, bytes]] = None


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


def xattrs_of(path: bytes) -> Dict[str, bytes]:
    try:
        return {
            name: os.getxattr(path, name, follow_symlinks=False) for name in os.listxattr(path, follow_symlinks=False)
        }
    except OSError as error:
        if error.errno == errno.ENOTSUP:
            return {}
        raise


def wanted_state(item: Dict[str, Any], now: State) -> State:
    """Returns the state that the item asks for. What it does not specify stays as it is."""
    state = now if now.type == item["type"] else State(item["type"])
    if item["link"] or item["data"] is not None:
        state = state._replace(data=base64.b64decode(item["link"] or item["data"]))
    if item["mode"]:
        state = state._replace(mode=int(item["mode"], 8))
    if item["owner"]:
        state = state._replace(uid=number_of(item["owner"], pwd.getpwnam, "user"))
    if item["group"]:
        state = state._replace(gid=number_of(item["group"], grp.getgrnam, "group"))
    if item["xattrs"] is not None:
        state = state._replace(xattrs={name: base64.b64decode(value) for name, value in item["xattrs"].items()})
    return state


def number_of(name: str, lookup: Callable[[str], Any], what: str) -> int:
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
            swap_in(path, state)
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


def swap_in(path: bytes, state: State) -> None:
    """Builds the new file beside the old one and swaps them, so that no reader sees half of it."""
    folder = os.path.dirname(path)
    make_folders(folder)
    temporary = temporary_for(path)
    try:
        if state.type == "symlink":
            os.symlink(state.data, temporary)
            os.lchown(temporary, state.uid, state.gid)
            set_xattrs(temporary, state.xattrs)
        else:
            write_whole(temporary, state.data)
            set_attributes(temporary, state)
        if state.xattrs is None:
            give_default_label(temporary, path)
        os.rename(temporary, path)
    finally:
        if os.path.lexists(temporary):
            os.unlink(temporary)
    directory = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(directory)
    finally:
        os.close(directory)


def set_attributes(path: bytes, state: State) -> None:
    # In this order: chown clears setuid and capabilities, and setting an ACL changes the mode.
    os.chown(path, state.uid, state.gid)
    set_xattrs(path, state.xattrs)
    os.chmod(path, state.mode)


def set_xattrs(path: bytes, xattrs: Optional[Dict[str, bytes]]) -> None:
    if xattrs is not None:
        now = xattrs_of(path)
        for inherited in set(now) - set(xattrs):
            os.removexattr(path, inherited, follow_symlinks=False)
        for name, value in xattrs.items():
            # A mount with one label for all its files refuses even that label.
            if now.get(name) != value:
                os.setxattr(path, name, value, follow_symlinks=False)


def converge(item: Dict[str, Any], check: bool, notes: List[str]) -> bool:
    """Returns whether the file differed."""
    path = base64.b64decode(item["path"])
    if not check and os.path.lexists(temporary_for(path)):
        os.unlink(temporary_for(path))
    now = read_state(path)
    wanted = wanted_state(item, now)
    if wanted == now or check:
        return wanted != now
    loses_content = now.type == "file" and (wanted.type, wanted.data) != (now.type, now.data)
    if loses_content and item["only_if"] not in (None, "sha256:" + hashlib.sha256(now.data).hexdigest()):
        if not item["else_copy_to"]:
            raise OSError(errno.EBUSY, "somebody has just written to it, so it was left alone")
        notes.append(keep_copy(os.fsdecode(path), now.data, item["else_copy_to"]))
    write_state(path, wanted, now)
    return True


def main() -> None:
    texts = ("name", "path", "type", "link", "mode", "owner", "group", "only_if", "else_copy_to")
    options: Dict[str, Dict[str, Any]] = {name: {} for name in texts}
    options.update(data={"no_log": True}, xattrs={"type": "dict"}, remove_parents={"type": "list", "elements": "str"})
    module = AnsibleModule(
        {"files": {"type": "list", "elements": "dict", "options": options}}, supports_check_mode=True
    )
    changed, errors = [], []
    notes: List[str] = []
    umask = os.umask(0o022)
    for item in module.params["files"]:
        try:
            if converge(item, module.check_mode, notes):
                changed.append(item["name"])
        except OSError as error:  # Go on with the other files, so that a rollback restores as many as it can.
            errors.append(f"{item['name']}: {error.strerror}")
    os.umask(umask)
    parents = {base64.b64decode(parent) for item in module.params["files"] for parent in item["remove_parents"]}
    for parent in [] if module.check_mode else sorted(parents, reverse=True):
        with contextlib.suppress(OSError):  # A folder that is not empty stays.
            os.rmdir(parent)
    if errors:
        module.fail_json(msg="; ".join(errors), stdout="".join(notes))
    module.exit_json(changed=bool(changed), changed_names=changed, stdout="".join(notes))


if __name__ == "__main__":
    main()
