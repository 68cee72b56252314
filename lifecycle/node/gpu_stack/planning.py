"""Plans the move from a node's packages to a stack. It changes nothing on the node."""

import contextlib
import re
from typing import Any, Dict, Iterator, List, Tuple

from lifecycle.node.boot.gpu_driver import next_kernel
from lifecycle.node.gpu_stack.move_store import Move, MoveStore
from lifecycle.node.gpu_stack.stack import (
    DRIVER_PACKAGES,
    PREBUILT_MODULES,
    as_asked,
    asked_of,
    driver_in,
    is_member,
    is_stray,
    kernel_packages,
)
from lifecycle.node.packages.builds import (
    Build,
    PackageError,
    Transaction,
    describe_builds,
    name_matches,
)
from lifecycle.node.packages.managers import (
    Installed,
    Repositories,
    repositories_of,
    require_finished,
    require_space,
)

_KERNELS = ("linux-image-*", "kernel", "kernel-core", "kernel-*-core", "kernel-uki-*")
_DKMS_MODULES = ("nvidia-dkms*",)


@contextlib.contextmanager
def repositories_for(node: Installed, stack: Dict[str, Any]) -> Iterator[Repositories]:
    """Yields the repositories with fresh lists, and with the stack's driver preferred to any other."""
    with repositories_of(node) as repositories:
        version = r"\.".join("0*" + str(int(number)) for number in stack["driver"].split("."))
        repositories.prefer("nv|cuda", "^([0-9]+:)?" + version + "([^0-9.]|$)")
        repositories.refresh()
        yield repositories


class Planner:
    def __init__(self, node: Installed, repositories: Repositories, stack: Dict[str, Any]) -> None:
        self._node, self._repositories, self._stack = node, repositories, stack
        self._strays = [build for build in node.installed if is_stray(build, stack)]

    def plan(self) -> Move:
        """Raises PackageError if the move cannot be made, or could not be undone."""
        node = self._node
        require_finished(node)
        wanted = self._with_prebuilt_modules(self._named())
        steps = self._solve(wanted)
        # The driver's other packages move to the new version where that is possible, and are removed where it is not.
        followers = [build for build in self._successors(steps[1]) if build not in steps[0]]
        for group in [followers, *([build] for build in followers)]:
            if not set(wanted).issuperset(group):
                with contextlib.suppress(PackageError):
                    steps, wanted = self._solve(wanted + group), wanted + group
        incoming, removed = steps
        places = set(map(node.place_of, incoming))
        leaving = removed + [build for build in node.installed if node.place_of(build) in places]
        self._check(incoming, leaving)
        known = {build.name for build in node.states}
        automatic = [build for build in node.automatic() if build in leaving]
        chosen = {build.name for build in leaving if build not in automatic}.union(self._stack["install"])
        chosen.update(build.name for build in wanted if build.name not in known)
        automatic += [build for build in incoming if build.name not in chosen]
        new = [build for build in incoming if build.name not in known]
        pinned = [build for build in leaving if node.is_pinned(build)]
        return {"incoming": incoming, "leaving": leaving, "automatic": automatic, "new": new, "pinned": pinned}

    def _named(self) -> List[Build]:
        """Returns a build of each package in `install`."""
        offers, named = self._offers(list(self._stack["install"])), []
        for name in self._stack["install"]:
            candidates = [build for build in offers if build.name == name and self._node.is_native(build)]
            fitting = [build for build in candidates if not is_stray(build, self._stack)]
            if not fitting:
                others = list(dict.fromkeys(as_asked(build, self._stack) for build in candidates))[:5]
                there_is = " (there is " + ", ".join(others) + ")" if others else ""
                raise PackageError("no repository offers " + name + " " + asked_of(name, self._stack) + there_is)
            named.append(min(fitting, key=lambda build: build not in self._node.installed))
        return named

    def _successors(self, builds: List[Build]) -> List[Build]:
        """Returns the new driver's builds that have the same name, or that name with the new branch or with none."""
        found = []
        branch = "-" + self._stack["driver"].split(".")[0]
        names = {
            build: [re.sub(r"-\d{3}(?=-|$)", suffix, build.name) for suffix in (branch, "")]
            for build in builds
            if is_member(build, self._stack) or is_stray(build, self._stack)
        }
        offers = self._offers(sorted({name for options in names.values() for name in options})) if names else []
        for build in names:
            found += [
                offer
                for name in names[build]
                for offer in offers
                if self._node.place_of(offer) == self._node.place_of(build._replace(name=name))
                if driver_in(offer.version, self._stack["driver"]) == self._stack["driver"]
            ][:1]
        return list(dict.fromkeys(found))

    def _with_prebuilt_modules(self, wanted: List[Build]) -> List[Build]:
        """Adds the successors of Ubuntu's signed modules. Left alone, apt would put DKMS in their place."""
        if any(name_matches(name, _DKMS_MODULES) for name in self._stack["install"]):
            return wanted
        branch = self._stack["driver"].split(".")[0]
        named = re.findall(r"nvidia-(?:driver|headless)\S*?-(\d{3}\S*)", " ".join(self._stack["install"]))
        modules = filter(None, (re.fullmatch(PREBUILT_MODULES, package.name) for package in self._node.installed))
        # Metapackages first: it is they that stand in for the DKMS package.
        for variant, kernel in sorted((match.groups() for match in modules), key=lambda groups: groups[1][0].isdigit()):
            name = "linux-modules-nvidia-" + (named[0] if named else branch + variant[3:]) + "-" + kernel
            for build in self._offers([name]) if name not in self._stack["install"] else ():
                with contextlib.suppress(PackageError):
                    incoming, _ = self._solve([*wanted, build])
                    if not any(name_matches(package.name, _KERNELS) for package in incoming):
                        wanted = [*wanted, build]
                        break
        return wanted

    def _offers(self, names: List[str]) -> List[Build]:
        return [offer for offer in self._repositories.offers(names, ignore_pins=True) if offer.name in names]

    def _simulate(self, wanted: List[Build], removed: List[Build]) -> Tuple[List[Build], List[Build]]:
        if not removed and set(self._node.installed).issuperset(wanted):
            return [], []
        steps = self._repositories.solve(list(map(self._repositories.spec, wanted)), removed, ignore_pins=True)
        return steps.incoming, steps.removed

    def _solve(self, wanted: List[Build]) -> Tuple[List[Build], List[Build]]:
        """Returns the builds to install and to remove, so that no part of another driver is left."""
        incoming, removed = self._simulate(wanted, [])
        # A dependency on "this version or later" is met by a later driver too, so that has to be asked for by name.
        while True:
            strays = [build for build in incoming if is_stray(build, self._stack)] + self._remaining_strays(
                incoming, removed
            )
            places = set(map(self._node.place_of, strays))
            more = [build for build in self._successors(strays) if self._node.place_of(build) in places]
            if set(wanted).issuperset(more):
                break
            try:
                incoming, removed = self._simulate(wanted + more, [])
            except PackageError:
                break
            wanted = wanted + more
        if self._remaining_strays(incoming, removed):
            incoming, removed = self._simulate(wanted, self._remaining_strays(incoming, removed))
        wrong = [build for build in incoming if is_stray(build, self._stack)]
        if wrong:
            raise PackageError(
                "it needs " + describe_builds(wrong) + ", of another driver; if that is right, name it with its version"
            )
        others = [build for build in removed if not self._is_ours(build)]
        if others:
            raise PackageError("it would also remove " + describe_builds(others))
        return incoming, removed

    def _remaining_strays(self, incoming: List[Build], removed: List[Build]) -> List[Build]:
        places = set(map(self._node.place_of, incoming))
        return [build for build in self._strays if self._node.place_of(build) not in places and build not in removed]

    def _is_ours(self, build: Build) -> bool:
        return build.name in self._stack["install"] or name_matches(build.name, DRIVER_PACKAGES)

    def _check(self, incoming: List[Build], leaving: List[Build]) -> None:
        kernels = [build for build in incoming if name_matches(build.name, _KERNELS)]
        if kernels:
            raise PackageError("it needs another kernel, " + describe_builds(kernels) + "; install and boot that first")
        pinned = [build for build in leaving if self._node.is_pinned(build) and not self._is_ours(build)]
        if pinned:
            raise PackageError("it would change " + describe_builds(pinned) + ", which somebody else has pinned")
        self._check_prebuilt_modules(incoming, leaving)
        store = MoveStore(self._node)
        to_fetch = [build for build in incoming + leaving if not store.find(build)]
        require_space(self._repositories, Transaction(incoming, leaving, []), to_fetch, store.folder)
        lost = store.unobtainable(leaving, self._repositories)
        if lost:
            raise PackageError(
                "there would be no way back, as no repository offers "
                + describe_builds(lost)
                + " and the node has no copy; "
                "put the files into a repository, or into the package manager's cache"
            )

    def _check_prebuilt_modules(self, incoming: List[Build], leaving: List[Build]) -> None:
        installed, kernel = self._node.installed, next_kernel()
        names = [*self._stack["install"], *(build.name for build in installed)]
        if not kernel_packages(installed) or any(name_matches(name, _DKMS_MODULES) for name in names):
            return
        after = [build.name for build in incoming + installed if build not in leaving]
        kernels = {found.group(2) for found in (re.fullmatch(PREBUILT_MODULES, name) for name in after) if found}
        if any(name_matches(name, _DKMS_MODULES) for name in after) or (kernel and kernel not in kernels):
            raise PackageError(
                "the node has prebuilt modules, and no repository offers those of "
                + self._stack["driver"]
                + " for "
                + ("the next kernel, " + kernel if kernel else "its kernel")
                + "; install a kernel that has them, "
                "or name the nvidia-dkms package in `install` to build them on the node"
            )
