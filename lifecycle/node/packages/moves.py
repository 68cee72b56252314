"""Turns requests into a move: a transaction, and all that goes with it. It only reads.

A move has the builds `incoming`, `removed` and `replaced`; those of them that are `automatic`, are `returning`, or are
`lost` for good when they leave; the keys that it is `for`; the `effects` on each package; the dependencies that are
`staying`; and the packages whose installation it `undoes`.
"""

import contextlib
from typing import Any, Dict, List, Set, Tuple

from lifecycle.node.packages.builds import (
    Build,
    NotOfferedError,
    PackageError,
    Transaction,
    builds_in,
    version_text,
)
from lifecycle.node.packages.managers import (
    Installed,
    Repositories,
    effects_of,
    require_finished,
    require_space,
    running_services,
)
from lifecycle.node.packages.saving import PackageStore
from lifecycle.node.packages.solving import Requests, Solver, is_met
from lifecycle.node.reading import Readings

Move = Dict[str, Any]
_MAX_SIMULATED_ALONE = 12


class MovePlanner:
    def __init__(self, node: Installed, repositories: Repositories, store: PackageStore, declared: Requests) -> None:
        self._node, self._repositories, self._store = node, repositories, store
        self._solver = Solver(node, repositories, store, declared)

    def plan(self, requests: Requests, is_dropping: bool = False) -> Move:
        """Returns the move for requests that are not met.

        With `is_dropping`, it adds the dependencies that changed with each package. A rollback lists those itself.
        """
        steps, all_requests = self._solve(requests, is_dropping)
        node, leaving = self._node, steps.removed + steps.replaced
        effects = effects_of(node, steps.incoming, leaving)
        automatic = [build for build in leaving if build in self._solver.automatic()]
        chosen = {node.place_of(build) for build in leaving if build not in automatic}
        for key, request in all_requests.items():
            if not request.get("automatic") and not node.named(key, node.installed):
                chosen.update(map(node.place_of, node.named(key, steps.incoming)))
        chosen.update(node.place_of(build) for build in steps.incoming if self._is_beside_a_chosen_one(build, leaving))
        earlier = {build for request in all_requests.values() for build in builds_in(request.get("earlier", ()))}
        return dict(
            steps._asdict(),
            automatic=automatic + [build for build in steps.incoming if node.place_of(build) not in chosen],
            returning=[build for build in steps.incoming if build in earlier],
            effects=effects,
            staying=dict(self._solver.staying),
            undoes=sorted(key for key, request in all_requests.items() if request.get("purge")),
            **{"for": sorted(requests)},
        )

    def foresee(self, requests: Requests) -> Readings:
        """Returns, for each request, its refusal or the move that it is part of."""
        try:
            require_finished(self._node)
        except PackageError as error:
            return {key: _package_refusal(error) for key in requests}
        answers: Readings = {}
        self._solver.look_up(requests)
        for key, request in requests.items():
            try:
                self._solver.specs(key, request)
            except PackageError as error:
                answers[key] = _package_refusal(error)
        while len(answers) < len(requests):
            rest = {key: request for key, request in requests.items() if key not in answers}
            try:
                answers.update(self._describe(rest))
            except PackageError as error:
                answers.update(self._refusals_alone(rest) or {key: _package_refusal(error) for key in rest})
        return answers

    def _describe(self, requests: Requests) -> Readings:
        node, move = self._node, self.plan(requests, is_dropping=True)
        leaving = move["removed"] + move["replaced"]
        move["lost"] = self._store.unobtainable(leaving, self._repositories)
        to_fetch = [build for build in move["incoming"] + leaving if not self._store.find(build)]
        steps = Transaction(move["incoming"], move["removed"], move["replaced"])
        require_space(self._repositories, steps, to_fetch, self._store.folder)
        services = {build: running_services(node, build) for build in leaving}
        others = set(move["effects"]).difference(requests)
        caused = self._caused_by_each(requests, others)
        answers = {}
        for key in requests:
            own = node.named(key, leaving) + [build for build in leaving if node.key_of(build) in caused[key]]
            answers[key] = {
                "move": move,
                "causes": sorted(caused[key]),
                "key": next(map(node.key_of, node.named(key, move["incoming"] + leaving)), key),
                "lost": [build for build in own if build in move["lost"]],
                "restarts": sorted({unit for build in own if build in move["replaced"] for unit in services[build]}),
                "stops": sorted({unit for build in own if build in move["removed"] for unit in services[build]}),
            }
        return answers

    def _caused_by_each(self, requests: Requests, others: Set[str]) -> Dict[str, Set[str]]:
        """Returns the other packages that each request changes. Those that none causes alone count for all."""
        caused: Dict[str, Set[str]] = {key: set() for key in requests}
        for key in requests if others and 1 < len(requests) <= _MAX_SIMULATED_ALONE else ():
            with contextlib.suppress(PackageError):
                steps, _ = self._solve({key: requests[key]}, is_dropping=True)
                caused[key] = others.intersection(map(self._node.key_of, steps.incoming + steps.removed))
        unexplained = others.difference(*caused.values())
        return {key: keys | unexplained for key, keys in caused.items()}

    def _refusals_alone(self, requests: Requests) -> Readings:
        """Returns the refusals of the requests that fail alone, unless another request in the set fixes that."""
        removals = {key: request for key, request in requests.items() if not request["present"]}
        refusals = {}
        for key in requests if len(requests) > 1 else ():
            try:
                self._solve({key: requests[key]}, is_dropping=True)
            except PackageError as error:
                refusals[key] = error
        for key, refusal in list(refusals.items()):
            for other in (name for name in removals if name != key and " " + name + " " in str(refusal)):
                try:
                    self._solve({key: requests[key], other: removals[other]}, is_dropping=True)
                except PackageError:
                    continue
                refusals.pop(key, None)
        return {key: _package_refusal(error) for key, error in refusals.items()}

    def _solve(self, requests: Requests, is_dropping: bool) -> Tuple[Transaction, Requests]:
        first, second = (self._with_dependencies(requests, is_dropping, last_written) for last_written in (True, False))
        try:
            return self._solver.solve(first), first
        except PackageError:
            if first == second:
                raise
        # The earlier version may need its dependencies back although they have moved on.
        return self._solver.solve(second), second

    def _with_dependencies(self, requests: Requests, is_dropping: bool, only_as_left: bool) -> Requests:
        """Adds the packages that moved when the requests' own did."""
        node, more = self._node, {}
        for request in requests.values():
            for key, effect in request.get("along", {}).items() if is_dropping else ():
                now = version_text(node.named(key, node.installed))
                since = version_text(effect["after"]) if only_as_left and effect["earlier"] else now
                more[key] = dict(effect, present=bool(effect["earlier"]), dependency=True, only_from=since)
        # Older snapshots, and those of a site's own stages, do not say what an installation brought.
        unlisted = [
            key
            for key, request in requests.items()
            if request.get("purge") and not {"along", "dependency"} & {*request}
        ]
        if unlisted and only_as_left:
            removed = [build for key in unlisted for build in node.named(key, node.installed)]
            for build in self._repositories.orphaned_by(removed) if removed else ():
                more[node.key_of(build)] = {"present": False, "purge": True, "dependency": True}
        return {**{key: request for key, request in more.items() if not is_met(node, key, request)}, **requests}

    def _is_beside_a_chosen_one(self, build: Build, leaving: List[Build]) -> bool:
        place = self._node.place_of(build)
        beside = [
            build for build in self._node.installed if self._node.place_of(build) == place and build not in leaving
        ]
        return any(build not in self._solver.automatic() for build in beside)


def _package_refusal(error: PackageError) -> Dict[str, Any]:
    return {"refused": str(error), "needs_repository": isinstance(error, NotOfferedError)}
