"""The data that the web page shows."""

from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from weakref import WeakKeyDictionary

from lifecycle.drift.report import DriftReport
from lifecycle.engine.workspace import Workspace
from lifecycle.names import count_of, fold
from lifecycle.report.data import Json, stages_json
from lifecycle.report.drift.data import STATES, groups_json, history_rows, outliers_json, stamp, state_of
from lifecycle.report.holds import holds_json
from lifecycle.report.lines import grouped
from lifecycle.report.review import judgements_json
from lifecycle.report.rollout_view import rollout_json
from lifecycle.review.reviewing import review
from lifecycle.site.diagnostics import SiteError

_MAX_ROWS, _MAX_EPISODES = 500, 20_000
_REVIEWS: WeakKeyDictionary[Workspace, tuple[list[Json], list[tuple[str, str]]]] = WeakKeyDictionary()
_WORST_FIRST = (*STATES[:-1], "unscanned", STATES[-1])


def overview(workspace: Workspace, drift: DriftReport, next_scans: Mapping[str, datetime | None] | None = None) -> Json:
    """Returns the page's data. `serve` gives `next_scans`, which makes the page refresh itself."""
    site, redact = workspace.site, workspace.references.redact
    states = _states(workspace, drift)
    with workspace.store.drift_log() as log:
        ended = log.latest_ended(_MAX_EPISODES)
    unread = grouped(
        (result for result in drift.results if result.reason),
        lambda result: (result.stage, result.status, result.reason),
    )
    judgements, review_notices = _review(workspace)
    cables = (workspace.catalog[stage].code.links for stage in workspace.desired)
    return {
        "schema": 1,
        "site": site.name,
        "generated": stamp(datetime.now(UTC)),
        "live": next_scans is not None,
        "notices": [
            {"level": level, "text": redact(text)} for level, text in (*_notices(workspace, drift), *review_notices)
        ],
        "stages": [
            row | _scan_json(workspace, drift, row["stage"], states, next_scans) for row in stages_json(workspace)
        ],
        "devices": [
            {
                "name": name,
                "type": site.switches[name].role if name in site.switches else "node",
                "rack": device.rack,
                "groups": device.groups,
                "state": min(states[name].values(), key=_WORST_FIRST.index, default="unscanned"),
                "stages": states[name],
            }
            for name, device in site.devices.items()
        ],
        "links": [pair for links in cables if links for pair in links(site)],
        "differences": groups_json(drift),
        "unread": [
            {"stage": stage, "status": status, "reason": redact(reason or ""), "targets": names, "folded": fold(names)}
            for (stage, status, reason), results in unread.items()
            if (names := [result.target for result in results])
        ],
        "history": history_rows([*drift.open_episodes.values(), *ended], drift.flapping)[:_MAX_ROWS],
        "outliers": outliers_json(drift.comparison) if drift.comparison else [],
        "holds": holds_json(drift.holds),
        "rollout": rollout_json(workspace),
        "review": judgements,
    }


def _review(workspace: Workspace) -> tuple[list[Json], list[tuple[str, str]]]:
    """Returns the design review, or a notice of why there is none. It depends only on the files, so it is cached."""
    if workspace not in _REVIEWS:
        try:
            _REVIEWS[workspace] = judgements_json(review(workspace.site, workspace.desired)), []
        except SiteError as error:
            _REVIEWS[workspace] = [], [("warning", f"The design is not reviewed: {error}")]
    return _REVIEWS[workspace]


def _states(workspace: Workspace, drift: DriftReport) -> dict[str, dict[str, str]]:
    """Returns the states by device and stage. What no scan has covered is "unscanned"."""
    states: dict[str, dict[str, str]] = {name: {} for name in workspace.site.devices}
    for stage, documents in workspace.desired.items():
        for target in (name for name, document in documents.items() if document):
            states[target][stage] = "unscanned"
    for result in drift.results:
        states[result.target][result.stage] = state_of(result)
    return states


def _scan_json(
    workspace: Workspace,
    drift: DriftReport,
    stage: str,
    states: Mapping[str, Mapping[str, str]],
    next_scans: Mapping[str, datetime | None] | None,
) -> Json:
    scanned, recorded = drift.latest.get(stage), drift.scans.get(stage)
    return {
        "schedule": workspace.site.drift.schedule_of(stage).text if stage in (next_scans or ()) else None,
        "next_scan": stamp((next_scans or {}).get(stage)),
        "scanned": stamp(scanned.started if scanned else None),
        "seconds": scanned and round(scanned.seconds, 2),
        "last_good": stamp(recorded.last_good if recorded else None),
        "error": drift.errors.get(stage),
        "counts": Counter(by_stage[stage] for by_stage in states.values() if stage in by_stage),
    }


def _notices(workspace: Workspace, drift: DriftReport) -> Iterator[tuple[str, str]]:
    if workspace.site.notice:
        yield "info", workspace.site.notice
    for rule in drift.expired_rules:
        yield "warning", f"The rule that ignored {rule.path} has expired ({rule.reason})."
    if drift.comparison and drift.comparison.unread:
        yield "warning", f"{fold(drift.comparison.unread)} could not be wholly compared with its peers."
    for stage in drift.errors.keys() - workspace.catalog.keys():
        yield "error", f"{stage}: {drift.errors[stage]}"
    for channel, (number, error) in drift.undelivered.items():
        if error:
            yield "warning", f"{count_of(number, 'notification')} to {channel} not delivered yet: {error}"
