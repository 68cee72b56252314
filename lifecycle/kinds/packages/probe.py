"""The probe's fragment for packages."""

import re
from typing import Any, Dict, List

from lifecycle.kinds.probe import Readings, output_of

# Or apt would write its cache.
_NO_CACHE = ["-o", "Dir::Cache::pkgcache=", "-o", "Dir::Cache::srcpkgcache="]


def read_packages(keys: Dict[str, Any], snapshot: bool) -> Readings:
    listing = output_of(["dpkg-query", "--show", "--showformat", "${Package} ${db:Status-Status} ${Version}\\n"])
    readings: Readings = {name: {"status": "not-installed", "version": None} for name in keys}
    for line in listing.splitlines():
        name, status, version = line.split(" ")
        if name in readings and readings[name]["status"] != "installed":
            readings[name] = {"status": status, "version": version}
    if snapshot:
        _foresee(keys, readings)
    return readings


def _foresee(keys: Dict[str, Any], readings: Readings) -> None:
    """Adds what else apt would do, and whether it could be undone."""
    new = [name for name, wanted in keys.items() if wanted and readings[name]["status"] != "installed"]
    if new:
        for provider, name in re.findall(r"selecting '(\S+)' instead of '(\S+)'", _simulate("install", *new)):
            readings.get(name, {})["provider"] = provider
    for name, wanted in keys.items():
        reading = readings[name]
        if reading["status"] != "installed" or (wanted and wanted.get("version") in (None, reading["version"])):
            continue
        moved = {}
        if wanted:
            # Packages of one source often need the same version of one another, so they have to go back together.
            moved = dict(re.findall(r"(?m)^Inst (\S+) \[(\S+)\]", _simulate("install", name + "=" + wanted["version"])))
            reading["along_with"] = {other: version for other, version in moved.items() if other != name}
        else:
            removed = re.findall(r"(?m)^Remv (\S+)", _simulate("remove", name))
            reading["dependants"] = [each for each in removed if each != name and keys.get(each, True)]
        moved[name] = reading["version"]
        reading["not_offered"] = _not_offered(moved)


def _not_offered(versions: Dict[str, str]) -> List[str]:
    listing = output_of(["apt-cache", *_NO_CACHE, "madison", *versions])
    offered = re.findall(r"(?m)^ *(\S+) \| *(\S+) \|.* Packages$", listing)
    return [name + " " + version for name, version in sorted(versions.items()) if (name, version) not in offered]


def _simulate(action: str, *names: str) -> str:
    # An install may fail only because the lists are old, and they are refreshed before the real one.
    return output_of(["apt-get", *_NO_CACHE, "--quiet=0", "--simulate", action, *names], check=action == "remove")
