"""What the scheduler says of the nodes when a plan is made, and which of them the plan must leave out."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from lifecycle.engine.drain.quarantine import most_left_out
from lifecycle.engine.plan.waves import Wave
from lifecycle.engine.scan.result import Status, TargetResult
from lifecycle.engine.workspace import Workspace
from lifecycle.names import count_of, fold
from lifecycle.sdk.scheduler import NodeState, Scheduler, SchedulerError


@dataclass(frozen=True)
class Availability:
    """The nodes' states in the scheduler, or why it could not be asked."""

    scheduler: Scheduler | None = None
    states: dict[str, NodeState] = field(default_factory=dict)
    error: str | None = None

    @classmethod
    def of(cls, workspace: Workspace, steps: Sequence[TargetResult]) -> "Availability":
        """Returns the availability for a plan. The scheduler is asked only if the steps affect its nodes."""
        scheduler = workspace.scheduler() if steps else None
        if not scheduler or not any(step.target in scheduler.nodes or step.disturbs for step in steps):
            return cls(scheduler)
        return cls.read(workspace, scheduler)

    @classmethod
    def read(cls, workspace: Workspace, scheduler: Scheduler) -> "Availability":
        """Asks the scheduler."""
        controllers = {part.controller for part in scheduler.parts}
        with workspace.events.activity("scheduler", controllers, "observe") as failed:
            try:
                return cls(
                    scheduler, {node: state for node, state in scheduler.states().items() if node in scheduler.nodes}
                )
            except SchedulerError as error:
                failed.update(controllers)
                return cls(scheduler, error=str(error))

    @property
    def drainable(self) -> Collection[str]:
        """The nodes that the scheduler has, or should have."""
        if not self.scheduler:
            return ()
        return self.scheduler.nodes if self.error else self.scheduler.expected.union(self.states)

    @property
    def out_of_service(self) -> set[str]:
        return {node for node, state in self.states.items() if state.down or state.reason or not state.responding}

    def obstacles(self, waves: Sequence[Wave]) -> list[str]:
        """Returns why the drains of these waves cannot be carried out."""
        draining = [wave for wave in waves if wave.drains]
        if not draining or not self.scheduler:
            return []
        nodes = {node for wave in draining for node in wave.drained_nodes}
        if self.error:
            # An earlier wave may be what repairs it.
            earlier = {target for wave in waves[: draining[0].number - 1] for target in wave.all_targets}
            is_repaired = any(part.controller in earlier for part in self.scheduler.parts)
            return [] if is_repaired else [f"{fold(nodes)} cannot be drained: {self.error}"]
        if unknown := nodes - self.states.keys():
            return [f"the scheduler does not know {fold(unknown)}; name its nodes under `scheduler` in site.yaml"]
        return []


def leave_out_down_nodes(workspace: Workspace, results: Sequence[TargetResult], availability: Availability) -> set[str]:
    """Takes the nodes that the scheduler has as down out of the plan, and returns them.

    A node stays in if the plan would bring it up, by installing it or by repairing its scheduler.
    """
    steps = [
        result for result in results if result.planned and workspace.catalog[result.stage].manifest.scope == "node"
    ]
    down = {step.target for step in steps if (state := availability.states.get(step.target)) and state.down}
    for step in steps:
        repairs = step.baseline is None or any(difference.hand_edit for difference in step.differences)
        sets_up = workspace.catalog[step.stage].code.scheduler and step.status is Status.DIFFERS and repairs
        if sets_up or not step.observation.in_service:
            down.discard(step.target)
    for step in steps:
        if step.target in down:
            why = availability.states[step.target].reason or "not responding"
            step.planned, step.reason = False, f"left out: the scheduler has it as down ({why}); see --include-down"
    return down


def too_many_left_out(workspace: Workspace, results: Sequence[TargetResult], down: Collection[str]) -> str | None:
    """Returns why the plan must not be applied, if more targets are unknown or down than rollout.yaml allows."""
    managed = [result for result in results if result.stage not in workspace.site.observe_only]
    missing = {
        result.target for result in managed if result.status is Status.UNKNOWN and result.blocks_later_stages
    }.union(down)
    whole = len({result.target for result in managed})
    limit = most_left_out(workspace, whole)
    if len(missing) <= limit:
        return None
    return (
        f"{len(missing)} of {count_of(whole, 'target')} cannot be read or are down ({fold(missing)}), and the limit is "
        f"{limit}; hold them, use --limit, or raise `max_left_out` in rollout.yaml"
    )
