"""Saves, changes and restores a node's GPU stack. It never reboots."""

import contextlib
import os
from typing import Any, Dict, Iterator, List, Sequence

from lifecycle.node.atomic import store_text
from lifecycle.node.boot.gpu_driver import why_no_driver_after_reboot
from lifecycle.node.changes import NotWrittenError
from lifecycle.node.gpu_stack.move_store import Move, MoveStore, name_of_move
from lifecycle.node.gpu_stack.planning import Planner, repositories_for
from lifecycle.node.gpu_stack.stack import (
    CHANGED_IN_THIS_BOOT,
    FABRIC_MANAGER,
    PEER_MEMORY,
    PEER_MEMORY_FILE,
    driver_in,
    is_installed,
    is_member,
    kernel_packages,
)
from lifecycle.node.gpu_stack.status import fabric_manager_is
from lifecycle.node.packages.builds import (
    Build,
    PackageError,
    builds_in,
    describe_builds,
)
from lifecycle.node.packages.keeping import FileKeeper
from lifecycle.node.packages.managers import (
    Installed,
    missing_builds,
    packages_of_node,
    removable,
    repositories_of,
    run_transaction,
)
from lifecycle.node.packages.records import record_not_restored
from lifecycle.node.packages.solving import is_met
from lifecycle.node.packages.tools import run_package_tool
from lifecycle.node.reading import text_of
from lifecycle.node.running_image import loaded_driver

_NO_MOVE: Move = {"incoming": [], "leaving": [], "automatic": [], "new": [], "pinned": []}


class Mover:
    def __init__(self, node: Installed, order: Dict[str, Any], check: bool) -> None:
        self._order, self._stack, self._check = order, order["stack"], check
        self._node = node
        self._store = MoveStore(node)
        self._name = order.get("move") or name_of_move(self._node.installed, self._stack)
        self.changed: List[str] = []

    def prepare(self) -> None:
        """Saves the old packages and downloads the new. After that, neither move nor rollback needs a repository."""
        node, store = self._node, self._store
        is_begun = self._name != name_of_move(node.installed, self._stack) or node.unfinished
        if self._order["is_calm"] or is_installed(self._stack, node.installed) or (is_begun and store.move(self._name)):
            return
        with repositories_for(node, self._stack) as repositories:
            move = Planner(node, repositories, self._stack).plan()
            for part, failure in (
                ("leaving", "the old packages could not be saved"),
                ("incoming", "a download failed"),
            ):
                try:
                    store.save(move[part], repositories, may_be_cached=part == "leaving")
                except (OSError, PackageError) as error:
                    store.remove_old_moves()
                    raise PackageError(failure + ", so nothing was changed: " + str(error)) from None
        store.record(self._name, move)
        store.remove_old_moves()

    def apply(self) -> None:
        move = self._store.move(self._name)
        is_due = not is_installed(self._stack, self._node.installed) or (move and self._node.unfinished)
        if is_due and not self._order["is_calm"]:
            if self._check:
                self.changed.append("packages")
                return
            if not move:
                self.prepare()
                move = self._store.move(self._name)
            assert move
            # The files were last checked before the drain, which may have begun days ago.
            self._files([build for build in move["leaving"] if build in self._node.installed])
            with self._keeping_files([]) as keeper:
                self._change_packages(keeper, move["incoming"], move["leaving"], move["automatic"])
        self._pin(self._to_pin(), move or _NO_MOVE)
        self._start_at_boot()

    def restore(self) -> None:
        if self._order["earlier"] is None:
            for key, request in self._order["packages"].items():
                record_not_restored(self._node, key, request, "the GPU stack stays")
            return
        move = self._store.move(self._name)
        if not self._order["is_calm"]:
            self._put_back(builds_in(self._order["earlier"]), move or _NO_MOVE)
        self._pin(builds_in(self._order["pinned"]), move or _NO_MOVE)
        self._start_at_boot()
        if move:
            self._store.mark_undone(self._name)
        self._skip_harmful_reboot()

    def _skip_harmful_reboot(self) -> None:
        """Cancels the reboot if the restored driver is still loaded and the next kernel would have none."""
        driver = self._order["to_load"]
        is_loaded = (
            driver and os.path.exists(CHANGED_IN_THIS_BOOT) and driver_in(loaded_driver() or "", driver) == driver
        )
        if is_loaded and why_no_driver_after_reboot(driver):
            os.remove(CHANGED_IN_THIS_BOOT)

    @contextlib.contextmanager
    def _keeping_files(self, returning: List[Build]) -> Iterator[FileKeeper]:
        keeper = FileKeeper(self._node, self._order["managed_files"])
        try:
            yield keeper
        finally:
            keeper.finish(returning)

    def _put_back(self, earlier: List[Build], move: Move) -> None:
        node, requests = self._node, self._order["packages"]
        ours = (
            move["incoming"] + move["leaving"] + [build for build in node.installed if node.key_of(build) in requests]
        )
        # A dependency that somebody has upgraded since stays as it is, unless the rollback lists it.
        theirs = {node.place_of(build) for build in node.installed if build not in ours}
        wanted = earlier + [
            build for build in move["leaving"] if build not in earlier and node.place_of(build) not in theirs
        ]
        places = set(map(node.place_of, wanted))
        unwanted = [
            build for build in node.installed if (build in ours or build in self._members()) and build not in wanted
        ]
        added = [
            build for build in unwanted if node.place_of(build) not in places and not is_member(build, self._stack)
        ]
        with self._keeping_files(wanted) as keeper:
            self._change_packages(keeper, wanted, unwanted, move["automatic"], may_stay=added)
            new = set(map(node.place_of, move["new"]))
            left = [build for build in node.states if build not in node.installed and node.place_of(build) in new]
            keeper.purge(left, with_scripts=self._order["deletes_data"])
        for key in {node.key_of(build) for build in added}.intersection(requests):
            if not is_met(node, key, requests[key]):
                record_not_restored(node, key, requests[key], "another package needs it")

    def _change_packages(
        self,
        keeper: FileKeeper,
        wanted: List[Build],
        unwanted: List[Build],
        automatic: List[Build],
        may_stay: Sequence[Build] = (),
    ) -> None:
        """Installs and removes builds in one transaction, even after an interrupted one.

        A build in `may_stay` is kept if another package has come to need it.
        """
        node, places = self._node, set(map(self._node.place_of, wanted))
        self._files(missing_builds(node, wanted))  # Before anything is touched.
        going = [build for build in unwanted if node.place_of(build) not in places]
        keeper.before_leaving([build for build in unwanted if build in node.unfinished], going)
        if node.finish(unwanted):
            self._record_change()
        files = self._files(missing_builds(node, wanted))
        removed = [build for build in going if build in node.installed and build not in may_stay]
        with repositories_of(node) as repositories:
            spare = [build for build in may_stay if build in node.installed]
            removed += removable(repositories, list(files.values()), removed, spare)
        if files or removed:
            node.check(files, removed)
            self._record_change()
            moving = set(map(node.place_of, [*files, *removed]))
            leaving = [build for build in node.installed if node.place_of(build) in moving]
            keeper.before_leaving(leaving, removed)
            keeper.before_arriving(files)
            node.pin([], leaving)
            run_transaction(node, files, removed, automatic)

    def _record_change(self) -> None:
        store_text(CHANGED_IN_THIS_BOOT, "")
        if "packages" not in self.changed:
            self.changed.append("packages")

    def _files(self, builds: List[Build]) -> Dict[Build, str]:
        files = {build: self._store.find(build) for build in builds}
        lost = [build for build in builds if not files[build]]
        if lost:
            raise PackageError("the saved copy of " + describe_builds(lost) + " is gone or damaged")
        return {build: path for build, path in files.items() if path}

    def _members(self) -> List[Build]:
        return [build for build in self._node.installed if is_member(build, self._stack)]

    def _to_pin(self) -> List[Build]:
        return self._members() + (kernel_packages(self._node.installed) if self._order["pins_kernel"] else [])

    def _pin(self, builds: List[Build], move: Move) -> None:
        """Pins `builds`, and keeps the pins that the move found."""
        node, names = self._node, {build.name for build in builds + move["pinned"]}
        pinned = [build for build in node.installed if build.name in names]
        free = [build for build in self._to_pin() + move["incoming"] + move["leaving"] if build not in pinned]
        before = [node.is_pinned(build) for build in pinned + free]
        if not self._check:
            node.pin(pinned, free)
        if before != [node.is_pinned(build) for build in pinned + free] or not all(before[: len(pinned)]):
            self.changed.append("pins")

    def _start_at_boot(self) -> None:
        at_boot = self._order["at_boot"]
        enabled = at_boot.get("fabric_manager")
        if enabled is not None and enabled != (fabric_manager_is("enabled") == "enabled"):
            self.changed.append("Fabric Manager's start at boot")
            if not self._check:
                run_package_tool(["systemctl", "enable" if enabled else "disable", FABRIC_MANAGER + ".service"])
        loading = PEER_MEMORY + "\n" if at_boot.get("peer_memory") else None
        if "peer_memory" in at_boot and text_of(PEER_MEMORY_FILE) != loading:
            self.changed.append(PEER_MEMORY_FILE)
            if loading and not self._check:
                store_text(PEER_MEMORY_FILE, loading)
            elif not self._check:
                os.remove(PEER_MEMORY_FILE)


def move_stack(request: Dict[str, Any], check: bool) -> List[str]:
    """Runs the request's `action` with its `order`."""
    try:
        node, action = packages_of_node(), request["action"]
        with contextlib.ExitStack() as stack:
            if action != "prepare" and not check:
                stack.enter_context(node.locked())
            mover = Mover(node, request["order"], check)
            getattr(mover, action)()
    except PackageError as error:
        raise NotWrittenError(str(error)) from None
    return [] if action == "prepare" else mover.changed
