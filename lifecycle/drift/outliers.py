"""Finds nodes that are unlike their peers in what nobody declared."""

import json
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

from lifecycle.drift.ignoring import IgnoreRules
from lifecycle.engine.plan.waves import profiles_of
from lifecycle.engine.workspace import Workspace
from lifecycle.engine.zones.environment import ZoneEnvironment
from lifecycle.host.parallel import run_in_parallel
from lifecycle.sdk.document import Address
from lifecycle.sdk.stage import Traits
from lifecycle.site.drift import OUTLIERS

ABSENT = "absent"


@dataclass(frozen=True)
class Outlier:
    path: Address
    peers: str
    usual: str | None
    """What most of the peers have. None if no value has a majority."""
    agreeing: int
    value: str
    targets: list[str]


@dataclass
class Comparison:
    outliers: list[Outlier] = field(default_factory=list)
    compared: list[str] = field(default_factory=list)
    alone: list[str] = field(default_factory=list)
    """Nodes that have no peer."""
    unread: dict[str, str] = field(default_factory=dict)


def compare_peers(workspace: Workspace, chosen: Collection[str]) -> Comparison:
    """All peers of the chosen nodes are read, and only the chosen are reported."""
    comparison, rules = Comparison(), IgnoreRules(workspace.site)
    peer_sets = {label: nodes for label, nodes in _peer_sets(workspace).items() if any(map(chosen.__contains__, nodes))}
    comparison.alone = [nodes[0] for nodes in peer_sets.values() if len(nodes) == 1]
    peer_sets = {label: nodes for label, nodes in peer_sets.items() if len(nodes) > 1}
    traits = _read(workspace, [node for nodes in peer_sets.values() for node in nodes])
    comparison.unread = {
        node: "; ".join(each.errors) for node, each in traits.items() if each.errors and node in chosen
    }
    comparison.compared = [node for node, each in traits.items() if each.kinds and node in chosen]
    for label, nodes in peer_sets.items():
        for kind in dict.fromkeys(kind for node in nodes for kind in traits[node].kinds):
            values = {node: traits[node].kinds[kind] for node in nodes if kind in traits[node].kinds}
            for path, by_value in _disagreements(workspace, kind, values):
                most = max(by_value, key=lambda value: len(by_value[value]))
                usual = most if 2 * len(by_value[most]) > sum(map(len, by_value.values())) else None
                for value, having in by_value.items():
                    targets = [each for each in having if each in chosen and not rules.reason_for(OUTLIERS, each, path)]
                    if value != usual and targets:
                        agreeing = len(by_value[most]) if usual else 0
                        comparison.outliers.append(Outlier(path, label, usual, agreeing, value, targets))
    return comparison


def _peer_sets(workspace: Workspace) -> dict[str, list[str]]:
    site, holds = workspace.site, workspace.holds()
    stated = {node: selector for selector in reversed(site.drift.peers) for node in site.select(selector)}
    profiles = profiles_of(workspace)
    peer_sets: dict[str, list[str]] = {}
    for name, node in site.nodes.items():
        if not holds.on_whole(name):
            group = f"group {node.groups[0]}" if node.groups else "nodes without a group"
            label = stated.get(name) or (f"profile {profiles[name]}" if name in profiles else group)
            peer_sets.setdefault(label, []).append(name)
    return peer_sets


def _read(workspace: Workspace, nodes: list[str]) -> dict[str, Traits]:
    with workspace.events.activity(OUTLIERS, nodes, "observe"), workspace.connections.ssh.scanning():
        return workspace.env.call_in_zones(_traits_of, nodes, lost=lambda why: Traits({}, (why,)))


def _traits_of(env: ZoneEnvironment, nodes: list[str]) -> dict[str, Traits]:
    readers = {name: stage.behaviour.traits for name, stage in env.compiled.catalog.items()}
    parts = run_in_parallel({name: partial(read, env, nodes) for name, read in readers.items() if read}).values()
    return {
        node: Traits(
            {kind: values for part in parts for kind, values in part[node].kinds.items()},
            tuple(dict.fromkeys(error for part in parts for error in part[node].errors)),
        )
        for node in nodes
    }


def _disagreements(
    workspace: Workspace, kind: str, values: Mapping[str, Mapping[str, str]]
) -> Iterator[tuple[Address, dict[str, list[str]]]]:
    """A node is compared only with those for which the site's files say the same of the resource, or nothing."""
    variants = list({id(each): each for each in values.values()}.values())
    for key in sorted({key for each in variants for key in each}):
        if len({each.get(key) for each in variants}) == 1:
            continue
        by_declaration: dict[str, dict[str, list[str]]] = {}
        for node, its in values.items():
            declared = [
                documents[node][kind, key].fields
                for documents in workspace.desired.values()
                if (kind, key) in documents.get(node, ())
            ]
            value = its.get(key, ABSENT)
            # If it is declared gone or pinned, or declared and missing, that is for the scan to report.
            if not declared or (value != ABSENT and all(each and "version" not in each for each in declared)):
                by_declaration.setdefault(json.dumps(declared), {}).setdefault(value, []).append(node)
        yield from (((kind, key), by_value) for by_value in by_declaration.values() if len(by_value) > 1)
