"""Takes a batch through its stages and gates. A batch is the targets of one wave that are idle at the same time."""

from collections.abc import Collection, Sequence
from functools import partial

from lifecycle.engine.drain.manager import DrainManager
from lifecycle.engine.failures import Failures
from lifecycle.engine.gates.keeper import Gatekeeper
from lifecycle.engine.plan.eligible import EligibleTargets
from lifecycle.engine.plan.stored_plan import StoredPlan
from lifecycle.engine.plan.waves import Wave
from lifecycle.engine.records.plan import Role
from lifecycle.engine.records.progress import RunProgress
from lifecycle.engine.records.undo import UndoRecord
from lifecycle.engine.run.step import StageSteps
from lifecycle.engine.scan.result import TargetResult
from lifecycle.engine.scan.validation import blocked_once_installed, new_faults
from lifecycle.engine.workspace import Workspace
from lifecycle.sdk.document import Address, Disruption
from lifecycle.state.rows import RunEventKind, StepStatus


class Batches:
    """Changes the batches of one wave."""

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
        """Prepares each target's first stage, before any node is drained. That also shows if the plan is stale."""
        left = set(targets)
        for stage, staged in self._wave.targets.items():
            if first := [target for target in staged if target in left]:
                left.difference_update(first)
                on_start = partial(self._progress.mark, RunEventKind.PREPARING, self._wave.number, detail=stage)
                self._prepared[stage] = self._steps_of(stage).prepare(first, on_start)

    def change(self, batch: Sequence[str], proved: dict[str, set[Address]], changed: list[TargetResult]) -> list[str]:
        """Applies each stage to the batch, runs the gates, and confirms. Returns the targets that it finished.

        Gates run before a target's last stage is confirmed. Earlier stages are confirmed at once, because an image
        must outlast the reboots of later ones. The results of the changes are added to `changed`.
        """
        going = set(batch)
        rows = [row for row in self._progress.steps(going) if row.wave == self._wave.number]
        live = {(row.stage, row.target): row for row in rows if row.status in (StepStatus.STARTED, StepStatus.APPLIED)}
        vault = self._workspace.store.vault
        installed = {row.target for row in live.values() if UndoRecord.load(vault, row.undo_record).reimages}
        stages_begun: list[StageSteps] = []
        validated: set[str] = set()
        for stage, staged in self._wave.targets.items():
            due = [target for target in staged if target in going]
            for earlier in stages_begun:
                changed += earlier.confirm(set(due))
            if self._wave.role is Role.NEW and (
                fresh := installed.intersection(due) - validated - {name for of, name in live if of == stage}
            ):
                validated |= fresh
                going -= self._exclude_faulty(fresh)
                due = [target for target in due if target in going]
            begun = [live[stage, target] for target in self.failures.spared(due) if (stage, target) in live]
            stages_begun.append(steps := self._steps_of(stage))
            steps.resume([row for row in begun if row.status is StepStatus.STARTED])
            new = [target for target in due if (stage, target) not in live]
            steps.begin(self._eligible.may_change(self._wave, new), frozenset(installed))
            # What a hold has kept from this stage goes no further.
            going -= {target for target in new if target not in steps.unconfirmed}
            if steps.unconfirmed:
                unsettled = self._eligible.unsettled().difference(batch)
                steps.apply(self._prepared.get(stage, ()), proved.setdefault(stage, set()), unsettled)
                installed.update(result.target for result in steps.changed if result.reimages)
        if self._wave.role is not Role.NEW and self._wave.disruption >= Disruption.DRAIN:
            self._fail_on_new_faults(self.failures.spared(target for target in batch if target in going))
        self.gates.after([target for target in batch if target in going])
        for steps in stages_begun:
            changed += steps.confirm(going)
        finished = [target for target in self.failures.spared(batch) if target in going]
        self._progress.mark(RunEventKind.FINISHED, self._wave.number, finished)
        return finished

    def _exclude_faulty(self, just_installed: Collection[str]) -> set[str]:
        """Validates newly imaged nodes in-band. Returns the faulty ones, which must not hold up the others."""
        reasons = blocked_once_installed(self._workspace, just_installed)
        self._progress.mark_reasons(RunEventKind.FAILED_VALIDATION, self._wave.number, reasons)
        return set(reasons)

    def _fail_on_new_faults(self, targets: Collection[str]) -> None:
        for stage, errors in new_faults(self._workspace, targets, self._stored_plan.known_faults).items():
            self.failures.add(stage, errors)

    def _steps_of(self, stage: str) -> StageSteps:
        return StageSteps(
            self._workspace, self._progress.run, self._stored_plan, self._wave.number, stage, self.failures
        )
