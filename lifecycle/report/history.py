"""Runs as text."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from lifecycle.names import count_of, fold
from lifecycle.report.lines import Line, folded, grouped, table
from lifecycle.state.rows import RunChanges, RunEvent, RunEventKind, RunOrigin, RunRow, StepRow

_WORDING = {
    RunEventKind.DRAINED: "{wave}: drained {targets}",
    RunEventKind.EVICTED: "{wave}: ended the jobs in the way of {targets} ({detail})",
    RunEventKind.RETURNED: "returned {targets}",
    RunEventKind.NOT_RETURNED: "did not return {targets}, whose reason is now: {detail}",
    RunEventKind.DEFERRED: "{wave}: deferred {targets}: {detail}",
    RunEventKind.FAILED_VALIDATION: "{wave}: kept {targets} out of later stages: {detail}",
    RunEventKind.GATE: "{wave}: {detail}",
    RunEventKind.FINISHED: "{wave}: finished {targets}",
    RunEventKind.AWAITING_APPROVAL: "{wave}: waits for approval",
    RunEventKind.APPROVED: "{wave}: approved by {actor}",
    RunEventKind.TOLERATED: "{wave}: tolerated a failure of {targets}: {detail}",
    RunEventKind.ROLLBACK: "{actor} began to roll back {wave}",
    RunEventKind.WAIVED: "{actor} went on with {detail}",
}


def runs_lines(runs: Sequence[tuple[RunRow, RunChanges]]) -> Iterator[Line]:
    if not runs:
        yield Line("No runs yet.")
        return
    rows = (
        (
            str(run.id),
            f"{run.started:%Y-%m-%d %H:%M:%S}",
            run.actor,
            run.status,
            _commit(run.origin),
            _summary(changes),
            _first_line(run.origin),
        )
        for run, changes in runs
    )
    yield from table(("run", "started (UTC)", "by", "status", "commit", "changes", "message"), rows)


def _commit(origin: RunOrigin | None) -> str:
    if not (origin and origin.commit):
        return "-"
    return origin.commit[:10] + ("" if origin.is_clean else "-dirty")


def _first_line(origin: RunOrigin | None) -> str:
    return origin.message.strip().partition("\n")[0] if origin and origin.message else ""


def _origin_lines(origin: RunOrigin) -> Iterator[Line]:
    if origin.commit:
        yield Line(f"  from commit {origin.commit}{'' if origin.is_clean else ', with uncommitted changes'}")
    yield from (Line(f"  message: {line}") for line in (origin.message or "").splitlines())


def _summary(changes: RunChanges) -> str:
    if not changes.resources:
        return "none"
    return f"{count_of(changes.resources, 'resource')} on {fold(changes.targets)} ({', '.join(changes.stages)})"


def run_lines(run: RunRow, steps: Sequence[StepRow], run_events: Sequence[RunEvent] = ()) -> Iterator[Line]:
    yield Line(f"Run {run.id}, {run.status}, by {run.actor} at {run.started:%Y-%m-%d %H:%M:%S} UTC", "bold")
    yield from _origin_lines(run.origin) if run.origin else ()
    yield from (Line(f"  {line}", "red") for line in run.message.splitlines())
    rows = folded(
        ((step.wave, step.stage, step.status, tuple(step.changes), step.message), step.target)
        for step in steps
        if step.changes
    )
    for (wave, stage, status, changes, message), targets in rows.items():
        yield Line(f"  wave {wave}  {stage}  {targets}  {status}: {', '.join(changes)}")
        if message:
            yield Line(f"    {message}", "red")
    shown = (mark for mark in run_events if mark.kind in _WORDING)
    for (at, kind, wave, actor, detail), same in grouped(shown, _group_key).items():
        targets = fold({mark.target for mark in same if mark.target})
        text = _WORDING[kind].format(
            wave=f"wave {wave}" if wave else "the run", targets=targets, actor=actor, detail=detail
        )
        yield Line(f"  {at:%Y-%m-%d %H:%M:%S}  {text}", "dim")


def _group_key(mark: RunEvent) -> tuple[datetime | None, RunEventKind, int, str, str]:
    return mark.at, mark.kind, mark.wave, mark.actor, "" if mark.kind is RunEventKind.DRAINED else mark.detail
