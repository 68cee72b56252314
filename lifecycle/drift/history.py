"""Turns scans into episodes: when drift was first seen, when it ended, and whether it keeps coming back."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from lifecycle.drift.notifications import Change, announce
from lifecycle.engine.locks import has_writer
from lifecycle.engine.scan.scan import Result, Status
from lifecycle.engine.scan.selection import Selection
from lifecycle.engine.workspace import Workspace
from lifecycle.sdk.diff import Cause
from lifecycle.site.site import Site
from lifecycle.state.drift_log import DriftLog, Ending, Episode, RepairState, Subject


def recent_episodes(log: DriftLog, site: Site) -> list[Episode]:
    """Those that are open, or can count towards flapping."""
    return log.episodes(ended_after=datetime.now(UTC) - timedelta(seconds=site.drift.flapping.within))


def flapping_among(recent: Iterable[Episode], site: Site) -> set[Subject]:
    since = datetime.now(UTC) - timedelta(seconds=site.drift.flapping.within)
    times = Counter(each.subject for each in recent if each.first_seen > since)
    return {subject for subject, number in times.items() if number >= site.drift.flapping.times}


def record(workspace: Workspace, selection: Selection, results: Sequence[Result], started: datetime) -> list[Episode]:
    """Returns the episodes that this scan has ended."""
    site = workspace.site
    found = dict.fromkeys(subject for result in results for subject in _findings(result))
    by_target = {(result.stage, result.target): result for result in results}
    with workspace.store.drift_log(writing=True) as log:
        now = datetime.now(UTC)
        started = min(started, now)
        recent = _none_yet_to_come(log, site, now, started)
        # Scans can overlap, and one that began earlier knows less.
        newer = {each.subject for each in recent if (each.ended or each.last_seen) > started}
        # A repair that is under way tells of the end itself.
        if has_writer(workspace):
            newer |= {each.subject for each in recent if not each.ended and each.repair == RepairState.STARTED}
        still_open = {each.subject: each for each in recent if not each.ended}
        again = [each for subject, each in still_open.items() if subject in found and subject not in newer]
        new = [
            Episode(*subject, started, started)
            for subject in found
            if subject not in still_open and subject not in newer
        ]
        ended = [
            replace(each, ended=now, outcome=ending)
            for subject, each in still_open.items()
            if subject not in found and subject not in newer
            if (ending := _ending(workspace, selection, each, by_target.get(subject[:2])))
        ]
        log.begin(new)
        log.update(again, last_seen=started)
        for ending in Ending:
            log.update((each for each in ended if each.outcome is ending), ended=now, outcome=ending)
        _tell(log, site, recent_episodes(log, site) if new or again or ended else recent, now)
        if selection.targets.issuperset(site.devices):
            for stage in selection.stages:
                log.count_scan(stage, started, good=_is_good([each for each in results if each.stage == stage]))
        kept = max(site.drift.retention, site.drift.flapping.within)
        log.prune(now - timedelta(seconds=kept), list(site.drift.notify))
    return ended


def _none_yet_to_come(log: DriftLog, site: Site, now: datetime, instead: datetime) -> list[Episode]:
    """Returns the recent episodes. Times from before the clock was set back would otherwise overrule every scan."""
    recent, has_moved = recent_episodes(log, site), False
    for name in ("first_seen", "last_seen", "ended"):
        if ahead := [each for each in recent if (getattr(each, name) or now) > now]:
            log.update(ahead, **{name: instead})
            has_moved = True
    return recent_episodes(log, site) if has_moved else recent


def _tell(log: DriftLog, site: Site, recent: Sequence[Episode], now: datetime) -> None:
    """Brings what the channels have heard in line with how things are."""
    settings, flapping = site.drift, flapping_among(recent, site)
    heard_of = {each.subject: each for each in recent if each.ended and each.told}
    changes, told = [], []
    for each in (each for each in recent if not each.ended and not each.told and settings.notify):
        if each.subject in heard_of:
            told.append(each)
        # A target that cannot be read is most likely rebooting.
        elif each.kind or each.last_seen - each.first_seen >= timedelta(seconds=settings.unreadable_after):
            told.append(each)
            note = "flapping" if each.subject in flapping else None
            changes.append(Change("appeared" if each.kind else "unreadable", each, note))
    back = [heard_of.pop(each.subject) for each in told if each.subject in heard_of]
    calm_since = now - timedelta(seconds=settings.flapping.calm_for)
    over = [each for each in heard_of.values() if each.subject not in flapping or (each.ended or now) < calm_since]
    log.update(told, told=True)
    log.update([*back, *over], told=False)
    announce(log, site, [*changes, *map(_cleared, over)])


def _findings(result: Result) -> Iterator[Subject]:
    if result.is_unread:
        yield result.stage, result.target, "", ""
    for difference in result.differences:
        if difference.cause is Cause.DRIFT:
            yield result.stage, result.target, *difference.address


def _ending(workspace: Workspace, selection: Selection, episode: Episode, result: Result | None) -> Ending | None:
    """For an episode that the scan did not find again. What it could not see has not ended."""
    if result is None:
        was_looked_for = episode.stage in selection.stages and episode.target in selection.targets
        is_gone = episode.stage not in workspace.desired or episode.target not in workspace.site.devices
        return Ending.UNMANAGED if was_looked_for or is_gone else None
    address = episode.kind, episode.key
    if result.status is Status.HELD and not result.wanted and not result.held:
        return Ending.HELD
    if result.in_flight or result.observation.error or address in result.observation.unreadable:
        return None
    if address in result.held:
        is_as_declared = address in result.observation.state and not any(
            each.address == address for each in result.held_differences
        )
        return Ending.RESOLVED if is_as_declared else Ending.HELD
    if any(each.address == address for each, _ in result.ignored):
        return Ending.IGNORED
    was_applied = result.baseline and address in result.baseline.entries
    if not was_applied and any(each.address == address for each in result.differences):
        return Ending.PENDING
    return Ending.RESOLVED if not episode.kind or address in result.wanted else Ending.UNMANAGED


def _cleared(episode: Episode) -> Change:
    if episode.outcome == Ending.RESOLVED:
        return Change("cleared" if episode.kind else "readable", episode)
    return Change(str(episode.outcome), episode)


def _is_good(results: Sequence[Result]) -> bool:
    """One dead node must not spoil every scan of a thousand, but a scan that misses most targets is worthless."""
    return 2 * sum(each.is_unread for each in results) <= len(results)
