"""The drift report as JSON, with targets grouped by identical difference."""

import json
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime

from lifecycle.drift.outliers import Comparison
from lifecycle.drift.report import DriftReport
from lifecycle.engine.scan.scan import Result, Status
from lifecycle.names import fold
from lifecycle.report.data import Json, Redact, difference_json, nested_json, result_json
from lifecycle.report.holds import holds_json
from lifecycle.report.lines import grouped
from lifecycle.sdk.diff import Cause, Difference
from lifecycle.state.drift_log import Episode, RepairState, Subject

STATES = ("drift", "unknown", "waiting", "pending", "held", "in_sync")
"""Worst first."""


def state_of(result: Result) -> str:
    if any(each.cause is Cause.DRIFT for each in result.differences):
        return "drift"
    return "pending" if result.status is Status.DIFFERS else result.status.value


def stamp(moment: datetime | None) -> str | None:
    return moment.isoformat(timespec="seconds") if moment else None


def drift_json(standing: DriftReport, redact: Redact) -> Json:
    ended = {each.id: each for scanned in standing.latest.values() for each in scanned.ended}
    report: Json = {
        "results": [_result_json(standing, each, redact) for each in standing.results],
        "groups": groups_json(standing),
        "resolved": [episode_json(each, standing.flapping) for each in ended.values()],
        "holds": holds_json(standing.holds),
        "expired_ignores": [{"path": rule.path, "reason": rule.reason} for rule in standing.expired_rules],
    }
    if comparison := standing.comparison:
        unread = {node: redact(why) for node, why in comparison.unread.items()}
        report |= {"outliers": outliers_json(comparison), "without_peers": comparison.alone, "not_compared": unread}
    return report


def _result_json(standing: DriftReport, result: Result, redact: Redact) -> Json:
    drifted = dict.fromkeys(each.address for each in result.differences if each.cause is Cause.DRIFT)
    subjects = [(result.stage, result.target, *address) for address in drifted]
    return result_json(result, redact) | {
        "history": [
            {"path": each[2:], "first_seen": stamp(standing.first_seen([each])), "flapping": each in standing.flapping}
            for each in subjects
        ],
        "ignored": [difference_json(each) | {"reason": why} for each, why in result.ignored],
    }


def groups_json(standing: DriftReport) -> list[Json]:
    groups: dict[str, Json] = {}
    for result in standing.results:
        for group in _groups_of(result):
            groups.setdefault(json.dumps(group), group | {"targets": []})["targets"].append(result.target)
    for group in groups.values():
        subjects = [(group["stage"], target, *group["path"]) for target in group["targets"]]
        group |= {
            "folded": fold(group["targets"]),
            "first_seen": stamp(standing.first_seen(subjects)) if group["cause"] == Cause.DRIFT else None,
            "flapping": [subject[1] for subject in subjects if subject in standing.flapping],
        }
    return list(groups.values())


def _groups_of(result: Result) -> Iterator[Json]:
    labelled: list[tuple[Difference, str, str | None]] = [
        *((each, each.cause, None) for each in result.differences),
        *((each, each.cause, result.reason) for each in result.held_differences),
        *((each, "ignored", why) for each, why in result.ignored),
    ]
    for (address, cause, note), same in grouped(labelled, lambda each: (each[0].address, *each[1:])).items():
        fields = [
            {"field": each.field, "desired": each.shown(each.desired), "observed": each.shown(each.observed)}
            | nested_json(each)
            | ({"serial": each.fault.serial} if each.fault and each.fault.serial else {})
            for each, *_ in same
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
    """Newest first, with targets that went through the same at the same times in one row."""
    rows = []
    newest_first = sorted(episodes, key=lambda each: each.ended or each.first_seen, reverse=True)
    for same in grouped(newest_first, lambda each: _course(each, flapping)).values():
        row, targets = episode_json(same[0], flapping), [each.target for each in same]
        del row["target"]
        rows.append(row | {"targets": targets, "folded": fold(targets)})
    return rows


def _course(each: Episode, flapping: set[Subject]) -> Sequence[object]:
    times = each.first_seen, each.last_seen, each.ended
    return each.stage, each.kind, each.key, times, each.outcome, _repair_text(each), each.subject in flapping


def outliers_json(comparison: Comparison) -> list[Json]:
    return [vars(each) | {"folded": fold(each.targets)} for each in comparison.outliers]
