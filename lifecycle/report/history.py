"""Runs as text."""

from collections.abc import Iterator, Mapping, Sequence

from lifecycle.names import count_of, fold
from lifecycle.report.lines import Line, folded, table
from lifecycle.state.store import RunRow, StepRow


def runs_lines(runs: Sequence[RunRow], steps: Mapping[int, Sequence[StepRow]]) -> Iterator[Line]:
    if not runs:
        yield Line("No runs yet.")
        return
    rows = (
        (str(run.id), f"{run.started:%Y-%m-%d %H:%M:%S}", run.actor, run.status, _summary(steps[run.id]))
        for run in runs
    )
    yield from table(("run", "started (UTC)", "by", "status", "changes"), rows)


def _summary(steps: Sequence[StepRow]) -> str:
    changing = [step for step in steps if step.changes]
    if not changing:
        return "none"
    resources = count_of(sum(len(step.changes) for step in changing), "resource")
    stages = ", ".join(dict.fromkeys(step.stage for step in changing))
    return f"{resources} on {fold({step.target for step in changing})} ({stages})"


def run_lines(run: RunRow, steps: Sequence[StepRow]) -> Iterator[Line]:
    yield Line(f"Run {run.id}, {run.status}, by {run.actor} at {run.started:%Y-%m-%d %H:%M:%S} UTC", "bold")
    yield from (Line(f"  failed: {line}", "red") for line in run.message.splitlines())
    rows = folded(((s.wave, s.stage, s.status, tuple(s.changes), s.message), s.target) for s in steps if s.changes)
    for (wave, stage, status, changes, message), targets in rows.items():
        yield Line(f"  wave {wave}  {stage}  {targets}  {status}: {', '.join(changes)}")
        if message:
            yield Line(f"    {message}", "red")
