"""Reads packages. To simulate a change, apt and dnf work on a temporary copy of their lists."""

import os
from typing import Any, Dict, Optional

from lifecycle.node.packages.builds import PackageError
from lifecycle.node.packages.database import DpkgDatabase, PackageDatabase, RpmDatabase, uses_rpm
from lifecycle.node.packages.managers import packages_of_node, repositories_of
from lifecycle.node.packages.moves import MovePlanner
from lifecycle.node.packages.records import record_of, why_it_stayed
from lifecycle.node.packages.saving import PackageStore
from lifecycle.node.packages.solving import Request, is_met
from lifecycle.node.reading import Readings, UnreadableError


def read_packages(keys: Dict[str, Any], snapshot: bool) -> Readings:
    node = RpmDatabase() if uses_rpm() else DpkgDatabase()
    return {key: package_reading(node, key, request) for key, request in keys.items()}


def foresee_packages(keys: Dict[str, Any], snapshot: bool) -> Readings:
    """Like `read_packages`, but also simulates the requested changes. Snapshots use this."""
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


def package_reading(node: PackageDatabase, key: str, request: Optional[Request]) -> Dict[str, Any]:
    known = node.named(key, node.states)
    builds = sorted(build for build in known if node.states[build] != "config-files")
    status = node.states[(builds or known)[0]] if known else "not-installed"
    reading: Dict[str, Any] = {"family": node.family, "status": status, "builds": builds}
    if request and ("purge" in request or "earlier" in request):
        record = record_of(node.key_of(known[0]) if known else key)
        reading["stays"] = why_it_stayed(node, key, request)
        reading["left"] = [path for path in record.get("left", ()) if os.path.lexists(path)]
        reading["left"] += record.get("edited", ())
        reading["had_scripts"] = not builds and record.get("had_scripts", False)
    return reading
