"""What a node keeps for a move and its way back: package files, and the move's record. Standard library only."""

import glob
import hashlib
import json
import os
from typing import Any, Dict, List, Optional

from lifecycle.kinds.packages.builds_agent import (
    Build,
    builds_in,
    write_whole,
)
from lifecycle.kinds.packages.managers_agent import (
    Installed,
)
from lifecycle.kinds.packages.saving_agent import PackageStore
from lifecycle.sdk.probe import text_of
from lifecycle.stages.imaging.packages.stack_agent import FOLDER

Move = Dict[str, List[Build]]
"""`incoming` and `leaving`, and those of them that are `automatic`, `new` to the node, or were `pinned`."""
_MOVES_KEPT = 3


def name_of_move(installed: List[Build], stack: Dict[str, Any]) -> str:
    """A move holds for as long as no package on the node changes."""
    return hashlib.sha256(json.dumps([installed, stack], sort_keys=True).encode()).hexdigest()[:16]


class Shelf(PackageStore):
    def __init__(self, node: Installed) -> None:
        super().__init__(node, FOLDER)

    def path_of(self, build: Build) -> str:
        return FOLDER + "/files/" + "_".join(build).replace(":", "@") + self._node.suffix

    def move(self, name: str) -> Optional[Move]:
        text = text_of(self._record(name))
        return {part: builds_in(rows) for part, rows in json.loads(text).items()} if text else None

    def record(self, name: str, move: Move) -> None:
        write_whole(self._record(name), json.dumps(move))

    def note_undone(self, name: str) -> None:
        """It goes first, so that failed tries do not push out the way back from a move that stands."""
        os.utime(self._record(name), (0, 0))

    def tidy(self) -> None:
        """Keeps the latest moves and their files."""
        records = sorted(glob.glob(self._record("*")), key=os.path.getmtime, reverse=True)
        for path in records[_MOVES_KEPT:]:
            os.remove(path)
        moves = filter(None, (self.move(os.path.basename(each)[: -len(".json")]) for each in records))
        needed = {self.path_of(build) for move in moves for build in move["incoming"] + move["leaving"]}
        for path in set(glob.glob(FOLDER + "/files/*")) - needed - {each + ".sha256" for each in needed}:
            os.remove(path)
        self.empty_tray()

    def _record(self, name: str) -> str:
        return FOLDER + "/moves/" + name + ".json"
