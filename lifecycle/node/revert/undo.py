"""Undoes a change on the node when its revert timer has run out."""

import contextlib
import os
import shlex
from pathlib import Path
from typing import Any, Dict, List, Optional, Tuple

from lifecycle.node.configs.activation import activate, has_systemd
from lifecycle.node.copies import OVERWRITTEN, keep_copy
from lifecycle.node.reading import UnreadableError
from lifecycle.node.revert.guard import ACCOUNT_TABLES, is_as_the_run_left_it, without_the_runs_lines
from lifecycle.node.revert.state import (
    FOLDER,
    REVERTED,
    as_user,
    copy_paths,
    key_file,
    record_writes,
    run,
    unplanned_states,
)


class Revert:
    """Restores what is still as the run left it. It goes on after errors, since any part may let us in again."""

    def __init__(self, order: Dict[str, Any]) -> None:
        self._order = order
        self._before, self._now = unplanned_states(order, before=True), unplanned_states(order)
        self._written = dict(self._before, **record_writes(order, is_working=False).states)
        self.restored: List[str] = []
        self.not_restored: List[str] = []

    def files(self) -> None:
        expected = self._order.get("expected", {})
        for path, copy in copy_paths(self._order).items():
            with contextlib.suppress(OSError):
                if path not in expected:
                    self._unplanned_file(path, copy)
                elif is_as_the_run_left_it(path, copy, expected[path], self._order["has_installs"]):
                    self._replace(path, copy)
                else:
                    self.not_restored.append(path)

    def _replace(self, path: str, copy: str) -> None:
        self.restored.append(path)
        if os.path.lexists(copy):
            run("cp", "-aT", "--remove-destination", "--", copy, path)
        elif os.path.lexists(path):
            run("rm", "-f", "--", path)

    def _unplanned_file(self, path: str, copy: str) -> None:
        before, written, now = self._states("file " + path)
        if now == before:
            return
        if now == written:
            self._save_copy(path, now)
            self._replace(path, copy)
        elif path in ACCOUNT_TABLES and None not in (before, written, now):
            self._save_copy(path, now)
            merged = FOLDER / "merged"
            run("cp", "-aT", "--", path, str(merged))
            merged.write_bytes(without_the_runs_lines(before, written, now, is_table=True).encode("latin-1"))
            self._replace(path, str(merged))
        else:
            self.not_restored.append(path)

    def keys(self) -> None:
        for name in self._order["keys"]:
            before, written, now = self._states("keys " + name)
            if before not in (written, now):
                user, path = key_file(name)
                self._save_copy("~" + user + "/" + path, now)
                keys = before if now == written else without_the_runs_lines(before, written, now, is_table=False)
                script = f"umask 077; mkdir -p {shlex.quote(os.path.dirname(path))}; cat > {shlex.quote(path)}"
                as_user(user, script, keys.encode("latin-1"))
                self.restored.append(name)

    def values(self) -> None:
        for path in self._order["values"]:
            before, written, now = self._states("values " + path)
            if now not in (before, written):
                self.not_restored.append(path)
            elif before is not None:
                with contextlib.suppress(OSError):
                    Path(path).write_text(before)

    def programs(self) -> None:
        for name, paths, before in self._order.get("activations", ()):
            if not set(paths).issubset(self.not_restored):
                with contextlib.suppress(OSError, UnreadableError):
                    activate(name, paths, before)

    def units(self) -> None:
        if has_systemd():
            run("systemctl", "daemon-reload")
        # Units to stop come first, since one of them may hold the port of another.
        for unit, (was_active, was_enabled) in sorted(self._order["units"].items(), key=lambda item: item[1]):
            _, written, (is_active, is_enabled) = self._states("units " + unit)
            if is_enabled != was_enabled and is_enabled == written[1]:
                run("systemctl", "enable" if was_enabled else "disable", "--", unit)
            has_failed = run("systemctl", "is-failed", "--", unit)
            if not has_failed and is_active not in (was_active, written[0]):
                continue
            run("systemctl", "reset-failed", "--", unit)
            action = "start" if self.has_undone_nothing else self._order["triggers"].get(unit, "start")
            action = "stop" if not was_active else "reload-or-restart" if action == "reload" else action
            run("systemctl", action, "--", unit)

    @property
    def has_undone_nothing(self) -> bool:
        """Whether somebody has changed everything since, so that there is nothing to reload."""
        return bool(self.not_restored) and not self.restored

    def _states(self, name: str) -> Tuple[Any, Any, Any]:
        return self._before[name], self._written[name], self._now[name]

    def _save_copy(self, path: str, text: Optional[str]) -> None:
        """Saves a file before it is overwritten. It may also hold somebody else's edit, made during the run."""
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
