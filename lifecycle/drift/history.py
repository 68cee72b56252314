"""Turns scans into episodes: when drift was first seen, when it ended, and whether it keeps coming back."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from lifecycle.drift.notifications import Change, queue_notification
from lifecycle.engine.locks import has_writer
from lifecycle.engine.scan.result import Status, TargetResult
from lifecycle.engine.scan.selection import Selection
from lifecycle.engine.workspace import Workspace
from lifecycle.sdk.diff import Cause
from lifecycle.site.site import Site
from lifecycle.state.drift_log import DriftLog, Episode, EpisodeOutcome, RepairState, Subject


def flapping_in(log: DriftLog, site: Site) -> set[Subject]:
    """Returns the resources that have drifted too often within the site's flapping window."""
    settings = site.drift.flapping
    return log.recurring(datetime.now(UTC) - timedelta(seconds=settings.within), settings.times)


def record(
    workspace: Workspace, selection: Selection, results: Sequence[TargetResult], started: datetime
) -> list[Episode]:
    """Updates the episodes from a scan, and queues notifications. Returns the episodes that the scan has ended."""
    site = workspace.site
    found = dict.fromkeys(subject for result in results for subject in _findings(result))
    by_target = {(result.stage, result.target): result for result in results}
    with workspace.store.drift_log(writing=True) as log:
        now = datetime.now(UTC)
        started = min(started, now)
        # Times lie in the future after the clock is set back, and would otherwise overrule every scan.
        log.replace_times_after(now, started)
        recent = log.episodes(ended_after=started)
        # Scans can overlap. What a later one has recorded is left as it is.
        newer = {episode.subject for episode in recent if (episode.ended or episode.last_seen) > started}
        # A repair in progress ends its own episodes.
        if has_writer(workspace):
            newer |= {
                episode.subject for episode in recent if not episode.ended and episode.repair == RepairState.STARTED
            }
        still_open = {episode.subject: episode for episode in recent if not episode.ended}
        again = [episode for subject, episode in still_open.items() if subject in found and subject not in newer]
        new = [
            Episode(*subject, started, started)
            for subject in found
            if subject not in still_open and subject not in newer
        ]
        ended = [
            replace(episode, ended=now, outcome=ending)
            for subject, episode in still_open.items()
            if subject not in found and subject not in newer
            if (ending := _ending(workspace, selection, episode, by_target.get(subject[:2])))
        ]
        log.begin(new)
        log.update(again, last_seen=started)
        for ending in EpisodeOutcome:
            log.update((episode for episode in ended if episode.outcome is ending), ended=now, outcome=ending)
        _notify(log, site, now)
        if selection.targets.issuperset(site.devices):
            for stage in selection.stages:
                log.count_scan(
                    stage, started, good=_is_complete_enough([result for result in results if result.stage == stage])
                )
        kept = max(site.drift.retention, site.drift.flapping.within)
        log.prune(now - timedelta(seconds=kept), list(site.drift.notify))
    return ended


def _notify(log: DriftLog, site: Site, now: datetime) -> None:
    """Queues a notification of what has appeared or cleared since the channels were last notified."""
    settings = site.drift
    if not (due := log.unannounced(starts=bool(settings.notify))):
        return
    flapping, notified = flapping_in(log, site), {episode.subject: episode for episode in due if episode.ended}
    changes, announced = [], []
    for episode in (episode for episode in due if not episode.ended):
        if episode.subject in notified:
            announced.append(episode)
        # A target that cannot be read is most likely rebooting.
        elif episode.kind or episode.last_seen - episode.first_seen >= timedelta(seconds=settings.unreadable_after):
            announced.append(episode)
            note = "flapping" if episode.subject in flapping else None
            changes.append(Change("appeared" if episode.kind else "unreadable", episode, note))
    back = [notified.pop(episode.subject) for episode in announced if episode.subject in notified]
    quiet_since = now - timedelta(seconds=settings.flapping.calm_for)
    over = [
        episode
        for episode in notified.values()
        if episode.subject not in flapping or (episode.ended or now) < quiet_since
    ]
    log.update(announced, announced=True)
    log.update([*back, *over], announced=False)
    queue_notification(log, site, [*changes, *map(_cleared, over)])


def _findings(result: TargetResult) -> Iterator[Subject]:
    """Yields each drifted resource. A target that could not be read has an empty kind and key."""
    if result.is_unread:
        yield result.stage, result.target, "", ""
    for difference in result.differences:
        if difference.cause is Cause.DRIFT:
            yield result.stage, result.target, *difference.address


def _ending(
    workspace: Workspace, selection: Selection, episode: Episode, result: TargetResult | None
) -> EpisodeOutcome | None:
    """Returns how an episode that the scan did not find again has ended. None if the scan could not tell."""
    if result is None:
        was_looked_for = episode.stage in selection.stages and episode.target in selection.targets
        is_gone = episode.stage not in workspace.desired or episode.target not in workspace.site.devices
        return EpisodeOutcome.UNMANAGED if was_looked_for or is_gone else None
    address = episode.kind, episode.key
    if result.status is Status.HELD and not result.wanted and not result.held:
        return EpisodeOutcome.HELD
    if result.in_flight or result.observation.error or address in result.observation.unreadable:
        return None
    if address in result.held:
        is_as_declared = address in result.observation.state and not any(
            difference.address == address for difference in result.held_differences
        )
        return EpisodeOutcome.RESOLVED if is_as_declared else EpisodeOutcome.HELD
    if any(difference.address == address for difference, _ in result.ignored):
        return EpisodeOutcome.IGNORED
    was_applied = result.baseline and address in result.baseline.entries
    if not was_applied and any(difference.address == address for difference in result.differences):
        return EpisodeOutcome.PENDING
    return EpisodeOutcome.RESOLVED if not episode.kind or address in result.wanted else EpisodeOutcome.UNMANAGED


def _cleared(episode: Episode) -> Change:
    if episode.outcome == EpisodeOutcome.RESOLVED:
        return Change("cleared" if episode.kind else "readable", episode)
    return Change(str(episode.outcome), episode)


def _is_complete_enough(results: Sequence[TargetResult]) -> bool:
    """Returns whether the scan read at least half of its targets. One dead node must not spoil every scan."""
    return 2 * sum(result.is_unread for result in results) <= len(results)
