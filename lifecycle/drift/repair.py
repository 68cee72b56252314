"""Returns drifted resources to what was last applied, as a run like any other. Each episode gets one try."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from lifecycle.drift.history import flapping_in
from lifecycle.drift.ignoring import IgnoreRules
from lifecycle.drift.notifications import Change, queue_notification
from lifecycle.engine.options import RunOptions
from lifecycle.engine.plan.consent import objections
from lifecycle.engine.plan.plan import Plan, make_plan
from lifecycle.engine.run.apply import Applied, apply_plan
from lifecycle.engine.scan.result import Status, TargetResult
from lifecycle.engine.scan.scan import scan
from lifecycle.engine.scan.selection import Selection
from lifecycle.engine.workspace import Workspace
from lifecycle.errors import LifecycleError
from lifecycle.names import count_of
from lifecycle.sdk.consent import Consent
from lifecycle.sdk.diff import Cause
from lifecycle.site.rollout import Amount
from lifecycle.site.windows import next_opening
from lifecycle.state.drift_log import Episode, EpisodeOutcome, RepairState, Subject
from lifecycle.state.lock import actor
from lifecycle.state.rows import Hold, RunStatus

_CONSENT = Consent(overwrite_drift=True)
# Unless drift.yaml sets `max_targets`, a repair may change 10% of the targets, and always two.
_DEFAULT_SHARE, _ALWAYS_ALLOWED = Amount(10, is_share=True), 2
_COUNTED_FOR = timedelta(hours=1)
"""How long a repaired target still counts towards that limit."""


@dataclass
class Repair:
    """A planned repair."""

    plan: Plan | None = None
    workspace: Workspace | None = None
    """The workspace that the plan was made in. It aims at what was last applied."""
    chosen: list[Episode] = field(default_factory=list)
    """The episodes to repair."""
    refused: dict[Episode, str] = field(default_factory=dict)
    """The episodes that are left to a person, and why."""
    too_much: frozenset[Episode] = frozenset()
    """Those that are refused because too many targets have drifted at once."""


def awaiting_repair(workspace: Workspace, episodes: Iterable[Episode], *, retry: bool = False) -> list[Episode]:
    """Returns the open episodes that drift.yaml allows to be repaired. With `retry`, also those tried before."""
    site, policy = workspace.site, workspace.site.drift.repair
    stages = {stage for stage in policy.stages or workspace.desired if stage in workspace.desired} - site.observe_only
    still_open = [episode for episode in episodes if not episode.ended]
    unread = {(episode.stage, episode.target) for episode in still_open if not episode.kind}
    return [
        episode
        for episode in still_open
        if (retry or not episode.repair) and episode.stage in stages and episode.target in site.devices
        if episode.kind in policy.kinds and episode.kind in workspace.catalog[episode.stage].code.repairable
        if (episode.stage, episode.target) not in unread
    ]


def plan_repair(workspace: Workspace, *, retry: bool = False) -> Repair:
    """Plans the repair of the drift that scans have recorded. The caller holds the writer's lock."""
    site, now = workspace.site, datetime.now(UTC)
    if not site.drift.repair.kinds:
        raise LifecycleError("no kind may be repaired; list the kinds under `repair` in inventory/drift.yaml")
    with workspace.store.drift_log() as log:
        lately, flapping = log.episodes(ended_after=now - _COUNTED_FOR), set() if retry else flapping_in(log, site)
    repair = Repair()
    due = _still_drifting(workspace, awaiting_repair(workspace, lately, retry=retry), repair)
    if due and (excess := _why_too_much(workspace, due, () if retry else lately)):
        return Repair(refused=repair.refused | dict.fromkeys(due, excess), too_much=frozenset(due))
    repair.refused |= {episode: "it is flapping" for episode in due if episode.subject in flapping}
    repair.chosen = [episode for episode in due if episode not in repair.refused]
    if repair.chosen:
        if opening := next_opening(site.rollout.windows, now):
            raise LifecycleError(f"no maintenance window is open before {opening:%Y-%m-%d %H:%M} {opening.tzinfo}")
        _plan(workspace.with_options(RunOptions(is_repair=True)), repair)
    return repair


def carry_out(workspace: Workspace, repair: Repair) -> Applied | None:
    """Applies the repair, and records each episode's outcome. Returns None if there was nothing to apply."""
    _record_outcome(
        workspace,
        RepairState.TOO_MUCH,
        {episode: repair.refused[episode] for episode in repair.refused if episode in repair.too_much},
    )
    _record_outcome(
        workspace,
        RepairState.REFUSED,
        {episode: why for episode, why in repair.refused.items() if episode not in repair.too_much},
    )
    if not (repair.plan and repair.workspace and repair.chosen):
        return None
    with workspace.store.drift_log(writing=True) as log:
        log.update(repair.chosen, repair=RepairState.STARTED)
    try:
        applied = apply_plan(repair.workspace, repair.plan, _CONSENT)
    except (LifecycleError, KeyboardInterrupt):
        why = "its run did not end; see `lifecycle runs`"
        _record_outcome(workspace, RepairState.REFUSED, dict.fromkeys(repair.chosen, why))
        raise
    run, is_applied = f"run {applied.run}", applied.status is RunStatus.APPLIED
    done = {
        episode: run for episode in repair.chosen if is_applied and (episode.stage, episode.target) in applied.settled
    }
    why = f"{run} left it out" if is_applied else f"{run} is {applied.status.replace('_', ' ')}"
    _record_outcome(workspace, RepairState.REPAIRED, done)
    _record_outcome(workspace, RepairState.REFUSED, {episode: why for episode in repair.chosen if episode not in done})
    return applied


def _still_drifting(workspace: Workspace, episodes: Sequence[Episode], repair: Repair) -> list[Episode]:
    """Returns the episodes that a new scan confirms. The site's files may have adopted the edit since."""
    results, due = _scan(workspace, episodes), []
    IgnoreRules(workspace.site).move_ignored(results.values())
    for episode in episodes:
        result, address = results.get((episode.stage, episode.target)), (episode.kind, episode.key)
        if not result or result.status is not Status.DIFFERS:
            continue
        if not any(
            difference.address == address and difference.cause is Cause.DRIFT for difference in result.differences
        ):
            continue
        if not result.baseline or address not in result.baseline.entries:
            repair.refused[episode] = "it was never applied, so there is no state to return it to"
        elif any(difference.address == address for difference, _ in result.ignored):
            repair.refused[episode] = "that would overwrite a difference that is ignored"
        else:
            due.append(episode)
    return due


def _why_too_much(workspace: Workspace, due: Sequence[Episode], lately: Iterable[Episode]) -> str | None:
    """Returns why too much has drifted for an automatic repair, if so.

    Recently repaired and refused targets count too. Otherwise a mass change would be undone bit by bit.
    """
    earlier = (
        episode
        for episode in lately
        if episode.repair == (RepairState.REPAIRED if episode.ended else RepairState.TOO_MUCH)
    )
    drifted = len({episode.target for episode in (*due, *earlier)})
    whole, stated = len(workspace.site.devices), workspace.site.drift.repair.max_targets
    limit = max(1, stated.at_most(whole)) if stated else max(_ALWAYS_ALLOWED, _DEFAULT_SHARE.at_most(whole))
    if drifted <= limit:
        return None
    return f"too much has drifted at once: {count_of(drifted, 'target')}, and the limit is {limit}"


def _selection(workspace: Workspace, episodes: Sequence[Episode]) -> Selection:
    stages = {episode.stage for episode in episodes}
    targets = frozenset(episode.target for episode in episodes)
    return Selection(tuple(stage for stage in workspace.desired if stage in stages), targets)


def _scan(workspace: Workspace, episodes: Sequence[Episode]) -> dict[tuple[str, str], TargetResult]:
    return {(result.stage, result.target): result for result in scan(workspace, _selection(workspace, episodes))}


def _plan(workspace: Workspace, repair: Repair) -> None:
    """Adds the plan to `repair`. All else that differs on the same targets is held for the length of the run."""
    chosen, now = {episode.subject for episode in repair.chosen}, datetime.now(UTC)
    results = _scan(workspace, repair.chosen).values()
    holds = [
        Hold(target, kind, key, "not part of the repair", actor(), now, None)
        for _, target, kind, key in sorted({subject for result in results for subject in _subjects(result)} - chosen)
    ]
    repair.workspace = workspace = workspace.with_options(RunOptions(tuple(holds), is_repair=True))
    selection = _selection(workspace, repair.chosen)
    plan = make_plan(workspace, selection)
    if barred := {(step.stage, step.target) for step in plan.steps if objections([step], _CONSENT)}:
        plan = make_plan(workspace, selection, leave_out=barred)
    planned = {subject for step in plan.steps for subject in _subjects(step)}
    if not planned <= chosen:
        raise LifecycleError("more has drifted while the repair was planned, so nothing was changed; scan again")
    repair.plan, blocked = plan, plan.obstacles()
    spared = {
        (result.stage, result.target, *address) for result in plan.results if result.spared for address in result.held
    }
    for episode in repair.chosen:
        if episode.subject in spared:
            repair.refused[episode] = "that would reboot the machine that repairs; apply from another machine"
        elif (episode.stage, episode.target) in barred:
            repair.refused[episode] = "that needs more consent; see `lifecycle plan`"
        elif blocked:
            repair.refused[episode] = "too many targets are down, or it cannot be drained; see `lifecycle plan`"
        elif episode.subject not in planned:
            repair.refused[episode] = "its target is left out, or the repair would disturb a resource that is on hold"
    repair.chosen = [episode for episode in repair.chosen if episode not in repair.refused]


def _subjects(step: TargetResult) -> set[Subject]:
    addresses = (
        step.wanted if step.status is Status.WAITING else (difference.address for difference in step.differences)
    )
    return {(step.stage, step.target, *address) for address in addresses}


def _record_outcome(workspace: Workspace, state: RepairState, notes: dict[Episode, str]) -> None:
    if not notes:
        return
    is_repaired = state is RepairState.REPAIRED
    ending = {"ended": datetime.now(UTC), "outcome": EpisodeOutcome.RESOLVED, "announced": False} if is_repaired else {}
    with workspace.store.drift_log(writing=True) as log:
        for note in set(notes.values()):
            log.update(
                (episode for episode in notes if notes[episode] == note), repair=state, repair_note=note, **ending
            )
        event = "repaired" if is_repaired else "not_repaired"
        queue_notification(log, workspace.site, (Change(event, episode, note) for episode, note in notes.items()))
