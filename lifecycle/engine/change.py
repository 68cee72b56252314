"""Carries one stage of one wave through: journal, act, prove, confirm."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from lifecycle.engine import answers
from lifecycle.engine.checks import run_check
from lifecycle.engine.consent import Consent, objections
from lifecycle.engine.context import Context
from lifecycle.engine.diff import Difference, compare
from lifecycle.engine.document import Document, Observation, Work, describe
from lifecycle.engine.journal import WayBack, newly_managed, next_baseline
from lifecycle.engine.owner import Outcomes
from lifecycle.engine.stage import CheckScope
from lifecycle.engine.survey import Result, Status, assess
from lifecycle.engine.verify import without_triggers
from lifecycle.errors import LifecycleError
from lifecycle.names import fold
from lifecycle.state.store import StepRow, StepStatus


class ChangeFailedError(LifecycleError):
    pass


def fold_reasons(stage: str, reasons: Mapping[str, str]) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for target, reason in reasons.items():
        by_reason.setdefault(reason, []).append(target)
    return [f"{stage} on {fold(targets)}: {reason}" for reason, targets in by_reason.items()]


def remaining(wanted: Document, observation: Observation, preamble: str) -> str | None:
    """Why `observation` does not show that the target is as `wanted`, or None if it does."""
    if reason := answers.why_unknown(observation):
        return f"cannot be read back: {reason}"
    differences = compare(wanted, observation)
    return f"{preamble}: {_list(differences)}" if differences else None


def _list(differences: Iterable[Difference]) -> str:
    return "; ".join(
        f"{' '.join(each.path)} is {'absent' if each.observed is None else each.shown(each.observed)}, "
        f"not {'absent' if each.desired is None else each.shown(each.desired)}"
        for each in differences
    )


class Change:
    def __init__(self, context: Context, run: int, wave: int, stage: str) -> None:
        self._context = context
        self._run = run
        self._wave = wave
        self._stage = stage
        self._owner = context.owner(stage)

    def record(self, in_sync: Sequence[Result]) -> None:
        """Take what is already as declared into the baseline."""
        self._snapshot(in_sync)
        readable = [result for result in in_sync if not result.snapshot.error]
        self._settle(readable, self._journal(readable))

    def carry_out(
        self,
        planned: Sequence[Result],
        consent: Consent,
        *,
        just_installed: frozenset[str],
        unsettled: frozenset[str],
        run_twice: bool,
    ) -> list[Result]:
        """Returns the steps that changed something. Raises ChangeFailedError at the first thing that goes wrong."""
        results = self._observe_again(planned)
        self._snapshot(results)
        self._require({each.target: each.snapshot.error for each in results})
        if refusals := objections(results, consent, just_installed=just_installed):
            raise ChangeFailedError("\n".join(refusals))
        steps = self._journal(results)

        changing = [result for result in results if result.differences]
        work = {result.target: result.changes for result in changing}
        if work:
            self._act("apply", work, self._owner.prepare, self._owner.apply)
            self._prove(changing, run_twice=run_twice)
            self._pass_gates(list(work), unsettled)
            self._act("confirm", work, self._owner.confirm)
        self._settle(results, steps)
        return changing

    def _observe_again(self, planned: Sequence[Result]) -> list[Result]:
        results = assess(self._context, self._stage, [each.target for each in planned])
        self._require({each.target: each.reason for each in results})
        surprises = {}
        for then, now in zip(planned, results, strict=True):
            if then.status is not Status.WAITING:
                shown = [(each.path, each.observed) for each in then.differences]
                if new := [each for each in now.differences if (each.path, each.observed) not in shown]:
                    surprises[now.target] = f"changed since the plan was made: {_list(new)}"
        self._require(surprises)
        return results

    def _snapshot(self, results: Sequence[Result]) -> None:
        work = {each.target: document for each in results if (document := each.changes | newly_managed(each))}
        snapshots = answers.snapshot(self._owner, work)
        for result in results:
            if snapshot := snapshots.get(result.target):
                changes = result.changes
                result.snapshot = replace(
                    snapshot,
                    irreversible={address: why for address, why in snapshot.irreversible.items() if address in changes},
                    refused={address: why for address, why in snapshot.refused.items() if address in changes},
                )

    def _journal(self, results: Sequence[Result]) -> list[tuple[int, WayBack]]:
        store = self._context.store
        baselines = store.baselines(self._stage)
        rows, ways_back = [], []
        for result in results:
            changes, taken = result.changes, result.snapshot.resources
            adopted = {address: taken[address] for address in newly_managed(result) if address in taken}
            affected = result.snapshot.affected_by(changes)
            to_restore = {
                address: replace(
                    before, triggers=changes[address].triggers, hidden=before.hidden | changes[address].hidden
                )
                if address in changes
                else before
                for address, before in taken.items()
                if address in affected
            }
            way_back = WayBack(
                intent=changes,
                snapshot=to_restore,
                irreversible=result.snapshot.irreversible,
                incarnation=result.observation.incarnation,
                baseline_before=baselines.get(result.target),
                baseline_after=next_baseline(result, adopted, store.vault).save(store.vault),
            )
            ways_back.append(way_back)
            rows.append(
                StepRow(
                    self._wave, self._stage, result.target, list(map(describe, changes)), way_back.save(store.vault)
                )
            )
        return list(zip(store.start_steps(self._run, rows), ways_back, strict=True))

    def _settle(self, results: Sequence[Result], steps: Sequence[tuple[int, WayBack]]) -> None:
        self._context.store.set_steps(
            {step: (StepStatus.APPLIED, "") for step, _ in steps},
            {
                (self._stage, result.target): replace(
                    way_back.baseline_after, incarnation=result.observation.incarnation
                )
                for result, (_, way_back) in zip(results, steps, strict=True)
            },
        )

    def _act(self, activity: str, work: Work, *actions: Callable[[Work], Outcomes]) -> None:
        with self._context.events.activity(self._stage, work, activity) as failed:
            for action in actions:
                errors = {target: each.error for target, each in answers.outcomes(action, work).items() if each.error}
                failed.update(errors)
                self._require(errors)

    def _prove(self, results: Sequence[Result], *, run_twice: bool) -> None:
        with self._context.events.activity(self._stage, [each.target for each in results], "prove") as failed:
            observations = answers.observe(self._owner, {each.target: each.wanted for each in results})
            errors = {}
            for result in results:
                result.observation = observations[result.target]
                errors[result.target] = remaining(result.wanted, result.observation, "still differs after the change")
            if run_twice and not any(errors.values()):
                again = {each.target: without_triggers(each.changes) for each in results}
                for target, outcome in answers.outcomes(self._owner.apply, again).items():
                    repeated = outcome.changed and f"not idempotent: a second run changed {', '.join(outcome.changed)}"
                    errors[target] = outcome.error or repeated or None
            failed.update(target for target, error in errors.items() if error)
            self._require(errors)

    def _pass_gates(self, targets: list[str], unsettled: frozenset[str]) -> None:
        for check in self._context.catalog[self._stage].behaviour.checks:
            if check.gate:
                results = run_check(self._context, self._stage, check, CheckScope(targets, unsettled))
                self._require(
                    {each.target: f"check {check.name}: {each.detail}" for each in results if not each.passed}
                )

    def _require(self, errors: Mapping[str, str | None]) -> None:
        if found := {target: error for target, error in errors.items() if error}:
            raise ChangeFailedError("\n".join(fold_reasons(self._stage, found)))
