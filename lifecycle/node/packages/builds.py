"""What apt and dnf have in common: builds, their versions, and transactions."""

from fnmatch import fnmatchcase
from typing import Dict, Iterable, List, NamedTuple, Sequence, Set

SAVED_PACKAGES = "/var/lib/lifecycle/packages"


class Build(NamedTuple):
    name: str
    version: str
    arch: str


class Transaction(NamedTuple):
    incoming: List[Build]
    removed: List[Build]
    """These are removed, and no other version replaces them."""
    replaced: List[Build]


class PackageError(Exception):
    pass


class NotOfferedError(PackageError):
    """No repository has what is needed. Adding a repository could fix that."""


def builds_in(rows: Iterable[Sequence[str]]) -> List[Build]:
    return [Build(*row) for row in rows]


def describe_builds(builds: Iterable[Build]) -> str:
    return ", ".join(sorted({build.name + " " + build.version for build in builds}))


def name_matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def versions_met(family: str, builds: Iterable[Sequence[str]]) -> Set[str]:
    """Returns the versions that every architecture has. On RPM, a version may leave out the epoch and the release."""
    by_arch: Dict[str, Set[str]] = {}
    for _, full, arch in builds:
        epoch, _, rest = full.rpartition(":")
        spellings = {a + b for a in ("", (epoch or "0") + ":") for b in (rest, rest.rpartition("-")[0])}
        by_arch.setdefault(arch, set()).update(spellings if family == "rhel" else {full})
    return set.intersection(*by_arch.values()) if by_arch else set()


def version_text(builds: Iterable[Sequence[str]]) -> str:
    """Returns one package's versions. RPM installs several side by side, and for several architectures."""
    rows = sorted(map(tuple, builds))
    if len({arch for _, _, arch in rows}) > 1:
        return ", ".join(version + " (" + arch + ")" for _, version, arch in rows)
    return ", ".join(version for _, version, _ in rows)
