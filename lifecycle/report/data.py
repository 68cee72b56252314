"""The reports as JSON. Fields may be added; none is renamed or removed while `schema` is 1."""

from collections.abc import Callable, Sequence
from typing import Any

from lifecycle.engine.apply import Applied
from lifecycle.engine.checks import CheckResult
from lifecycle.engine.diff import Difference
from lifecycle.engine.document import to_rows
from lifecycle.engine.plan import Plan
from lifecycle.engine.rollback import Rollback
from lifecycle.engine.survey import Result, Status
from lifecycle.state.store import RunRow, RunStatus, StepRow

Json = dict[str, Any]
Redact = Callable[[str], str]


def difference_json(difference: Difference) -> Json:
    return {
        "path": difference.path,
        "cause": difference.cause,
        "desired": difference.shown(difference.desired),
        "observed": difference.shown(difference.observed),
    }


def result_json(result: Result, redact: Redact) -> Json:
    return {
        "stage": result.stage,
        "target": result.target,
        "status": result.status,
        "differences": list(map(difference_json, result.differences)),
        "reason": result.reason and redact(result.reason),
    }


def checks_json(checks: Sequence[CheckResult], redact: Redact) -> list[Json]:
    return [vars(check) | {"detail": redact(check.detail)} for check in checks]


def plan_json(plan: Plan, redact: Redact) -> Json:
    results = [
        result_json(result, redact)
        | {
            "planned": result.planned,
            "irreversible": [
                {"path": [kind, key], "reason": why} for kind, key, why in to_rows(result.snapshot.irreversible)
            ],
            "refused": [{"path": [kind, key], "reason": why} for kind, key, why in to_rows(result.snapshot.refused)],
        }
        for result in plan.results
    ]
    return {"results": results, "waves": [wave.targets for wave in plan.waves], "digest": plan.digest}


def applied_json(plan: Plan, applied: Applied, redact: Redact) -> Json:
    """After a success the results say how things stand now; after a failure, how they stood before."""
    changed = {} if applied.rollback else {(step.stage, step.target): step.differences for step in applied.changed}
    results = []
    for result in plan.results:
        entry = result_json(result, redact)
        if result.planned and not applied.rollback:
            entry |= {"status": Status.IN_SYNC, "differences": [], "reason": None}
        results.append(entry | {"changed": list(map(difference_json, changed.get((result.stage, result.target), ())))})
    report = {"results": results, "checks": checks_json(applied.checks, redact), "failure": applied.failure}
    if applied.rollback:
        return report | rollback_json(applied.rollback)
    return report | {"run": applied.run and {"id": applied.run, "status": RunStatus.APPLIED}}


def rollback_json(rollback: Rollback) -> Json:
    restored = [{"stage": row.stage, "target": row.target, "changes": row.changes} for row in rollback.restored]
    return {"run": {"id": rollback.run, "status": rollback.status}, "restored": restored, "left": rollback.left}


def run_json(run: RunRow, steps: Sequence[StepRow]) -> Json:
    return vars(run) | {
        "started": run.started.isoformat(timespec="seconds"),
        "ended": run.ended and run.ended.isoformat(timespec="seconds"),
        "steps": [
            {name: getattr(step, name) for name in ("wave", "stage", "target", "status", "changes", "message")}
            for step in steps
        ],
    }
