"""One look at a gate. Whatever keeps it from giving an answer is a failure."""

import os
import time
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from lifecycle.access import parallel_commands
from lifecycle.access.programs import read_program
from lifecycle.compile.gates import checks_by_name, seconds_for_one_try
from lifecycle.engine.drain.manager import DrainManager
from lifecycle.engine.failures import NO_TARGET
from lifecycle.engine.plan.eligible import EligibleTargets
from lifecycle.engine.records.progress import RunProgress
from lifecycle.engine.scan.checks import run_check
from lifecycle.engine.workspace import Workspace
from lifecycle.errors import TargetError
from lifecycle.sdk.scheduler import Canary, SchedulerError
from lifecycle.sdk.stage import CheckScope
from lifecycle.site.gates import Gate

Answers = dict[str, str | None]
"""For each target that was looked at, why it did not pass."""

# For the login, and for ending a command that is over its time.
_SPARE_SECONDS = 20


@dataclass(frozen=True)
class Subject:
    wave: int
    moment: str
    targets: list[str]
    nodes: list[str]

    def narrowed_to(self, names: Collection[str]) -> "Subject":
        return self if NO_TARGET in names else replace(self, nodes=[node for node in self.nodes if node in names])


class Looks:
    def __init__(
        self, workspace: Workspace, progress: RunProgress, workloads: DrainManager, eligible: EligibleTargets
    ) -> None:
        self._workspace, self._progress, self._workloads = workspace, progress, workloads
        self._eligible = eligible

    def at(self, gate: Gate, subject: Subject) -> Answers:
        if not subject.nodes and (gate.job or (gate.run and gate.where == "node")):
            return {NO_TARGET: "none of its nodes is in service"}
        if gate.run:
            return self._command(gate, gate.run, subject)
        if gate.job:
            try:
                return self._workloads.run_canary(subject.nodes, Canary(gate.job, gate.gpus, gate.timeout, gate.image))
            except SchedulerError as error:
                return {NO_TARGET: str(error)}
        if gate.prometheus:
            from lifecycle.engine.gates.prometheus import judge

            return judge(self._workspace, self._progress, gate, gate.prometheus, subject.nodes)
        return self._checks(gate, subject)

    def _command(self, gate: Gate, script: str, subject: Subject) -> Answers:
        variables = {"LIFECYCLE_RUN": str(self._progress.run), "LIFECYCLE_WAVE": str(subject.wave)}
        variables["LIFECYCLE_WHEN"] = subject.moment
        if gate.where == "controller":
            variables |= {"LIFECYCLE_TARGETS": " ".join(subject.targets), "LIFECYCLE_NODES": " ".join(subject.nodes)}
            options = {"cwd": self._workspace.site.root, "env": os.environ | variables}
            return {NO_TARGET: parallel_commands.failure_of(["/bin/sh", "-c", script], gate.timeout, **options)}
        settings = [f"{name}={value}" for name, value in variables.items()]
        requests = {
            node: {
                "commands": {node: ["env", *settings, f"LIFECYCLE_NODE={node}", "sh", "-c", script]},
                "timeout": gate.timeout,
                "at_once": 1,
            }
            for node in subject.nodes
        }
        program = read_program(Path(parallel_commands.__file__))
        answers = self._workspace.connections.ssh.ask_each(program, requests, gate.timeout + _SPARE_SECONDS)
        return {node: str(each) if isinstance(each, TargetError) else each[node] for node, each in answers.items()}

    def _checks(self, gate: Gate, subject: Subject) -> Answers:
        """On the wave's own targets. A check that has nothing to say of those looks at all of its stage's."""
        workspace, began = self._workspace, time.monotonic()
        mine = {*subject.targets, *subject.nodes}
        unsettled, absent = self._eligible.unsettled() - mine, self._eligible.absent() - mine
        problems: dict[str, list[str]] = {}
        checks = checks_by_name(workspace.site, workspace.catalog)[gate.check or ""]
        scope = CheckScope((), patient=False, is_asked_for=True)
        for stage, check in checks:
            its = check.on_request(workspace.site) if check.on_request else workspace.desired[stage]
            own = replace(scope, targets=[name for name in its if name in mine], unsettled=unsettled)
            # An acceptance test would disturb the others.
            others = () if check.on_request else its
            every = replace(scope, targets=[name for name in others if name not in absent], unsettled=absent)
            for result in run_check(workspace, stage, check, own) or run_check(workspace, stage, check, every):
                found = problems.setdefault(result.target, [])
                found += [] if result.passed else [f"{check.name} is {result.verdict}: {result.detail}"]
        # Acceptance tests take minutes, and have limits of their own.
        is_timed = "timeout" in gate.model_fields_set or not any(check.on_request for _, check in checks)
        limit = seconds_for_one_try(gate, workspace.site, [check for _, check in checks])
        if is_timed and time.monotonic() - began > limit:
            return {NO_TARGET: f"did not finish within {limit:g} s"}
        return {name: "; ".join(each) or None for name, each in problems.items()} or {
            NO_TARGET: "it found nothing to check"
        }
