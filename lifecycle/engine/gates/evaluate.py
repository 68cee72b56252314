"""Evaluates a gate once. A gate that cannot give an answer has failed."""

import logging
import os
import time
from collections.abc import Collection
from dataclasses import dataclass, replace

from lifecycle.access.programs import Program
from lifecycle.compile.gates import checks_by_name, seconds_for_one_try
from lifecycle.engine.drain.manager import DrainManager
from lifecycle.engine.failures import NO_TARGET
from lifecycle.engine.plan.eligible import EligibleTargets
from lifecycle.engine.records.progress import RunProgress
from lifecycle.engine.scan.checks import run_check
from lifecycle.engine.workspace import Workspace
from lifecycle.errors import TargetError
from lifecycle.log import logged
from lifecycle.node.parallel_commands import failure_of, failures_of
from lifecycle.sdk.scheduler import Canary, SchedulerError
from lifecycle.sdk.stage import CheckScope
from lifecycle.site.gates import Gate

log = logging.getLogger(__name__)
GateResults = dict[str, str | None]
"""For each target that was evaluated, why it did not pass, or None."""

# For the login, and for ending a command that is over its time.
_EXTRA_SECONDS = 20


@dataclass(frozen=True)
class Subject:
    """What a gate is evaluated for."""

    wave: int
    moment: str
    """`before`, `after` or `soak`."""
    targets: list[str]
    """The nodes and switches that the wave changes."""
    nodes: list[str]
    """The nodes that the gate runs on."""

    def narrowed_to(self, names: Collection[str]) -> "Subject":
        return self if NO_TARGET in names else replace(self, nodes=[node for node in self.nodes if node in names])


class GateEvaluator:
    """Runs a gate's command, job, query or checks."""

    def __init__(
        self, workspace: Workspace, progress: RunProgress, drain_manager: DrainManager, eligible: EligibleTargets
    ) -> None:
        self._workspace, self._progress, self._drain_manager = workspace, progress, drain_manager
        self._eligible = eligible

    def evaluate(self, gate: Gate, subject: Subject) -> GateResults:
        if not subject.nodes and (gate.job or (gate.run and gate.where == "node")):
            return {NO_TARGET: "none of its nodes is in service"}
        if gate.run:
            return self._run_command(gate, gate.run, subject)
        if gate.job:
            try:
                return self._drain_manager.run_canary(
                    subject.nodes, Canary(gate.job, gate.gpus, gate.timeout, gate.image)
                )
            except SchedulerError as error:
                return {NO_TARGET: str(error)}
        if gate.prometheus:
            from lifecycle.engine.gates.prometheus import evaluate_query

            return evaluate_query(self._workspace, self._progress, gate, gate.prometheus, subject.nodes)
        return self._run_checks(gate, subject)

    def _run_command(self, gate: Gate, script: str, subject: Subject) -> GateResults:
        variables = {"LIFECYCLE_RUN": str(self._progress.run), "LIFECYCLE_WAVE": str(subject.wave)}
        variables["LIFECYCLE_WHEN"] = subject.moment
        if gate.where == "controller":
            variables |= {"LIFECYCLE_TARGETS": " ".join(subject.targets), "LIFECYCLE_NODES": " ".join(subject.nodes)}
            environment, folder = os.environ | variables, self._workspace.site.root
            with logged(log, "controller", f"gate {gate.name}") as exchange:
                failure = failure_of(["/bin/sh", "-c", script], gate.timeout, environment, folder)
                exchange.result = failure or "exit 0"
            return {NO_TARGET: failure}
        settings = [f"{name}={value}" for name, value in variables.items()]
        requests = {
            node: {
                "commands": {node: ["env", *settings, f"LIFECYCLE_NODE={node}", "sh", "-c", script]},
                "timeout": gate.timeout,
                "at_once": 1,
            }
            for node in subject.nodes
        }
        program = Program.of(failures_of)
        answers = self._workspace.connections.ssh.ask_each(program, requests, gate.timeout + _EXTRA_SECONDS)
        return {
            node: str(answer) if isinstance(answer, TargetError) else answer[node] for node, answer in answers.items()
        }

    def _run_checks(self, gate: Gate, subject: Subject) -> GateResults:
        """Runs the gate's checks on the wave's targets. One with no finding there runs on all of its stage's."""
        workspace, began = self._workspace, time.monotonic()
        in_wave = {*subject.targets, *subject.nodes}
        unsettled, absent = self._eligible.unsettled() - in_wave, self._eligible.absent() - in_wave
        problems: dict[str, list[str]] = {}
        checks = checks_by_name(workspace.site, workspace.catalog)[gate.check or ""]
        scope = CheckScope((), patient=False, is_asked_for=True)
        for stage, check in checks:
            candidates = check.on_request(workspace.site) if check.on_request else workspace.desired[stage]
            wave_scope = replace(scope, targets=[name for name in candidates if name in in_wave], unsettled=unsettled)
            # An acceptance test would disturb the others.
            others = () if check.on_request else candidates
            stage_scope = replace(scope, targets=[name for name in others if name not in absent], unsettled=absent)
            for result in run_check(workspace, stage, check, wave_scope) or run_check(
                workspace, stage, check, stage_scope
            ):
                found = problems.setdefault(result.target, [])
                found += [] if result.passed else [f"{check.name} is {result.verdict}: {result.detail}"]
        # Acceptance tests take minutes, and have limits of their own.
        is_timed = "timeout" in gate.model_fields_set or not any(check.on_request for _, check in checks)
        limit = seconds_for_one_try(gate, workspace.site, [check for _, check in checks])
        if is_timed and time.monotonic() - began > limit:
            return {NO_TARGET: f"did not finish within {limit:g} s"}
        return {name: "; ".join(lines) or None for name, lines in problems.items()} or {
            NO_TARGET: "it found nothing to check"
        }
