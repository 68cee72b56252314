"""Observes targets, and compares each with its stage's source of truth."""

import logging
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial

from lifecycle.compile.catalog import all_needs
from lifecycle.engine.locks import follow_renames
from lifecycle.engine.records.holds import Holds, describe_hold
from lifecycle.engine.scan.dropped import dropped_resources
from lifecycle.engine.scan.in_flight import InFlightWatch
from lifecycle.engine.scan.result import Status, TargetResult
from lifecycle.engine.scan.selection import Selection, targets_of
from lifecycle.engine.workspace import Workspace
from lifecycle.host.parallel import run_in_parallel
from lifecycle.names import brief
from lifecycle.sdk import answers
from lifecycle.sdk.diff import Cause, compare
from lifecycle.sdk.document import Address, Document, Work, describe
from lifecycle.sdk.observation import Observation
from lifecycle.state.rows import Hold

log = logging.getLogger(__name__)


def scan(workspace: Workspace, selection: Selection) -> list[TargetResult]:
    """Returns a result for each selected stage and target. The stages are read in parallel, and no target changes."""
    watch = InFlightWatch(workspace)
    with workspace.connections.ssh.scanning():
        follow_renames(workspace)
        by_stage = run_in_parallel(
            {
                stage: partial(scan_stage, workspace, stage, targets_of(workspace, stage, selection))
                for stage in selection.stages
            }
        )
    results: list[TargetResult] = []
    for stage in selection.stages:
        earlier = earlier_results(workspace, stage, results)
        for result in by_stage[stage]:
            awaited = next((needed for needed in earlier.get(result.target, ()) if needed.differences), None)
            if awaited and result.baseline is None and result.observation.error:
                result.status, result.reason = Status.WAITING, f"waits for {awaited.stage} ({result.reason})"
            elif result.observation.unchecked and result.status in (Status.IN_SYNC, Status.DIFFERS):
                result.status, result.reason = Status.UNKNOWN, result.observation.unchecked
            results.append(result)
    _mark_in_flight(results, watch.targets_worked_on())
    return results


def scan_stage(
    workspace: Workspace, stage: str, targets: Collection[str], activity: str = "observe"
) -> list[TargetResult]:
    """Observes the targets in one stage, and returns a result for each. `activity` names that in progress events."""
    if not targets:
        return []
    baselines, holds = workspace.env.baselines(stage, targets), workspace.holds()
    # A target that is held as a whole may be dead, so it is not contacted.
    not_held = [target for target in targets if not holds.on_whole(target)]
    family_errors = workspace.families.settle(stage, not_held, is_repair=workspace.options.is_repair)
    declared = _declared(workspace, stage, targets)
    parts = workspace.catalog[stage].code.managed_parts(workspace.site)
    dropped = {
        target: dropped_resources(workspace, stage, target, declared[target], baselines.get(target), parts)
        for target in targets
    }
    work = {target: declared[target] | dropped[target] if dropped[target] else declared[target] for target in targets}
    observations = _observe(
        workspace, stage, {target: work[target] for target in not_held if work[target]}, family_errors, activity
    )

    is_managed = stage not in workspace.site.observe_only
    results = []
    for target, wanted in work.items():
        baseline = baselines.get(target)
        if hold := holds.on_whole(target):
            results.append(TargetResult(stage, target, Status.HELD, {}, reason=describe_hold(hold), baseline=baseline))
            continue
        # A target with nothing left to manage is not read. All that remains is to forget its baseline.
        observation = observations.get(target) or Observation(incarnation=baseline.incarnation if baseline else None)
        if baseline and not observation.error and baseline.incarnation != observation.incarnation:
            # The baseline belongs to an earlier installation of this node.
            baseline, wanted = None, declared[target]
        result = TargetResult(
            stage,
            target,
            Status.IN_SYNC,
            wanted,
            released=frozenset(dropped[target].keys() & wanted.keys()),
            differences=compare(wanted, observation, baseline, managed=is_managed),
            baseline=baseline,
            observation=observation,
            managed_parts=parts,
        )
        _leave_out_held(result, _holds_on(result, holds))
        if reason := answers.why_unknown(result.observation):
            result.status, result.reason = Status.UNKNOWN, reason
        elif result.differences:
            result.status, result.reason = Status.DIFFERS, None
            if is_managed and target in workspace.options.not_to_reboot:
                leave_out_reboots(result)
        results.append(result)
    counts = Counter(result.status for result in results)
    log.info("%s: %s: %s", stage, activity, ", ".join(f"{count} {status}" for status, count in counts.items()))
    return results


def earlier_results(workspace: Workspace, stage: str, results: Iterable[TargetResult]) -> dict[str, list[TargetResult]]:
    """Returns each target's results in the stages that `stage` needs."""
    needs = all_needs(workspace.catalog, stage)
    by_target: dict[str, list[TargetResult]] = {}
    for result in results:
        if result.stage in needs:
            by_target.setdefault(result.target, []).append(result)
    return by_target


def leave_out_reboots(result: TargetResult) -> None:
    """Takes the changes that would reboot the target out of the result's work. The target still differs in them."""
    if not (rebooting := result.reboots):
        return
    left_out = {*rebooting, *(result.wanted[address].tested_on_reboot for address in rebooting)}
    result.held = result.held | {
        address: resource for address, resource in result.wanted.items() if address in left_out
    }
    result.wanted = {address: resource for address, resource in result.wanted.items() if address not in left_out}
    result.held_differences += [difference for difference in result.differences if difference.address in left_out]
    result.differences = [difference for difference in result.differences if difference.address not in left_out]
    result.spared, result.planned = True, result.planned and bool(result.changes)
    result.reason = (
        f"left out: {brief(list(map(describe, rebooting)))} would reboot the machine that this plan is made on; "
        "run `lifecycle apply` from another machine for that"
    )


def _declared(workspace: Workspace, stage: str, targets: Collection[str]) -> dict[str, Document]:
    """Returns each target's document. One that is not installed yet is not asked for what needs a running OS."""
    declared = {target: workspace.desired[stage].get(target, {}) for target in targets}
    distinct = {id(document): document for document in declared.values()}.values()
    if any(resource.needs_running_os for document in distinct for resource in document.values()):
        for target in workspace.env.not_installed(targets):
            declared[target] = {
                address: resource for address, resource in declared[target].items() if not resource.needs_running_os
            }
    return declared


def _observe(
    workspace: Workspace, stage: str, work: Work, errors: Mapping[str, str], activity: str
) -> dict[str, Observation]:
    """Asks the stage's owner, except for the targets that already have an error."""
    with workspace.events.activity(stage, work, activity) as failed:
        asked = {target: document for target, document in work.items() if target not in errors}
        observations = answers.observe(workspace.owner(stage), asked)
        observations |= {target: Observation(error=error) for target, error in errors.items()}
        failed.update(target for target, observation in observations.items() if answers.why_unknown(observation))
    return observations


def _holds_on(result: TargetResult, holds: Holds) -> dict[Address, Hold]:
    """Returns the hold that keeps each of the result's resources from changing."""
    held = holds.on(result.target, result.wanted)
    on_image = next((hold for address, hold in held.items() if result.wanted[address].reimages), None)
    if on_image and result.baseline is None:
        # Nothing of the stage can be applied before its first image, and a baseline would say that it was.
        return dict.fromkeys(result.wanted, on_image) | held
    return held


def _leave_out_held(result: TargetResult, holds: Mapping[Address, Hold]) -> None:
    """Takes the held resources out of the result's work."""
    if not holds:
        return
    result.held = {address: result.wanted[address] for address in holds}
    result.wanted = {address: resource for address, resource in result.wanted.items() if address not in holds}
    result.held_differences = [
        replace(difference, cause=Cause.HELD) for difference in result.differences if difference.address in holds
    ]
    result.differences = [difference for difference in result.differences if difference.address not in holds]
    unreadable = result.observation.unreadable
    result.observation = replace(
        result.observation, unreadable={address: why for address, why in unreadable.items() if address not in holds}
    )
    differing = [difference.address for difference in result.held_differences]
    if affected := [*differing, *(unreadable.keys() & holds.keys())]:
        result.status = Status.HELD
        result.reason = "; ".join(dict.fromkeys(describe_hold(holds[address]) for address in affected))


def _mark_in_flight(results: Iterable[TargetResult], runs: Mapping[str, int]) -> None:
    """Marks the targets that these runs were changing during the scan, so that a half-made change is no drift."""
    for result in results:
        if result.target not in runs or result.is_settled:
            continue
        if any(resource.writable for resource in result.wanted.values()):
            result.status, result.differences, result.in_flight = Status.WAITING, [], True
            result.reason = f"run {runs[result.target]} is working on it"
