"""Takes a run through its waves, starting from where its stored progress says that it is."""

from collections.abc import Collection, Sequence
from datetime import UTC, datetime

from lifecycle.engine.drain.manager import DrainManager
from lifecycle.engine.failures import Failures
from lifecycle.engine.plan.budgets import beyond_budgets
from lifecycle.engine.plan.consent import Waivers
from lifecycle.engine.plan.eligible import EligibleTargets
from lifecycle.engine.plan.stored_plan import StoredPlan
from lifecycle.engine.plan.waves import Wave, profiles_of
from lifecycle.engine.records.plan import Role
from lifecycle.engine.records.progress import RunProgress
from lifecycle.engine.run.batch import Batches
from lifecycle.engine.run.rollback import Restorer, step_messages
from lifecycle.engine.scan.result import TargetResult
from lifecycle.engine.workspace import Workspace
from lifecycle.names import fold
from lifecycle.sdk.document import Address, Disruption
from lifecycle.sdk.scheduler import SchedulerError
from lifecycle.site.windows import next_opening
from lifecycle.state.rows import RunEventKind


class PausedError(Exception):
    """The run cannot go on for now, and no change is half made. The message says what it waits for."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


class Rollout:
    """The waves of one run. A first attempt, an approval and a resume all take this path."""

    def __init__(self, workspace: Workspace, progress: RunProgress, stored_plan: StoredPlan, waivers: Waivers) -> None:
        self._workspace, self._progress, self._stored_plan, self._waivers = workspace, progress, stored_plan, waivers
        self.drain_manager = DrainManager(workspace, progress, skip_drain=waivers.skip_drain)
        self.eligible = EligibleTargets(workspace, progress, stored_plan)
        self.wave: int | None = None
        """The number of the wave in progress."""
        self.changed: list[TargetResult] = []
        self.unrestored: list[str] = []
        """What is left to do on tolerated nodes."""
        self._spared: list[str] = []
        self._proved: dict[str, set[Address]] = {}
        self._handled: set[str] = set()
        nodes = {
            name for wave in stored_plan.waves if wave.role in (Role.CANARY, Role.NODES) for name in wave.all_targets
        }
        self._tolerance = workspace.site.rollout.tolerate.at_most(len(nodes & workspace.site.nodes.keys()))

    def run(self) -> None:
        """Carries out the remaining waves. Raises PausedError, or the error that made a wave fail."""
        self._handle_failed()
        for wave in self._stored_plan.waves:
            if wave.role is Role.CLUSTER:
                self._pause_if_deferred()
            if self.eligible.to_do(wave) or self._progress.unsoaked.get(wave.number):
                self._pause_without_canary(wave)
                self.wave = wave.number
                self._run_wave(wave)
                self.wave = None
            if wave.role is not Role.NODES:
                self._pause_if_deferred(wave.all_targets)
            if wave.approval and wave.number not in self._progress.approved:
                self._pause_without_canary(self._stored_plan.waves[wave.number])
                if self._progress.awaiting != wave.number:
                    self._progress.mark(RunEventKind.AWAITING_APPROVAL, wave.number)
                raise PausedError("approval", f"it needs approval to go past wave {wave.number}")
        self._pause_if_deferred()

    def describe_what_is_left(self) -> list[str]:
        """Returns what a person has to deal with, at the end of a command that rolls nothing back."""
        held = self._progress.half_done() & self.eligible.newly_held() - self._progress.tolerated.keys()
        half_made = [f"{fold(held)} is held with its change half made, and has passed no gate"] if held else []
        return [*self.unrestored, *self._spared, *half_made, *self.drain_manager.undrain_at_end()]

    def _run_wave(self, wave: Wave) -> None:
        """Carries out one wave: gates before it, its changes, the return to service, and the soak."""
        progress = self._progress
        self._workspace.connections.ssh.make_room_for(wave.all_targets)
        failures = Failures(progress, wave.number, wave.all_targets if wave.role is Role.NODES else (), self._tolerance)
        batches = Batches(self._workspace, progress, self._stored_plan, wave, self.drain_manager, failures)
        begun = progress.half_done(set(wave.all_targets))
        # What an earlier process left half made is finished first, whatever the time of day.
        self._drain_and_change(
            wave, [target for target in self.eligible.to_do(wave) if target in begun], batches, is_begun=True
        )
        if targets := [target for target in self.eligible.to_do(wave) if target not in begun]:
            self._raise_if_must_stop()
            if any(gate.job and gate.when != "after" for gate in self._workspace.site.rollout.gates):
                self.drain_manager.record_unhealthy(_nodes_of(wave, targets))
            batches.gates.before(targets)
            batches.prepare([target for target in failures.spared(targets) if target in wave.drains])
            self._change_within_budgets(wave, failures.spared(targets), batches)
        if soaking := [target for target in wave.all_targets if target in progress.unsoaked.get(wave.number, ())]:
            self._return_to_service(wave, soaking, failures)
            batches.gates.soak(soaking)
            self._handle_failed()
            progress.mark(RunEventKind.PASSED, wave.number)
        self._return_to_service(wave, [], failures)

    def _change_within_budgets(self, wave: Wave, targets: list[str], batches: Batches) -> None:
        """Changes the targets, in parts if more nodes are out of service than planned. Defers what has no room."""
        while targets:
            over = {} if self._waivers.skip_drain else beyond_budgets(self._workspace, wave, targets)
            if not (part := [target for target in targets if target not in over]):
                self._progress.mark_reasons(RunEventKind.DEFERRED, wave.number, over)
                return
            self._drain_and_change(wave, part, batches, is_begun=False)
            if targets := list(over):
                finished = [target for target in part if (wave.number, target) in self._progress.finished]
                self._return_to_service(wave, finished, batches.failures)

    def _drain_and_change(self, wave: Wave, targets: list[str], batches: Batches, *, is_begun: bool) -> None:
        """Drains the targets' nodes, and changes the targets in batches as they become idle."""
        waiting = {target: wave.drains.get(target, ()) for target in targets}
        blocked: dict[str, str] = {}
        raise_if_must_stop = self._workspace.stopping.safe_point if is_begun else self._raise_if_must_stop
        has_jobs = any(gate.job for gate in self._workspace.site.rollout.gates)
        for batch in self.drain_manager.when_idle(
            wave.number, dict(waiting), blocked, raise_if_must_stop=raise_if_must_stop
        ):
            if not is_begun and (has_jobs or _can_disrupt(wave)):
                self.drain_manager.record_unhealthy(_nodes_of(wave, batch))
            finished = batches.change(batch, self._proved, self.changed) if batch else []
            gone = {*batch, *blocked}
            if waiting := {target: nodes for target, nodes in waiting.items() if target not in gone}:
                self._return_to_service(wave, finished, batches.failures, keep_for=waiting)
        self._progress.mark_reasons(RunEventKind.DEFERRED, wave.number, blocked)

    def _return_to_service(
        self, wave: Wave, finished: Sequence[str], failures: Failures, keep_for: Collection[str] = ()
    ) -> None:
        """Undrains the nodes that are no longer needed, and checks that the finished ones are in service again."""
        self.drain_manager.undrain(keep_for)
        if finished and _can_disrupt(wave):
            nodes = _nodes_of(wave, finished) - self.eligible.absent()
            failures.add("scheduler", self.drain_manager.wait_until_in_service(nodes))
        self._handle_failed(keep_for)

    def _handle_failed(self, keep_for: Collection[str] = ()) -> None:
        """Drains tolerated nodes and rolls them back. Where that fails, a resume tries again."""
        if not (failed := {node: why for node, why in self._progress.tolerated.items() if node not in self._handled}):
            return
        self._handled.update(failed)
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
        """Raises StopRequested after a signal, and PausedError outside the maintenance windows."""
        self._workspace.stopping.safe_point()
        opening = next_opening(self._workspace.site.rollout.windows, datetime.now(UTC))
        if opening and not self._waivers.outside_window:
            when = f"{opening:%a %Y-%m-%d at %H:%M} {opening.tzinfo}"
            raise PausedError("window", f"the next maintenance window opens on {when}")

    def _pause_if_deferred(self, among: Collection[str] | None = None) -> None:
        if deferred := self.eligible.not_held(
            target for target in self._progress.deferred if among is None or target in among
        ):
            raise PausedError("busy", f"{fold(deferred)} could not be taken out of service")

    def _pause_without_canary(self, wave: Wave) -> None:
        """Pauses the run if the wave has targets of a type whose canary is on hold."""
        if wave.role not in (Role.NODES, Role.SWITCHES):
            return
        canaries = [
            (earlier.number, name)
            for earlier in self._stored_plan.waves
            if earlier.role is Role.CANARY
            for name in earlier.all_targets
        ]
        if self._progress.finished.issuperset(canaries):
            return
        profiles, switches = profiles_of(self._workspace), self._workspace.site.switches

        def type_of(target: str) -> tuple[bool, str | None]:
            return target in switches, profiles.get(target)

        tried = {type_of(name) for number, name in canaries if (number, name) in self._progress.finished}
        untried = set(map(type_of, self.eligible.to_do(wave))) - tried
        if held := [name for _, name in canaries if type_of(name) in untried]:
            raise PausedError(
                "canary",
                f"the canary {fold(held)} is on hold, so targets with its hardware profile cannot be changed; "
                "release the hold, or make a new plan",
            )


def _can_disrupt(wave: Wave) -> bool:
    """Returns whether the wave can disrupt its nodes, so that they must be seen in service afterwards."""
    return wave.disruption >= Disruption.RESTART and wave.role not in (Role.NEW, Role.CLUSTER)


def _nodes_of(wave: Wave, targets: Collection[str]) -> set[str]:
    return {node for target in targets for node in (target, *wave.drains.get(target, ()))}
