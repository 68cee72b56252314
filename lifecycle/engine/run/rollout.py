"""Takes a run through its waves, from wherever its ledger says that it stands."""

from collections.abc import Collection, Sequence
from datetime import UTC, datetime

from lifecycle.engine.drain.manager import DrainManager
from lifecycle.engine.failures import Failures
from lifecycle.engine.plan.budgets import beyond_budgets
from lifecycle.engine.plan.consent import Waivers
from lifecycle.engine.plan.eligible import EligibleTargets
from lifecycle.engine.plan.stored_plan import StoredPlan
from lifecycle.engine.plan.waves import Role, Wave, profiles_of
from lifecycle.engine.records.progress import RunProgress
from lifecycle.engine.run.batch import Batches
from lifecycle.engine.run.rollback import Restorer, step_messages
from lifecycle.engine.scan.scan import Result
from lifecycle.engine.workspace import Workspace
from lifecycle.names import fold
from lifecycle.sdk.document import Address, Disruption
from lifecycle.sdk.scheduler import SchedulerError
from lifecycle.site.windows import next_opening
from lifecycle.state.rows import RunEventKind


class PausedError(Exception):
    """The run cannot go on for now, and nothing is half made. The message says what it waits for."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


class Rollout:
    def __init__(self, workspace: Workspace, progress: RunProgress, stored_plan: StoredPlan, waivers: Waivers) -> None:
        self._workspace, self._progress, self._stored_plan, self._waivers = workspace, progress, stored_plan, waivers
        self.drain_manager = DrainManager(workspace, progress, skip_drain=waivers.skip_drain)
        self.eligible = EligibleTargets(workspace, progress, stored_plan)
        self.wave: int | None = None
        """The number of the wave that it is working on."""
        self.changed: list[Result] = []
        self.unrestored: list[str] = []
        """What is left to do on tolerated nodes."""
        self._spared: list[str] = []
        self._proved: dict[str, set[Address]] = {}
        self._seen_to: set[str] = set()
        nodes = {
            name for wave in stored_plan.waves if wave.role in (Role.CANARY, Role.NODES) for name in wave.all_targets
        }
        self._tolerance = workspace.site.rollout.tolerate.at_most(len(nodes & workspace.site.nodes.keys()))

    def go(self) -> None:
        """Raises PausedError, or whatever made a wave fail."""
        self._see_to_the_failed()
        for wave in self._stored_plan.waves:
            if wave.role is Role.CLUSTER:
                self._pause_if_deferred()
            if self.eligible.to_do(wave) or self._progress.unsoaked.get(wave.number):
                self._pause_without_canary(wave)
                self.wave = wave.number
                self._carry(wave)
                self.wave = None
            if wave.role is not Role.NODES:
                self._pause_if_deferred(wave.all_targets)
            if wave.approval and wave.number not in self._progress.approved:
                self._pause_without_canary(self._stored_plan.waves[wave.number])
                if self._progress.awaiting != wave.number:
                    self._progress.mark(RunEventKind.AWAITING_APPROVAL, wave.number)
                raise PausedError("approval", f"it needs approval to go past wave {wave.number}")
        self._pause_if_deferred()

    def what_is_left(self) -> list[str]:
        """For the end of a command that rolls nothing back."""
        held = self._progress.half_done() & self.eligible.newly_held() - self._progress.tolerated.keys()
        half_made = [f"{fold(held)} is held with its change half made, and has passed no gate"] if held else []
        return [*self.unrestored, *self._spared, *half_made, *self.drain_manager.undrain_at_end()]

    def _carry(self, wave: Wave) -> None:
        progress = self._progress
        failures = Failures(progress, wave.number, wave.all_targets * (wave.role is Role.NODES), self._tolerance)
        batches = Batches(self._workspace, progress, self._stored_plan, wave, self.drain_manager, failures)
        begun = progress.half_done(set(wave.all_targets))
        # What an earlier process left half made is finished first, whatever the time of day.
        self._carry_some(wave, [each for each in self.eligible.to_do(wave) if each in begun], batches, is_begun=True)
        if targets := [each for each in self.eligible.to_do(wave) if each not in begun]:
            self._raise_if_must_stop()
            if any(gate.job and gate.when != "after" for gate in self._workspace.site.rollout.gates):
                self.drain_manager.record_unhealthy(_nodes_of(wave, targets))
            batches.gates.before(targets)
            batches.prepare([each for each in failures.spared(targets) if each in wave.drains])
            self._carry_within_budgets(wave, failures.spared(targets), batches)
        if soaking := [each for each in wave.all_targets if each in progress.unsoaked.get(wave.number, ())]:
            self._return(wave, soaking, failures)
            batches.gates.soak(soaking)
            self._see_to_the_failed()
            progress.mark(RunEventKind.PASSED, wave.number)
        self._return(wave, [], failures)

    def _carry_within_budgets(self, wave: Wave, targets: list[str], batches: Batches) -> None:
        """If more nodes are out than when the plan was made, the wave goes in parts. What has no room is deferred."""
        while targets:
            over = {} if self._waivers.skip_drain else beyond_budgets(self._workspace, wave, targets)
            if not (part := [each for each in targets if each not in over]):
                self._progress.mark_reasons(RunEventKind.DEFERRED, wave.number, over)
                return
            self._carry_some(wave, part, batches, is_begun=False)
            if targets := list(over):
                finished = [each for each in part if (wave.number, each) in self._progress.finished]
                self._return(wave, finished, batches.failures)

    def _carry_some(self, wave: Wave, targets: list[str], batches: Batches, *, is_begun: bool) -> None:
        waiting = {target: wave.drains.get(target, ()) for target in targets}
        blocked: dict[str, str] = {}
        raise_if_must_stop = self._workspace.stopping.safe_point if is_begun else self._raise_if_must_stop
        has_jobs = any(gate.job for gate in self._workspace.site.rollout.gates)
        for batch in self.drain_manager.when_idle(
            wave.number, dict(waiting), blocked, raise_if_must_stop=raise_if_must_stop
        ):
            if not is_begun and (has_jobs or _can_upset(wave)):
                self.drain_manager.record_unhealthy(_nodes_of(wave, batch))
            finished = batches.carry(batch, self._proved, self.changed) if batch else []
            gone = {*batch, *blocked}
            if waiting := {target: nodes for target, nodes in waiting.items() if target not in gone}:
                self._return(wave, finished, batches.failures, keep_for=waiting)
        self._progress.mark_reasons(RunEventKind.DEFERRED, wave.number, blocked)

    def _return(self, wave: Wave, finished: Sequence[str], failures: Failures, keep_for: Collection[str] = ()) -> None:
        self.drain_manager.undrain(keep_for)
        if finished and _can_upset(wave):
            nodes = _nodes_of(wave, finished) - self.eligible.absent()
            failures.add("scheduler", self.drain_manager.wait_until_in_service(nodes))
        self._see_to_the_failed(keep_for)

    def _see_to_the_failed(self, keep_for: Collection[str] = ()) -> None:
        """Tolerated nodes are drained and rolled back. One that cannot be is tried again when the run is resumed."""
        if not (failed := {node: why for node, why in self._progress.tolerated.items() if node not in self._seen_to}):
            return
        self._seen_to.update(failed)
        new = {node: why for node, why in failed.items() if node not in self._progress.set_aside}
        try:
            self.drain_manager.drain_failed(new)
        except SchedulerError as error:
            self.unrestored.append(f"{fold(new)} failed, and could not be drained: {error}")
        restorer = Restorer(self._workspace, self._progress, self.drain_manager, keep_drained_for=keep_for)
        restorer.restore(lambda row: row.target in failed and row.wave > 0)
        self.unrestored += restorer.left
        self._spared += step_messages([row for row in self._progress.steps(failed) if row.id in restorer.incomplete])

    def _raise_if_must_stop(self) -> None:
        self._workspace.stopping.safe_point()
        opening = next_opening(self._workspace.site.rollout.windows, datetime.now(UTC))
        if opening and not self._waivers.outside_window:
            when = f"{opening:%a %Y-%m-%d at %H:%M} {opening.tzinfo}"
            raise PausedError("window", f"the next maintenance window opens on {when}")

    def _pause_if_deferred(self, among: Collection[str] | None = None) -> None:
        if deferred := self.eligible.not_held(
            each for each in self._progress.deferred if among is None or each in among
        ):
            raise PausedError("busy", f"{fold(deferred)} could not be taken out of service")

    def _pause_without_canary(self, wave: Wave) -> None:
        if wave.role not in (Role.NODES, Role.SWITCHES):
            return
        canaries = [
            (each.number, name)
            for each in self._stored_plan.waves
            if each.role is Role.CANARY
            for name in each.all_targets
        ]
        if self._progress.finished.issuperset(canaries):
            return
        profiles, switches = profiles_of(self._workspace), self._workspace.site.switches

        def sort_of(target: str) -> tuple[bool, str | None]:
            return target in switches, profiles.get(target)

        tried = {sort_of(name) for number, name in canaries if (number, name) in self._progress.finished}
        untried = set(map(sort_of, self.eligible.to_do(wave))) - tried
        if held := [name for _, name in canaries if sort_of(name) in untried]:
            raise PausedError(
                "canary", f"the canary {fold(held)} is held, so its like may not go; release it, or plan anew"
            )


def _can_upset(wave: Wave) -> bool:
    """Whether its nodes have to be seen in service afterwards."""
    return wave.disruption >= Disruption.RESTART and wave.role not in (Role.NEW, Role.CLUSTER)


def _nodes_of(wave: Wave, targets: Collection[str]) -> set[str]:
    return {node for target in targets for node in (target, *wave.drains.get(target, ()))}
