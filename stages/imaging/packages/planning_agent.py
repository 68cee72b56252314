"""Works out the move from a node's packages to a stack. It changes nothing on the node. Standard library only."""

import contextlib
import re
from typing import Any, Dict, Iterator, List, Tuple

from lifecycle.kinds.packages.builds_agent import (
    Build,
    PackageError,
    Transaction,
    describe_builds,
    name_matches,
)
from lifecycle.kinds.packages.managers_agent import (
    Installed,
    Repositories,
    repositories_of,
    require_finished,
    require_space,
)
from lifecycle.owners.next_kernel_agent import next_kernel
from lifecycle.stages.imaging.packages.shelf_agent import Move, Shelf
from lifecycle.stages.imaging.packages.stack_agent import (
    DRIVER_PACKAGES,
    PREBUILT_MODULES,
    as_asked,
    asked_of,
    driver_in,
    is_member,
    is_stray,
    kernel_packages,
)

_KERNELS = ("linux-image-*", "kernel", "kernel-core", "kernel-*-core", "kernel-uki-*")
_DKMS_MODULES = ("nvidia-dkms*",)


@contextlib.contextmanager
def repositories_for(node: Installed, stack: Dict[str, Any]) -> Iterator[Repositories]:
    """With fresh lists, and the stack's driver preferred to any other."""
    with repositories_of(node) as repositories:
        version = r"\.".join("0*" + str(int(each)) for each in stack["driver"].split("."))
        repositories.prefer("nv|cuda", "^([0-9]+:)?" + version + "([^0-9.]|$)")
        repositories.refresh()
        yield repositories


class Planner:
    def __init__(self, node: Installed, repositories: Repositories, stack: Dict[str, Any]) -> None:
        self._node, self._repositories, self._stack = node, repositories, stack
        self._strays = [each for each in node.installed if is_stray(each, stack)]

    def plan(self) -> Move:
        """Raises PackageError if the move cannot be made, or could not be undone."""
        node = self._node
        require_finished(node)
        wanted = self._with_prebuilt_modules(self._named())
        steps = self._solve(wanted)
        # What was installed beside the named packages follows them where it can, and goes where it cannot.
        followers = [each for each in self._successors(steps[1]) if each not in steps[0]]
        for group in [followers, *([each] for each in followers)]:
            if not set(wanted).issuperset(group):
                with contextlib.suppress(PackageError):
                    steps, wanted = self._solve(wanted + group), wanted + group
        incoming, removed = steps
        places = set(map(node.place_of, incoming))
        leaving = removed + [each for each in node.installed if node.place_of(each) in places]
        self._check(incoming, leaving)
        known = {each.name for each in node.states}
        automatic = [each for each in node.automatic() if each in leaving]
        chosen = {each.name for each in leaving if each not in automatic}.union(self._stack["install"])
        chosen.update(each.name for each in wanted if each.name not in known)
        automatic += [each for each in incoming if each.name not in chosen]
        new = [each for each in incoming if each.name not in known]
        pinned = [each for each in leaving if node.is_pinned(each)]
        return {"incoming": incoming, "leaving": leaving, "automatic": automatic, "new": new, "pinned": pinned}

    def _named(self) -> List[Build]:
        offers, named = self._offers(list(self._stack["install"])), []
        for name in self._stack["install"]:
            its = [each for each in offers if each.name == name and self._node.is_native(each)]
            fitting = [each for each in its if not is_stray(each, self._stack)]
            if not fitting:
                others = list(dict.fromkeys(as_asked(each, self._stack) for each in its))[:5]
                there_is = " (there is " + ", ".join(others) + ")" if others else ""
                raise PackageError("no repository offers " + name + " " + asked_of(name, self._stack) + there_is)
            named.append(min(fitting, key=lambda each: each not in self._node.installed))
        return named

    def _successors(self, builds: List[Build]) -> List[Build]:
        """Of the same name, or of the name with the new branch in it or with none."""
        found = []
        branch = "-" + self._stack["driver"].split(".")[0]
        names = {
            build: [re.sub(r"-\d{3}(?=-|$)", each, build.name) for each in (branch, "")]
            for build in builds
            if is_member(build, self._stack) or is_stray(build, self._stack)
        }
        offers = self._offers(sorted({name for each in names.values() for name in each})) if names else []
        for build in names:
            found += [
                each
                for name in names[build]
                for each in offers
                if self._node.place_of(each) == self._node.place_of(build._replace(name=name))
                if driver_in(each.version, self._stack["driver"]) == self._stack["driver"]
            ][:1]
        return list(dict.fromkeys(found))

    def _with_prebuilt_modules(self, wanted: List[Build]) -> List[Build]:
        """Adds the successors of Ubuntu's signed modules. Left alone, apt would put DKMS in their place."""
        if any(name_matches(name, _DKMS_MODULES) for name in self._stack["install"]):
            return wanted
        branch = self._stack["driver"].split(".")[0]
        named = re.findall(r"nvidia-(?:driver|headless)\S*?-(\d{3}\S*)", " ".join(self._stack["install"]))
        modules = filter(None, (re.fullmatch(PREBUILT_MODULES, each.name) for each in self._node.installed))
        # Metapackages first: it is they that stand in for the DKMS package.
        for variant, kernel in sorted((each.groups() for each in modules), key=lambda each: each[1][0].isdigit()):
            name = "linux-modules-nvidia-" + (named[0] if named else branch + variant[3:]) + "-" + kernel
            for build in self._offers([name]) if name not in self._stack["install"] else ():
                with contextlib.suppress(PackageError):
                    incoming, _ = self._solve([*wanted, build])
                    if not any(name_matches(each.name, _KERNELS) for each in incoming):
                        wanted = [*wanted, build]
                        break
        return wanted

    def _offers(self, names: List[str]) -> List[Build]:
        return [each for each in self._repositories.offers(names, past_pins=True) if each.name in names]

    def _simulate(self, wanted: List[Build], removed: List[Build]) -> Tuple[List[Build], List[Build]]:
        if not removed and set(self._node.installed).issuperset(wanted):
            return [], []
        steps = self._repositories.solve(list(map(self._repositories.spec, wanted)), removed, past_pins=True)
        return steps.incoming, steps.removed

    def _solve(self, wanted: List[Build]) -> Tuple[List[Build], List[Build]]:
        """What comes and what is removed, such that no part of another driver is left."""
        incoming, removed = self._simulate(wanted, [])
        # A dependency on "this version or later" is met by a later driver too, so that has to be asked for by name.
        while True:
            off = [each for each in incoming if is_stray(each, self._stack)] + self._left(incoming, removed)
            places = set(map(self._node.place_of, off))
            more = [each for each in self._successors(off) if self._node.place_of(each) in places]
            if set(wanted).issuperset(more):
                break
            try:
                incoming, removed = self._simulate(wanted + more, [])
            except PackageError:
                break
            wanted = wanted + more
        if self._left(incoming, removed):
            incoming, removed = self._simulate(wanted, self._left(incoming, removed))
        wrong = [each for each in incoming if is_stray(each, self._stack)]
        if wrong:
            raise PackageError(
                "it needs " + describe_builds(wrong) + ", of another driver; if that is right, name it with its version"
            )
        others = [each for each in removed if not self._is_ours(each)]
        if others:
            raise PackageError("it would also remove " + describe_builds(others))
        return incoming, removed

    def _left(self, incoming: List[Build], removed: List[Build]) -> List[Build]:
        places = set(map(self._node.place_of, incoming))
        return [each for each in self._strays if self._node.place_of(each) not in places and each not in removed]

    def _is_ours(self, build: Build) -> bool:
        return build.name in self._stack["install"] or name_matches(build.name, DRIVER_PACKAGES)

    def _check(self, incoming: List[Build], leaving: List[Build]) -> None:
        kernels = [each for each in incoming if name_matches(each.name, _KERNELS)]
        if kernels:
            raise PackageError("it needs another kernel, " + describe_builds(kernels) + "; install and boot that first")
        pinned = [each for each in leaving if self._node.is_pinned(each) and not self._is_ours(each)]
        if pinned:
            raise PackageError("it would change " + describe_builds(pinned) + ", which somebody else has pinned")
        self._check_prebuilt_modules(incoming, leaving)
        shelf = Shelf(self._node)
        to_fetch = [each for each in incoming + leaving if not shelf.find(each)]
        require_space(self._repositories, Transaction(incoming, leaving, []), to_fetch, shelf.folder)
        lost = shelf.unobtainable(leaving, self._repositories)
        if lost:
            raise PackageError(
                "there would be no way back, as no repository offers "
                + describe_builds(lost)
                + " and the node has no copy; "
                "put the files into a repository, or into the package manager's cache"
            )

    def _check_prebuilt_modules(self, incoming: List[Build], leaving: List[Build]) -> None:
        installed, kernel = self._node.installed, next_kernel()
        names = [*self._stack["install"], *(each.name for each in installed)]
        if not kernel_packages(installed) or any(name_matches(each, _DKMS_MODULES) for each in names):
            return
        after = [each.name for each in incoming + installed if each not in leaving]
        kernels = {found.group(2) for found in (re.fullmatch(PREBUILT_MODULES, each) for each in after) if found}
        if any(name_matches(each, _DKMS_MODULES) for each in after) or (kernel and kernel not in kernels):
            raise PackageError(
                "the node has prebuilt modules, and no repository offers those of "
                + self._stack["driver"]
                + " for "
                + ("the next kernel, " + kernel if kernel else "its kernel")
                + "; install a kernel that has them, "
                "or name the nvidia-dkms package in `install` to build them on the node"
            )
