"""Restores one stage's snapshots. Every rollback comes through here, so none can miss the guard."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from lifecycle.engine.failures import cause_of
from lifecycle.engine.plan.consent import in_use_by
from lifecycle.engine.records.holds import describe_hold
from lifecycle.engine.records.undo import UndoRecord, save_undo_records
from lifecycle.engine.run.guard import Inspection, describe_edit, inspect, restore_effects, save_before_overwriting
from lifecycle.engine.run.journal import baseline_with_part_of_step, baseline_without_step
from lifecycle.engine.run.unplanned import Surroundings
from lifecycle.engine.workspace import Workspace
from lifecycle.sdk import answers
from lifecycle.sdk.consent import Consent
from lifecycle.sdk.diff import remaining
from lifecycle.sdk.document import Address, Document, Work, describe
from lifecycle.sdk.owner import Loss
from lifecycle.state.database import StateError
from lifecycle.state.rows import StepRow, StepStatus


@dataclass(frozen=True)
class OpenStep:
    """A journalled step that is not undone yet."""

    row: StepRow
    undo_record: UndoRecord
    void: bool
    """Whether it was made on a new image that the rollback leaves behind, so that there is nothing to restore."""
    held: dict[Address, str]
    """The resources that a hold keeps from being restored, with the reason."""

    @property
    def to_restore(self) -> Document:
        restorable = {} if self.void else self.undo_record.restorable
        return {address: resource for address, resource in restorable.items() if address not in self.held}

    @property
    def is_under_way(self) -> bool:
        return self.row.status in (StepStatus.STARTED, StepStatus.RESTORING)

    @property
    def can_be_checked(self) -> bool:
        """Whether later changes can be told from the step's own. A half-imaged node can be in any state."""
        return not self.undo_record.reimages or self.row.status in (StepStatus.APPLIED, StepStatus.HELD)

    @property
    def at_stake(self) -> Document:
        """The step's changes that undoing it, or cleaning up after it, works on."""
        is_under_way = self.row.status is not StepStatus.APPLIED and not self.void and not self.held
        restored = self.to_restore
        return {
            address: resource
            for address, resource in self.undo_record.intent.items()
            if is_under_way or address in restored
        }


@dataclass
class Restored:
    """The result of restoring one step."""

    written: Document
    error: str | None = None
    """Why the restore failed, and has to be tried again."""
    spared: dict[Address, str] = field(default_factory=dict)
    """What was left as it is because of somebody else's work, with the reason."""
    not_undone: list[str] = field(default_factory=list)
    """What differs from before the run, and has no snapshot."""
    kept: list[str] = field(default_factory=list)
    """Data that stays on purpose."""


def open_steps(workspace: Workspace, rows: Sequence[StepRow]) -> list[OpenStep]:
    """Returns the steps among `rows` that are not undone, oldest first."""
    holds, steps = workspace.holds(), []
    reimaged: dict[str, str | None] = {}
    rows = [row for row in rows if not row.status.undone]
    undo_records = UndoRecord.load_all(workspace.store.vault, [row.undo_record for row in rows])
    for row, undo_record in zip(rows, undo_records, strict=True):
        held = {address: describe_hold(hold) for address, hold in holds.on(row.target, undo_record.snapshot).items()}
        if kept_image := reimaged.get(row.target):  # While the new image stays, so does what was put on it.
            held = dict.fromkeys(undo_record.snapshot, kept_image)
        steps.append(OpenStep(row, undo_record, row.target in reimaged and not kept_image, held))
        if undo_record.reimages and not undo_record.irreversible:
            reimaged[row.target] = next(iter(held.values()), None)
    return steps


def what_would_be_destroyed(workspace: Workspace, stage: str, snapshots: Work, consent: Consent) -> dict[str, str]:
    """Returns, by target, the running work or data that restoring would remove without consent."""
    found = {} if consent.force_delete or not snapshots else workspace.owner(stage).removes_in_use(snapshots)
    return {
        target: "; ".join(f"{describe(address)} {_describe_loss(what)}" for address, what in losses.items())
        + " (to go ahead, use `rollback --force-delete`)"
        for target, losses in found.items()
        if losses
    }


def _describe_loss(what: str) -> str:
    return f"cannot be restored safely: {what}" if isinstance(what, Loss) else in_use_by(what)


class StageRestore:
    """Restores one step on each of some targets. Later work is spared or, with consent, saved and overwritten."""

    def __init__(self, workspace: Workspace, run: int, stage: str, steps: Sequence[OpenStep], consent: Consent) -> None:
        self._workspace, self._run, self._stage, self._force = workspace, run, stage, consent.overwrite_drift
        self._consent = consent
        self._steps = {step.row.target: step for step in steps}
        self._results = {target: Restored(step.to_restore) for target, step in self._steps.items()}
        self._surroundings: Surroundings | None = None

    def run(self, blocked: Mapping[str, str]) -> dict[str, Restored]:
        """Restores the targets that are not `blocked`, and records how all the steps stand."""
        self._fail(blocked)
        ready = {target: step for target, step in self._steps.items() if target not in blocked}
        self._workspace.store.set_steps({step.row.id: (StepStatus.RESTORING, "") for step in ready.values()})
        touched = [
            name
            for name, step in ready.items()
            if step.undo_record.intent and not step.void and (step.to_restore or not step.held)
        ]
        devices = self._workspace.site.devices
        self._fail({target: "it is no longer in site.yaml" for target in touched if target not in devices})
        if targets := [target for target in touched if target in devices]:
            with self._workspace.events.activity(self._stage, targets, "restore") as failed:
                try:
                    self._restore(targets)
                except StateError:
                    raise
                except Exception as error:  # The other stages' steps can still be restored.
                    self._workspace.stopping.unless_interrupted()
                    self._fail(dict.fromkeys(targets, cause_of(error)))
                results = ((target, self._results[target]) for target in targets)
                failed.update(
                    target for target, result in results if result.error or result.spared or result.not_undone
                )
        self._record()
        if self._surroundings:
            self._surroundings.settle()
        return self._results

    def _restore(self, targets: list[str]) -> None:
        """Waits for interrupted work, guards later edits, restores through the owner, and reads everything back."""
        workspace, owner = self._workspace, self._workspace.owner(self._stage)
        steps = {target: self._steps[target] for target in targets}
        under_way = {
            name: {} if step.row.status is StepStatus.APPLIED else step.undo_record.interrupted_work
            for name, step in steps.items()
        }
        self._fail({target: outcome.error for target, outcome in answers.outcomes(owner.recover, under_way).items()})
        unread = self._guard()
        self._fail(what_would_be_destroyed(workspace, self._stage, self._work(), self._consent))
        written = {target: self._results[target].written for target in self._without_errors(targets)}
        surroundings = Surroundings(
            workspace, self._stage, written, {name: step.row.id for name, step in steps.items()}
        )
        outcomes = answers.outcomes(lambda work: owner.restore(work, self._consent), self._work())
        self._fail(errors := {target: outcome.error for target, outcome in outcomes.items() if outcome.error})
        self._record_half_restored(errors)
        work = self._work()
        watched = self._without_errors(targets)
        (read_back, besides), listings = answers.survey(
            owner, [work, surroundings.to_observe(watched)], surroundings.to_list(watched)
        )
        for target, observation in read_back.items():
            # What changed outside the plan and does not go back is named below, and trying again would not help.
            planned = {
                address: resource
                for address, resource in work[target].items()
                if address not in steps[target].undo_record.unplanned
            }
            self._fail({target: remaining(planned, observation, "still differs after the restore")})
            self._results[target].kept = [f"{describe(address)}: {what}" for address, what in observation.kept.items()]
        undo_records = {
            target: replace(step.undo_record, snapshot=work.get(target, {}) | step.undo_record.snapshot)
            for target, step in steps.items()
            if not self._results[target].error
        }
        for target, found in surroundings.compare(undo_records, besides, listings).items():
            still_off = list(map(describe, found.still_off))
            when = "the run or its rollback" if target in surroundings.interrupted else "the rollback"
            not_undone = self._results[target].not_undone
            if still_off:
                not_undone.append(f"{', '.join(still_off)} changed during the run, outside its plan, and stays so")
            if problem := found.problem(f"changed during {when}, outside its plan"):
                not_undone.append(problem)
        self._report_unsaved(
            {target: record for target, record in undo_records.items() if not record.has_side_effects_listed}
        )
        self._fail(unread)
        self._surroundings = surroundings

    def _report_unsaved(self, undo_records: Mapping[str, UndoRecord]) -> None:
        """Names what these steps forced without a snapshot, and their restore has not put back."""
        written = {target: self._results[target].written for target in undo_records}
        for target, found in restore_effects(self._workspace.owner(self._stage), undo_records, written).items():
            self._fail({target: found.error and f"cannot be read back: {found.error}"})
            if forced := ", ".join(f"{describe(address)} to {value}" for address, value in found.not_put_back.items()):
                self._results[target].not_undone.append(
                    f"the run forced {forced}; an earlier release made it, and did not save what was there before"
                )

    def _guard(self) -> dict[str, str]:
        """Takes others' work out of what is to be written. Returns why targets could not wholly be checked."""
        work, owner = self._work(), self._workspace.owner(self._stage)
        undo_records = {target: self._steps[target].undo_record for target in work}
        last_observed = {target: document for target, document in work.items() if self._steps[target].can_be_checked}
        under_way = {target for target in last_observed if self._steps[target].is_under_way}
        inspections = inspect(owner, undo_records, last_observed, under_way=under_way)
        self._fail({target: inspection.error for target, inspection in inspections.items()})
        inspections = {target: inspection for target, inspection in inspections.items() if not inspection.error}
        to_save = {
            target: {address: work[target][address] for address in self._written_by_others(target, inspection)}
            for target, inspection in inspections.items()
        }
        steps = {target: (self._steps[target].row.id, undo_records[target]) for target in inspections}
        saved, unsaved = save_before_overwriting(
            self._workspace, self._stage, steps, {target: document for target, document in to_save.items() if document}
        )
        unread = {}
        for target, found in inspections.items():
            result, seen = self._results[target], found.observation
            for address in found.edits:
                edit = describe_edit(address, found.edits, undo_records[target], self._run)
                if not self._force:
                    result.spared[address] = edit
                elif why := unsaved[target].get(address):
                    result.spared[address] = f"{edit}, and cannot be saved first: {why}"
            # What a failed change has left unreadable may need its restore to be read again.
            unchecked = seen.unreadable if undo_records[target].is_proved and not self._force else {}
            if unchecked:
                unread[target] = f"cannot be checked for later changes: {answers.why_unknown(seen)}"
            result.written = {
                address: replace(resource, last_observed=seen.state[address] or {})
                if address in seen.state
                else resource
                for address, resource in result.written.items()
                if address not in result.spared and address not in unchecked
            }
        self._guard_side_effects({target: saved.get(target, undo_records[target]) for target in inspections})
        return unread

    def _guard_side_effects(self, undo_records: Mapping[str, UndoRecord]) -> None:
        """Spares the snapshots whose side effects would overwrite others' work. With `force`, saves that work."""
        workspace, holds = self._workspace, self._workspace.holds()
        written = {target: self._results[target].written for target in undo_records}
        effects = restore_effects(workspace.owner(self._stage), undo_records, written)
        self._fail({target: effect.error for target, effect in effects.items()})
        to_save: dict[str, Document] = {}
        for target, found in effects.items():
            for cause, others in found.overwrites_edits.items():
                if held := holds.on(target, others):
                    self._spare(target, cause, held, "; ".join(map(describe_hold, held.values())))
                elif not self._force:
                    self._spare(target, cause, others, f"changed after run {self._run}")
                else:
                    to_save.setdefault(target, {}).update(others)
        steps = {target: (self._steps[target].row.id, undo_records[target]) for target in to_save}
        for target, unsaved in save_before_overwriting(workspace, self._stage, steps, to_save)[1].items():
            result = self._results[target]
            for cause, others in effects[target].overwrites_edits.items():
                if lost := [address for address in others if address in unsaved]:
                    self._spare(target, cause, lost, f"cannot be saved first: {unsaved[lost[0]]}")
                elif cause in result.written:
                    result.written = result.written | others

    def _spare(self, target: str, cause: Address, others: Collection[Address], why: str) -> None:
        result = self._results[target]
        result.spared[cause] = f"restoring it would overwrite {', '.join(map(describe, others))} ({why})"
        result.written = {address: resource for address, resource in result.written.items() if address != cause}

    def _record_half_restored(self, targets: Collection[str]) -> None:
        """Journals what a failed restore has brought in, such as a package's file, so that nobody is blamed for it."""
        absent = {
            target: {
                address: resource
                for address, resource in self._results[target].written.items()
                if resource.fields and not resource.last_observed
            }
            for target in targets
            if not self._steps[target].undo_record.reimages
        }
        store, undo_records = self._workspace.store, {}
        found = answers.observe(
            self._workspace.owner(self._stage), {target: document for target, document in absent.items() if document}
        )
        for row in store.steps(self._run, found) if found else ():
            if row.target in found and row.id == self._steps[row.target].row.id:
                # Read again, since the guard may have added to it.
                undo_record = UndoRecord.load(store.vault, row.undo_record)
                undo_records[row.id] = replace(undo_record, left=undo_record.left | found[row.target].state)
        save_undo_records(store, undo_records)

    def _written_by_others(self, target: str, found: Inspection) -> set[Address]:
        """Returns what is about to be overwritten, although the step did not ask for its present state."""
        undo_record, seen = self._steps[target].undo_record, found.observation
        odd = {
            address
            for address, fields in seen.state.items()
            if fields and address in undo_record.left and not undo_record.is_proved and address not in seen.damaged
            for name, value in (undo_record.asked_of(address) or {}).items()
            if fields.get(name, value) not in (value, (undo_record.snapshot[address].fields or {}).get(name))
        }
        return odd | found.edits.keys() if self._force else odd - found.edits.keys()

    def _without_errors(self, targets: Sequence[str]) -> list[str]:
        return [target for target in targets if not self._results[target].error]

    def _work(self) -> dict[str, Document]:
        return {
            target: result.written for target, result in self._results.items() if result.written and not result.error
        }

    def _fail(self, errors: Mapping[str, str | None]) -> None:
        for target, error in errors.items():
            result = self._results[target]
            result.error = result.error or (error and self._workspace.references.redact(error))

    def _record(self) -> None:
        """Stores each step's new status, and takes the step out of its target's baseline."""
        store, redact = self._workspace.store, self._workspace.references.redact
        current = store.baselines(self._stage, list(self._steps))
        stage, statuses, baselines = self._workspace.catalog[self._stage], {}, {}
        for target, step in self._steps.items():
            result, undo_record = self._results[target], step.undo_record
            if result.error:
                statuses[step.row.id] = (StepStatus.RESTORING, result.error)
                continue
            held = {address: why for address, why in step.held.items() if address in undo_record.intent} | result.spared
            irreversible = {} if step.void else undo_record.irreversible
            lost = [
                *(f"{describe(address)} has no way back: {why}" for address, why in irreversible.items()),
                *result.not_undone,
            ]
            if held:
                by_reason = {
                    why: [describe(address) for address in held if held[address] == why] for why in held.values()
                }
                spared = [f"{', '.join(names)} not restored: {why}" for why, names in by_reason.items()]
                status, lines = StepStatus.HELD, [*spared, *result.not_undone]
            else:
                status, lines = (StepStatus.KEPT, [*lost, *result.kept]) if lost else (StepStatus.RESTORED, result.kept)
            statuses[step.row.id] = (status, redact("; ".join(lines)))
            staying = replace(undo_record, irreversible=undo_record.irreversible | held)
            baseline = baseline_without_step(staying, current.get(target), store.vault, stage)
            # What is held was not read, and an unproved step may never have written it.
            written = staying.irreversible if undo_record.is_proved and not step.void else result.spared
            baselines[self._stage, target] = baseline_with_part_of_step(
                undo_record, written, baseline, store.vault, stage
            )
        store.set_steps(statuses, baselines)
