"""The reports as JSON. Fields may be added; none is renamed or removed while `schema` is 1."""

from collections.abc import Callable, Sequence
from typing import Any

from lifecycle.engine.drain.quarantine import Quarantine
from lifecycle.engine.plan.plan import Plan
from lifecycle.engine.run.apply import Applied
from lifecycle.engine.run.rollback import Rollback
from lifecycle.engine.scan.checks import CheckResult
from lifecycle.engine.scan.result import Status, TargetResult
from lifecycle.engine.workspace import Workspace
from lifecycle.report.differences import side_effects
from lifecycle.sdk.diff import Difference
from lifecycle.sdk.document import Address, to_rows
from lifecycle.sdk.observation import Fault
from lifecycle.state.rows import RunEvent, RunEventKind, RunOrigin, RunRow, StepRow

Json = dict[str, Any]
Redact = Callable[[str], str]


def difference_json(difference: Difference) -> Json:
    return {
        "path": difference.path,
        "cause": difference.cause,
        "desired": difference.shown(difference.desired),
        "observed": difference.shown(difference.observed),
    } | nested_json(difference)


def nested_json(difference: Difference) -> Json:
    """Returns the key `nested` for a mapping or a list that is not hidden. Its paths start at the field."""
    nested = [
        {"path": list(inner.path), "desired": inner.desired, "observed": inner.observed} for inner in difference.nested
    ]
    return {"nested": nested} if nested else {}


def fault_json(address: Address, fault: Fault) -> Json:
    fields = {name: getattr(fault, name) for name in ("serial", "what", "expected", "found", "unfit")}
    return {"path": list(address), "slot": fault.slot or None, **fields}


def quarantine_json(quarantine: Quarantine, redact: Redact) -> Json:
    return {
        "drained": {node: redact(why) for node, why in quarantine.out.items()},
        "returned": quarantine.back,
        "not_drained": quarantine.trouble and redact(quarantine.trouble),
    }


def result_json(result: TargetResult, redact: Redact) -> Json:
    return {
        "stage": result.stage,
        "target": result.target,
        "status": result.status,
        "differences": list(map(difference_json, result.differences + result.held_differences)),
        "reason": result.reason and redact(result.reason),
        "faults": [fault_json(address, fault) for address, fault in result.faults],
    }


def stages_json(workspace: Workspace) -> list[Json]:
    site = workspace.site
    return [
        {
            "stage": name,
            **stage.manifest.model_dump(),
            "source": site.sources[name].name if name in site.sources else stage.manifest.path,
            "mode": "unused" if name not in site.configs else "observe" if name in site.observe_only else "manage",
        }
        for name, stage in workspace.catalog.items()
    ]


def checks_json(checks: Sequence[CheckResult], redact: Redact) -> list[Json]:
    shown = ("stage", "check", "target", "verdict")
    return [{key: getattr(check, key) for key in shown} | {"detail": redact(check.detail)} for check in checks]


def plan_json(plan: Plan, redact: Redact) -> Json:
    return {
        "results": [_step_json(result, redact) | _commands_json(plan, result, redact) for result in plan.results],
        "waves": [wave.to_json() for wave in plan.waves],
        "digest": plan.digest,
        "obstacles": list(map(redact, plan.obstacles())),
    } | quarantine_json(plan.quarantine, redact)


def _commands_json(plan: Plan, result: TargetResult, redact: Redact) -> Json:
    if not (sent := plan.commands.get((result.stage, result.target))):
        return {}
    return {
        "commands": None if sent.error else list(map(redact, sent.changed)),
        "commands_unknown": sent.error and redact(sent.error),
    }


def _step_json(result: TargetResult, redact: Redact) -> Json:
    entry = result_json(result, redact)
    if result.planned:
        disruptions = result.disruptions
        for shown, difference in zip(entry["differences"], result.differences, strict=False):
            if difference.address in disruptions:
                shown["disruption"] = disruptions[difference.address].label
    return entry | {
        "planned": result.planned,
        "disruption": result.disruption.label if result.planned else None,
        "revert_timer": result.revert_timer,
        "irreversible": [
            {"path": [kind, key], "reason": why} for kind, key, why in to_rows(result.snapshot.irreversible)
        ],
        "refused": [{"path": [kind, key], "reason": why} for kind, key, why in to_rows(result.snapshot.refused)],
        "side_effects": list(map(difference_json, side_effects(result))),
        "notes": [
            {"path": [kind, key], "text": redact(text)}
            for kind, key, texts in to_rows(result.snapshot.notes)
            for text in texts
        ],
    }


def applied_json(planned: Sequence[TargetResult], applied: Applied, redact: Redact) -> Json:
    """Returns a run's report. A target whose change was kept is shown as it is now, and any other as planned."""
    kept = {(row.stage, row.target) for row in applied.steps}
    changed = {(step.stage, step.target): step for step in applied.changed if (step.stage, step.target) in kept}
    results, validated = [], {(result.stage, result.target): result for result in applied.validated}
    for result in planned or changed.values():
        entry, key = result_json(result, redact), (result.stage, result.target)
        if key in validated:
            entry = result_json(validated[key], redact)
        elif key in applied.settled:
            held = list(map(difference_json, result.held_differences))
            settled = {"status": Status.HELD if held else Status.IN_SYNC, "reason": None}
            entry |= {"differences": held} | ({"status": Status.DIFFERS} if result.spared else settled)
        results.append(
            entry | {"changed": list(map(difference_json, changed[key].differences if key in changed else ()))}
        )
    report = {
        "results": results,
        "run": applied.run and {"id": applied.run, "status": applied.status},
        "checks": checks_json(applied.checks, redact),
        "gates": list(map(event_json, applied.gates)),
        "failure": applied.failure,
        "paused": applied.paused and {"for": applied.paused.kind, "reason": str(applied.paused)},
        "deferred": applied.deferred,
        "tolerated": applied.tolerated,
        "left_out": sorted(applied.left_out),
        "left": list(map(redact, applied.left)),
    } | quarantine_json(applied.quarantine, redact)
    return report | rollback_json(applied.rollback, redact) if applied.rollback else report


def rollback_json(rollback: Rollback, redact: Redact) -> Json:
    return {
        "run": {"id": rollback.run, "status": rollback.status},
        "restored": [{"stage": row.stage, "target": row.target, "changes": row.changes} for row in rollback.restored],
        "left": list(map(redact, rollback.left)),
        "set_aside": rollback.set_aside,
        "void": rollback.void,
        "kept": list(map(redact, rollback.kept)),
        "overwritten": rollback.overwritten,
    }


def event_json(mark: RunEvent) -> Json:
    return {
        "event": mark.kind,
        "wave": mark.wave or None,
        "target": mark.target or None,
        "detail": mark.detail,
        "actor": mark.actor,
        "at": mark.at and mark.at.isoformat(timespec="seconds"),
    }


def run_json(run: RunRow, steps: Sequence[StepRow], run_events: Sequence[RunEvent]) -> Json:
    origin = run.origin or RunOrigin()
    return {name: getattr(run, name) for name in ("id", "status", "actor", "plan_digest", "message")} | {
        "started": run.started.isoformat(timespec="seconds"),
        "ended": run.ended and run.ended.isoformat(timespec="seconds"),
        "steps": [
            {name: getattr(step, name) for name in ("wave", "stage", "target", "status", "changes", "message")}
            for step in steps
        ],
        "commit": origin.commit,
        "clean": origin.is_clean,
        "user_message": origin.message,
        "approvals": [event_json(mark) for mark in run_events if mark.kind is RunEventKind.APPROVED],
        "events": list(map(event_json, run_events)),
    }
