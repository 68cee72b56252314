"""Takes targets of one wave that are ready together through their stages and gates."""

from collections.abc import Collection, Sequence
from functools import partial

from lifecycle.engine.drain.manager import DrainManager
from lifecycle.engine.failures import Failures
from lifecycle.engine.gates.keeper import Gatekeeper
from lifecycle.engine.plan.eligible import EligibleTargets
from lifecycle.engine.plan.stored_plan import StoredPlan
from lifecycle.engine.plan.waves import Role, Wave
from lifecycle.engine.records.progress import RunProgress
from lifecycle.engine.records.undo import UndoRecord
from lifecycle.engine.run.step import Change
from lifecycle.engine.scan.scan import Result
from lifecycle.engine.scan.validation import blocked_once_installed, new_faults
from lifecycle.engine.workspace import Workspace
from lifecycle.sdk.document import Address, Disruption
from lifecycle.state.rows import RunEventKind, StepStatus


class Batches:
    def __init__(
        self,
        workspace: Workspace,
        progress: RunProgress,
        stored_plan: StoredPlan,
        wave: Wave,
        drain_manager: DrainManager,
        failures: Failures,
    ) -> None:
        self._workspace, self._progress, self._stored_plan, self._wave = workspace, progress, stored_plan, wave
        self._eligible = EligibleTargets(workspace, progress, stored_plan)
        self.failures = failures
        self.gates = Gatekeeper(workspace, progress, drain_manager, wave, failures, self._eligible)
        self._prepared: dict[str, set[str]] = {}

    def prepare(self, targets: Collection[str]) -> None:
        """Each target's first stage, before any node is drained. It also finds out if the plan no longer holds."""
        left = set(targets)
        for stage, staged in self._wave.targets.items():
            if first := [target for target in staged if target in left]:
                left.difference_update(first)
                on_start = partial(self._progress.mark, RunEventKind.PREPARING, self._wave.number, detail=stage)
                self._prepared[stage] = self._change_of(stage).prepare(first, on_start)

    def carry(self, batch: Sequence[str], proved: dict[str, set[Address]], changed: list[Result]) -> list[str]:
        """Returns the targets that it finished, and adds to `changed`.

        Gates come before a target's last stage is confirmed. Earlier ones cannot wait: an image must outlast reboots.
        """
        whole = set(batch)
        rows = [row for row in self._progress.steps(whole) if row.wave == self._wave.number]
        live = {(row.stage, row.target): row for row in rows if row.status in (StepStatus.STARTED, StepStatus.APPLIED)}
        vault = self._workspace.store.vault
        installed = {row.target for row in live.values() if UndoRecord.load(vault, row.way_back).reimages}
        changes: list[Change] = []
        validated: set[str] = set()
        for stage, staged in self._wave.targets.items():
            due = [target for target in staged if target in whole]
            for earlier in changes:
                changed += earlier.confirm(set(due))
            if self._wave.role is Role.NEW and (
                fresh := installed.intersection(due) - validated - {t for s, t in live if s == stage}
            ):
                validated |= fresh
                whole -= self._keep_out(fresh)
                due = [target for target in due if target in whole]
            begun = [live[stage, target] for target in self.failures.spared(due) if (stage, target) in live]
            changes.append(change := self._change_of(stage))
            change.take_up([row for row in begun if row.status is StepStatus.STARTED])
            new = [target for target in due if (stage, target) not in live]
            change.begin(self._eligible.may_change(self._wave, new), frozenset(installed))
            # What a hold has kept from this stage goes no further.
            whole -= {target for target in new if target not in change.unconfirmed}
            if change.unconfirmed:
                unsettled = self._eligible.unsettled().difference(batch)
                change.make(self._prepared.get(stage, ()), proved.setdefault(stage, set()), unsettled)
                installed.update(result.target for result in change.changed if result.reimages)
        if self._wave.role is not Role.NEW and self._wave.disruption >= Disruption.DRAIN:
            self._blame_for_new_faults(self.failures.spared(target for target in batch if target in whole))
        self.gates.after([target for target in batch if target in whole])
        for change in changes:
            changed += change.confirm(whole)
        finished = [target for target in self.failures.spared(batch) if target in whole]
        self._progress.mark(RunEventKind.FINISHED, self._wave.number, finished)
        return finished

    def _keep_out(self, just_installed: Collection[str]) -> set[str]:
        """Only now can a new node be looked at from inside. A faulty one is no reason to hold up the others."""
        reasons = blocked_once_installed(self._workspace, just_installed)
        self._progress.mark_reasons(RunEventKind.KEPT_OUT, self._wave.number, reasons)
        return set(reasons)

    def _blame_for_new_faults(self, targets: Collection[str]) -> None:
        for stage, errors in new_faults(self._workspace, targets, self._stored_plan.known_faults).items():
            self.failures.add(stage, errors)

    def _change_of(self, stage: str) -> Change:
        return Change(self._workspace, self._progress.run, self._stored_plan, self._wave.number, stage, self.failures)
