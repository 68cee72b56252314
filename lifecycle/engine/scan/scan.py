"""Observes targets and says how each stands against its stage's source of truth."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import partial

from lifecycle.compile.catalog import all_needs
from lifecycle.engine.locks import follow_renames
from lifecycle.engine.records.baselines import load_baselines
from lifecycle.engine.records.holds import describe_hold
from lifecycle.engine.scan.dropped import dropped_resources
from lifecycle.engine.scan.in_flight import Watch
from lifecycle.engine.scan.selection import Selection, targets_of
from lifecycle.engine.workspace import Workspace
from lifecycle.host.parallel import run_in_parallel
from lifecycle.names import brief
from lifecycle.sdk import answers
from lifecycle.sdk.baseline import Baseline
from lifecycle.sdk.diff import Cause, Difference, compare
from lifecycle.sdk.document import Address, Disruption, Document, Fault, Observation, Snapshot, describe
from lifecycle.state.rows import Hold


class Status(StrEnum):
    IN_SYNC = "in_sync"
    DIFFERS = "differs"
    UNKNOWN = "unknown"
    WAITING = "waiting"
    HELD = "held"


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
    held: Document = field(default_factory=dict)
    """Resources that are kept out of `wanted`, by a hold or because it is `spared`."""
    held_differences: list[Difference] = field(default_factory=list)
    spared: bool = False
    """Whether changes are left out because they would reboot the machine that makes them."""
    in_flight: bool = False
    """Whether a run was working on it during the scan."""
    revert_timer: bool = False
    ignored: list[tuple[Difference, str]] = field(default_factory=list)
    """Drift that a rule keeps out of the report, with the rule's reason."""
    handed_over: tuple[str, ...] = ()

    @property
    def changes(self) -> Document:
        if self.status is Status.WAITING:
            return self.wanted
        differing = {difference.address for difference in self.differences}
        kinds = {kind for kind, _ in differing}
        return {
            address: resource
            for address, resource in self.wanted.items()
            if resource.writable and (address in differing or not resource.follows.isdisjoint(kinds))
        }

    @property
    def disruptions(self) -> dict[Address, Disruption]:
        """Of each change."""
        changing: dict[Address, list[str | None]] = {}
        for difference in self.differences:
            changing.setdefault(difference.address, []).append(difference.field)
        whole: list[str | None] = [None] if self.status is Status.WAITING else []
        found = {address: each.disruption_of(changing.get(address, whole)) for address, each in self.changes.items()}
        found |= {at: max(each, found[at]) for at, each in self.snapshot.disruptions.items() if at in found}
        if self.observation.in_service:
            return found
        return {address: each if each is Disruption.REBOOT else Disruption.HARMLESS for address, each in found.items()}

    @property
    def disruption(self) -> Disruption:
        return max((*self.disruptions.values(), Disruption.DRAIN if self.dismisses else Disruption.HARMLESS))

    @property
    def dismisses(self) -> set[str]:
        return {
            node for address, nodes in self.observation.dismisses.items() if address in self.changes for node in nodes
        }

    @property
    def reboots(self) -> list[Address]:
        """The changes that take the target down."""
        return [at for at, each in self.disruptions.items() if each is Disruption.REBOOT or self.wanted[at].reimages]

    @property
    def disturbs(self) -> list[str]:
        """The nodes that must be idle while it changes."""
        drastic = (self.wanted[address] for address, each in self.disruptions.items() if each >= Disruption.DRAIN)
        nodes = {
            node for each in drastic for node in ((self.target,) if each.drains_nodes is None else each.drains_nodes)
        }
        return sorted(nodes | self.dismisses) if self.observation.in_service else []

    @property
    def is_settled(self) -> bool:
        """Whether nothing is left to do, or nothing may be done."""
        return self.status in (Status.IN_SYNC, Status.HELD)

    @property
    def reimages(self) -> bool:
        return any(resource.reimages for resource in self.changes.values())

    @property
    def blockers(self) -> list[Difference]:
        """What keeps the target out of this stage's changes, and out of later stages."""
        validated = (each for each in self.differences if not self.wanted[each.address].writable)
        return [each for each in validated if not each.fault or each.fault.blocks]

    @property
    def failed_validation(self) -> bool:
        return bool(self.blockers)

    @property
    def is_obstacle(self) -> bool:
        """For later stages. What cannot be read from inside is none: one of them may install the tool."""
        seen = self.observation
        lacks_a_tool = (
            not seen.error and seen.unreadable and all(self.wanted[at].needs_system for at in seen.unreadable)
        )
        return self.failed_validation or (self.status is Status.UNKNOWN and not lacks_a_tool)

    @property
    def faults(self) -> list[tuple[Address, Fault]]:
        """Without those that are held or ignored."""
        seen = self.observation
        unread = (address for address in seen.faults if address in self.wanted and address not in seen.state)
        return [
            *((address, fault) for address in unread for fault in seen.faults[address]),
            *((each.address, each.fault) for each in self.differences if each.fault),
        ]

    @property
    def why_unfit(self) -> str:
        """Empty if nothing says that it should take no work."""
        return "; ".join(fault.told(address) for address, fault in self.faults if fault.unfit)

    @property
    def is_unread(self) -> bool:
        return self.status in (Status.UNKNOWN, Status.WAITING) and not self.in_flight

    @property
    def is_finding(self) -> bool:
        """Whether a drift scan reports it."""
        return self.is_unread or any(difference.cause is Cause.DRIFT for difference in self.differences)


def scan(workspace: Workspace, selection: Selection) -> list[Result]:
    """Observe everything that can be observed. Changes no target."""
    results: list[Result] = []
    watch = Watch(workspace)
    with workspace.connections.ssh.scanning():
        follow_renames(workspace)
        looks = {
            stage: partial(assess, workspace, stage, targets_of(workspace, stage, selection))
            for stage in selection.stages
        }
        assessed = run_in_parallel(looks)
    for stage in selection.stages:
        earlier = earlier_results(workspace, stage, results)
        for result in assessed[stage]:
            never_applied = result.baseline is None and result.observation.error
            if never_applied and (
                first := next((each for each in earlier.get(result.target, ()) if each.differences), None)
            ):
                result.status, result.reason = Status.WAITING, f"waits for {first.stage} ({result.reason})"
            elif result.observation.unchecked and result.status in (Status.IN_SYNC, Status.DIFFERS):
                result.status, result.reason = Status.UNKNOWN, result.observation.unchecked
            results.append(result)
    busy = watch.targets_worked_on()
    for result in results:
        if result.target in busy and not result.is_settled and any(each.writable for each in result.wanted.values()):
            result.status, result.differences, result.in_flight = Status.WAITING, [], True
            result.reason = f"run {busy[result.target]} is working on it"
    return results


def earlier_results(workspace: Workspace, stage: str, results: Iterable[Result]) -> dict[str, list[Result]]:
    """By target, its results in the stages that `stage` needs."""
    needs = all_needs(workspace.catalog, stage)
    by_target: dict[str, list[Result]] = {}
    for result in results:
        if result.stage in needs:
            by_target.setdefault(result.target, []).append(result)
    return by_target


def assess(workspace: Workspace, stage: str, targets: Collection[str], activity: str = "observe") -> list[Result]:
    if not targets:
        return []
    baselines, holds = load_baselines(workspace.store, stage, targets), workspace.holds()
    # A target that is held as a whole may be dead, and is not waited for.
    unsure = workspace.families.settle(
        stage, [target for target in targets if not holds.on_whole(target)], is_repair=workspace.options.is_repair
    )
    declared = _due(workspace, stage, targets)
    parts = workspace.catalog[stage].behaviour.handed_over(workspace.site)
    released = {
        name: dropped_resources(workspace, stage, name, declared[name], baselines.get(name), parts) for name in targets
    }
    work = {target: declared[target] | released[target] if released[target] else declared[target] for target in targets}
    asked = {target: each for target, each in work.items() if each and not holds.on_whole(target)}
    with workspace.events.activity(stage, asked, activity) as failed:
        observations = answers.observe(
            workspace.owner(stage), {t: each for t, each in asked.items() if t not in unsure}
        )
        observations |= {target: Observation(error=why) for target, why in unsure.items()}
        failed.update(target for target, observation in observations.items() if answers.why_unknown(observation))

    results = []
    for target, wanted in work.items():
        baseline = baselines.get(target)
        if hold := holds.on_whole(target):
            results.append(Result(stage, target, Status.HELD, {}, reason=describe_hold(hold), baseline=baseline))
            continue
        # With nothing left to manage, all that remains is to forget the baseline.
        observation = observations.get(target) or Observation(incarnation=baseline.incarnation if baseline else None)
        if baseline and not observation.error and baseline.incarnation != observation.incarnation:
            # What was applied belonged to another installation of this node.
            baseline, wanted = None, declared[target]
        result = Result(
            stage, target, Status.IN_SYNC, wanted, baseline=baseline, observation=observation, handed_over=parts
        )
        result.differences = compare(wanted, observation, baseline, managed=stage not in workspace.site.observe_only)
        result.released = frozenset(released[target].keys() & wanted.keys())
        held = holds.on(target, wanted)
        if baseline is None and (image := next((held[at] for at in held if wanted[at].reimages), None)):
            # Nothing of the stage can be applied before its first image, and a baseline would say that it was.
            held = dict.fromkeys(wanted, image) | held
        _set_aside(result, held)
        if reason := answers.why_unknown(result.observation):
            result.status, result.reason = Status.UNKNOWN, reason
        elif result.differences:
            result.status, result.reason = Status.DIFFERS, None
            if target in workspace.options.not_to_reboot and stage not in workspace.site.observe_only:
                spare(result)
        results.append(result)
    return results


def _due(workspace: Workspace, stage: str, targets: Collection[str]) -> dict[str, Document]:
    """What is declared, without what cannot be asked of a target before it is installed."""
    declared = {target: workspace.desired[stage].get(target, {}) for target in targets}
    distinct = {id(document): document for document in declared.values()}.values()
    if any(resource.needs_system for document in distinct for resource in document.values()):
        for target in workspace.env.not_installed(targets):
            declared[target] = {address: each for address, each in declared[target].items() if not each.needs_system}
    return declared


def _set_aside(result: Result, holds: Mapping[Address, Hold]) -> None:
    """Takes what is held out of the result's work."""
    if not holds:
        return
    result.held = {address: result.wanted[address] for address in holds}
    result.wanted = {address: each for address, each in result.wanted.items() if address not in holds}
    result.held_differences = [replace(each, cause=Cause.HELD) for each in result.differences if each.address in holds]
    result.differences = [each for each in result.differences if each.address not in holds]
    unreadable = result.observation.unreadable
    result.observation = replace(
        result.observation, unreadable={address: why for address, why in unreadable.items() if address not in holds}
    )
    if touched := [*(each.address for each in result.held_differences), *(unreadable.keys() & holds.keys())]:
        result.status = Status.HELD
        result.reason = "; ".join(dict.fromkeys(describe_hold(holds[address]) for address in touched))


def spare(result: Result) -> None:
    """Takes what would reboot the target out of the result's work. The target still differs in that."""
    if not (rebooting := result.reboots):
        return
    left_out = {*rebooting, *(result.wanted[address].tries_out for address in rebooting)}
    result.held = result.held | {address: each for address, each in result.wanted.items() if address in left_out}
    result.wanted = {address: each for address, each in result.wanted.items() if address not in left_out}
    result.held_differences += [each for each in result.differences if each.address in left_out]
    result.differences = [each for each in result.differences if each.address not in left_out]
    result.spared, result.planned = True, result.planned and bool(result.changes)
    result.reason = (
        f"left out: {brief(list(map(describe, rebooting)))} would reboot the machine that this plan is made on; "
        "run `lifecycle apply` from another machine for that"
    )
