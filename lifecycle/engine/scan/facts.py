"""What the devices report, whether or not a stage's file declares it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lifecycle.engine.scan.selection import Selection
from lifecycle.engine.workspace import Context


@dataclass(frozen=True)
class Facts:
    stage: str
    target: str
    facts: dict[str, Any]
    reason: str | None
    """Why some of them could not be read."""


def gather(context: Context, selection: Selection) -> list[Facts]:
    gathered = []
    for name in selection.stages:
        stage = context.catalog[name]
        devices = context.site.switches if stage.manifest.scope == "switch" else context.site.nodes
        # Of a device that is not logged in to, only the stage's file can say where to learn something.
        known = devices if name in context.site.configs else context.site.reached
        targets = [target for target in devices if target in selection.targets and target in known]
        if stage.behaviour.facts and targets:
            with context.events.activity(name, targets, "read facts"), context.transport.scanning():
                found = _read_everywhere(context, targets, name)
            gathered += [Facts(name, target, *found[target]) for target in targets]
    return gathered


def _read_everywhere(context: Context, targets: Sequence[str], stage: str) -> dict[str, Any]:
    found: dict[str, Any] = context.zones.each(_read, targets, stage, lost=str)
    if lost := [target for target, each in found.items() if isinstance(each, str)]:
        # Only the stage knows which facts there are to be null.
        found |= {target: (facts, found[target]) for target, (facts, _) in _read(context, lost, stage).items()}
    return found


def _read(context: Context, targets: Sequence[str], stage: str) -> Mapping[str, Any]:
    read = context.catalog[stage].behaviour.facts
    assert read is not None
    return read(context, targets)
