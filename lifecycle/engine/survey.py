"""Observes targets and says how each stands against its stage's source of truth."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from enum import StrEnum

from lifecycle.engine import answers
from lifecycle.engine.baseline import Baseline, load_baselines
from lifecycle.engine.catalog import all_needs
from lifecycle.engine.context import Context
from lifecycle.engine.diff import Cause, Difference, compare
from lifecycle.engine.document import Address, Document, Observation, Resource, Snapshot
from lifecycle.engine.selection import Selection, targets_of


class Status(StrEnum):
    IN_SYNC = "in_sync"
    DIFFERS = "differs"
    UNKNOWN = "unknown"
    WAITING = "waiting"


@dataclass
class Result:
    """How one target stands in one stage."""

    stage: str
    target: str
    status: Status
    wanted: Document
    """What is declared, and the earlier state of what no longer is."""
    released: frozenset[Address] = frozenset()
    differences: list[Difference] = field(default_factory=list)
    reason: str | None = None
    baseline: Baseline | None = None
    observation: Observation = field(default_factory=Observation)
    snapshot: Snapshot = field(default_factory=Snapshot)
    planned: bool = False
    """Whether an apply will work on it."""

    @property
    def changes(self) -> Document:
        if self.status is Status.WAITING:
            return self.wanted
        differing = {difference.address for difference in self.differences}
        kinds = {kind for kind, _ in differing}
        return {
            address: resource
            for address, resource in self.wanted.items()
            if address in differing or not resource.follows.isdisjoint(kinds)
        }

    @property
    def renews(self) -> bool:
        return any(resource.renews for resource in self.changes.values())

    @property
    def failed_validation(self) -> bool:
        return any(not self.wanted[difference.address].writable for difference in self.differences)

    @property
    def is_finding(self) -> bool:
        """Whether a drift scan reports it."""
        unseen = self.status in (Status.UNKNOWN, Status.WAITING)
        return unseen or any(difference.cause is Cause.DRIFT for difference in self.differences)


def scan(context: Context, selection: Selection) -> list[Result]:
    """Observe everything that can be observed. Changes nothing."""
    results: list[Result] = []
    for stage in selection.stages:
        earlier = earlier_results(context, stage, results)
        for result in assess(context, stage, targets_of(context, stage, selection)):
            never_applied = result.baseline is None and result.observation.error
            if never_applied and (
                first := next((each for each in earlier.get(result.target, ()) if each.differences), None)
            ):
                result.status, result.reason = Status.WAITING, f"waits for {first.stage} ({result.reason})"
            results.append(result)
    return results


def earlier_results(context: Context, stage: str, results: Iterable[Result]) -> dict[str, list[Result]]:
    """By target, its results in the stages that `stage` needs."""
    needs = all_needs(context.catalog, stage)
    by_target: dict[str, list[Result]] = {}
    for result in results:
        if result.stage in needs:
            by_target.setdefault(result.target, []).append(result)
    return by_target


def assess(context: Context, stage: str, targets: Collection[str], activity: str = "observe") -> list[Result]:
    if not targets:
        return []
    baselines = load_baselines(context.store, stage)
    declared = {target: context.desired[stage].get(target, {}) for target in targets}
    released = {target: _released(context, target, declared[target], baselines.get(target)) for target in targets}
    work = {target: declared[target] | released[target] if released[target] else declared[target] for target in targets}
    with context.events.activity(stage, targets, activity) as failed:
        observations = answers.observe(context.owner(stage), {target: each for target, each in work.items() if each})
        failed.update(target for target, observation in observations.items() if answers.why_unknown(observation))

    results = []
    for target, wanted in work.items():
        baseline = baselines.get(target)
        # With nothing left to manage, all that remains is to forget the baseline.
        observation = observations.get(target) or Observation(incarnation=baseline.incarnation if baseline else None)
        if baseline and not observation.error and baseline.incarnation != observation.incarnation:
            # What was applied belonged to another installation of this node.
            baseline, wanted = None, declared[target]
        differences = compare(wanted, observation, baseline, managed=stage not in context.site.observe_only)
        reason = answers.why_unknown(observation)
        status = Status.UNKNOWN if reason else Status.DIFFERS if differences else Status.IN_SYNC
        let_go = frozenset(wanted.keys() - declared[target].keys())
        results.append(Result(stage, target, status, wanted, let_go, differences, reason, baseline, observation))
    return results


def _released(context: Context, target: str, declared: Document, baseline: Baseline | None) -> Document:
    """The resources that were dropped from the source, as they were before they were managed."""
    dropped = (
        {address: entry for address, entry in baseline.entries.items() if address not in declared} if baseline else {}
    )
    if not dropped:
        return {}
    documents = (by_target.get(target, {}) for by_target in context.desired.values())
    taken_over = {claim for document in documents for resource in document.values() for claim in resource.claims}
    return {
        address: replace(Resource.from_json(context.store.vault.get(entry.original)), triggers=entry.triggers)
        for address, entry in dropped.items()
        if entry.original and taken_over.isdisjoint(entry.claims)
    }
