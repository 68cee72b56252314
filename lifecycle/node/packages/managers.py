"""Chooses between apt and dnf, and does what is the same with both."""

import contextlib
import os
import tempfile
from typing import Any, Callable, Dict, Iterable, Iterator, List, Optional, Set, Union

from lifecycle.node.packages.apt import AptRepositories, Dpkg
from lifecycle.node.packages.builds import Build, PackageError, Transaction, describe_builds
from lifecycle.node.packages.database import uses_rpm
from lifecycle.node.packages.dnf import DnfRepositories, Rpm
from lifecycle.node.packages.tools import wait_for_lock
from lifecycle.node.reading import output_of

Installed = Union[Dpkg, Rpm]
Repositories = Union[AptRepositories, DnfRepositories]
_BUSY_SECONDS = 60
_INSTALLED_UNDER = ("/", "/usr", "/usr/local", "/opt", "/var")


def packages_of_node() -> Installed:
    return Rpm() if uses_rpm() else Dpkg()


@contextlib.contextmanager
def repositories_of(node: Installed) -> Iterator[Repositories]:
    with tempfile.TemporaryDirectory(prefix="lifecycle-") as folder:
        yield DnfRepositories(folder, node) if isinstance(node, Rpm) else AptRepositories(folder, node)


def require_finished(node: Installed) -> None:
    """Raises PackageError if dpkg was interrupted. If dpkg is still running, it waits first."""
    if node.is_interrupted() and node.is_busy():
        wait_for_lock(lambda: not node.is_busy(), "dpkg's lock", _BUSY_SECONDS)
        node.read()
    if node.is_interrupted():
        what = "is not done with " + describe_builds(node.unfinished) if node.unfinished else "was interrupted"
        raise PackageError("dpkg " + what + "; run `dpkg --configure -a` first")


def require_space(repositories: Repositories, steps: Transaction, to_fetch: List[Build], folder: str) -> None:
    """Raises PackageError if the files cannot fit into `folder`, or the packages on the disks together."""

    def free(*paths: str) -> int:
        disks = {os.stat(path).st_dev: os.statvfs(path) for path in paths if os.path.isdir(path)}
        return sum(disk.f_bfree * disk.f_frsize for disk in disks.values())

    if not steps.incoming:
        return
    while not os.path.isdir(folder):
        folder = os.path.dirname(folder)
    leaving = steps.removed + steps.replaced
    sizes = repositories.sizes(steps.incoming + leaving)
    files = sum(sizes[build][0] for build in to_fetch if build in sizes)
    growth = sum(size if build in steps.incoming else -size for build, (_, size) in sizes.items())
    for needed, there, where in ((files, free(folder), "in " + folder), (growth, free(*_INSTALLED_UNDER), "on disk")):
        if needed > there:
            raise PackageError(f"it needs {needed / 2**20:.0f} MiB of space {where}, and {there // 2**20} MiB are free")


def effects_of(node: Installed, incoming: List[Build], leaving: List[Build]) -> Dict[str, Dict[str, Any]]:
    """Returns, for each package that a transaction touches, its builds before and after."""
    known = set(map(node.key_of, node.states))
    effects: Dict[str, Dict[str, Any]] = {
        key: {"earlier": [], "after": [], "purge": key not in known} for key in map(node.key_of, incoming + leaving)
    }
    for part, builds in (("earlier", node.installed), ("after", set(node.installed).difference(leaving) | {*incoming})):
        for build in sorted(builds):
            if node.key_of(build) in effects:
                effects[node.key_of(build)][part].append(build)
    return effects


def running_services(node: Installed, build: Build) -> List[str]:
    """Returns the running services whose unit files or init scripts belong to the build."""
    if not os.path.isdir("/run/systemd/system"):
        return []
    units = set()
    for folder, name in map(os.path.split, node.files_of(build)):
        if folder.endswith("/systemd/system") and name.endswith(".service"):
            units.add(name.replace("@.", "@*."))
        elif folder.endswith("/init.d"):
            units.add(name + ".service")
    shown = output_of(["systemctl", "show", "--property=Id,ActiveState", "--", *sorted(units)], False) if units else ""
    states = [dict(line.partition("=")[::2] for line in block.splitlines()) for block in shown.split("\n\n")]
    running = {state["Id"] for state in states if state.get("ActiveState") in ("active", "reloading", "activating")}
    return sorted(unit[: -len(".service")] for unit in running)


def removable(repositories: Repositories, specs: List[str], removed: List[Build], spare: List[Build]) -> List[Build]:
    """Returns those of `spare` that can go along with a transaction, since nothing that stays needs them."""
    try:
        anyway = repositories.solve(specs, removed, ignore_pins=True) if specs and spare else Transaction([], [], [])
    except PackageError:
        anyway = Transaction([], [], [])
    allowed: Set[Build] = {*removed, *spare, *anyway.removed, *anyway.incoming}

    def is_possible(builds: List[Build]) -> bool:
        try:
            steps = repositories.solve(specs, removed + builds, ignore_pins=True)
        except PackageError:
            return False
        return allowed.issuperset(steps.removed + steps.incoming)

    return _largest_possible(spare, is_possible, [])


def _largest_possible(
    builds: List[Build], is_possible: Callable[[List[Build]], bool], taken: List[Build]
) -> List[Build]:
    if not builds or is_possible(taken + builds):
        return taken + builds
    half = len(builds) // 2
    return (
        _largest_possible(builds[half:], is_possible, _largest_possible(builds[:half], is_possible, taken))
        if half
        else taken
    )


def cached_copy(node: Installed, build: Build) -> Optional[str]:
    return next(
        (other for other in node.cached_files(build) if node.build_in(other) == build and node.is_whole(other)), None
    )


def missing_builds(node: Installed, wanted: Iterable[Build]) -> List[Build]:
    return [build for build in wanted if build not in node.installed or build in node.unfinished]


def run_transaction(node: Installed, files: Dict[Build, str], removed: List[Build], automatic: List[Build]) -> None:
    """Installs these files and removes these builds, and nothing else. Call `node.check` first."""
    try:
        node.transact(files, removed)
    except PackageError:
        with contextlib.suppress(PackageError):
            node.mark_automatic([build for build in automatic if build in files and build in node.installed])
        raise
    missing = missing_builds(node, files)
    if missing:
        raise PackageError("the transaction ended, and " + describe_builds(missing) + " is not installed")
    # The package manager marks all that it was given by name as manually installed.
    node.mark_automatic([build for build in automatic if build in files])
