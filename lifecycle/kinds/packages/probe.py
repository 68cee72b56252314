"""The probe's fragment for packages."""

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
    for name, wanted in keys.items() if snapshot else ():
        reading = readings[name]
        if reading["status"] == "installed" and (
            wanted is None or wanted.get("version") not in (None, reading["version"])
        ):
            offered = output_of(["apt-cache", *_NO_CACHE, "madison", name])
            reading["can_reinstall"] = reading["version"] in [
                line.split("|")[1].strip() for line in offered.splitlines()
            ]
            if wanted is None:
                reading["dependants"] = [each for each in _removed_with(name) if each != name and keys.get(each, True)]
    return readings


def _removed_with(name: str) -> List[str]:
    simulation = output_of(["apt-get", *_NO_CACHE, "--simulate", "remove", name])
    return [line.split()[1] for line in simulation.splitlines() if line.startswith("Remv ")]
