"""Tells a change of packages, accounts or mounts what else the site manages on the node, so that it is kept."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from lifecycle.kinds.dependent_files import with_dependent_files
from lifecycle.sdk.baseline import BaselineEntry
from lifecycle.sdk.document import Address, Resource, Work
from lifecycle.sdk.environment import Environment


def managed_on(env: Environment, nodes: Collection[str]) -> dict[str, dict[str, Any]]:
    """Returns the paths of each node's files, and the fields of its packages. A rollback goes by what was applied."""
    found: dict[str, dict[Address, Resource | BaselineEntry]] = {node: {} for node in nodes}
    if env.despite_file_errors:
        for stage in env.stages:
            baselines = env.baselines(stage, nodes)
            for node in found.keys() & baselines.keys():
                found[node].update(baselines[node].entries)
    else:
        for documents in env.desired.values():
            for node in nodes:
                found[node].update(documents.get(node, {}))
    return {
        node: {
            "files": [key for kind, key in state if kind == "files"],
            "absent_files": {
                key: resource.triggers
                for (kind, key), resource in state.items()
                if kind == "files" and resource.fields is None
            },
            "packages": {key: resource.fields for (kind, key), resource in state.items() if kind == "packages"},
        }
        for node, state in found.items()
    }


def with_declared_dependents(env: Environment, work: Work) -> Work:
    """Returns the work with the declared files that depend on each account and mount. A rollback has none."""
    if env.despite_file_errors:
        return work
    stages = env.desired.values()
    return {
        node: with_dependent_files(document, [documents.get(node, {}) for documents in stages])
        for node, document in work.items()
    }


def with_managed(env: Environment, work: Work) -> Work:
    """Returns the work with `managed` in the payload of one of each node's packages."""
    first = {node: next((key for key in document if key[0] == "packages"), None) for node, document in work.items()}
    chosen = {node: address for node, address in first.items() if address}
    changed = dict(work)
    for node, managed in managed_on(env, chosen).items() if chosen else ():
        resource = work[node][chosen[node]]
        changed[node] = work[node] | {chosen[node]: replace(resource, payload=resource.payload | {"managed": managed})}
    return changed
