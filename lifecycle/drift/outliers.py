"""Finds outliers: nodes that differ from their peers in something that the site does not declare."""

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
    """Some nodes that have another value than their peers."""

    path: Address
    peers: str
    """The name of the set of peers, such as "profile h100"."""
    usual: str | None
    """What most of the peers have. None if no value has a majority."""
    agreeing: int
    """How many peers have the usual value."""
    value: str
    targets: list[str]


@dataclass
class Comparison:
    """The result of comparing nodes with their peers."""

    outliers: list[Outlier] = field(default_factory=list)
    compared: list[str] = field(default_factory=list)
    alone: list[str] = field(default_factory=list)
    """Nodes that have no peer."""
    unread: dict[str, str] = field(default_factory=dict)
    """Nodes that could not be read completely, with the reason."""


def compare_peers(workspace: Workspace, chosen: Collection[str]) -> Comparison:
    """Compares the chosen nodes with their peers. All peers are read, but only the chosen nodes are reported."""
    comparison, rules = Comparison(), IgnoreRules(workspace.site)
    peer_sets = {label: nodes for label, nodes in _peer_sets(workspace).items() if any(map(chosen.__contains__, nodes))}
    comparison.alone = [nodes[0] for nodes in peer_sets.values() if len(nodes) == 1]
    peer_sets = {label: nodes for label, nodes in peer_sets.items() if len(nodes) > 1}
    traits = _read(workspace, [node for nodes in peer_sets.values() for node in nodes])
    comparison.unread = {
        node: "; ".join(read.errors) for node, read in traits.items() if read.errors and node in chosen
    }
    comparison.compared = [node for node, read in traits.items() if read.kinds and node in chosen]
    for label, nodes in peer_sets.items():
        for kind in dict.fromkeys(kind for node in nodes for kind in traits[node].kinds):
            values = {node: traits[node].kinds[kind] for node in nodes if kind in traits[node].kinds}
            for path, by_value in _disagreements(workspace, kind, values):
                most = max(by_value, key=lambda value: len(by_value[value]))
                usual = most if 2 * len(by_value[most]) > sum(map(len, by_value.values())) else None
                for value, having in by_value.items():
                    targets = [node for node in having if node in chosen and not rules.reason_for(OUTLIERS, node, path)]
                    if value != usual and targets:
                        agreeing = len(by_value[most]) if usual else 0
                        comparison.outliers.append(Outlier(path, label, usual, agreeing, value, targets))
    return comparison


def _peer_sets(workspace: Workspace) -> dict[str, list[str]]:
    """Returns the nodes by set of peers: as drift.yaml says, or else by hardware profile, or else by first group."""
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
    readers = {name: stage.code.traits for name, stage in env.compiled.catalog.items()}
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
    """Yields each resource in which peers differ, with the nodes by value.

    A node is compared only with those for which the site declares the same about that resource.
    """
    variants = list({id(versions): versions for versions in values.values()}.values())
    for key in sorted({key for variant in variants for key in variant}):
        if len({variant.get(key) for variant in variants}) == 1:
            continue
        by_declaration: dict[str, dict[str, list[str]]] = {}
        for node, versions in values.items():
            declared = [
                documents[node][kind, key].fields
                for documents in workspace.desired.values()
                if (kind, key) in documents.get(node, ())
            ]
            value = versions.get(key, ABSENT)
            # The drift scan reports what is declared absent, pinned to a version, or declared and missing.
            if not declared or (value != ABSENT and all(fields and "version" not in fields for fields in declared)):
                by_declaration.setdefault(json.dumps(declared), {}).setdefault(value, []).append(node)
        yield from (((kind, key), by_value) for by_value in by_declaration.values() if len(by_value) > 1)
