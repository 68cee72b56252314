"""Reads what is installed, and which package a name means. A scan needs nothing more."""

import os
import re
from typing import Dict, Iterable, List, Tuple, Union

from lifecycle.node.distribution import os_family
from lifecycle.node.packages.builds import Build
from lifecycle.node.reading import UnreadableError, output_of

_DPKG_STATES = "${Package} ${Version} ${Architecture} ${db:Status-Status} ${db:Status-Want}\\n"
RPM_BUILD = "%{NAME} %|EPOCH?{%{EPOCH}}:{0}|:%{VERSION}-%{RELEASE} %{ARCH}\\n"


def with_arch(build: Build) -> str:
    return build.name + ":" + build.arch


def apt_records(options: List[str], specs: List[str]) -> Dict[Build, Dict[str, str]]:
    output = output_of(["apt-cache", *options, "-o", "APT::Cmd::Pattern-Only=true", "show", *specs], check=False)
    records = [dict(re.findall(r"(?m)^([\w-]+): (.*)$", block)) for block in output.split("\n\n")]
    whole = (record for record in records if "Version" in record and "config-files" not in record.get("Status", ""))
    return {Build(record["Package"], record["Version"], record["Architecture"]): record for record in whole}


def rpm_builds(listing: str) -> List[Build]:
    """Parses rpm's listing. It leaves out signing keys, which rpm lists as packages."""
    rows = (line.replace(" 0:", " ").split() for line in listing.splitlines())
    return [Build(*row) for row in rows if len(row) == len(Build._fields) and row[0] != "gpg-pubkey"]


class DpkgDatabase:
    family, suffix = "debian", ".deb"

    def __init__(self) -> None:
        self._native = ""
        self.read()

    def read(self) -> None:
        listing = output_of(["dpkg-query", "--show", "--showformat", _DPKG_STATES])
        rows = {Build(*row[:3]): row[3:] for row in (line.split(" ") for line in listing.splitlines())}
        self.states = {build: state for build, (state, _) in rows.items() if state != "not-installed"}
        """Includes the packages of which only configuration files are left."""
        self.installed = sorted(build for build, state in self.states.items() if state != "config-files")
        self.unfinished = [build for build in self.installed if self.states[build] != "installed"]
        self._held = {build for build, (_, want) in rows.items() if want == "hold"}

    @property
    def native(self) -> str:
        self._native = self._native or next((build.arch for build in self.installed if build.name == "dpkg"), "")
        self._native = self._native or output_of(["dpkg", "--print-architecture"]).strip()
        return self._native

    def is_native(self, build: Build) -> bool:
        return build.arch in ("all", "") or build.arch == self.native

    def key_of(self, build: Build) -> str:
        """Returns the package's name in plans and listings."""
        return build.name if self.is_native(build) else with_arch(build)

    def place_of(self, build: Build) -> Tuple[str, str]:
        """Returns the name and architecture slot of a build. Builds with the same place replace one another."""
        return build.name, "" if self.is_native(build) else build.arch

    def named(self, key: str, builds: Iterable[Build]) -> List[Build]:
        """Returns those of `builds` that apt takes `key` for."""
        name, _, arch = key.partition(":")
        same_name = [build for build in builds if build.name == name]
        found = [build for build in same_name if self.place_of(build) == self.place_of(Build(name, "", arch))]
        if found or arch or not same_name:
            return found
        # A bare name stands for another architecture's package only where this one has none.
        options = ["-o", "Dir::Cache::pkgcache=", "-o", "Dir::Cache::srcpkgcache="]
        if any(build.name == name for build in apt_records(options, [name + ":" + self.native])):
            return []
        return [build for build in same_name if build.arch == same_name[0].arch]


class RpmDatabase:
    family, suffix = "rhel", ".rpm"

    def __init__(self) -> None:
        self.unfinished: List[Build] = []
        self.read()

    def read(self) -> None:
        listing = output_of(["rpm", "--query", "--all", "--nodigest", "--nosignature", "--queryformat", RPM_BUILD])
        self.installed = sorted(rpm_builds(listing))
        self.states = dict.fromkeys(self.installed, "installed")

    def is_native(self, build: Build) -> bool:
        return build.arch in (os.uname().machine, "noarch")

    def key_of(self, build: Build) -> str:
        """Returns the package's name in plans and listings. It stands for all of its versions and architectures."""
        return build.name

    def place_of(self, build: Build) -> Tuple[str, str]:
        return build.name, "i686" if build.arch == "i686" else ""

    def named(self, key: str, builds: Iterable[Build]) -> List[Build]:
        """Returns those of `builds` that dnf takes `key` for: NAME.ARCH first, then NAME."""
        builds = list(builds)
        return [build for build in builds if build.name + "." + build.arch == key] or [
            build for build in builds if build.name == key
        ]


PackageDatabase = Union[DpkgDatabase, RpmDatabase]


def uses_rpm() -> bool:
    family = os_family()
    if family not in ("debian", "rhel"):
        raise UnreadableError("packages need a system of the Debian or RHEL family, and this is " + family)
    return family == "rhel"
