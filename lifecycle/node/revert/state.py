"""Reads what a revert timer covers on the node, and says where the timer keeps its files."""

import os
import pwd
import shlex
import subprocess
from pathlib import Path
from typing import Any, Dict, List, Optional, Tuple

from lifecycle.node import commands
from lifecycle.node.leftovers import REVERT_FOLDER
from lifecycle.node.revert.guard import RunWrites

FOLDER = Path(REVERT_FOLDER)
ORDER = FOLDER / "order.json"
REVERTED = FOLDER / "reverted"
WRITES = FOLDER / "writes.json"
PROLONGED = FOLDER / "prolonged"
KEY_FILES = ("authorized_keys", "authorized_keys2")


class RefusedError(Exception):
    pass


def run(*argv: str, check: bool = False) -> bool:
    """Runs a program, and returns whether it succeeded."""
    done = commands.run(argv, None)
    if check and done.status:
        raise RefusedError(argv[0] + " failed: " + done.errors.strip()[-300:])
    return not done.status


def as_user(name: str, script: str, given: bytes = b"") -> Optional[bytes]:
    """Runs a script in a user's home, and returns its output, or None if it fails.

    It has only that user's rights, so that a symlink there cannot lead to a file that only root may touch.
    """

    def become() -> None:
        if os.geteuid() == 0:
            os.initgroups(name, account.pw_gid)
            os.setgid(account.pw_gid)
            os.setuid(account.pw_uid)
        os.chdir(account.pw_dir)

    try:
        account = pwd.getpwnam(name)
        done = commands.run(["/bin/sh", "-c", script], 10, given=given, preexec_fn=become)
    except (KeyError, subprocess.SubprocessError):
        return None
    return done.stdout if done.status == 0 else None


def key_file(name: str) -> Tuple[str, str]:
    """Returns the user and the path, for USER, USER/NAME_IN_DOT_SSH or USER//ABSOLUTE_PATH."""
    user, _, file = name.partition("/")
    return user, os.path.join(".ssh", file or KEY_FILES[0])


def keys_of(name: str) -> str:
    user, path = key_file(name)
    return (as_user(user, "cat " + shlex.quote(path)) or b"").decode("latin-1")


def bytes_of(path: str) -> Optional[str]:
    """Returns a file's content with one character for each byte, which JSON can hold."""
    try:
        return Path(path).read_bytes().decode("latin-1")
    except OSError:
        return None


def unit_state(unit: str) -> List[bool]:
    return [run("systemctl", question, "--", unit) for question in ("is-active", "is-enabled")]


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text()


def change_markers(order: Dict[str, Any]) -> List[Any]:
    """Returns a value that differs once any part of the change has been made."""
    found: List[Any] = [boot_id()]
    found += [os.lstat(path).st_ctime_ns if os.path.lexists(path) else None for path in order["files"]]
    found += [Path(path).read_text() for path in order["values"] if os.path.exists(path)]
    found += [keys_of(name) for name in order["keys"]]
    return found + [run("systemctl", "is-active", "--", unit) for unit in order["units"]]


def copy_paths(order: Dict[str, Any]) -> Dict[str, str]:
    """Returns the path of each file's saved copy."""
    return {path: str(FOLDER / str(number)) for number, path in enumerate(order["files"])}


def unplanned_states(order: Dict[str, Any], before: bool = False) -> Dict[str, Any]:
    """Returns the state of all that the order has no expected state for, now or when the timer was armed."""
    files = {path: copy for path, copy in copy_paths(order).items() if path not in order.get("expected", ())}
    states: Dict[str, Any] = {"file " + path: bytes_of(copy if before else path) for path, copy in files.items()}
    for kind, read in (("keys", keys_of), ("values", bytes_of), ("units", unit_state)):
        states.update({kind + " " + name: was if before else read(name) for name, was in order[kind].items()})
    return states


def record_writes(order: Dict[str, Any], is_working: bool) -> RunWrites:
    """Records what the run has written so far, and returns that record."""
    writes = RunWrites(WRITES)
    if not writes.is_done:
        side_effects = ["units " + unit for unit in order.get("bystanders", ())]
        writes.record(unplanned_states(order, before=True), unplanned_states(order), side_effects, is_working)
    return writes
