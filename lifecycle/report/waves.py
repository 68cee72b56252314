"""A plan's waves, and the rules under which they will run, as text."""

from collections.abc import Iterator
from datetime import UTC, datetime

from lifecycle.engine.plan.plan import Plan
from lifecycle.engine.plan.waves import Wave
from lifecycle.engine.records.plan import Role
from lifecycle.names import fold
from lifecycle.report.lines import Line
from lifecycle.sdk.document import Disruption
from lifecycle.site.gates import Gate
from lifecycle.site.rollout import RolloutFile
from lifecycle.site.windows import next_opening


def wave_lines(plan: Plan, rollout: RolloutFile) -> Iterator[Line]:
    if not plan.waves:
        return
    yield from (Line(wave_text(wave)) for wave in plan.waves)
    yield from (Line(_gate_text(gate), "dim") for gate in rollout.gates)
    if any(wave.drains for wave in plan.waves) and rollout.drain.on_timeout != "defer":
        verb = {"requeue": "requeued", "cancel": "cancelled"}[rollout.drain.on_timeout]
        yield Line(f"Jobs that still run after {rollout.drain.timeout:g} s of draining are {verb}.", "yellow")
    disruptive = [wave for wave in plan.waves if wave.disruption >= Disruption.DRAIN and wave.role is not Role.NEW]
    if disruptive and not plan.availability.scheduler:
        yield Line("No scheduler is known, so no node is drained. If there is one, name it in site.yaml.", "yellow")
    if opening := next_opening(rollout.windows, datetime.now(UTC)):
        yield Line(f"No maintenance window is open before {opening:%a %Y-%m-%d %H:%M} {opening.tzinfo}.", "yellow")


def wave_text(wave: Wave) -> str:
    parts = [f"Wave {wave.number}: {fold(wave.all_targets)} ({', '.join(wave.targets)})"]
    if wave.role in (Role.CANARY, Role.CONTROLLER, Role.NEW):
        parts.append(wave.role.value)
    if wave.drains:
        parts.append(f"drains {fold(wave.drained_nodes)}")
    if wave.disruption is Disruption.REBOOT:
        parts.append("reboots")
    if wave.approval:
        parts.append("then waits for approval")
    return ", ".join(parts)


def _gate_text(gate: Gate) -> str:
    if gate.run:
        what = f"on {'the controller' if gate.where == 'controller' else 'the nodes'}, {gate.run}"
    elif gate.job:
        what = f"job {gate.job}"
    elif gate.prometheus:
        what = f"query {gate.prometheus.query}"
    else:
        what = f"check {gate.check}"
    when = "before and after" if gate.when == "both" else gate.when
    soak = f", for {gate.soak_seconds:g} s" if gate.soak_seconds and gate.when != "before" else ""
    return f"Gate {gate.name}, {when} each wave{soak}: {' '.join(what.split())[:200]}"
