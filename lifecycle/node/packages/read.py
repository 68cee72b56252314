"""Reads packages."""

import os
from typing import Any, Dict, Optional

from lifecycle.node.packages.database import DpkgDatabase, PackageDatabase, RpmDatabase, uses_rpm
from lifecycle.node.reading import Readings


def read_packages(keys: Dict[str, Any], snapshot: bool) -> Readings:
    node = RpmDatabase() if uses_rpm() else DpkgDatabase()
    return {key: package_reading(node, key, request) for key, request in keys.items()}


def package_reading(node: PackageDatabase, key: str, request: Optional[Dict[str, Any]]) -> Dict[str, Any]:
    known = node.named(key, node.states)
    builds = sorted(build for build in known if node.states[build] != "config-files")
    status = node.states[(builds or known)[0]] if known else "not-installed"
    reading: Dict[str, Any] = {"family": node.family, "status": status, "builds": builds}
    if request and ("purge" in request or "earlier" in request):
        from lifecycle.node.packages.records import record_of, why_it_stayed

        record = record_of(node.key_of(known[0]) if known else key)
        reading["stays"] = why_it_stayed(node, key, request)
        reading["left"] = [path for path in record.get("left", ()) if os.path.lexists(path)]
        reading["left"] += record.get("edited", ())
        reading["had_scripts"] = not builds and record.get("had_scripts", False)
    return reading
