"""Decides which gates a wave must pass and when, and applies their retries and soak times."""

import time
from collections.abc import Callable, Sequence

from lifecycle.compile.gates import checks_of, needs_service
from lifecycle.engine.drain.manager import DrainManager
from lifecycle.engine.failures import NO_TARGET, Failures
from lifecycle.engine.gates.evaluate import GateEvaluator, Subject
from lifecycle.engine.plan.eligible import EligibleTargets
from lifecycle.engine.plan.waves import Wave
from lifecycle.engine.records.plan import Role
from lifecycle.engine.records.progress import RunProgress
from lifecycle.engine.workspace import Workspace
from lifecycle.host.waiting import pause, poll
from lifecycle.names import fold
from lifecycle.sdk.stage import Check
from lifecycle.site.gates import Gate
from lifecycle.state.rows import RunEventKind


class Gatekeeper:
    """Runs the gates of one wave. A gate that does not pass is added to `failures`."""

    def __init__(
        self,
        workspace: Workspace,
        progress: RunProgress,
        drain_manager: DrainManager,
        wave: Wave,
        failures: Failures,
        eligible: EligibleTargets,
    ) -> None:
        self._workspace, self._progress, self._wave, self._failures = workspace, progress, wave, failures
        self._evaluator = GateEvaluator(workspace, progress, drain_manager, eligible)
        self._eligible = eligible
        self._gates = [gate for gate in workspace.site.rollout.gates if gate.when != "before"]

    def before(self, targets: Sequence[str]) -> None:
        """Runs the gates that come before the wave."""
        for gate in self._workspace.site.rollout.gates:
            can_run = self._wave.role is not Role.NEW or gate.where == "controller"
            if gate.when != "after" and can_run and (subject := self._subject(gate, targets, "before")):
                self._record_pass(gate, subject, self._require(gate, subject, self._workspace.stopping.sleep))

    def after(self, targets: Sequence[str]) -> None:
        """Runs the gates while the targets are still drained, and their last change is not yet confirmed."""
        for gate in self._gates:
            if not self._needs_service(gate) and (subject := self._subject(gate, targets, "after")):
                self._record_pass(gate, subject, self._require(gate, subject, pause))
        self._soak([gate for gate in self._gates if self._soaks_unconfirmed(gate)], targets, pause)

    def soak(self, targets: Sequence[str]) -> None:
        """Runs the gates with the targets back in service. Each must pass every time, until its soak time ends."""
        gates = [gate for gate in self._gates if not self._soaks_unconfirmed(gate)]
        self._soak(gates, targets, self._workspace.stopping.sleep)

    def _soak(self, gates: list[Gate], targets: Sequence[str], sleep: Callable[[float], None]) -> None:
        gates = [gate for gate in gates if gate.soak_seconds or self._needs_service(gate)]
        due = {
            gate.name: min(gate.pause_seconds, gate.soak_seconds) for gate in gates if self._subject(gate, targets, "")
        }
        began = time.monotonic()
        while due:
            gate = min((gate for gate in gates if gate.name in due), key=lambda gate: due[gate.name])
            with self._workspace.events.activity("gate", targets, f"soak {gate.name}", is_wait=True):
                sleep(max(0, began + due[gate.name] - time.monotonic()))
            is_last = due.pop(gate.name) >= gate.soak_seconds
            if subject := self._subject(gate, targets, "soak"):
                seen = self._require(gate, subject, sleep)
                if is_last:
                    self._record_pass(gate, subject, seen)
                else:
                    due[gate.name] = min(time.monotonic() - began + gate.pause_seconds, gate.soak_seconds)

    def _checks(self, gate: Gate) -> list[Check]:
        return checks_of(gate, self._workspace.site, self._workspace.catalog)

    def _needs_service(self, gate: Gate) -> bool:
        return needs_service(gate, self._checks(gate))

    def _is_for_switches(self, gate: Gate) -> bool:
        """Returns whether the gate names the stage that changes switches in service in this wave."""
        scopes = (self._workspace.catalog[name].manifest.scope for name in gate.stages if name in self._wave.targets)
        return self._wave.role is not Role.NEW and "switch" in scopes

    def _soaks_unconfirmed(self, gate: Gate) -> bool:
        """Returns whether the gate soaks before the confirmation. With nothing drained, the change is live already."""
        return self._is_for_switches(gate) and not self._wave.drains

    def _nodes_below(self, switch: str) -> set[str]:
        """Returns the nodes that are cabled to the switch, or else to its neighbours."""
        site = self._workspace.site
        hooks = (self._workspace.catalog[stage].code.links for stage in self._wave.targets)
        cables = [cable for links in hooks if links for cable in links(site)]
        near = {end for cable in cables if switch in cable for end in cable}
        further = (end for cable in cables if not near.isdisjoint(cable) for end in cable)
        return near & site.nodes.keys() or site.nodes.keys() & further

    def _nodes_for_switches(self, gate: Gate, switches: Sequence[str], tested: set[str]) -> list[str]:
        """Returns the gate's nodes below the switches. If it has none there, returns all its nodes."""
        site, absent = self._workspace.site, self._eligible.absent()
        nodes = [node for node in site.select(gate.nodes) if node not in absent] if site.nodes else []
        nodes = [node for node in nodes if node in tested or not tested]
        below = {node for name in switches for node in self._wave.drains.get(name) or self._nodes_below(name)}
        return [node for node in nodes if node in below] or nodes

    def _subject(self, gate: Gate, targets: Sequence[str], moment: str) -> Subject | None:
        """Returns what the gate is to evaluate, or None. A switch is judged by the nodes that were drained for it."""
        site, wave = self._workspace.site, self._wave
        staged = {name for stage, names in wave.targets.items() if stage in (gate.stages or [stage]) for name in names}
        chosen = [name for name in self._failures.spared(targets) if name in staged]
        chosen = [name for name in chosen if name in wave.drains or not gate.drained_only]
        if moment != "after":  # A change that has begun must pass its gates, even if its target is held since.
            chosen = self._eligible.not_held(chosen)
        behind = {node for name in chosen if name in site.switches for node in wave.drains.get(name, ())}
        concerned = behind.difference(self._eligible.absent()).union(chosen) if behind else set(chosen)
        nodes = [node for node in site.select(gate.nodes) if node in concerned] if site.nodes else []
        needs_nodes = gate.nodes != "all" or gate.job or (gate.run and gate.where == "node")
        # Acceptance tests are for the nodes that have any. If none in the site has, the gate fails on finding nothing.
        tested = {node for check in self._checks(gate) if check.on_request for node in check.on_request(site)}
        if chosen and self._is_for_switches(gate):
            return Subject(wave.number, moment, chosen, self._nodes_for_switches(gate, chosen, tested))
        if tested:
            nodes, needs_nodes = [node for node in nodes if node in tested], True
        if gate.nodes != "all" or tested:
            chosen = [name for name in chosen if name in site.switches or name in nodes]
        return Subject(wave.number, moment, chosen, nodes) if chosen and (nodes or not needs_nodes) else None

    def _require(self, gate: Gate, subject: Subject, sleep: Callable[[float], None]) -> list[str]:
        """Evaluates the gate, with its retries. Returns the targets that were seen to pass."""
        answers: dict[str, str | None] = {}
        errors: dict[str, str] = {}

        def has_passed() -> bool:
            nonlocal answers, errors
            # A command or job is repeated only where it failed.
            remaining = subject.narrowed_to(errors) if errors and (gate.run or gate.job) else subject
            answers.pop(NO_TARGET, None)
            answers |= self._evaluator.evaluate(gate, remaining)
            errors = {name: error for name, error in answers.items() if error}
            return not errors

        shown, skipped = subject.nodes or subject.targets, set[str]()
        with self._workspace.events.activity("gate", shown, gate.name, skipped=skipped) as failed:
            poll(has_passed, every=gate.pause_seconds, attempts=gate.retries + 1, sleep=sleep)
            # A gate may answer for the wave as a whole, or for other devices, such as the switches above it.
            is_for_the_wave = answers and answers.keys().isdisjoint(shown)
            failed.update(shown if NO_TARGET in errors else errors)
            skipped.update(name for name in shown if name not in answers and (errors or not is_for_the_wave))
        source = f"gate {gate.name}" + {"before": " (before the wave)", "soak": " (in service)"}.get(subject.moment, "")
        if errors:
            self._add_to_history(f"{source} failed" + (f" on {fold(errors)}" if NO_TARGET not in errors else ""))
        self._failures.add(source, errors)
        passed = [name for name, error in answers.items() if not error]
        return subject.targets if NO_TARGET in passed else passed

    def _record_pass(self, gate: Gate, subject: Subject, passed: list[str]) -> None:
        moment = {"before": "before the wave", "after": "after the change", "soak": "in service"}[subject.moment]
        if subject.moment == "soak" and gate.soak_seconds:
            moment += f" for {gate.soak_seconds:g} s"
        if passed:
            self._add_to_history(f"gate {gate.name} passed on {fold(passed)}, {moment}")
        if gate.job and (unseen := set(self._failures.spared(subject.nodes)).difference(passed)):
            self._add_to_history(f"gate {gate.name} did not run on {fold(unseen)}, which the scheduler does not use")

    def _add_to_history(self, text: str) -> None:
        self._progress.mark(RunEventKind.GATE, self._wave.number, detail=text)
