"""Tells a run's own writes from later changes by somebody else."""

import json
import os
import time
from pathlib import Path
from typing import Any, Collection, Dict, Optional

from lifecycle.node.atomic import replace_file
from lifecycle.node.files.read import read_files

# How long after the last sign of a run's work a change still counts as the run's.
GRACE_SECONDS = 10
ACCOUNT_TABLES = tuple("/etc/" + name for name in ("passwd", "shadow", "group", "gshadow", "subuid", "subgid"))


def is_as_the_run_left_it(path: str, copy: str, expected: Optional[Dict[str, Any]], has_installs: bool) -> bool:
    """Returns whether each field of a file is as in its earlier `copy`, or as the run's resource has it.

    A package or an account that the run installs may bring the file first, with attributes of its own.
    """
    readings = read_files(dict.fromkeys((path, copy)), False)
    now, before = readings[path], readings[copy]
    if "unreadable" in now or "unreadable" in before:
        return False
    if now["type"] is None:
        return before["type"] is None or expected is None
    after = dict(before)
    if expected and before["type"] != expected["type"]:
        after = dict(now) if has_installs else dict(now, uid=str(os.geteuid()), mode="0644")
        if now["type"] != "file":
            after["mode"] = now["mode"]
        elif os.lstat(path).st_size:
            after["content"] = None
    after.update(expected or {})
    for name, number in (("owner", "uid"), ("group", "gid")):
        if expected and number not in expected and expected.get(name) == now[name]:
            after[number] = now[number]
        elif expected and number not in expected and name in expected:
            after[number] = expected[name]
    if expected and "mode" in expected:  # That also sets the mask of an access control list.
        acl = {name: value for name, value in now.get("xattrs", {}).items() if name == "system.posix_acl_access"}
        after["xattrs"] = dict(after.get("xattrs", {}), **acl)
    names = ("type", "link", "content", "mode", "uid", "gid", "xattrs")
    return all(now[name] in (before.get(name), after.get(name)) for name in names if name in now)


class RunWrites:
    """Records how a run has changed the things whose new state no plan knows, such as /etc/passwd.

    A change counts as the run's while its work is seen on the node, and so does the first change of each thing that
    it was going to change. Nothing counts any more once the run has said that it is done.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._record: Dict[str, Any] = {"states": {}, "until": 0, "done": False}
        if path.exists():
            self._record = json.loads(path.read_text())

    @property
    def states(self) -> Dict[str, Any]:
        return dict(self._record["states"])

    @property
    def is_done(self) -> bool:
        return bool(self._record["done"])

    def record(
        self, before: Dict[str, Any], now: Dict[str, Any], side_effects: Collection[str], is_working: bool
    ) -> None:
        states = self._record["states"]
        is_recent = is_working or time.time() < self._record["until"]
        changed = {
            name: state
            for name, state in now.items()
            if state != states.get(name, before[name]) and (is_recent or not (name in states or name in side_effects))
        }
        if changed or is_working:
            self._save(states=dict(states, **changed), until=time.time() + GRACE_SECONDS)

    def finish(self, now: Dict[str, Any]) -> None:
        self._save(states=now, done=True)

    def _save(self, **values: Any) -> None:
        self._record.update(values)
        replace_file(self._path, json.dumps(self._record))


def without_the_runs_lines(before: str, written: str, now: str, is_table: bool) -> str:
    """Removes a run's lines from `now`, and restores those that it replaced. A table's lines are matched by name."""

    def name_of(line: str) -> str:
        return line.partition(":")[0] if is_table else line

    old, new = before.splitlines(), written.splitlines()
    added = set(new).difference(old)
    removed = {name_of(line): line for line in old if line not in new}
    lines = []
    for line in now.splitlines():
        earlier = removed.pop(name_of(line), None)
        if line not in added:
            lines.append(line)
        elif earlier is not None:
            lines.append(earlier)
    rewritten = set(map(name_of, added))
    return "".join(line + "\n" for line in (*lines, *(removed[name] for name in removed if name not in rewritten)))
