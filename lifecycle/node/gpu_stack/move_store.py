"""Keeps what a move between GPU stacks and its rollback need: package files and a record."""

import glob
import json
import os
from typing import Any, Dict, List, Optional

from lifecycle.node.atomic import store_text
from lifecycle.node.digests import sha256
from lifecycle.node.gpu_stack.stack import FOLDER
from lifecycle.node.packages.builds import (
    Build,
    builds_in,
)
from lifecycle.node.packages.managers import (
    Installed,
)
from lifecycle.node.packages.saving import PackageStore
from lifecycle.node.reading import text_of

Move = Dict[str, List[Build]]
"""The `incoming` and `leaving` packages, and which of them are `automatic`, `new` to the node, or were `pinned`."""
_MOVES_KEPT = 3


def name_of_move(installed: List[Build], stack: Dict[str, Any]) -> str:
    """Returns a name that stays the same for as long as no package on the node changes."""
    return sha256(json.dumps([installed, stack], sort_keys=True).encode())[:16]


class MoveStore(PackageStore):
    def __init__(self, node: Installed) -> None:
        super().__init__(node, FOLDER)

    def path_of(self, build: Build) -> str:
        return FOLDER + "/files/" + "_".join(build).replace(":", "@") + self._node.suffix

    def move(self, name: str) -> Optional[Move]:
        text = text_of(self._record(name))
        return {part: builds_in(rows) for part, rows in json.loads(text).items()} if text else None

    def record(self, name: str, move: Move) -> None:
        store_text(self._record(name), json.dumps(move))

    def mark_undone(self, name: str) -> None:
        """Makes this move the first to be removed, so that failed tries do not push out a move that is in effect."""
        os.utime(self._record(name), (0, 0))

    def remove_old_moves(self) -> None:
        """Keeps the latest moves and their files."""
        records = sorted(glob.glob(self._record("*")), key=os.path.getmtime, reverse=True)
        for path in records[_MOVES_KEPT:]:
            os.remove(path)
        moves = filter(None, (self.move(os.path.basename(name)[: -len(".json")]) for name in records))
        needed = {self.path_of(build) for move in moves for build in move["incoming"] + move["leaving"]}
        for path in set(glob.glob(FOLDER + "/files/*")) - needed - {name + ".sha256" for name in needed}:
            os.remove(path)
        self.clear_downloads()

    def _record(self, name: str) -> str:
        return FOLDER + "/moves/" + name + ".json"
