"""Restores a run's snapshots, newest first, and reads each target back."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

from lifecycle.engine import answers
from lifecycle.engine.change import fold_reasons, remaining
from lifecycle.engine.context import Context
from lifecycle.engine.diff import compare
from lifecycle.engine.document import Document, describe
from lifecycle.engine.journal import WayBack, baseline_without_step
from lifecycle.errors import LifecycleError
from lifecycle.state.database import StateError
from lifecycle.state.store import RunStatus, StepRow, StepStatus


@dataclass
class Rollback:
    run: int
    status: RunStatus = RunStatus.ROLLED_BACK
    restored: list[StepRow] = field(default_factory=list)
    left: list[str] = field(default_factory=list)
    """What is not as it was before the run, and why."""


@dataclass(frozen=True)
class _Step:
    row: StepRow
    way_back: WayBack
    void: bool
    """Made on a new image that the rollback leaves behind, so there is nothing to restore."""

    @property
    def to_restore(self) -> Document:
        return {} if self.void else self.way_back.restorable


def roll_back(context: Context, run: int) -> Rollback:
    """Can be repeated: it takes up the steps that are not restored yet."""
    store = context.store
    store.set_run(run, RunStatus.ROLLING_BACK)
    rollback = Rollback(run)
    stuck: set[str] = set()
    for stage, steps in _open_steps(context, run):
        # An older snapshot is only right for a target once the newer ones are back.
        blocked = (step.row.target for step in steps if step.row.target in stuck and step.to_restore)
        errors = dict.fromkeys(blocked, "a later step on it is not restored")
        ready = [step for step in steps if step.row.target not in errors]
        store.set_steps({step.row.id: (StepStatus.RESTORING, "") for step in ready})
        errors |= _restore(context, stage, ready)
        errors = {target: context.references.redact(error) for target, error in errors.items()}
        _record(context, stage, steps, errors)
        stuck.update(errors)
        rollback.restored += [step.row for step in steps if step.to_restore and step.row.target not in errors]
        rollback.left += fold_reasons(
            stage, {step.row.target: _unrestored(step, errors) for step in steps if step.row.target in errors}
        )

    kept = [step for step in store.steps(run) if step.status is StepStatus.KEPT]
    for stage in dict.fromkeys(step.stage for step in kept):
        rollback.left += fold_reasons(stage, {step.target: step.message for step in kept if step.stage == stage})
    if rollback.left:
        rollback.status = RunStatus.STUCK if stuck else RunStatus.PARTLY_ROLLED_BACK
    store.set_run(run, rollback.status)
    return rollback


def changed_since(context: Context, run: int) -> list[str]:
    """What a rollback of `run` would overwrite that is neither the run's work nor what it found."""
    lines = []
    for stage, steps in _open_steps(context, run):
        settled = {
            step.row.target: step.way_back
            for step in steps
            if step.row.status is StepStatus.APPLIED and step.to_restore
        }
        observations = answers.observe(context.owner(stage), {target: way.intent for target, way in settled.items()})
        reasons = {}
        for target, way_back in settled.items():
            edited = dict.fromkeys(
                describe(each.address)
                for each in compare(way_back.intent, observations[target])
                if each.observed != _value_in(way_back.snapshot, each.address, each.field)
            )
            if edited:
                reasons[target] = f"{', '.join(edited)} changed after run {run}"
        lines += fold_reasons(stage, reasons)
    return lines


def _value_in(snapshot: Document, address: tuple[str, str], name: str | None) -> object:
    fields = snapshot[address].fields
    return fields if name is None or fields is None else fields.get(name)


def _open_steps(context: Context, run: int) -> Iterator[tuple[str, list[_Step]]]:
    """Newest first, in the groups in which they were made."""
    steps = []
    renewed: set[str] = set()
    for row in context.store.steps(run):
        way_back = WayBack.load(context.store.vault, row.way_back)
        if row.status not in (StepStatus.RESTORED, StepStatus.KEPT):
            steps.append(_Step(row, way_back, void=row.target in renewed))
        if way_back.renews and not way_back.irreversible:
            renewed.add(row.target)
    for (_, stage), group in itertools.groupby(reversed(steps), lambda step: (step.row.wave, step.row.stage)):
        yield stage, list(group)[::-1]


def _restore(context: Context, stage: str, steps: list[_Step]) -> dict[str, str]:
    """Returns why targets could not be restored."""
    touched = [step for step in steps if step.way_back.intent and not step.void]
    errors = {
        step.row.target: "it is no longer in site.yaml"
        for step in touched
        if step.row.target not in context.site.devices
    }
    ways_back = {step.row.target: step.way_back for step in touched if step.row.target not in errors}
    if not ways_back:
        return errors

    def still_going() -> dict[str, Document]:
        return {target: way.restorable for target, way in ways_back.items() if target not in errors and way.restorable}

    with context.events.activity(stage, ways_back, "restore") as failed:
        try:
            owner = context.owner(stage)
            recovered = answers.outcomes(owner.recover, list(ways_back))
            errors |= {target: each.error for target, each in recovered.items() if each.error}
            same_install = {target: work for target, work in still_going().items() if not ways_back[target].renews}
            for target, observation in answers.observe(owner, same_install).items():
                if observation.error:
                    errors[target] = observation.error
                elif observation.incarnation != ways_back[target].incarnation:
                    errors[target] = "it has been reinstalled since, and the snapshot is of the earlier installation"
            restored = answers.outcomes(owner.restore, still_going())
            errors |= {target: each.error for target, each in restored.items() if each.error}
            work = still_going()
            for target, observation in answers.observe(owner, work).items():
                if problem := remaining(work[target], observation, "still differs after the restore"):
                    errors[target] = problem
        except StateError:
            raise
        except Exception as error:  # The other stages' steps can still be restored.
            cause = str(error) if isinstance(error, LifecycleError) else f"internal error: {error!r}"
            errors = dict.fromkeys(ways_back, cause) | errors
        failed.update(errors)
    return errors


def _record(context: Context, stage: str, steps: list[_Step], errors: dict[str, str]) -> None:
    store = context.store
    current = store.baselines(stage)
    statuses, baselines = {}, {}
    for step in steps:
        target = step.row.target
        if target in errors:
            statuses[step.row.id] = (StepStatus.RESTORING, errors[target])
            continue
        irreversible = {} if step.void else step.way_back.irreversible
        kept = "; ".join(f"{describe(address)} has no way back: {why}" for address, why in irreversible.items())
        statuses[step.row.id] = (StepStatus.KEPT if kept else StepStatus.RESTORED, kept)
        baselines[stage, target] = baseline_without_step(step.way_back, current.get(target), store.vault)
    store.set_steps(statuses, baselines)


def _unrestored(step: _Step, errors: dict[str, str]) -> str:
    return f"{', '.join(step.row.changes)} not restored: {errors[step.row.target]}"
