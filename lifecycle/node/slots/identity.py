"""Writes a node's identity into a slot: its name, machine id, host keys and login."""

import json
import os
import posixpath
import pwd
import re
import tempfile
import uuid
from pathlib import Path
from typing import Any, Dict, List, NamedTuple, Optional

from lifecycle.node.slots.disk import HOST_KEY, IDENTITY, DiskError, run

INSTALLATION = "/etc/lifecycle/installation"
_MACHINE_ID = "/etc/machine-id"
_KEY_FOLDER = "/etc/ssh"
_KEY_NAME = re.compile(r"ssh_host_[\w.-]+")


class Item(NamedTuple):
    path: str
    content: bytes
    mode: int = 0o644
    uid: int = 0
    gid: int = 0


def _lasting_paths(key_folder_names: List[str]) -> List[str]:
    return [_MACHINE_ID, *(f"{_KEY_FOLDER}/{name}" for name in key_folder_names if _KEY_NAME.fullmatch(name))]


def lasting_files_here() -> Dict[str, bytes]:
    return {path: Path(path).read_bytes() for path in _lasting_paths(os.listdir(_KEY_FOLDER))}


def lasting_files_in(disk: Any, letter: str) -> Dict[str, bytes]:
    return {path: disk.read(letter, path) for path in _lasting_paths(disk.names_in(letter, _KEY_FOLDER))}


def _completed(lasting: Dict[str, bytes], hostname: str, folder: str) -> Dict[str, bytes]:
    files = {path: content for path, content in lasting.items() if content}
    files.setdefault(_MACHINE_ID, f"{uuid.uuid4().hex}\n".encode())
    if not {HOST_KEY, f"{HOST_KEY}.pub"}.issubset(files):
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", hostname, "-f", f"{folder}/key")
        files.update({HOST_KEY + suffix: Path(folder, "key" + suffix).read_bytes() for suffix in ("", ".pub")})
    return files


def write_identity(disk: Any, letter: str, image: Dict[str, Any], lasting: Dict[str, bytes]) -> None:
    """Writes the identity. `lasting` has the node's earlier machine id and host keys. Missing ones are created."""
    identity = {
        **{name: image[name] for name in ("name", "digest", "hostname")},
        "slot": letter,
        "installation": uuid.uuid4().hex,
        "disk_uuid": disk.uuid,
        "disk_path": disk.path,
    }
    with tempfile.TemporaryDirectory() as folder:
        lasting = _completed(lasting, image["hostname"], folder)
        # Keys that came with the image would be shared by all nodes.
        shared = [path for path in _lasting_paths(disk.names_in(letter, _KEY_FOLDER)) if path not in lasting]
        disk.debugfs(letter, [f'rm "{path}"' for path in shared], write=True)
        items = [
            *(Item(path, content, _mode_of(path)) for path, content in lasting.items()),
            Item("/etc/hostname", f"{image['hostname']}\n".encode()),
            Item(INSTALLATION, f"{identity['installation']}\n".encode()),
            _authorized_keys(disk, letter, image["user"]),
            # This is written last, so a slot that has it is complete.
            Item(IDENTITY, json.dumps(identity).encode()),
        ]
        for item in filter(None, items):
            _put(disk, letter, item, Path(folder, "item"))


def _mode_of(path: str) -> int:
    return 0o444 if path == _MACHINE_ID else 0o644 if path.endswith(".pub") else 0o600


def _authorized_keys(disk: Any, letter: str, user: str) -> Optional[Item]:
    """Returns the keys of the site's user, so that whoever can log in now can do so on the new image."""
    present = Path(pwd.getpwnam(user).pw_dir, ".ssh/authorized_keys")
    rows = (line.split(":") for line in disk.read(letter, "/etc/passwd").decode(errors="replace").splitlines())
    account = next((row for row in rows if row[0] == user), None)
    if account is None:
        raise DiskError(f"the image has no user {user} to log in as")
    _, _, uid, gid, _, home, _ = account
    if not present.exists():
        return None
    return Item(f"{home}/.ssh/authorized_keys", present.read_bytes(), 0o600, int(uid), int(gid))


def _put(disk: Any, letter: str, item: Item, scratch: Path) -> None:
    def set_attributes(path: str, mode: int) -> List[str]:
        return [
            f'sif "{path}" {name} {value}'
            for name, value in (("mode", f"0{mode:o}"), ("uid", item.uid), ("gid", item.gid))
        ]

    folder, name = posixpath.split(item.path)
    commands = []
    if not disk.query(letter, f'stat "{folder}"'):
        commands += [f'mkdir "{folder}"', *set_attributes(folder, 0o40700 if folder.endswith(".ssh") else 0o40755)]
    scratch.write_bytes(item.content)
    commands += [
        f'cd "{folder}"',
        f'rm "{name}"',
        f'write "{scratch}" "{name}"',
        *set_attributes(name, 0o100000 | item.mode),
    ]
    disk.debugfs(letter, commands, write=True)
    if disk.read(letter, item.path) != item.content:
        raise DiskError(f"could not write {item.path} into the image; its filesystem needs some free space")
