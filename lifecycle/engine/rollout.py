"""Takes a run through its waves, from wherever its ledger says that it stands."""

from collections.abc import Collection, Sequence
from datetime import UTC, datetime

from lifecycle.engine.agenda import Agenda
from lifecycle.engine.change import Change
from lifecycle.engine.consent import Waivers
from lifecycle.engine.context import Context
from lifecycle.engine.document import Address
from lifecycle.engine.failures import Failures
from lifecycle.engine.gates.keeper import Gatekeeper
from lifecycle.engine.holds import Holds
from lifecycle.engine.journal import WayBack
from lifecycle.engine.ledger import Ledger
from lifecycle.engine.rollback import Restorer
from lifecycle.engine.survey import Result
from lifecycle.engine.waves import Role, Wave
from lifecycle.engine.workloads import Workloads
from lifecycle.names import fold
from lifecycle.site.windows import next_opening
from lifecycle.state.rows import MarkKind, StepRow, StepStatus


class PausedError(Exception):
    """The run cannot go on for now, and nothing is half made. The message says what it waits for."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


class Rollout:
    def __init__(self, context: Context, ledger: Ledger, agenda: Agenda, waivers: Waivers) -> None:
        self._context, self._ledger, self._agenda, self._waivers = context, ledger, agenda, waivers
        self.workloads = Workloads(context, ledger, skip_drain=waivers.skip_drain)
        self.wave = 0
        """The number of the wave that it last worked on."""
        self.changed: list[Result] = []
        self.out_of_service: set[str] = set()
        """Tolerated nodes that the scheduler was seen not to use."""
        self.unrestored: list[str] = []
        """What is left on tolerated nodes."""
        self._proved: dict[str, set[Address]] = {}
        self._seen_to: set[str] = set()
        nodes = {
            target for wave in agenda.waves if wave.role in (Role.CANARY, Role.NODES) for target in wave.all_targets
        }
        self._tolerance = context.site.rollout.tolerate.at_most(len(nodes & context.site.nodes.keys()))

    def go(self) -> None:
        """Raises PausedError, or whatever made a wave fail."""
        self._see_to_the_failed()
        for wave in self._agenda.waves:
            if wave.role is Role.CLUSTER:
                self._pause_if_deferred()
            self.wave = wave.number
            self._carry(wave)
            if wave.role is not Role.NODES:
                self._pause_if_deferred(wave.all_targets)
            if wave.role is Role.CANARY and wave is not self._agenda.waves[-1]:
                self._pause_without_canary(wave)
            if wave.approval and wave.number not in self._ledger.approved:
                if self._ledger.awaiting != wave.number:
                    self._ledger.mark(MarkKind.AWAITING_APPROVAL, wave.number)
                raise PausedError("approval", f"wave {wave.number} is done, and the next needs approval")
        self._pause_if_deferred()

    def unsettled(self) -> frozenset[str]:
        """Targets from which no check can expect anything now."""
        holds, ledger = Holds(self._context), self._ledger
        to_come = (
            target
            for wave in self._agenda.waves
            for target in wave.all_targets
            if (wave.number, target) not in ledger.finished and wave.role is not Role.CLUSTER
        )
        held = (name for name in self._context.site.devices if holds.on_whole(name))
        return self._agenda.left_out.union(to_come, held, ledger.tolerated)

    def _carry(self, wave: Wave) -> None:
        ledger = self._ledger
        failures = Failures(ledger, wave.number, wave.all_targets * (wave.role is Role.NODES), self._tolerance)
        gates = Gatekeeper(self._context, ledger, self.workloads, wave, failures, self.unsettled)
        begun = ledger.half_done()
        # What an earlier process left half made is finished first, whatever the time of day.
        self._carry_some(wave, [each for each in self._to_do(wave) if each in begun], failures, gates, is_begun=True)
        if targets := [each for each in self._to_do(wave) if each not in begun]:
            self._may_go_on()
            gates.before(targets)
            self._carry_some(wave, failures.spared(targets), failures, gates, is_begun=False)
        self.workloads.give_back()
        self._see_to_the_failed()
        if soaking := [each for each in wave.all_targets if each in ledger.unsoaked.get(wave.number, ())]:
            gates.soak(soaking)
            self._see_to_the_failed()
            ledger.mark(MarkKind.PASSED, wave.number)

    def _to_do(self, wave: Wave) -> list[str]:
        holds = Holds(self._context)
        return [
            target
            for target in wave.all_targets
            if (wave.number, target) not in self._ledger.finished
            if target not in self._ledger.tolerated and not holds.on_whole(target)
        ]

    def _carry_some(
        self, wave: Wave, targets: list[str], failures: Failures, gates: Gatekeeper, *, is_begun: bool
    ) -> None:
        prepared = {} if is_begun else self._prepare(wave, [each for each in targets if each in wave.drains], failures)
        waiting = {target: wave.drains.get(target, ()) for target in failures.spared(targets)}
        blocked: dict[str, str] = {}
        may_go_on = self._context.stopping.safe_point if is_begun else self._may_go_on
        for batch in self.workloads.when_idle(wave.number, dict(waiting), blocked, may_go_on=may_go_on):
            self._change(wave, batch, prepared, failures, gates)
            holds = Holds(self._context)
            done = [target for target in failures.spared(batch) if not holds.on_whole(target)]
            self._ledger.mark(MarkKind.FINISHED, wave.number, done)
            waiting = {target: nodes for target, nodes in waiting.items() if target not in batch}
            returned = set(self.workloads.give_back(keep_for=waiting)) - self._agenda.ailing
            failures.add("scheduler", self.workloads.not_in_service([node for node in done if node in returned]))
            self._see_to_the_failed(keep_for=waiting)
        self._ledger.mark_reasons(MarkKind.DEFERRED, wave.number, blocked)

    def _prepare(self, wave: Wave, targets: Sequence[str], failures: Failures) -> dict[str, set[str]]:
        """Each target's first stage, before any node is drained. It also finds out if the plan no longer holds."""
        prepared, left = {}, set(targets)
        for stage, staged in wave.targets.items():
            if first := [target for target in staged if target in left]:
                left.difference_update(first)

                def on_start(names: Collection[str], stage: str = stage) -> None:
                    self._ledger.mark(MarkKind.PREPARING, wave.number, names, stage)

                prepared[stage] = self._change_of(wave, stage, failures).prepare(first, on_start)
        return prepared

    def _change(
        self, wave: Wave, batch: list[str], prepared: dict[str, set[str]], failures: Failures, gates: Gatekeeper
    ) -> None:
        """Gates come before the last stage is confirmed. Earlier ones cannot wait: an image must outlast reboots."""
        chosen = set(batch)
        rows = [row for row in self._ledger.steps() if row.wave == wave.number and row.target in chosen]
        live = {(row.stage, row.target): row for row in rows if row.status in (StepStatus.STARTED, StepStatus.APPLIED)}
        installed = {row.target for row in live.values() if self._renews(row)}
        unconfirmed = None
        for stage, staged in wave.targets.items():
            if unconfirmed and not chosen.isdisjoint(staged):
                self._confirm(unconfirmed)
                unconfirmed = None
            holds = Holds(self._context)
            targets = [each for each in failures.spared(staged) if each in chosen and not holds.on_whole(each)]
            if targets:
                unconfirmed = change = self._change_of(wave, stage, failures)
                begun = [live[stage, target] for target in targets if (stage, target) in live]
                change.take_up([row for row in begun if row.status is StepStatus.STARTED])
                change.begin([target for target in targets if (stage, target) not in live], frozenset(installed))
                change.make(prepared.get(stage, ()), self._proved.setdefault(stage, set()), self.unsettled() - chosen)
                installed.update(result.target for result in change.changed if result.renews)
        holds = Holds(self._context)
        gates.after([target for target in batch if not holds.on_whole(target)])
        if unconfirmed:
            self._confirm(unconfirmed)

    def _change_of(self, wave: Wave, stage: str, failures: Failures) -> Change:
        return Change(self._context, self._ledger.run, self._agenda, wave.number, stage, failures)

    def _confirm(self, change: Change) -> None:
        change.confirm()
        self.changed += change.changed

    def _renews(self, row: StepRow) -> bool:
        return WayBack.load(self._context.store.vault, row.way_back).renews

    def _see_to_the_failed(self, keep_for: Collection[str] = ()) -> None:
        """Tolerated nodes are drained and rolled back. One that cannot be is tried again when the run is resumed."""
        if not (failed := {node: why for node, why in self._ledger.tolerated.items() if node not in self._seen_to}):
            return
        self._seen_to.update(failed)
        self.out_of_service.update(self.workloads.set_aside(failed))
        restorer = Restorer(self._context, self._ledger, self.workloads, keep_drained_for=keep_for)
        restorer.restore(lambda row: row.target in failed and row.wave > 0)
        if restorer.stuck:
            self.unrestored += restorer.left

    def _may_go_on(self) -> None:
        self._context.stopping.safe_point()
        opening = next_opening(self._context.site.rollout.windows, datetime.now(UTC))
        if opening and not self._waivers.outside_window:
            raise PausedError(
                "window", f"the next maintenance window opens on {opening:%a %Y-%m-%d at %H:%M} {opening.tzinfo}"
            )

    def _pause_if_deferred(self, among: Collection[str] | None = None) -> None:
        holds = Holds(self._context)
        if deferred := [
            each for each in self._ledger.deferred if (among is None or each in among) and not holds.on_whole(each)
        ]:
            raise PausedError("busy", f"{fold(deferred)} did not become idle in time")

    def _pause_without_canary(self, wave: Wave) -> None:
        if not any((wave.number, target) in self._ledger.finished for target in wave.all_targets):
            canary = fold(wave.all_targets)
            raise PausedError("canary", f"the canary {canary} is held, so no other may go; release it, or plan anew")
