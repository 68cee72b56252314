"""Returns drifted resources to what was last applied, as a run like any other. Each episode gets one try."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

from lifecycle.engine.apply import Applied, apply_plan
from lifecycle.engine.consent import Consent, objections
from lifecycle.engine.context import Context
from lifecycle.engine.drift.history import flapping_among, recent_episodes
from lifecycle.engine.drift.ignoring import IgnoreRules
from lifecycle.engine.drift.news import Change, announce
from lifecycle.engine.last_applied import aim_at_last_applied
from lifecycle.engine.plan import Plan, make_plan
from lifecycle.engine.selection import Selection
from lifecycle.engine.survey import Result, Status, scan
from lifecycle.errors import LifecycleError
from lifecycle.names import count_of
from lifecycle.site.rollout import Amount
from lifecycle.site.windows import next_opening
from lifecycle.state.drift_log import Ending, Episode
from lifecycle.state.lock import actor
from lifecycle.state.rows import Hold, RunStatus

_CONSENT = Consent(overwrite_drift=True)
_SHARE, _ALWAYS = Amount(10, is_share=True), 2
_TOO_MUCH = "too much has drifted at once"


@dataclass
class Repair:
    plan: Plan | None = None
    chosen: list[Episode] = field(default_factory=list)
    refused: dict[Episode, str] = field(default_factory=dict)
    """What is left to a person, and why."""


def awaiting_repair(context: Context, episodes: Iterable[Episode]) -> list[Episode]:
    site, policy = context.site, context.site.drift.repair
    stages = {stage for stage in policy.stages or context.desired if stage in context.desired} - site.observe_only
    return [
        each
        for each in episodes
        if not each.ended and not each.repair and each.stage in stages and each.target in site.devices
        if each.kind in policy.kinds and each.kind in context.catalog[each.stage].behaviour.repairable
    ]


def plan_repair(context: Context) -> Repair:
    """From the drift that scans have recorded. The caller holds the writer's lock."""
    site = context.site
    if not site.drift.repair.kinds:
        raise LifecycleError("no kind may be repaired; name those that may under `repair` in inventory/drift.yaml")
    with context.store.drift_log() as log:
        recent = recent_episodes(log, site)
    due, flapping = awaiting_repair(context, recent), flapping_among(recent, site)
    if excess := _too_much(context, due, recent):
        return Repair(refused=dict.fromkeys(due, excess))
    repair = Repair(refused={each: "it is flapping" for each in due if each.subject in flapping})
    if due := [each for each in due if each not in repair.refused]:
        if opening := next_opening(site.rollout.windows, datetime.now(UTC)):
            raise LifecycleError(f"no maintenance window is open before {opening:%Y-%m-%d %H:%M} {opening.tzinfo}")
        aim_at_last_applied(context)
        _choose(context, due, repair)
    if repair.chosen:
        _plan(context, repair)
    return repair


def carry_out(context: Context, repair: Repair) -> Applied | None:
    _conclude(context, "not_repaired", repair.refused)
    if not repair.plan or not repair.chosen:
        return None
    with context.store.drift_log(writing=True) as log:
        log.update(repair.chosen, repair="a run was started")
    try:
        applied = apply_plan(context, repair.plan, _CONSENT)
    except (LifecycleError, KeyboardInterrupt):
        _conclude(context, "not_repaired", dict.fromkeys(repair.chosen, "its run did not end; see `lifecycle runs`"))
        raise
    run, is_applied = f"run {applied.run}", applied.status is RunStatus.APPLIED
    done = [each for each in repair.chosen if is_applied and (each.stage, each.target) in applied.settled]
    why = f"{run} left it out" if is_applied else f"{run} is {applied.status.replace('_', ' ')}"
    _conclude(context, "repaired", dict.fromkeys(done, run))
    _conclude(context, "not_repaired", {each: why for each in repair.chosen if each not in done})
    return applied


def _too_much(context: Context, due: Sequence[Episode], recent: Iterable[Episode]) -> str | None:
    """What it has stopped for counts until that is gone, or the rest of a mass change would be undone bit by bit."""
    stopped_for = (each for each in recent if not each.ended and _TOO_MUCH in (each.repair or ""))
    drifted = len({each.target for each in (*due, *stopped_for)})
    whole, stated = len(context.site.devices), context.site.drift.repair.max_targets
    limit = max(1, stated.at_most(whole)) if stated else max(_ALWAYS, _SHARE.at_most(whole))
    return f"{_TOO_MUCH} ({count_of(drifted, 'target')}, and the limit is {limit})" if drifted > limit else None


def _selection(context: Context, episodes: Sequence[Episode]) -> Selection:
    stages = {each.stage for each in episodes}
    targets = frozenset(each.target for each in episodes)
    return Selection(tuple(stage for stage in context.desired if stage in stages), targets)


def _choose(context: Context, due: Sequence[Episode], repair: Repair) -> None:
    """All else that differs on the same targets is held for the length of the run."""
    results = {(each.stage, each.target): each for each in scan(context, _selection(context, due))}
    rules = IgnoreRules(context.site)
    for episode in due:
        result, address = results.get((episode.stage, episode.target)), (episode.kind, episode.key)
        if result and (result.status is Status.UNKNOWN or address in result.held or not result.wanted):
            continue
        differences = [each for each in result.differences if each.address == address] if result else []
        if not result or address not in result.wanted or not all(each.hand_edit for each in differences):
            repair.refused[episode] = "nothing was applied that it could return to"
        elif any(rules.reason_for(episode.stage, episode.target, address, each.field) for each in differences):
            repair.refused[episode] = "that would overwrite a difference that is ignored"
        elif differences:
            repair.chosen.append(episode)
    chosen, now = {each.subject for each in repair.chosen}, datetime.now(UTC)
    context.holds_of_the_plan = [
        Hold(target, *address, "not part of the repair", actor(), now, None)
        for (stage, target), result in results.items()
        for address in dict.fromkeys(each.address for each in result.differences)
        if (stage, target, *address) not in chosen
    ]


def _plan(context: Context, repair: Repair) -> None:
    selection = _selection(context, repair.chosen)
    plan = make_plan(context, selection)
    if barred := {(step.stage, step.target) for step in plan.steps if objections([step], _CONSENT)}:
        plan = make_plan(context, selection, leave_out=barred)
    if obstacles := plan.obstacles():
        raise LifecycleError("nothing was changed, because:\n  " + "\n  ".join(obstacles))
    planned = {subject for step in plan.steps for subject in _subjects(step)}
    if not planned.issubset(each.subject for each in repair.chosen):
        raise LifecycleError("more has drifted while the repair was planned, so nothing was changed; scan again")
    for episode in repair.chosen:
        if (episode.stage, episode.target) in barred:
            repair.refused[episode] = "that needs more consent; see `lifecycle plan`"
    repair.plan, repair.chosen = plan, [each for each in repair.chosen if each.subject in planned]


def _subjects(step: Result) -> set[tuple[str, str, str, str]]:
    addresses = step.wanted if step.status is Status.WAITING else (each.address for each in step.differences)
    return {(step.stage, step.target, *address) for address in addresses}


def _conclude(context: Context, event: str, notes: dict[Episode, str]) -> None:
    if not notes:
        return
    with context.store.drift_log(writing=True) as log:
        for note in set(notes.values()):
            chosen = [each for each in notes if notes[each] == note]
            if event == "repaired":
                log.update(chosen, repair=f"repaired by {note}", ended=datetime.now(UTC), outcome=Ending.RESOLVED)
            else:
                log.update(chosen, repair=f"not repaired: {note}")
        announce(log, context.site, (Change(event, each, note) for each, note in notes.items()))
