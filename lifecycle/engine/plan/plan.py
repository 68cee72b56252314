"""Makes a plan: scans the targets, and decides what changes, what waits and what is left out."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from lifecycle.compile.catalog import all_needs
from lifecycle.engine.drain.quarantine import Quarantine, plan_quarantine
from lifecycle.engine.locks import follow_renames
from lifecycle.engine.plan.availability import Availability, leave_out_down_nodes, too_many_left_out
from lifecycle.engine.plan.budgets import already_out, budget_obstacles
from lifecycle.engine.plan.own_node import rebooted_by
from lifecycle.engine.plan.waves import Wave, arrange, over_budget
from lifecycle.engine.scan.result import Status, TargetResult
from lifecycle.engine.scan.scan import earlier_results, leave_out_reboots, scan_stage
from lifecycle.engine.scan.selection import Selection, targets_of
from lifecycle.engine.scan.validation import known_faults, may_be_fixed_later, why_blocked
from lifecycle.engine.workspace import Workspace
from lifecycle.host.parallel import run_in_parallel
from lifecycle.sdk import answers
from lifecycle.sdk.document import Document, to_rows, validates
from lifecycle.sdk.owner import Outcome
from lifecycle.sdk.snapshot import MissingPrerequisite, Snapshot
from lifecycle.state.rows import Hold


@dataclass(frozen=True)
class Plan:
    """What an apply would do."""

    selection: Selection
    results: list[TargetResult]
    """One for each selected stage and target, whether or not it changes."""
    waves: list[Wave]
    digest: str
    """A keyed digest of the changes, and of the values that they replace."""
    availability: Availability
    too_many_left_out: str | None
    """Why it must not be applied, if too many targets are unknown or down."""
    drain_obstacles: list[str]
    """Why its drains cannot be carried out."""
    holds: list[Hold]
    quarantine: Quarantine
    """The faulty nodes to take out of service, and the fixed ones to return."""
    known_faults: dict[str, list[str]]
    """The faults that validation has already found, by node. No change is blamed for them."""
    commands: dict[tuple[str, str], Outcome] = field(default_factory=dict)
    """The commands that would be sent, by stage and target. Only `with_commands` fills it in."""

    @property
    def steps(self) -> list[TargetResult]:
        """The results that an apply will work on."""
        return [result for result in self.results if result.planned]

    @property
    def left_out(self) -> list[TargetResult]:
        """The results that differ or are unknown, are not held, and will still be so after an apply."""
        changing = {step.target for step in self.steps}
        return [
            result
            for result in self.results
            if result.spared or not (result.is_settled or result.planned)
            if result.spared or not (result.target in changing and may_be_fixed_later(result))
        ]

    @property
    def refused(self) -> list[TargetResult]:
        """The steps with a change that their owner refuses to make."""
        return [result for result in self.steps if result.snapshot.refused]

    def obstacles(self, *, skip_drain: bool = False) -> list[str]:
        """Returns why the plan cannot be applied, whatever consent is given."""
        return [
            *filter(None, [self.too_many_left_out]),
            *(f"{obstacle} (or add --skip-drain)" for obstacle in self.drain_obstacles if not skip_drain),
        ]


def make_plan(
    workspace: Workspace,
    selection: Selection,
    *,
    include_down: bool = False,
    leave_out: Collection[tuple[str, str]] = (),
    not_to_reboot: Collection[str] = (),
) -> Plan:
    """Scans the selection, and returns the plan. Changes no target.

    `leave_out` has pairs of a stage and a target that a saved plan left out, and that nobody has reviewed.
    """
    with workspace.connections.ssh.scanning():
        follow_renames(workspace)
        holds = [*workspace.options.holds, *workspace.store.holds()]
        scanned = _plan_stages(workspace, selection, set(not_to_reboot))
    results = [result for result in scanned if result.stage in selection.stages]
    for result in results:
        if result.planned and (result.stage, result.target) in leave_out:
            result.planned, result.reason = False, "it was left out when the plan was saved"
    availability = Availability.of(workspace, [result for result in results if result.planned])
    down = set() if include_down else leave_out_down_nodes(workspace, results, availability)

    steps = [result for result in results if result.planned]
    for step in steps:
        step.revert_timer = step.observation.in_service and workspace.owner(step.stage).may_lock_out(step.changes)
    quarantine = plan_quarantine(workspace, results)
    # A node that gets only part of the change would prove too little.
    poor_canaries = availability.out_of_service.union(
        quarantine.out, (result.target for result in results if result.spared)
    )
    taken = {step.target: set[str]() for step in steps}
    for step in steps:
        taken[step.target].update(step.disturbs)
    out = already_out(workspace, taken, availability) | quarantine.out.keys()
    waves = arrange(workspace, steps, availability.drainable, poor_canaries, out)
    return Plan(
        selection,
        results,
        waves,
        _digest_of(workspace, steps),
        availability,
        too_many_left_out(workspace, scanned, down) if steps else None,
        [
            *availability.obstacles(waves),
            *over_budget(workspace.site, waves),
            *budget_obstacles(workspace.site, taken, out),
        ],
        holds,
        quarantine,
        known_faults(scanned),
    )


def with_commands(workspace: Workspace, plan: Plan) -> Plan:
    """Returns the plan with the commands of those steps whose owner works by commands."""
    work: dict[str, dict[str, Document]] = {}
    for step in plan.steps:
        work.setdefault(step.stage, {})[step.target] = step.changes
    answered = {stage: workspace.owner(stage).commands(changes) for stage, changes in work.items()}
    steps = [(step.stage, step.target) for step in plan.steps if step.target in answered[step.stage]]
    return replace(plan, commands={(stage, target): answered[stage][target] for stage, target in steps})


def _digest_of(workspace: Workspace, steps: list[TargetResult]) -> str:
    return workspace.store.vault.name_of(
        [
            [
                step.stage,
                step.target,
                [[kind, key, resource.fields] for kind, key, resource in to_rows(step.changes)],
                [[difference.path, difference.observed] for difference in step.differences],
            ]
            for step in steps
        ]
    )


def _stages_to_scan(workspace: Workspace, selection: Selection) -> dict[str, Selection]:
    """Returns the selected stages and the validation that they need, so that `--stage` cannot skip a failing node."""
    stages = {}
    for stage, documents in workspace.desired.items():
        if stage in selection.stages:
            stages[stage] = selection
        elif validates(documents):
            dependants = [name for name in selection.stages if stage in all_needs(workspace.catalog, name)]
            targets = {target for name in dependants for target in targets_of(workspace, name, selection)}
            stages[stage] = Selection((stage,), frozenset(targets))
    return stages


def _plan_stages(workspace: Workspace, selection: Selection, not_to_reboot: set[str]) -> list[TargetResult]:
    """Reads all stages in parallel, decides on them in their order, and takes their snapshots in parallel."""
    chosen = _stages_to_scan(workspace, selection)
    targets = {stage: targets_of(workspace, stage, of_stage) for stage, of_stage in chosen.items()}
    read = run_in_parallel({stage: partial(_read_ahead, workspace, stage, targets) for stage in targets})
    results: list[TargetResult] = []
    for stage, of_stage in targets.items():
        results += _plan_stage(workspace, stage, of_stage, read[stage], results, not_to_reboot)
    return _with_snapshots(workspace, results)


def _read_ahead(workspace: Workspace, stage: str, targets: Mapping[str, list[str]]) -> dict[str, TargetResult]:
    """Scans a stage before the earlier ones are planned. A blank node is left out: they may show that it must wait."""
    is_first = targets.keys().isdisjoint(all_needs(workspace.catalog, stage))
    blank = () if is_first else workspace.env.not_installed(targets[stage])
    results = scan_stage(workspace, stage, [target for target in targets[stage] if target not in blank])
    return {result.target: result for result in results}


def _plan_stage(
    workspace: Workspace,
    stage: str,
    targets: list[str],
    read: Mapping[str, TargetResult],
    before: list[TargetResult],
    not_to_reboot: set[str],
) -> list[TargetResult]:
    """Plans one stage, and scans what has not been `read`.

    If the stage would reboot the machine that this runs on, that is added to `not_to_reboot`.
    """
    managed = stage not in workspace.site.observe_only
    earlier = earlier_results(workspace, stage, before)
    results: dict[str, TargetResult] = {}
    holds, reimaged = workspace.holds(), set()
    for target in (name for name in targets if not holds.on_whole(name)):
        declared = workspace.desired[stage].get(target, {})
        if kept_out := _kept_out(workspace, stage, target, earlier.get(target, ())):
            results[target] = kept_out
        elif imaging := next(
            (needed for needed in earlier.get(target, ()) if needed.planned and needed.reimages), None
        ):
            reimaged.add(target)
            reason = f"after {imaging.stage}"
            results[target] = TargetResult(stage, target, Status.WAITING, declared, reason=reason, planned=managed)

    due = [target for target in targets if target not in results]
    unread = [target for target in due if target not in read]
    for result in (*(read[target] for target in due if target in read), *scan_stage(workspace, stage, unread)):
        awaited = next((needed for needed in earlier.get(result.target, ()) if needed.planned), None)
        if result.observation.error and awaited:
            result.status, result.reason, result.planned = Status.WAITING, f"after {awaited.stage}", managed
        else:
            is_writable = result.status is Status.DIFFERS and not result.failed_validation
            result.planned = managed and is_writable and bool(result.changes)
        results[result.target] = result

    # For a target that waits for a new image, the imaging stage has already checked that it is not this machine.
    planned = [result for result in results.values() if result.planned and result.target not in reimaged]
    not_to_reboot |= rebooted_by(workspace, planned)
    for result in planned:
        if result.target in not_to_reboot:
            leave_out_reboots(result)

    return [results[target] for target in targets]


def _with_snapshots(workspace: Workspace, results: list[TargetResult]) -> list[TargetResult]:
    """Takes snapshots for the plan to show diffs, side effects and risks from. An apply takes its own."""
    work: dict[str, dict[str, Document]] = {}
    for result in results:
        if result.planned and result.status is Status.DIFFERS:
            work.setdefault(result.stage, {})[result.target] = result.changes
    taken = run_in_parallel({stage: partial(answers.snapshot, workspace.owner(stage), work[stage]) for stage in work})
    stages = {result.stage for result in results if result.planned}
    installing = {stage for stage in stages if not validates(workspace.desired[stage])}
    # Any earlier stage counts, not only a needed one: one of the site's own may add a repository.
    changed_first: set[str] = set()
    failed: dict[str, list[TargetResult]] = {}
    checked = []
    for scanned in results:
        stage, target, result = scanned.stage, scanned.target, scanned
        if target in failed:
            needed = (earlier for earlier in failed[target] if earlier.stage in all_needs(workspace.catalog, stage))
            result = _kept_out(workspace, stage, target, needed) or scanned
        if result.planned and (snapshot := taken.get(stage, {}).get(target)):
            result.snapshot = _with_refusals_deferred(snapshot) if target in changed_first else snapshot
            if snapshot.error:
                result.status, result.reason, result.planned = Status.UNKNOWN, snapshot.error, False
                failed.setdefault(target, []).append(result)
        if result.planned and stage in installing:
            changed_first.add(target)
        checked.append(result)
    return checked


def _with_refusals_deferred(snapshot: Snapshot) -> Snapshot:
    """Turns the refusals that an earlier stage may remove into notes. The run checks them again after that stage."""
    lacking = {address: why for address, why in snapshot.refused.items() if isinstance(why, MissingPrerequisite)}
    notes = {address: (f"cannot be simulated before the earlier stages: {why}",) for address, why in lacking.items()}
    refused = {address: why for address, why in snapshot.refused.items() if address not in lacking}
    return replace(snapshot, refused=refused, notes=snapshot.notes | notes, is_partial=bool(lacking))


def _kept_out(workspace: Workspace, stage: str, target: str, earlier: Iterable[TargetResult]) -> TargetResult | None:
    """Returns the target's result if one of its `earlier` ones keeps it out of the stage."""
    if not (obstacle := next((result for result in earlier if result.blocks_later_stages), None)):
        return None
    reason = f"kept out by {obstacle.stage}: {why_blocked(obstacle)}"
    return TargetResult(stage, target, Status.WAITING, workspace.desired[stage].get(target, {}), reason=reason)
