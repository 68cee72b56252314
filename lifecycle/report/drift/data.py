"""The drift report as JSON, with targets grouped by identical difference."""

import json
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime

from lifecycle.drift.outliers import Comparison
from lifecycle.drift.report import DriftReport
from lifecycle.engine.scan.result import Status, TargetResult
from lifecycle.names import fold
from lifecycle.report.data import Json, Redact, difference_json, nested_json, result_json
from lifecycle.report.holds import holds_json
from lifecycle.report.lines import grouped
from lifecycle.sdk.diff import Cause, Difference
from lifecycle.state.drift_log import Episode, RepairState, Subject

STATES = ("drift", "unknown", "waiting", "pending", "held", "in_sync")
"""The states of a target, from worst to best."""


def state_of(result: TargetResult) -> str:
    if any(difference.cause is Cause.DRIFT for difference in result.differences):
        return "drift"
    return "pending" if result.status is Status.DIFFERS else result.status.value


def stamp(moment: datetime | None) -> str | None:
    return moment.isoformat(timespec="seconds") if moment else None


def drift_json(drift: DriftReport, redact: Redact) -> Json:
    ended = {episode.id: episode for scanned in drift.latest.values() for episode in scanned.ended}
    report: Json = {
        "results": [_result_json(drift, result, redact) for result in drift.results],
        "groups": groups_json(drift),
        "resolved": [episode_json(episode, drift.flapping) for episode in ended.values()],
        "holds": holds_json(drift.holds),
        "expired_ignores": [{"path": rule.path, "reason": rule.reason} for rule in drift.expired_rules],
    }
    if comparison := drift.comparison:
        unread = {node: redact(why) for node, why in comparison.unread.items()}
        report |= {"outliers": outliers_json(comparison), "without_peers": comparison.alone, "not_compared": unread}
    return report


def _result_json(drift: DriftReport, result: TargetResult, redact: Redact) -> Json:
    drifted = dict.fromkeys(difference.address for difference in result.differences if difference.cause is Cause.DRIFT)
    subjects = [(result.stage, result.target, *address) for address in drifted]
    return result_json(result, redact) | {
        "history": [
            {
                "path": subject[2:],
                "first_seen": stamp(drift.first_seen([subject])),
                "flapping": subject in drift.flapping,
            }
            for subject in subjects
        ],
        "ignored": [difference_json(difference) | {"reason": why} for difference, why in result.ignored],
    }


def groups_json(drift: DriftReport) -> list[Json]:
    groups: dict[str, Json] = {}
    for result in drift.results:
        for group in _groups_of(result):
            groups.setdefault(json.dumps(group), group | {"targets": []})["targets"].append(result.target)
    for group in groups.values():
        subjects = [(group["stage"], target, *group["path"]) for target in group["targets"]]
        group |= {
            "folded": fold(group["targets"]),
            "first_seen": stamp(drift.first_seen(subjects)) if group["cause"] == Cause.DRIFT else None,
            "flapping": [subject[1] for subject in subjects if subject in drift.flapping],
        }
    return list(groups.values())


def _groups_of(result: TargetResult) -> Iterator[Json]:
    labelled: list[tuple[Difference, str, str | None]] = [
        *((difference, difference.cause, None) for difference in result.differences),
        *((difference, difference.cause, result.reason) for difference in result.held_differences),
        *((difference, "ignored", why) for difference, why in result.ignored),
    ]
    for (address, cause, note), same in grouped(labelled, lambda entry: (entry[0].address, *entry[1:])).items():
        fields = [
            {
                "field": difference.field,
                "desired": difference.shown(difference.desired),
                "observed": difference.shown(difference.observed),
            }
            | nested_json(difference)
            | ({"serial": difference.fault.serial} if difference.fault and difference.fault.serial else {})
            for difference, *_ in same
        ]
        yield {"stage": result.stage, "path": list(address), "cause": cause, "note": note, "fields": fields}


def episode_json(episode: Episode, flapping: set[Subject]) -> Json:
    return {
        "stage": episode.stage,
        "target": episode.target,
        "path": episode.path,
        "first_seen": stamp(episode.first_seen),
        "last_seen": stamp(episode.last_seen),
        "ended": stamp(episode.ended),
        "outcome": episode.outcome,
        "flapping": episode.subject in flapping,
        "repair": _repair_text(episode),
    }


def _repair_text(episode: Episode) -> str | None:
    if episode.repair in (RepairState.REFUSED, RepairState.TOO_MUCH):
        return f"not repaired: {episode.repair_note}"
    return f"repaired by {episode.repair_note}" if episode.repair == RepairState.REPAIRED else episode.repair


def history_rows(episodes: Iterable[Episode], flapping: set[Subject]) -> list[Json]:
    """Returns the episodes, newest first. Targets with the same drift at the same times share a row."""
    rows = []
    newest_first = sorted(episodes, key=lambda episode: episode.ended or episode.first_seen, reverse=True)
    for same in grouped(newest_first, lambda episode: _row_key(episode, flapping)).values():
        row, targets = episode_json(same[0], flapping), [episode.target for episode in same]
        del row["target"]
        rows.append(row | {"targets": targets, "folded": fold(targets)})
    return rows


def _row_key(episode: Episode, flapping: set[Subject]) -> Sequence[object]:
    times = episode.first_seen, episode.last_seen, episode.ended
    return (
        episode.stage,
        episode.kind,
        episode.key,
        times,
        episode.outcome,
        _repair_text(episode),
        episode.subject in flapping,
    )


def outliers_json(comparison: Comparison) -> list[Json]:
    return [vars(outlier) | {"folded": fold(outlier.targets)} for outlier in comparison.outliers]
