"""Reads facts: what the devices report about themselves, whether or not a stage's file declares it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lifecycle.engine.scan.selection import Selection
from lifecycle.engine.workspace import Workspace
from lifecycle.engine.zones.environment import ZoneEnvironment


@dataclass(frozen=True)
class Facts:
    """The facts that one stage has read on one target."""

    stage: str
    target: str
    facts: dict[str, Any]
    reason: str | None
    """Why some of them could not be read."""


def gather(workspace: Workspace, selection: Selection) -> list[Facts]:
    """Returns the facts of the selected targets, from each selected stage that has any."""
    gathered = []
    for name in selection.stages:
        stage = workspace.catalog[name]
        devices = workspace.site.switches if stage.manifest.scope == "switch" else workspace.site.nodes
        # For a device that site.yaml has no login for, only the stage's file can say where to get facts.
        known = devices if name in workspace.site.configs else workspace.site.reached
        targets = [target for target in devices if target in selection.targets and target in known]
        if stage.code.facts and targets:
            with workspace.events.activity(name, targets, "read facts"), workspace.connections.ssh.scanning():
                found = _read_in_zones(workspace, targets, name)
            gathered += [Facts(name, target, *found[target]) for target in targets]
    return gathered


def _read_in_zones(workspace: Workspace, targets: Sequence[str], stage: str) -> dict[str, Any]:
    found: dict[str, Any] = workspace.env.call_in_zones(_read, targets, stage, lost=str)
    if lost := [target for target, answer in found.items() if isinstance(answer, str)]:
        # Their zones gave no answer. The stage is asked here, since only it knows the names of the missing facts.
        found |= {target: (facts, found[target]) for target, (facts, _) in _read(workspace.env, lost, stage).items()}
    return found


def _read(env: ZoneEnvironment, targets: Sequence[str], stage: str) -> Mapping[str, Any]:
    read = env.compiled.catalog[stage].code.facts
    assert read is not None
    return read(env, targets)
