"""The steps of one stage on some targets: snapshot and journal, apply, read back, prove idempotency, confirm."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from lifecycle.access.own_machine import IS_THIS_MACHINE
from lifecycle.engine.failures import ChangeFailedError, Failures
from lifecycle.engine.plan.consent import objections
from lifecycle.engine.plan.own_node import rebooted_by
from lifecycle.engine.plan.stored_plan import StoredPlan
from lifecycle.engine.records.undo import UndoRecord, save_undo_records
from lifecycle.engine.run.guard import Edits, Inspection, describe_edits, inspect
from lifecycle.engine.run.journal import start_steps, take_snapshots
from lifecycle.engine.run.unplanned import Comparison, Surroundings
from lifecycle.engine.scan.checks import run_check
from lifecycle.engine.scan.result import Status, TargetResult
from lifecycle.engine.scan.scan import scan_stage
from lifecycle.engine.workspace import Workspace
from lifecycle.names import fold
from lifecycle.sdk import answers
from lifecycle.sdk.consent import Consent
from lifecycle.sdk.diff import remaining
from lifecycle.sdk.document import Address, Document, Fields, Resource, Work, describe, without_triggers
from lifecycle.sdk.observation import Listing, Observation
from lifecycle.sdk.owner import Outcomes
from lifecycle.sdk.stage import CheckScope
from lifecycle.state.rows import StepRow, StepStatus


@dataclass(frozen=True)
class _Step:
    """One target's journalled step."""

    id: int
    undo_record: UndoRecord
    result: TargetResult
    found: Mapping[Address, Fields | None]
    """What was last seen in the place of its resources."""
    edits: Edits = field(default_factory=dict)
    """What others changed while the step was interrupted, in fields that it does not write."""

    @property
    def work(self) -> Document:
        """All changes that were journalled, also those that a resume finds done: their restarts may still be due."""
        return {
            address: resource
            for address, resource in self.undo_record.intent.items()
            if address not in self.result.held
        }

    @property
    def checked_work(self) -> Document:
        """The changes, each with what was last seen in its place, so that the owner overwrites no later edit."""
        return {
            address: replace(resource, last_observed=self.found[address] or {}) if address in self.found else resource
            for address, resource in self.work.items()
        }

    def own_part_of(self, seen: Observation) -> dict[Address, Fields | None]:
        """Returns what was observed, with the earlier values where it is somebody else's work."""
        state = {address: fields for address, fields in seen.state.items() if address not in self.result.held}
        for address, names in self.edits.items():
            before = self.undo_record.snapshot[address].fields
            state[address] = (
                (state.get(address) or {}) | {name: (before or {}).get(name) for name in names} if names else before
            )
        return state

    def wrong_side_effects(self, seen: Observation) -> str | None:
        """Returns why the side effects are not seen to be those that the plan showed."""
        shown = {
            address: fields
            for address, fields in self.undo_record.expected.items()
            if address not in self.undo_record.intent
        }
        read = {address: fields for address, fields in seen.state.items() if address in shown}
        cut = {
            address: {name: fields.get(name) for name in shown[address] or fields} if fields else fields
            for address, fields in read.items()
        }
        unread = {address: why for address, why in seen.unreadable.items() if address in shown}
        observation = replace(seen, state=cut, unreadable=unread, faults={})
        return remaining(
            {address: Resource(fields) for address, fields in shown.items()}, observation, "not as the plan showed"
        )

    def not_back(self, found: Comparison) -> str | None:
        """Names what an earlier try changed outside the plan, if it is still so and a rollback can put it back."""
        names = [
            describe(address)
            for address in found.still_off
            if address in self.undo_record.snapshot and address not in self.result.held
        ]
        return f"changed outside the plan, and not back: {', '.join(names)}" if names else None


@dataclass(frozen=True)
class _ReadAfter:
    """What was read after the owner's last write, by target."""

    wanted: dict[str, Observation] = field(default_factory=dict)
    """All that the stage manages."""
    saved: dict[str, Observation] = field(default_factory=dict)
    """The resources of the step's snapshot, in its terms."""
    listings: dict[str, Listing] = field(default_factory=dict)


def _names_of(address: Address, resource: Resource) -> list[Address]:
    """Returns the names under which a resource counts as proved: its address and, for a file, its fields.

    To the owner, the same content with the same fields is the same resource, wherever it is put.
    """
    return [address, (address[0], json.dumps(resource.fields))] if resource.payload.get("content") else [address]


class StageSteps:
    """One stage's steps on a batch of targets.

    A target's errors go to `failures`. If the run tolerates them, the other targets go on without it.
    """

    def __init__(
        self, workspace: Workspace, run: int, stored_plan: StoredPlan, wave: int, stage: str, failures: Failures
    ) -> None:
        self._workspace, self._run, self._stored_plan = workspace, run, stored_plan
        self._wave, self._stage, self._failures = wave, stage, failures
        self._owner = workspace.owner(stage)
        self._steps: dict[str, _Step] = {}

    @property
    def unconfirmed(self) -> Collection[str]:
        return self._steps.keys()

    @property
    def changed(self) -> list[TargetResult]:
        return [self._steps[target].result for target in self._work()]

    def prepare(self, targets: Sequence[str], on_start: Callable[[Collection[str]], None]) -> set[str]:
        """Does the part that disturbs nothing, while the targets are in service. Returns the prepared targets."""
        work = {result.target: changes for result in self._observe_again(targets) if (changes := result.changes)}
        on_start(work)
        self._act("prepare", work, self._with_consent(self._owner.prepare))
        return set(work)

    def begin(self, targets: Sequence[str], just_installed: frozenset[str]) -> None:
        """Takes the snapshots, checks that the plan and the consent still hold, and journals the steps."""
        results = self._observe_again(targets)
        take_snapshots(self._owner, results)
        self._fail({result.target: result.snapshot.error for result in results})
        results = [result for result in results if not result.snapshot.error]
        stale_reasons = self._stored_plan.fingerprint.stale_reasons(self._workspace.store.vault, results)
        if refusals := stale_reasons or objections(results, self._stored_plan.consent, just_installed=just_installed):
            raise ChangeFailedError("\n".join(refusals))
        started = start_steps(self._workspace, self._run, self._wave, self._stage, results)
        for result, (step, undo_record) in zip(results, started, strict=True):
            found = {address: resource.fields for address, resource in undo_record.restorable.items()}
            self._steps[result.target] = _Step(step, undo_record, result, found)

    def resume(self, rows: Sequence[StepRow]) -> None:
        """Continues steps that an earlier process began. Their snapshots are not taken again."""
        undo_records = {row.target: UndoRecord.load(self._workspace.store.vault, row.undo_record) for row in rows}
        results = {result.target: result for result in scan_stage(self._workspace, self._stage, list(undo_records))}
        errors = {target: result.reason for target, result in results.items() if result.status is Status.UNKNOWN}
        free = {
            target: []
            if record.reimages
            else [address for address in record.restorable if address not in results[target].held]
            for target, record in undo_records.items()
            if target not in errors and (results[target].wanted or results[target].status is not Status.HELD)
        }
        inspections = inspect(
            self._owner,
            undo_records,
            {name: addresses for name, addresses in free.items() if addresses},
            under_way=free,
        )
        for row in (row for row in rows if row.target not in errors):
            undo_record, found = undo_records[row.target], inspections.get(row.target, Inspection(Observation()))
            if found.error or found.in_the_way:
                errors[row.target] = found.error or describe_edits(found.in_the_way, undo_record, self._run)
            else:
                state = found.observation.state
                self._steps[row.target] = _Step(row.id, undo_record, results[row.target], state, found.edits)
        self._fail(errors)

    def apply(self, prepared: Collection[str], proved: set[Address], unsettled: frozenset[str]) -> None:
        """Applies the changes, reads them back, looks for unplanned changes, and runs the stage's gating checks.

        `proved` has the resources on which the owner was seen to be idempotent, and is added to.
        """
        run_twice = any(proved.isdisjoint(_names_of(*item)) for work in self._work().values() for item in work.items())
        begun = self._work()
        steps = {target: self._steps[target].id for target in begun}
        surroundings = Surroundings(self._workspace, self._stage, begun, steps, self.changed)
        self._fail(surroundings.unlisted)
        try:
            self._write(prepared)
            after = self._prove(run_twice, surroundings)
        except ChangeFailedError:
            self._record_effects(begun, surroundings, _ReadAfter(), proved=())
            raise
        self._fail(self._record_effects(begun, surroundings, after, proved=self._work()))
        proved.update(name for work in self._work().values() for item in work.items() for name in _names_of(*item))
        scope = CheckScope((), unsettled)
        for check in self._workspace.catalog[self._stage].code.checks:
            if check.gate and check.applies_to(self._workspace.site):
                results = run_check(self._workspace, self._stage, check, replace(scope, targets=list(self._work())))
                self._fail(
                    {result.target: f"check {check.name}: {result.detail}" for result in results if not result.passed}
                )

    def confirm(self, targets: Collection[str]) -> list[TargetResult]:
        """Makes the changes permanent, and stores the new baselines. Returns the results of the changed targets."""
        self._act(
            "confirm",
            {name: document for name, document in self._work().items() if name in targets},
            self._owner.confirm,
        )
        steps = [self._steps.pop(name) for name in self._failures.spared(list(self._steps)) if name in targets]
        self._workspace.store.set_steps(
            {step.id: (StepStatus.APPLIED, "") for step in steps},
            {
                (self._stage, step.result.target): replace(
                    step.undo_record.baseline_after, incarnation=step.result.observation.incarnation
                )
                for step in steps
            },
        )
        return [step.result for step in steps if step.work]

    def _work(self) -> dict[str, Document]:
        return {target: work for target in self._failures.spared(self._steps) if (work := self._steps[target].work)}

    def _write(self, prepared: Collection[str]) -> None:
        """Has the owner make the changes."""
        with self._workspace.events.activity(self._stage, self._work(), "apply") as failed:
            unprepared = {target: document for target, document in self._work().items() if target not in prepared}
            self._call(self._with_consent(self._owner.prepare), unprepared, failed)
            work = {target: self._steps[target].checked_work for target in self._work()}
            self._call(self._with_consent(self._owner.apply), work, failed)

    def _record_effects(
        self, begun: Work, surroundings: Surroundings, after: _ReadAfter, proved: Collection[str]
    ) -> dict[str, str | None]:
        """Journals how the change has left each target. Returns where a proved one did more than the plan showed."""
        # After a failure under a revert timer, the target may be out of reach, and is about to change again.
        steps = {
            target: self._steps[target]
            for target, work in begun.items()
            if not self._steps[target].undo_record.reimages and (target in proved or not self._owner.may_lock_out(work))
        }
        comparisons = surroundings.compare(
            {target: step.undo_record for target, step in steps.items()}, after.wanted, after.listings
        )
        extra = {target: self._owner.undo_unplanned(comparison.before) for target, comparison in comparisons.items()}
        unread = {
            target: document
            for target, step in steps.items()
            if extra[target] or target not in after.saved
            if (document := extra[target] | step.undo_record.restorable)
        }
        observations = after.saved | answers.observe(self._owner, unread)
        undo_records, errors = {}, {}
        for target, step in steps.items():
            seen, found = observations.get(target, Observation()), comparisons[target]
            undo_records[step.id] = replace(
                step.undo_record,
                snapshot=extra[target] | step.undo_record.snapshot,
                left=step.undo_record.left | step.own_part_of(seen),
                is_proved=target in proved,
                unplanned=found.before | found.still_off,
            )
            if target in proved:
                errors[target] = (
                    step.wrong_side_effects(seen) or found.problem("changed outside the plan") or step.not_back(found)
                )
        save_undo_records(self._workspace.store, undo_records)
        surroundings.settle()
        return errors

    def _observe_again(self, targets: Sequence[str]) -> list[TargetResult]:
        """Scans the targets once more. Raises ChangeFailedError if they are no longer as the plan found them."""
        results = scan_stage(self._workspace, self._stage, targets)
        self._fail({result.target: result.reason for result in results if result.status is Status.UNKNOWN})
        results = [
            result
            for result in results
            if result.status is not Status.UNKNOWN and (result.wanted or result.status is not Status.HELD)
        ]
        # No tolerance covers this: the node has not failed, somebody is working on it.
        if stale_reasons := self._stored_plan.fingerprint.stale_reasons(self._workspace.store.vault, results):
            raise ChangeFailedError("\n".join(stale_reasons))
        # It may have been unreachable when the plan was made.
        if own := rebooted_by(self._workspace, results):
            raise ChangeFailedError(f"{fold(own)} is not rebooted: {IS_THIS_MACHINE}; plan again")
        return results

    def _with_consent(self, action: Callable[[Work, Consent], Outcomes]) -> Callable[[Work], Outcomes]:
        return lambda work: action(work, self._stored_plan.consent)

    def _act(self, activity: str, work: Work, action: Callable[[Work], Outcomes]) -> None:
        with self._workspace.events.activity(self._stage, work, activity) as failed:
            self._call(action, work, failed)

    def _call(self, action: Callable[[Work], Outcomes], work: Work, failed: set[str]) -> None:
        outcomes = answers.outcomes(action, work)
        errors = {target: outcome.error for target, outcome in outcomes.items() if outcome.error}
        failed.update(errors)
        self._fail(errors)

    def _prove(self, run_twice: bool, surroundings: Surroundings) -> _ReadAfter:
        """Reads the changes back. With `run_twice`, also checks that a second run changes nothing.

        Where the owner is not run again, the same round trip reads what else is needed after a change.
        """
        results, work = self.changed, self._work()
        with self._workspace.events.activity(self._stage, work, "prove") as failed:
            written = {
                result.target: {address: resource for address, resource in result.wanted.items() if resource.writable}
                for result in results
            }
            finished = surroundings.to_list([] if run_twice else list(work))
            to_save = {name: document for name in finished if (document := self._steps[name].undo_record.restorable)}
            (observations, saved), listings = answers.survey(self._owner, [written, to_save], finished)
            errors = {}
            for result in results:
                result.observation = observations[result.target]
                errors[result.target] = remaining(
                    written[result.target], result.observation, "still differs after the change"
                )
            again = {
                target: without_triggers(self._steps[target].checked_work)
                for target in work
                if run_twice and not errors[target]
            }
            for target, outcome in answers.outcomes(self._with_consent(self._owner.apply), again).items():
                repeated = outcome.changed and f"not idempotent: a second run changed {', '.join(outcome.changed)}"
                errors[target] = outcome.error or repeated or None
            failed.update(target for target, error in errors.items() if error)
            self._fail(errors)
        # A target that has failed may still be changing, and is read again.
        settled = [target for target in finished if not errors[target]]
        return _ReadAfter(
            {target: observations[target] for target in settled},
            {target: saved[target] for target in settled if target in saved and not saved[target].error},
            {target: listings[target] for target in settled},
        )

    def _fail(self, errors: Mapping[str, str | None]) -> None:
        self._failures.add(self._stage, errors)
