"""Works out the one transaction that meets what is asked of some packages. It only reads.

A request is a resource's payload (see kind.py), with `present` and `version` from its fields.
"""

from typing import Any, Dict, List, Optional, Tuple

from lifecycle.node.packages.builds import (
    Build,
    NotOfferedError,
    PackageError,
    Transaction,
    builds_in,
    describe_builds,
    version_text,
    versions_met,
)
from lifecycle.node.packages.managers import Installed, Repositories, missing_builds, removable
from lifecycle.node.packages.saving import PackageStore

Request = Dict[str, Any]
Requests = Dict[str, Request]
_VERSIONS_SHOWN = 5


def is_met(node: Installed, key: str, request: Request, builds: Optional[List[Build]] = None) -> bool:
    """Returns whether the node, or one with `builds`, is as requested."""
    own = node.named(key, node.installed if builds is None else builds)
    if not own or not request["present"]:
        return bool(own) == bool(request["present"])
    if builds is None and missing_builds(node, own):
        return False
    if request.get("earlier"):
        return set(own) == {build for build in builds_in(request["earlier"]) if build.name == own[0].name}
    return not request.get("version") or request["version"] in versions_met(node.family, own)


class Solver:
    def __init__(self, node: Installed, repositories: Repositories, store: PackageStore, declared: Requests) -> None:
        """`declared` is what the site asks of packages that are to stay as they are."""
        self._node, self._repositories, self._store, self._declared = node, repositories, store, declared
        self._offers: Dict[str, List[Build]] = {}
        self._automatic: Optional[List[Build]] = None
        self.staying: Dict[str, str] = {}
        """The dependencies that the last solution leaves as they are, and why."""

    def automatic(self) -> List[Build]:
        if self._automatic is None:
            self._automatic = self._node.automatic()
        return self._automatic

    def look_up(self, requests: Requests) -> None:
        """Asks the repositories about all new packages and versions at once."""
        keys = [key for key, request in requests.items() if request["present"] and not request.get("earlier")]
        keys = [key for key in keys if key not in self._offers]
        if keys:
            self._repositories.refresh()
            offers = self._repositories.offers(keys)
            self._offers.update({key: self._node.named(key, offers) for key in keys})

    def solve(self, requests: Requests) -> Transaction:
        """Returns the transaction for requests that are not met. Raises PackageError if there is none."""
        self.look_up(requests)
        required = {key: request for key, request in requests.items() if not request.get("dependency")}
        self.staying = {}
        for key in (key for key in requests if key not in required):
            why = self._why_it_stays(key, requests[key])
            self.staying.update({key: why} if why else {})
        optional = {
            key: request for key, request in requests.items() if key not in required and key not in self.staying
        }
        # The packages of one source have the same versions, and can only move together.
        groups: Dict[Tuple[str, str], List[str]] = {}
        for key in (key for key in optional if optional[key]["present"]):
            groups.setdefault((version_text(optional[key]["earlier"]), version_text(self._own(key))), []).append(key)
        everything = [key for group in groups.values() for key in group]
        errors = []
        for left_out in dict.fromkeys(map(tuple, ([], *groups.values(), everything))):
            try:
                steps = self._solve(
                    required, {key: request for key, request in optional.items() if key not in left_out}
                )
            except PackageError as error:
                errors.append(error)
                continue
            unmet = (key for key in optional if not is_met(self._node, key, optional[key], self._after(steps)))
            self.staying.update(dict.fromkeys(unmet, "another package needs it"))
            return steps
        raise errors[0]

    def specs(self, key: str, request: Request) -> List[str]:
        """Returns what the package manager is told to install for a request."""
        if not request["present"]:
            return []
        if not request.get("earlier"):
            return self._from_repositories(key, request.get("version"))
        files = {build: self._store.find(build) for build in missing_builds(self._node, builds_in(request["earlier"]))}
        if not all(files.values()):
            self._repositories.refresh()
        return [path or self._repositories.spec(build) for build, path in files.items()]

    def _own(self, key: str) -> List[Build]:
        return self._node.named(key, self._node.installed)

    def _after(self, steps: Transaction) -> List[Build]:
        return list(set(self._node.installed).difference(steps.removed, steps.replaced).union(steps.incoming))

    def _why_it_stays(self, key: str, request: Request) -> Optional[str]:
        own = self._own(key)
        declared = self._declared.get(key)
        if declared and not is_met(self._node, key, declared, builds_in(request.get("earlier", ()))):
            return "the site declares it"
        if any(map(self._node.is_pinned, own)):
            return "it is held"
        if request.get("only_from") not in (None, version_text(own)):
            return "it has changed since"
        if not request["present"] and not set(own).issubset(self.automatic()):
            return "it was marked as wanted for its own sake"
        earlier = missing_builds(self._node, builds_in(request.get("earlier", ())))
        if request.get("only_from") is not None and self._store.unobtainable(earlier, self._repositories):
            return "there is no copy of " + describe_builds(earlier)
        return None

    def _solve(self, required: Requests, optional: Requests) -> Transaction:
        node, requests = self._node, {**required, **optional}
        specs = list(dict.fromkeys(spec for key, request in requests.items() for spec in self.specs(key, request)))
        spare = [build for key, request in optional.items() if not request["present"] for build in self._own(key)]
        removed = [
            build
            for key, request in requests.items()
            for build in self._builds_to_remove(key, request)
            if build not in spare
        ]
        removed = list(dict.fromkeys(removed))
        spare = removable(self._repositories, specs, removed, [build for build in spare if build not in removed])
        if not specs and not removed and not spare:
            return Transaction([], [], [])
        steps = self._simulate(specs, removed + spare)
        after = self._after(steps)
        others = [build for build in steps.removed if build not in removed + spare]
        # A new package may push out a dependency, which is saved like one that it upgrades.
        if any(request["present"] and not request.get("earlier") for request in required.values()):
            others = [build for build in others if build not in self.automatic()]
        if others:
            raise PackageError("it would also remove " + describe_builds(others) + ", which is not declared absent")
        for key in (key for key in required if not is_met(node, key, required[key], after)):
            instead = describe_builds(steps.incoming)
            raise PackageError(key + " would not be as asked" + (": in its place comes " + instead if instead else ""))
        for key, request in self._declared.items():
            if key not in requests and is_met(node, key, request) and not is_met(node, key, request, after):
                state = request.get("version") or ("present" if request["present"] else "absent")
                raise PackageError("it would also change " + key + ", which is declared as " + state)
        return steps

    def _builds_to_remove(self, key: str, request: Request) -> List[Build]:
        """Returns the builds to remove. rpm may have installed a version beside the earlier one."""
        if not request["present"]:
            return self._own(key)
        earlier = builds_in(request.get("earlier", ()))
        return [build for build in self._own(key) if build not in earlier and earlier and self._node.family == "rhel"]

    def _simulate(self, specs: List[str], removed: List[Build]) -> Transaction:
        node = self._node
        try:
            steps, is_blocked = self._repositories.solve(specs, removed), False
        except PackageError as error:
            try:
                steps, is_blocked = self._repositories.solve(specs, removed, ignore_pins=True), True
            except PackageError:
                raise self._explained(error, bool(specs)) from None
        moving = steps.removed + steps.replaced + steps.incoming
        held = sorted({node.key_of(build) for build in moving if node.is_pinned(build)})
        if held or is_blocked:
            how = "excluded or locked in dnf's settings" if node.family == "rhel" else "held (see `apt-mark showhold`)"
            names = ", ".join(held) or "one of " + ", ".join(sorted(set(map(node.key_of, moving))))
            raise PackageError(names + " is " + how)
        return steps

    def _explained(self, error: PackageError, installs: bool) -> PackageError:
        if "Essential packages were removed" in str(error):
            return PackageError("it would remove an essential package")
        if "protected packages" in str(error):
            return PackageError("it is protected, or a protected package needs it: " + str(error))
        return NotOfferedError(str(error)) if installs else error

    def _from_repositories(self, key: str, version: Optional[str]) -> List[str]:
        node, repositories, offers = self._node, self._repositories, self._offers[key]

        def fitting(builds: List[Build]) -> List[Build]:
            return [build for build in builds if not version or version in versions_met(node.family, [build])]

        if not fitting(offers):
            if node.family == "rhel" and fitting(node.named(key, repositories.offers([key], ignore_pins=True))):
                raise PackageError(key + " is excluded or locked in dnf's settings")
            providers = [] if offers else repositories.providers(key)
            if providers:
                raise PackageError("it is a virtual package; name " + " or ".join(providers) + " instead")
            others = ", ".join(list(dict.fromkeys(build.version for build in offers))[:_VERSIONS_SHOWN])
            wanted = key + " " + version if version and offers else key
            raise NotOfferedError("no repository offers " + wanted + (" (there is " + others + ")" if others else ""))
        if not version:
            return [repositories.spec_of_latest(offers[0], key)]
        # A version holds for each architecture that is installed.
        best = sorted(fitting(offers), key=lambda build: not node.is_native(build))
        places = set(map(node.place_of, self._own(key))) or {node.place_of(best[0])}
        by_place = {node.place_of(build): build for build in reversed(best)}
        if not places.issubset(by_place):
            raise NotOfferedError("no repository offers " + key + " " + version + " for each installed architecture")
        return [repositories.spec(by_place[place]) for place in sorted(places)]
