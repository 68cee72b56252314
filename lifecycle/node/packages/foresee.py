"""Reads packages for a snapshot. To simulate a change, apt and dnf work on a temporary copy of their lists."""

from typing import Any, Dict

from lifecycle.node.packages.builds import PackageError
from lifecycle.node.packages.managers import packages_of_node, repositories_of
from lifecycle.node.packages.moves import MovePlanner
from lifecycle.node.packages.read import package_reading
from lifecycle.node.packages.saving import PackageStore
from lifecycle.node.packages.solving import is_met
from lifecycle.node.reading import Readings, UnreadableError


def foresee_packages(keys: Dict[str, Any], snapshot: bool) -> Readings:
    """Like `read_packages`, but also simulates the requested changes."""
    node = packages_of_node()
    readings = {key: package_reading(node, key, request) for key, request in keys.items()}
    changing = {
        key: request for key, request in keys.items() if snapshot and request and not is_met(node, key, request)
    }
    if changing:
        declared = {
            key: declaration
            for request in keys.values()
            for key, declaration in (request or {}).get("declared", {}).items()
        }
        declared.update({key: request for key, request in keys.items() if request and key not in changing})
        try:
            with repositories_of(node) as repositories:
                answers = MovePlanner(node, repositories, PackageStore(node), declared).foresee(changing)
        except PackageError as error:
            raise UnreadableError(str(error)) from None
        moves = [answer["move"] for answer in answers.values() if "move" in answer]
        for key, reading in readings.items():
            reading.update(answers.get(key, {}))
            if key not in changing and moves and key in moves[0]["effects"]:
                reading.update(moved_by=moves[0], key=key)
    return readings
