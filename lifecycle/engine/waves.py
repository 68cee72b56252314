"""The order of a run: switches, controllers, waves of nodes, then the cluster's stages."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lifecycle.engine.context import Context
from lifecycle.engine.survey import Result

_GROWTH = 4


@dataclass(frozen=True)
class Wave:
    number: int
    targets: dict[str, list[str]]
    """By stage, in the stages' order. A wave goes through all its stages before the next one starts."""

    @property
    def all_targets(self) -> list[str]:
        return list(dict.fromkeys(target for targets in self.targets.values() for target in targets))


def arrange(context: Context, steps: Sequence[Result]) -> list[Wave]:
    stages = [context.catalog[name] for name in context.desired]
    controllers = {
        node for stage in stages if stage.behaviour.controllers for node in stage.behaviour.controllers(context.site)
    }
    waves: list[Wave] = []
    for scope in ("switch", "node", "cluster"):
        by_target: dict[str, list[Result]] = {}
        for step in steps:
            if context.catalog[step.stage].manifest.scope == scope:
                by_target.setdefault(step.target, []).append(step)
        targets = [name for name in context.site.devices if name in by_target]
        new = [name for name in targets if not all(step.observation.in_service for step in by_target[name])]
        serving = [name for name in targets if all(step.observation.in_service for step in by_target[name])]
        alone = [name for name in serving if scope != "node" or name in controllers]
        fleet = [name for name in serving if scope == "node" and name not in controllers]
        # New nodes join a controller that already knows of them; new switches are there before their peers change.
        first, last = ([], new) if scope == "node" and not controllers.intersection(new) else (new, [])
        for group in filter(None, (first, *([name] for name in alone), *_growing(fleet), last)):
            chosen = [step for name in group for step in by_target[name]]
            by_stage = {stage.name: [step.target for step in chosen if step.stage == stage.name] for stage in stages}
            waves.append(Wave(len(waves) + 1, {stage: names for stage, names in by_stage.items() if names}))
    return waves


def _growing(targets: list[str]) -> Iterator[list[str]]:
    """One canary, then waves that grow."""
    start, size = 0, 1
    while start < len(targets):
        yield targets[start : start + size]
        start, size = start + size, size * _GROWTH
