"""How a run ended, as text."""

from collections.abc import Collection, Iterator, Mapping

from lifecycle.engine.run.apply import Applied
from lifecycle.engine.run.rollback import Rollback
from lifecycle.names import brief, count_of, fold
from lifecycle.report.faults import fault_lines, quarantine_lines
from lifecycle.report.lines import Line, folded
from lifecycle.report.text import busy_lines, check_lines
from lifecycle.state.rows import RunStatus


def applied_lines(applied: Applied) -> Iterator[Line]:
    yield from _run_lines(applied)
    yield from quarantine_lines(applied.quarantine, is_done=True)


def _run_lines(applied: Applied) -> Iterator[Line]:
    run = applied.run
    if applied.failure:
        yield Line(f"Run {run} failed:", "bold red")
        yield from (Line(f"  {line}", "red") for line in applied.failure.splitlines())
    if applied.rollback:
        yield from rollback_lines(applied.rollback)
        return
    if applied.failure:
        yield Line(f"Run {run} has stopped. No single wave is at fault, so nothing was rolled back.", "bold red")
        yield Line(f"`lifecycle rollback {run}` undoes it, and `lifecycle resume {run}` tries again.")
        return
    yield from (Line(f"wave {mark.wave}: {mark.detail}", "dim") for mark in applied.gates)
    yield from check_lines(applied.checks)
    yield from _tolerated_lines(applied.tolerated, applied.out_of_service)
    for why, targets in folded((why, target) for target, why in applied.deferred.items()).items():
        yield Line(f"Deferred {targets}: {why}", "yellow")
    changes = sum(len(step.changes) for step in applied.steps)
    resources = count_of(changes, "resource")
    done = f"changed {resources} on {count_of(len({step.target for step in applied.steps}), 'target')}"
    if applied.paused:
        verb = "approve" if applied.paused.kind == "approval" else "resume"
        yield Line(f"Run {run} is paused: {applied.paused}. So far it has {done}.", "bold yellow")
        yield Line(f"`lifecycle {verb} {run}` goes on, and `lifecycle rollback {run}` undoes it.")
    else:
        pronoun = "it" if changes == 1 else "them"
        yield Line(f"Run {run}: {done}, and read {pronoun} back as declared.", "bold green")
    if failing := sum(check.is_finding for check in applied.checks):
        yield Line(
            f"{count_of(failing, 'check')} did not pass. The changes stay; `lifecycle rollback` undoes them.", "red"
        )
    yield from busy_lines(applied.checks)
    yield from fault_lines(applied.validated)
    if applied.left_out:
        yield Line(f"Left out: {fold(applied.left_out)}. A later apply catches up.", "red")
    if own := fold(applied.not_rebooted):
        yield Line(f"{own} is not as declared, and only an apply from another machine can reboot it.", "red")
    if applied.left:
        yield Line("Left as it is:", "bold red")
        yield from (Line(f"  {line}", "red") for line in applied.left)
    if applied.status is RunStatus.STOPPED:
        yield Line(f"Run `lifecycle resume {run}` once that is back, or after `lifecycle hold` on it.")


def _tolerated_lines(tolerated: Mapping[str, str], out_of_service: Collection[str]) -> Iterator[Line]:
    for (why, is_out), nodes in folded(
        ((why, node in out_of_service), node) for node, why in tolerated.items()
    ).items():
        yield Line(f"Tolerated a failure of {nodes}{', left drained' if is_out else ''}: {why}", "red")


def rollback_lines(rollback: Rollback) -> Iterator[Line]:
    rows = folded(((row.stage, tuple(row.changes)), row.target) for row in rollback.restored)
    yield from (Line(f"Restored {stage} on {targets}: {brief(changes)}") for (stage, changes), targets in rows.items())
    if rollback.set_aside:
        yield Line(
            f"{fold(rollback.set_aside)} failed earlier in the run and is still drained. Undrain it when it is fixed.",
            "red",
        )
    run = rollback.run
    if rollback.overwritten:
        yield Line(f"Saved and overwritten; `lifecycle runs {run} --overwritten DIR` writes it out:", "yellow")
        yield from (Line(f"  {line}", "yellow") for line in rollback.overwritten)
    if rollback.kept:
        yield Line("Kept, because it may hold data:", "yellow")
        yield from (Line(f"  {line}", "yellow") for line in rollback.kept)
    if rollback.status is RunStatus.ROLLED_BACK:
        seen = "Everything that it changed was read back as it was before."
        if rollback.kept:
            seen = "Apart from what is kept, its changes were read back as undone."
        yield Line(
            f"Run {run} is rolled back. {seen if rollback.restored else 'There was nothing to restore.'}", "bold"
        )
    elif rollback.left:
        what = f"Wave {rollback.wave} of run {run}" if rollback.wave else f"Run {run}"
        yield Line(f"{what} is not wholly rolled back. Left as it is:", "bold red")
        yield from (Line(f"  {line}", "red") for line in rollback.left)
    if rollback.status is RunStatus.STUCK:
        again = f"`lifecycle resume {run}`" if rollback.wave else f"`lifecycle rollback {run}` again"
        yield Line(f"Remove the cause and run {again}, or give up with `lifecycle rollback {run} --abandon`.")
    elif rollback.status is RunStatus.STOPPED:
        yield Line(
            f"Run {run} has stopped. Only wave {rollback.wave} was rolled back; the other waves stay.", "bold red"
        )
        yield Line(
            f"`lifecycle rollback {run}` undoes them too, `lifecycle resume {run}` tries the wave again, "
            f"and `lifecycle rollback {run} --abandon` keeps things as they are."
        )
    yield Line("The source of truth still asks for the change, so the next apply would make it again.")
