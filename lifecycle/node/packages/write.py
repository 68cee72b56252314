"""Changes a node's packages in one transaction."""

import json
import os
import time
from typing import Any, Dict, Iterable, List, Optional

from lifecycle.node.atomic import store_text
from lifecycle.node.changes import NotWrittenError
from lifecycle.node.packages.builds import (
    SAVED_PACKAGES,
    Build,
    PackageError,
    builds_in,
    describe_builds,
)
from lifecycle.node.packages.keeping import FileKeeper
from lifecycle.node.packages.managers import (
    Installed,
    Repositories,
    missing_builds,
    packages_of_node,
    repositories_of,
    run_transaction,
)
from lifecycle.node.packages.moves import Move, MovePlanner
from lifecycle.node.packages.records import record_not_restored, record_of, why_it_stayed
from lifecycle.node.packages.saving import PackageStore
from lifecycle.node.packages.solving import Requests, is_met
from lifecycle.node.packages.tools import run_package_tool
from lifecycle.node.reading import text_of

_PENDING_MARKS = SAVED_PACKAGES + "/.automatic"
"""The builds that a transaction has yet to mark as automatic, in case it is killed."""


def _unmet(node: Installed, requests: Requests) -> Requests:
    return {
        key: request
        for key, request in requests.items()
        if not is_met(node, key, request) and not why_it_stayed(node, key, request)
    }


class PackageWriter:
    def __init__(self, node: Installed, repositories: Repositories, order: Dict[str, Any]) -> None:
        self._node, self._repositories, self._order = node, repositories, order
        self._requests: Requests = order["requests"]
        self._store = PackageStore(node)
        self._keeper = FileKeeper(node, order["managed_files"], order["absent_files"])

    def write(self) -> None:
        """Runs the transaction. It continues from wherever an earlier call stopped."""
        move: Optional[Move] = self._order["move"]
        start = time.monotonic()
        try:
            self._finish(move)
            if move:
                self._require_as_planned(move)
            else:
                declared = {
                    key: request for key, request in self._order["declared"].items() if key not in self._order["named"]
                }
                planner = MovePlanner(self._node, self._repositories, self._store, declared)
                move = planner.plan(_unmet(self._node, self._requests))
            self._make(move)
        finally:
            unwanted = self._keeper.finish(builds_in(move["returning"]) if move else [])
            self._store.clear_downloads()
        for action, unit in sorted(
            {tuple(trigger) for path in unwanted for trigger in self._order["absent_files"][path]}
        ):
            _run_absent_trigger(action, unit, start)
        for key in (key for key in move["staying"] if key in self._requests):
            record_not_restored(self._node, key, self._requests[key], move["staying"][key])

    def _finish(self, move: Optional[Move]) -> None:
        node = self._node
        if move:
            leaving_builds = builds_in(move["replaced"] + (move["removed"] if node.family == "debian" else []))
        else:
            # One that goes back to another version is overwritten: removing it first would stop its dependants.
            unwanted = (key for key, request in self._requests.items() if not request["present"])
            leaving_builds = [build for key in unwanted for build in node.named(key, node.unfinished)]
        self._keeper.before_leaving([build for build in leaving_builds if build in node.unfinished], leaving_builds)
        node.finish(leaving_builds)
        owed = text_of(_PENDING_MARKS)
        if owed:
            node.mark_automatic([build for build in builds_in(json.loads(owed)) if build in node.installed])
            os.remove(_PENDING_MARKS)

    def _require_as_planned(self, move: Move) -> None:
        node = self._node
        for key, effect in move["effects"].items():
            planned = builds_in(effect["earlier"] + effect["after"])
            others = [build for build in node.installed if node.key_of(build) == key and build not in planned]
            if others:
                raise PackageError(describe_builds(others) + " was installed after the plan; nothing was changed")

    def _make(self, move: Move) -> None:
        node, store, keeper = self._node, self._store, self._keeper
        incoming, automatic = missing_builds(node, builds_in(move["incoming"])), builds_in(move["automatic"])
        removed, replaced = (
            [build for build in builds_in(move[p]) if build in node.installed] for p in ("removed", "replaced")
        )
        if incoming or removed:
            # A rollback saves nothing. Steps that the first release stored list what to save in `keep`.
            to_save = set(removed + replaced).difference(builds_in(move.get("lost", removed + replaced)))
            self._save(sorted(to_save.union(builds_in(self._order["keep"]))), incoming)
            files = {build: store.find(build) or "" for build in incoming}
            try:
                fetched = store.fetch([build for build in incoming if not files[build]], self._repositories, False)
            except PackageError as error:
                raise PackageError("a download failed, so nothing was changed: " + str(error)) from None
            files.update(fetched)
            node.check(files, removed)
            keeper.before_leaving(removed + replaced, removed)
            keeper.before_arriving(files)
            store_text(_PENDING_MARKS, json.dumps([build for build in automatic if build in files]))
            try:
                run_transaction(node, files, removed, automatic)
            finally:
                os.remove(_PENDING_MARKS)
            for path in fetched.values():
                node.add_to_cache(path)
        undone = {*move["undoes"], *(key for key, request in self._requests.items() if request.get("purge"))}
        keeper.purge(_removed_with_leftovers(node, undone), self._order["deletes_data"], self._order["files_going"])
        if self._order["deletes_data"]:
            keeper.purge(_removed_with_leftovers(node, _to_purge(self._requests)), with_scripts=True)

    def _save(self, builds: List[Build], needed: List[Build]) -> None:
        try:
            self._store.save(builds, self._repositories)
        except (OSError, PackageError) as error:
            unsaved = describe_builds(build for build in builds if not self._store.find(build))
            raise PackageError(unsaved + " could not be saved, so nothing was changed: " + str(error)) from None
        for build in builds:
            self._store.note_use(build, builds + needed)


def _run_absent_trigger(action: str, unit: str, start: float) -> None:
    """Runs a trigger of an `absent` file that was there during the transaction.

    A service that was not started meanwhile has not read the file, and the plan has shown no restart of it.
    """
    if not unit or not os.path.isdir("/run/systemd/system"):
        return
    shown = run_package_tool(["systemctl", "show", "--property=ActiveState,InactiveExitTimestampMonotonic", "--", unit])
    state = dict(line.partition("=")[::2] for line in shown.splitlines())
    was_started = int(state["InactiveExitTimestampMonotonic"]) >= start * 1e6
    if state["ActiveState"] not in ("inactive", "failed") and (was_started or action == "reload"):
        run_package_tool(["systemctl", action, "--", unit])


def _removed_with_leftovers(node: Installed, keys: Iterable[str]) -> List[Build]:
    """Returns those of the packages of which only configuration files and data are left."""
    return [build for key in sorted(keys) for build in node.named(key, node.states) if build not in node.installed]


def _to_purge(requests: Requests) -> List[str]:
    """Returns the packages whose data may be deleted. Data that is older than our installation may not."""
    return [key for key, request in requests.items() if not request["present"] and request.get("purge", True)]


def _keys_to_change(node: Installed, order: Dict[str, Any]) -> List[str]:
    requests, move = order["requests"], order["move"] or {"incoming": [], "removed": []}
    builds = missing_builds(node, builds_in(move["incoming"]))
    builds += [build for build in builds_in(move["removed"]) if build in node.installed]
    builds += _removed_with_leftovers(node, _to_purge(requests)) if order["deletes_data"] else []
    return sorted({*_unmet(node, requests), *map(node.key_of, builds)})


def write_packages(order: Dict[str, Any], check: bool) -> List[str]:
    try:
        node = packages_of_node()
        due = _keys_to_change(node, order)
        is_unrecorded = any(set(record_of(key)) <= {"found"} for key in (order["move"] or {}).get("effects", ()))
        if (due or is_unrecorded or os.path.exists(_PENDING_MARKS)) and not check:
            with node.locked(), repositories_of(node) as repositories:
                PackageWriter(node, repositories, order).write()
    except PackageError as error:
        raise NotWrittenError(str(error)) from None
    return due
