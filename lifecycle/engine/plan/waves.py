"""Puts a plan's steps into waves: switches, controllers, the other nodes, and then the cluster's stages."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from lifecycle.engine.records.plan import Role, WaveModel
from lifecycle.engine.scan.result import TargetResult
from lifecycle.engine.workspace import Workspace
from lifecycle.names import count_of
from lifecycle.sdk.document import Disruption
from lifecycle.site.rollout import Amount
from lifecycle.site.site import Site

_GROWTH = 4
"""Unless rollout.yaml says otherwise, each wave is this many times as large as the one before."""


@dataclass(frozen=True)
class Wave:
    """Targets that are changed together."""

    number: int
    role: Role
    targets: dict[str, list[str]]
    """The targets by stage, in the stages' order. A target goes through all its stages in one wave."""
    disruption: Disruption
    drains: dict[str, list[str]]
    """For each target that needs a drain, the nodes that must be idle first."""
    approval: bool = False
    """Whether the run pauses for approval after it."""

    @property
    def all_targets(self) -> list[str]:
        return list(dict.fromkeys(target for targets in self.targets.values() for target in targets))

    @property
    def drained_nodes(self) -> set[str]:
        return {node for nodes in self.drains.values() for node in nodes}

    @property
    def costly_to_undo(self) -> bool:
        """Whether rolling it back would drain or reboot nodes that are in service."""
        return bool(self.drains) or (self.disruption is Disruption.REBOOT and self.role is not Role.NEW)

    def only(self, names: Collection[str]) -> "Wave":
        """Returns the wave with only these targets."""
        targets = {stage: [name for name in staged if name in names] for stage, staged in self.targets.items()}
        drains = {name: nodes for name, nodes in self.drains.items() if name in names}
        return replace(self, targets={stage: staged for stage, staged in targets.items() if staged}, drains=drains)

    def to_model(self) -> WaveModel:
        return WaveModel(
            number=self.number,
            role=self.role,
            targets=self.all_targets,
            disruption=self.disruption.label,
            drains=self.drains,
            approval=self.approval,
            targets_by_stage=self.targets,
        )

    def to_json(self) -> dict[str, Any]:
        return self.to_model().to_json()

    @classmethod
    def from_model(cls, model: WaveModel, stage_order: Collection[str]) -> "Wave":
        """Returns a stored wave. The vault sorts keys, so its stages are put back into `stage_order`."""
        stored = model.targets_by_stage
        targets = {stage: stored[stage] for stage in stage_order if stage in stored} | stored
        return cls(
            model.number, model.role, targets, Disruption[model.disruption.upper()], model.drains, model.approval
        )


@dataclass(frozen=True)
class Limit:
    """No wave may touch more than `most` of the members."""

    name: str
    members: Collection[str]
    most: int


def budgets(site: Site) -> list[Limit]:
    """Returns the budgets of rollout.yaml as limits. Each allows at least one node."""
    stated = site.rollout.budgets
    racks: dict[str, list[str]] = {}
    for name, node in site.nodes.items():
        if node.rack:
            racks.setdefault(node.rack, []).append(name)
    shares: list[tuple[str, Collection[str], Amount | None]] = [
        ("the cluster", site.nodes, stated.cluster),
        *((f"rack {rack}", members, stated.rack) for rack, members in racks.items()),
        *((f"group {group}", site.groups[group], amount) for group, amount in stated.groups.items()),
    ]
    return [Limit(name, members, max(1, amount.at_most(len(members)))) for name, members, amount in shares if amount]


def over_budget(site: Site, waves: Sequence[Wave]) -> list[str]:
    """Returns a line for each target that alone drains more nodes than a budget allows, as a leaf switch can."""
    limits = budgets(site)
    return [
        f"changing {target} drains {count_of(count, 'node')} of {limit.name}, whose budget is {limit.most}"
        for wave in waves
        for target, nodes in wave.drains.items()
        if len(nodes) > 1
        for limit in limits
        if (count := len(set(nodes).intersection(limit.members))) > limit.most
    ]


def arrange(
    workspace: Workspace,
    steps: Sequence[TargetResult],
    drainable: Collection[str],
    down: Collection[str],
    out: Collection[str] = (),
) -> list[Wave]:
    """Puts the steps in waves.

    `drainable` are the nodes that the scheduler has, `down` those that are the last choice for a canary, and `out`
    those that use up part of the budgets already.
    """
    order, already = list(workspace.desired), set(out)
    waves: list[Wave] = []
    for scope in ("switch", "node", "cluster"):
        by_target: dict[str, list[TargetResult]] = {name: [] for name in workspace.site.devices}
        for step in steps:
            if workspace.catalog[step.stage].manifest.scope == scope:
                by_target[step.target].append(step)
        by_target = {name: target_steps for name, target_steps in by_target.items() if target_steps}
        new = [
            name
            for name, target_steps in by_target.items()
            if not all(step.observation.in_service for step in target_steps)
        ]
        drains: dict[str, list[str]] = {
            name: sorted({node for step in target_steps for node in step.disturbs if node in drainable})
            for name, target_steps in by_target.items()
        } | {name: [] for name in new}
        taken = {
            name: {node for step in target_steps for node in step.disturbs} - already
            for name, target_steps in by_target.items()
        }
        for role, group, approval in _Grouper(workspace, drains, new, down, taken, already).groups(scope):
            chosen = [step for name in group for step in by_target[name]]
            by_stage = {stage: [step.target for step in chosen if step.stage == stage] for stage in order}
            waves.append(
                Wave(
                    len(waves) + 1,
                    role,
                    {stage: names for stage, names in by_stage.items() if names},
                    max(step.disruption for step in chosen),
                    {name: drains[name] for name in group if drains[name]},
                    approval,
                )
            )
    return [*waves[:-1], *(replace(last, approval=False) for last in waves[-1:])]


def profiles_of(workspace: Workspace) -> dict[str, str]:
    """Returns each node's hardware profile, if a stage in use knows it."""
    readers = (workspace.catalog[name].code.profiles for name in workspace.desired)
    return {node: profile for read in readers if read for node, profile in read(workspace.site).items()}


_Group = tuple[Role, list[str], bool]
"""A wave's role, its targets, and whether the run pauses after it."""


class _Grouper:
    """Splits the targets of one scope into the groups that become waves."""

    def __init__(
        self,
        workspace: Workspace,
        drains: Mapping[str, list[str]],
        new: list[str],
        down: Collection[str],
        taken: Mapping[str, set[str]],
        out: set[str],
    ) -> None:
        """`taken` has the nodes that each target's change takes out of service, besides those already `out`."""
        self._taken, self._out = taken, out
        self._workspace, self._drains, self._new, self._down = workspace, drains, new, down
        self._rollout = workspace.site.rollout
        self._behaviours = [workspace.catalog[name].code for name in workspace.desired]
        new_targets = set(new)
        self._in_service = [name for name in drains if name not in new_targets]
        self._controllers = {
            settings.controller for settings in (workspace.site.scheduler, workspace.site.kubernetes) if settings
        }
        for code in self._behaviours:
            self._controllers.update(code.controllers(workspace.site) if code.controllers and drains else ())

    def groups(self, scope: str) -> Iterator[_Group]:
        if not self._drains:
            return
        controllers = [name for name in self._in_service if name in self._controllers]
        others = [name for name in self._in_service if name not in self._controllers]
        # New switches go before their peers. New nodes go last, so that they join a controller that knows them.
        new_first = scope != "node" or not self._controllers.isdisjoint(self._new)
        if self._new and new_first:
            yield Role.NEW, self._new, False
        if scope == "cluster":
            yield from ((Role.CLUSTER, [name], False) for name in self._in_service)
        elif scope == "switch":
            yield from self._in_growing_waves([*controllers, *others], 1, Role.SWITCHES)
        else:
            pause = not others and 1 in self._rollout.approve_after
            yield from ((Role.CONTROLLER, [name], pause and name == controllers[-1]) for name in controllers)
            yield from self._in_growing_waves(*self._canaries_first(others), Role.NODES)
        if self._new and not new_first:
            yield Role.NEW, self._new, False

    def _canaries_first(self, nodes: list[str]) -> tuple[list[str], int]:
        """Returns the nodes with one of each hardware profile first, and the number of those canaries."""
        profiles = profiles_of(self._workspace) if nodes else {}
        nodes = sorted(nodes, key=lambda node: node in self._down)
        canaries: dict[str | None, str] = {}
        for node in nodes:
            canaries.setdefault(profiles.get(node), node)
        return list(dict.fromkeys([*canaries.values(), *nodes])), len(canaries)

    def _in_growing_waves(self, targets: list[str], canaries: int, role: Role) -> Iterator[_Group]:
        """Yields the groups for each entry of `waves` in rollout.yaml. The limits may split one into several."""
        groups: list[_Group] = []
        start = 0
        for entry, total in enumerate(self._totals(len(targets)), 1):
            end = max(start, total, canaries)
            split = self._within_limits(targets[start:end])
            groups += [(Role.CANARY if entry == 1 else role, group, False) for group in split]
            if groups and entry in self._rollout.approve_after:
                groups[-1] = (*groups[-1][:2], True)
            start = end
        yield from groups

    def _totals(self, whole: int) -> list[int]:
        """Returns how many targets are done after each entry of `waves`."""
        if self._rollout.waves:
            return [*(amount.at_least(whole) for amount in self._rollout.waves), whole]
        totals = [1]
        while totals[-1] < whole:
            totals.append(totals[-1] + _GROWTH ** len(totals))
        return totals

    def _within_limits(self, targets: list[str]) -> list[list[str]]:
        """Splits the targets into groups that each respect the budgets and the redundant sets."""
        if not targets:
            return []
        site = self._workspace.site
        redundant = (members for code in self._behaviours if code.redundant for members in code.redundant(site))
        stated = budgets(site)
        limits = [*stated, *(Limit("", members, 1) for members in redundant)]
        limits_on = _indices_by_member(limits)
        # What is left of a budget limits only the changes that take nodes out.
        left = [
            replace(limit, most=limit.most - gone)
            for limit in stated
            if (gone := len(self._out.intersection(limit.members)))
        ]
        left_on = _indices_by_member(left, start=len(limits))
        limits += left

        groups: list[tuple[list[str], Counter[int]]] = []
        has_room: list[tuple[list[str], Counter[int]]] = []
        # Nodes with the same needs fill the groups in order, so each search goes on where the last one ended.
        searched: Counter[frozenset[tuple[int, int]]] = Counter()
        for target in targets:
            if target in self._controllers:
                groups.append(([target], Counter()))
                continue
            needs = Counter(index for name in {target, *self._drains[target]} for index in limits_on.get(name, ()))
            needs.update(index for name in self._taken[target] for index in left_on.get(name, ()))
            kind = frozenset(needs.items())
            while searched[kind] < len(has_room) and any(
                has_room[searched[kind]][1][index] + count > limits[index].most for index, count in kind
            ):
                searched[kind] += 1
            if searched[kind] == len(has_room):
                has_room.append(([], Counter()))
                groups.append(has_room[-1])
            members, used = has_room[searched[kind]]
            members.append(target)
            used.update(needs)
        return [members for members, _ in groups]


def _indices_by_member(limits: Sequence[Limit], start: int = 0) -> dict[str, list[int]]:
    found: dict[str, list[int]] = {}
    for index, limit in enumerate(limits, start):
        for member in limit.members:
            found.setdefault(member, []).append(index)
    return found
