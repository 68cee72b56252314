"""Saves, moves and puts back a node's GPU stack, under Ansible. It never reboots. Standard library only."""

import contextlib
import json
import os
import sys
from typing import Any, Dict, Iterator, List, Sequence

from lifecycle.kinds.packages.builds_agent import (
    Build,
    PackageError,
    builds_in,
    describe_builds,
    said_by,
    write_whole,
)
from lifecycle.kinds.packages.keeping_agent import FileKeeper
from lifecycle.kinds.packages.managers_agent import (
    Installed,
    missing_builds,
    packages_of_node,
    removable,
    repositories_of,
    run_transaction,
)
from lifecycle.kinds.packages.records_agent import note_staying
from lifecycle.kinds.packages.solving_agent import is_met
from lifecycle.owners.next_kernel_agent import why_no_driver_after_reboot
from lifecycle.sdk.probe import UnreadableError, text_of
from lifecycle.stages.imaging.packages.planning_agent import Planner, repositories_for
from lifecycle.stages.imaging.packages.shelf_agent import Move, Shelf, name_of_move
from lifecycle.stages.imaging.packages.stack_agent import (
    CHANGED_IN_THIS_BOOT,
    FABRIC_MANAGER,
    PEER_MEMORY,
    PEER_MEMORY_FILE,
    driver_in,
    is_installed,
    is_member,
    kernel_packages,
)
from lifecycle.stages.imaging.packages.status_agent import fabric_manager_is
from lifecycle.stages.imaging.running_agent import loaded_driver

_NO_MOVE: Move = {"incoming": [], "leaving": [], "automatic": [], "new": [], "pinned": []}


class Mover:
    def __init__(self, node: Installed, order: Dict[str, Any], check: bool) -> None:
        self._order, self._stack, self._check = order, order["stack"], check
        self._node = node
        self._shelf = Shelf(node)
        self._name = order.get("move") or name_of_move(self._node.installed, self._stack)
        self.changed: List[str] = []

    def prepare(self) -> None:
        """Disturbs nothing. Afterwards neither the move nor the way back needs a repository."""
        node, shelf = self._node, self._shelf
        is_begun = self._name != name_of_move(node.installed, self._stack) or node.unfinished
        if self._order["is_calm"] or is_installed(self._stack, node.installed) or (is_begun and shelf.move(self._name)):
            return
        with repositories_for(node, self._stack) as repositories:
            move = Planner(node, repositories, self._stack).plan()
            for part, failure in (
                ("leaving", "the old packages could not be saved"),
                ("incoming", "a download failed"),
            ):
                try:
                    shelf.save(move[part], repositories, may_be_cached=part == "leaving")
                except (OSError, PackageError) as error:
                    shelf.tidy()
                    raise PackageError(failure + ", so nothing was changed: " + str(error)) from None
        shelf.record(self._name, move)
        shelf.tidy()

    def apply(self) -> None:
        move = self._shelf.move(self._name)
        is_due = not is_installed(self._stack, self._node.installed) or (move and self._node.unfinished)
        if is_due and not self._order["is_calm"]:
            if self._check:
                self.changed.append("packages")
                return
            if not move:
                self.prepare()
                move = self._shelf.move(self._name)
            assert move
            # The files were whole before the drain, which may have been days ago.
            self._files([each for each in move["leaving"] if each in self._node.installed])
            with self._keeping_files([]) as keeper:
                self._arrive(keeper, move["incoming"], move["leaving"], move["automatic"])
        self._pin(self._to_pin(), move or _NO_MOVE)
        self._start_at_boot()

    def restore(self) -> None:
        if self._order["earlier"] is None:
            for key, request in self._order["packages"].items():
                note_staying(self._node, key, request, "the GPU stack stays")
            return
        move = self._shelf.move(self._name)
        if not self._order["is_calm"]:
            self._put_back(builds_in(self._order["earlier"]), move or _NO_MOVE)
        self._pin(builds_in(self._order["pinned"]), move or _NO_MOVE)
        self._start_at_boot()
        if move:
            self._shelf.note_undone(self._name)
        self._spare_a_harmful_reboot()

    def _spare_a_harmful_reboot(self) -> None:
        """A node that still runs the restored driver is better off as it is than on a kernel without one."""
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
        ours = move["incoming"] + move["leaving"] + [each for each in node.installed if node.key_of(each) in requests]
        # A dependency that somebody has upgraded since stays as it is, unless the rollback lists it.
        theirs = {node.place_of(each) for each in node.installed if each not in ours}
        wanted = earlier + [
            each for each in move["leaving"] if each not in earlier and node.place_of(each) not in theirs
        ]
        places = set(map(node.place_of, wanted))
        doomed = [each for each in node.installed if (each in ours or each in self._members()) and each not in wanted]
        added = [each for each in doomed if node.place_of(each) not in places and not is_member(each, self._stack)]
        with self._keeping_files(wanted) as keeper:
            self._arrive(keeper, wanted, doomed, move["automatic"], may_stay=added)
            new = set(map(node.place_of, move["new"]))
            left = [each for each in node.states if each not in node.installed and node.place_of(each) in new]
            keeper.purge(left, with_scripts=self._order["deletes_data"])
        for key in {node.key_of(each) for each in added}.intersection(requests):
            if not is_met(node, key, requests[key]):
                note_staying(node, key, requests[key], "another package needs it")

    def _arrive(
        self,
        keeper: FileKeeper,
        wanted: List[Build],
        doomed: List[Build],
        automatic: List[Build],
        may_stay: Sequence[Build] = (),
    ) -> None:
        """In one transaction, from however far an earlier one got. `may_stay` does if others have come to need it."""
        node, places = self._node, set(map(self._node.place_of, wanted))
        self._files(missing_builds(node, wanted))  # Before anything is touched.
        going = [each for each in doomed if node.place_of(each) not in places]
        keeper.before_leaving([each for each in doomed if each in node.unfinished], going)
        if node.finish(doomed):
            self._note_change()
        files = self._files(missing_builds(node, wanted))
        removed = [each for each in going if each in node.installed and each not in may_stay]
        with repositories_of(node) as repositories:
            spare = [each for each in may_stay if each in node.installed]
            removed += removable(repositories, list(files.values()), removed, spare)
        if files or removed:
            node.check(files, removed)
            self._note_change()
            moving = set(map(node.place_of, [*files, *removed]))
            leaving = [each for each in node.installed if node.place_of(each) in moving]
            keeper.before_leaving(leaving, removed)
            keeper.before_arriving(files)
            node.pin([], leaving)
            run_transaction(node, files, removed, automatic)

    def _note_change(self) -> None:
        write_whole(CHANGED_IN_THIS_BOOT, "")
        self.changed += ["packages"] * ("packages" not in self.changed)

    def _files(self, builds: List[Build]) -> Dict[Build, str]:
        files = {each: self._shelf.find(each) for each in builds}
        lost = [each for each in builds if not files[each]]
        if lost:
            raise PackageError("the saved copy of " + describe_builds(lost) + " is gone or damaged")
        return {each: path for each, path in files.items() if path}

    def _members(self) -> List[Build]:
        return [each for each in self._node.installed if is_member(each, self._stack)]

    def _to_pin(self) -> List[Build]:
        return self._members() + (kernel_packages(self._node.installed) if self._order["pins_kernel"] else [])

    def _pin(self, builds: List[Build], move: Move) -> None:
        """Besides `builds`, what the move found pinned stays so."""
        node, names = self._node, {each.name for each in builds + move["pinned"]}
        pinned = [each for each in node.installed if each.name in names]
        free = [each for each in self._to_pin() + move["incoming"] + move["leaving"] if each not in pinned]
        before = [node.is_pinned(each) for each in pinned + free]
        if not self._check:
            node.pin(pinned, free)
        if before != [node.is_pinned(each) for each in pinned + free] or not all(before[: len(pinned)]):
            self.changed.append("pins")

    def _start_at_boot(self) -> None:
        at_boot = self._order["at_boot"]
        enabled = at_boot.get("fabric_manager")
        if enabled is not None and enabled != (fabric_manager_is("enabled") == "enabled"):
            self.changed.append("Fabric Manager's start at boot")
            if not self._check:
                said_by(["systemctl", "enable" if enabled else "disable", FABRIC_MANAGER + ".service"])
        loading = PEER_MEMORY + "\n" if at_boot.get("peer_memory") else None
        if "peer_memory" in at_boot and text_of(PEER_MEMORY_FILE) != loading:
            self.changed.append(PEER_MEMORY_FILE)
            if loading and not self._check:
                write_whole(PEER_MEMORY_FILE, loading)
            elif not self._check:
                os.remove(PEER_MEMORY_FILE)


def carry_out() -> None:
    """Prints what changed."""
    request = json.load(sys.stdin)
    try:
        node, action = packages_of_node(), request["action"]
        with contextlib.ExitStack() as stack:
            if action != "prepare" and not request["check"]:
                stack.enter_context(node.locked())
            mover = Mover(node, request["order"], request["check"])
            getattr(mover, action)()
    except (OSError, PackageError, UnreadableError) as error:
        sys.exit(str(error))
    for each in mover.changed:
        print(each)
