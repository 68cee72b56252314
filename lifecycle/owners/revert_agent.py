"""Takes a change back on the node itself, unless it is confirmed in time. Standard library only.

`arm` copies what is about to change, and leaves this program running as a watcher: under systemd as a unit that
outlasts a reboot, and otherwise as a detached process.
"""

import contextlib
import fcntl
import json
import os
import pwd
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, Dict, Iterator, List, Optional, Tuple

from lifecycle.kinds.configs.activation_agent import activate, has_systemd, running_state
from lifecycle.kinds.files.module_utils.lifecycle_copies import OVERWRITTEN, keep_copy
from lifecycle.owners.leftovers_agent import running_work
from lifecycle.owners.revert_guard_agent import ACCOUNT_TABLES, Writes, is_as_the_run_left_it, without_the_runs_lines
from lifecycle.sdk.probe import UnreadableError

FOLDER = Path("/var/lib/lifecycle-revert") if os.geteuid() == 0 else Path.home() / ".lifecycle-revert"
ORDER = FOLDER / "order.json"
REVERTED = FOLDER / "reverted"
WRITES = FOLDER / "writes.json"
PROLONGED = FOLDER / "prolonged"
KEY_FILES = ("authorized_keys", "authorized_keys2")
UNIT = Path("/etc/systemd/system/lifecycle-revert.service")
# How long the watcher waits for a change that never comes. After that, an edit is somebody else's.
PATIENCE_SECONDS = 3600
UNIT_TEXT = """[Unit]
Description=Take back a change that was not confirmed

[Service]
ExecStart={python} -I -B {program}

[Install]
WantedBy=multi-user.target
"""


class RefusedError(Exception):
    pass


def run(*argv: str, check: bool = False) -> bool:
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    if check and done.returncode:
        raise RefusedError(argv[0] + " failed: " + done.stderr.decode(errors="replace").strip()[-300:])
    return not done.returncode


def as_user(name: str, script: str, given: bytes = b"") -> Optional[bytes]:
    """In the user's home and with the user's rights, so that a link there leads nowhere that only root may go."""

    def become() -> None:
        if os.geteuid() == 0:
            os.initgroups(name, account.pw_gid)
            os.setgid(account.pw_gid)
            os.setuid(account.pw_uid)
        os.chdir(account.pw_dir)

    try:
        account = pwd.getpwnam(name)
        pipes: Dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        done = subprocess.run(["/bin/sh", "-c", script], input=given, preexec_fn=become, timeout=10, **pipes)
    except (KeyError, subprocess.SubprocessError):
        return None
    return None if done.returncode else bytes(done.stdout)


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


@contextlib.contextmanager
def locked() -> Iterator[None]:
    descriptor = os.open(FOLDER.parent, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def traces(order: Dict[str, Any]) -> List[Any]:
    """Differs once any part of the change has been made."""
    found: List[Any] = [boot_id()]
    found += [os.lstat(path).st_ctime_ns if os.path.lexists(path) else None for path in order["files"]]
    found += [Path(path).read_text() for path in order["values"] if os.path.exists(path)]
    found += [keys_of(name) for name in order["keys"]]
    return found + [run("systemctl", "is-active", "--", unit) for unit in order["units"]]


def copies(order: Dict[str, Any]) -> Dict[str, str]:
    return {path: str(FOLDER / str(number)) for number, path in enumerate(order["files"])}


def unplanned_states(order: Dict[str, Any], before: bool = False) -> Dict[str, Any]:
    """Returns the state of all that the order has no expected state for, now or when the timer was armed."""
    files = {path: copy for path, copy in copies(order).items() if path not in order.get("expected", ())}
    states: Dict[str, Any] = {"file " + path: bytes_of(copy if before else path) for path, copy in files.items()}
    for kind, read in (("keys", keys_of), ("values", bytes_of), ("units", unit_state)):
        states.update({kind + " " + name: was if before else read(name) for name, was in order[kind].items()})
    return states


def note_writes(order: Dict[str, Any], is_working: bool) -> Writes:
    writes = Writes(WRITES)
    if not writes.is_done:
        bystanders = ["units " + unit for unit in order.get("bystanders", ())]
        writes.note(unplanned_states(order, before=True), unplanned_states(order), bystanders, is_working)
    return writes


def arm(request: Dict[str, Any]) -> None:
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
    for path, copy in copies(order).items():
        if os.path.lexists(path):
            run("cp", "-a", "--", path, copy, check=True)
    order["values"] = {path: bytes_of(path) for path in request["values"] if os.path.exists(path)}
    order["units"] = {unit: unit_state(unit) for unit in (request["units"] if has_systemd() else ())}
    order["activations"] = [[name, paths, running_state(name)] for name, paths in request["activations"]]
    order["traces"] = traces(order)
    program = FOLDER / "watch.py"
    program.write_text(order.pop("source") + "\nwatch()\n")
    ORDER.write_text(json.dumps(order))
    if has_systemd():
        UNIT.write_text(UNIT_TEXT.format(python=sys.executable, program=program))
        run("systemctl", "enable", "--now", UNIT.name, check=True)
    else:
        silent: Dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        subprocess.Popen([sys.executable, "-I", "-B", str(program)], start_new_session=True, cwd="/", **silent)
    run("sync", "--file-system", str(FOLDER))


def pending_order(token: str) -> Dict[str, Any]:
    order: Dict[str, Any] = json.loads(ORDER.read_text()) if ORDER.exists() and not REVERTED.exists() else {}
    if order.get("token") != token:
        raise RefusedError("the node took the change back before it was confirmed; raise `revert_within`")
    return order


def prolong(request: Dict[str, Any]) -> None:
    """Starts the time anew. It is first called when the run has written everything."""
    order, writes = pending_order(request["token"]), Writes(WRITES)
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


class Revert:
    """Puts back what is as the run left it. It goes on past whatever fails: any part may be what lets us in again."""

    def __init__(self, order: Dict[str, Any]) -> None:
        self._order = order
        self._before, self._now = unplanned_states(order, before=True), unplanned_states(order)
        self._written = dict(self._before, **note_writes(order, is_working=False).states)
        self.put_back: List[str] = []
        self.left: List[str] = []

    def files(self) -> None:
        expected = self._order.get("expected", {})
        for path, copy in copies(self._order).items():
            with contextlib.suppress(OSError):
                if path not in expected:
                    self._unplanned_file(path, copy)
                elif is_as_the_run_left_it(path, copy, expected[path], self._order["has_installs"]):
                    self._replace(path, copy)
                else:
                    self.left.append(path)

    def _replace(self, path: str, copy: str) -> None:
        self.put_back.append(path)
        if os.path.lexists(copy):
            run("cp", "-aT", "--remove-destination", "--", copy, path)
        elif os.path.lexists(path):
            run("rm", "-f", "--", path)

    def _unplanned_file(self, path: str, copy: str) -> None:
        before, written, now = self._states("file " + path)
        if now == before:
            return
        if now == written:
            self._keep(path, now)
            self._replace(path, copy)
        elif path in ACCOUNT_TABLES and None not in (before, written, now):
            self._keep(path, now)
            merged = FOLDER / "merged"
            run("cp", "-aT", "--", path, str(merged))
            merged.write_bytes(without_the_runs_lines(before, written, now, is_table=True).encode("latin-1"))
            self._replace(path, str(merged))
        else:
            self.left.append(path)

    def keys(self) -> None:
        for name in self._order["keys"]:
            before, written, now = self._states("keys " + name)
            if before not in (written, now):
                user, path = key_file(name)
                self._keep("~" + user + "/" + path, now)
                keys = before if now == written else without_the_runs_lines(before, written, now, is_table=False)
                script = f"umask 077; mkdir -p {shlex.quote(os.path.dirname(path))}; cat > {shlex.quote(path)}"
                as_user(user, script, keys.encode("latin-1"))
                self.put_back.append(name)

    def values(self) -> None:
        for path in self._order["values"]:
            before, written, now = self._states("values " + path)
            if now not in (before, written):
                self.left.append(path)
            elif before is not None:
                with contextlib.suppress(OSError):
                    Path(path).write_text(before)

    def programs(self) -> None:
        for name, paths, before in self._order.get("activations", ()):
            if not set(paths).issubset(self.left):
                with contextlib.suppress(OSError, UnreadableError):
                    activate(name, paths, before)

    def units(self) -> None:
        if has_systemd():
            run("systemctl", "daemon-reload")
        # Those to stop come first, as one of them may hold the port of another.
        for unit, (was_active, was_enabled) in sorted(self._order["units"].items(), key=lambda each: each[1]):
            _, written, (is_active, is_enabled) = self._states("units " + unit)
            if is_enabled != was_enabled and is_enabled == written[1]:
                run("systemctl", "enable" if was_enabled else "disable", "--", unit)
            has_failed = run("systemctl", "is-failed", "--", unit)
            if not has_failed and is_active not in (was_active, written[0]):
                continue
            run("systemctl", "reset-failed", "--", unit)
            action = "start" if self.is_void else self._order["triggers"].get(unit, "start")
            action = "stop" if not was_active else "reload-or-restart" if action == "reload" else action
            run("systemctl", action, "--", unit)

    @property
    def is_void(self) -> bool:
        """Whether somebody has changed everything since, so that there is nothing to load."""
        return bool(self.left) and not self.put_back

    def _states(self, name: str) -> Tuple[Any, Any, Any]:
        return self._before[name], self._written[name], self._now[name]

    def _keep(self, path: str, text: Optional[str]) -> None:
        """It was only seen to change while the run worked, so it may hold somebody else's edit too."""
        # On a full disk, getting in again matters more.
        with contextlib.suppress(OSError):
            if text:
                keep_copy(path, text.encode("latin-1"), OVERWRITTEN)


def revert(order: Dict[str, Any]) -> Revert:
    done = Revert(order)
    for step in (done.files, done.keys, done.values, done.programs, done.units):
        step()
    REVERTED.touch()
    return done


def clear() -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    if has_systemd() and UNIT.exists():
        run("systemctl", "disable", "--now", UNIT.name)
        UNIT.unlink()
        run("systemctl", "daemon-reload")


def watch() -> None:
    """The time runs from the first trace of the change, so it cannot run out before the change is made."""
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
            note_writes(order, is_working)
            now = time.monotonic()
            if bytes_of(str(PROLONGED)) != prolonged:
                deadline, prolonged = now + order["seconds"], bytes_of(str(PROLONGED))
            elif deadline is None and traces(order) != untouched:
                deadline = now + order["seconds"]
            elif deadline is not None and now >= deadline:
                is_void = revert(order).is_void
                if boot_id() != order["boot_id"] and has_systemd():
                    if not is_void:  # What took a reboot to do takes one to undo.
                        run("systemctl", "reboot")
                    return
                # The work may still be going on, and its next part may lock us out again.
                untouched, deadline, last_work = traces(order), None, time.monotonic()
            elif is_working:
                last_work = now
            elif deadline is None and now - last_work > (1 if REVERTED.exists() else PATIENCE_SECONDS):
                REVERTED.touch()
                return


def answer(request: Dict[str, Any]) -> Dict[str, Any]:
    actions = {each.__name__: each for each in (arm, prolong, disarm, revert_now)}
    try:
        if request["action"] != "revert_now" or FOLDER.exists():
            with locked():
                actions[request["action"]](request)
    except (RefusedError, UnreadableError, OSError) as error:
        return {"error": str(error)}
    return {}
