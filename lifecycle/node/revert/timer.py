"""Undoes a change on the node itself, unless it is confirmed in time.

`arm` copies what is about to change, and leaves this program running as a watcher: under systemd as a unit that
survives a reboot, and otherwise as a detached process.
"""

import contextlib
import fcntl
import json
import os
import shutil
import sys
import time
from pathlib import Path
from typing import Any, Dict, Iterator

from lifecycle.node.atomic import replace_file
from lifecycle.node.commands import start_detached
from lifecycle.node.configs.activation import has_systemd, running_state
from lifecycle.node.leftovers import running_work
from lifecycle.node.reading import UnreadableError
from lifecycle.node.revert.guard import RunWrites
from lifecycle.node.revert.state import (
    FOLDER,
    KEY_FILES,
    ORDER,
    PROLONGED,
    REVERTED,
    WRITES,
    RefusedError,
    boot_id,
    bytes_of,
    change_markers,
    copy_paths,
    keys_of,
    record_writes,
    run,
    unit_state,
    unplanned_states,
)
from lifecycle.node.revert.undo import revert

UNIT = Path("/etc/systemd/system/lifecycle-revert.service")
# How long the watcher waits for a change that never comes. After that, an edit is somebody else's.
IDLE_LIMIT_SECONDS = 3600
UNIT_TEXT = """[Unit]
Description=Take back a change that was not confirmed

[Service]
ExecStart={python} -I -B {program}

[Install]
WantedBy=multi-user.target
"""


@contextlib.contextmanager
def locked() -> Iterator[None]:
    descriptor = os.open(FOLDER.parent, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def arm(request: Dict[str, Any]) -> None:
    """Copies what is about to change, and starts the watcher."""
    if ORDER.exists() and not REVERTED.exists():
        raise RefusedError("an earlier change on this node is not confirmed or reverted yet")
    clear()
    FOLDER.mkdir(mode=0o700)
    order = dict(request, boot_id=boot_id())
    # Among the files, ~NAME/PATH is a user's file of keys, and ~NAME stands for the usual ones.
    users = [path[1:] for path in request["files"] if path.startswith("~")]
    names = {name if "/" in name else name + "/" + file for name in users for file in KEY_FILES}
    order["keys"] = {name: keys_of(name) for name in names}
    order["files"] = [path for path in request["files"] if not path.startswith("~")]
    for path, copy in copy_paths(order).items():
        if os.path.lexists(path):
            run("cp", "-a", "--", path, copy, check=True)
    order["values"] = {path: bytes_of(path) for path in request["values"] if os.path.exists(path)}
    order["units"] = {unit: unit_state(unit) for unit in (request["units"] if has_systemd() else ())}
    order["activations"] = [[name, paths, running_state(name)] for name, paths in request["activations"]]
    order["traces"] = change_markers(order)
    program = FOLDER / "watch.py"
    replace_file(program, order.pop("source"))
    replace_file(ORDER, json.dumps(order))
    if has_systemd():
        replace_file(UNIT, UNIT_TEXT.format(python=sys.executable, program=program))
        run("systemctl", "enable", "--now", UNIT.name, check=True)
    else:
        start_detached([sys.executable, "-I", "-B", str(program)])
    run("sync", "--file-system", str(FOLDER))


def pending_order(token: str) -> Dict[str, Any]:
    """Returns the order of the timer with this token. Raises RefusedError if that timer has run out."""
    order: Dict[str, Any] = json.loads(ORDER.read_text()) if ORDER.exists() and not REVERTED.exists() else {}
    if order.get("token") != token:
        raise RefusedError("the node took the change back before it was confirmed; raise `revert_within`")
    return order


def prolong(request: Dict[str, Any]) -> None:
    """Restarts the timer. It is first called when the run has written everything."""
    order, writes = pending_order(request["token"]), RunWrites(WRITES)
    if not writes.is_done:
        writes.finish(unplanned_states(order))
    PROLONGED.write_text(os.urandom(8).hex())


def disarm(request: Dict[str, Any]) -> None:
    try:
        pending_order(request["token"])
    except RefusedError:
        if REVERTED.exists():
            clear()
        raise
    clear()


def revert_now(_: Dict[str, Any]) -> None:
    if ORDER.exists() and not REVERTED.exists():
        revert(json.loads(ORDER.read_text()))
    clear()


def clear() -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    if has_systemd() and UNIT.exists():
        run("systemctl", "disable", "--now", UNIT.name)
        UNIT.unlink()
        run("systemctl", "daemon-reload")


def watch() -> None:
    """Runs the timer. It starts at the first sign of the change, so it cannot run out before the change is made."""
    order = json.loads(ORDER.read_text())
    untouched, deadline, last_work, prolonged = order["traces"], None, time.monotonic(), None
    if REVERTED.exists():
        return
    while True:
        time.sleep(0.5)
        with locked():
            if not ORDER.exists() or json.loads(ORDER.read_text())["token"] != order["token"]:
                return
            is_working = bool(running_work())
            record_writes(order, is_working)
            now = time.monotonic()
            if bytes_of(str(PROLONGED)) != prolonged:
                deadline, prolonged = now + order["seconds"], bytes_of(str(PROLONGED))
            elif deadline is None and change_markers(order) != untouched:
                deadline = now + order["seconds"]
            elif deadline is not None and now >= deadline:
                has_undone_nothing = revert(order).has_undone_nothing
                if boot_id() != order["boot_id"] and has_systemd():
                    if not has_undone_nothing:  # A change that needed a reboot needs one to be undone.
                        run("systemctl", "reboot")
                    return
                # The work may still be going on, and its next part may lock us out again.
                untouched, deadline, last_work = change_markers(order), None, time.monotonic()
            elif is_working:
                last_work = now
            elif deadline is None and now - last_work > (1 if REVERTED.exists() else IDLE_LIMIT_SECONDS):
                REVERTED.touch()
                return


def run_action(request: Dict[str, Any]) -> Dict[str, Any]:
    actions = {function.__name__: function for function in (arm, prolong, disarm, revert_now)}
    try:
        if request["action"] != "revert_now" or FOLDER.exists():
            with locked():
                actions[request["action"]](request)
    except (RefusedError, UnreadableError, OSError) as error:
        return {"error": str(error)}
    return {}
