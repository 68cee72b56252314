"""Tells a change of packages, accounts or mounts what else the site manages on the node, so that it is kept."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from lifecycle.kinds.dependent_files import with_dependent_files
from lifecycle.sdk.baseline import BaselineEntry
from lifecycle.sdk.document import Address, Document, Resource, Work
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
    return {node: managed_in(state) for node, state in found.items()}


def managed_in(state: Mapping[Address, Resource | BaselineEntry]) -> dict[str, Any]:
    """Does the same as `managed_on`, for a node that has these resources."""
    return {
        "files": [key for kind, key in state if kind == "files"],
        "absent_files": {
            key: resource.triggers
            for (kind, key), resource in state.items()
            if kind == "files" and resource.fields is None
        },
        "packages": {key: resource.fields for (kind, key), resource in state.items() if kind == "packages"},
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
    """Returns the work with what the site manages on each node that changes packages."""
    chosen = [node for node, document in work.items() if _first_package(document)]
    managed = managed_on(env, chosen) if chosen else {}
    return {**work, **{node: keeping(work[node], managed[node]) for node in chosen}}


def keeping(changes: Document, managed: Mapping[str, Any]) -> Document:
    """Returns the changes with `managed` in the payload of one of their packages."""
    if not (address := _first_package(changes)):
        return changes
    return changes | {address: replace(changes[address], payload=changes[address].payload | {"managed": managed})}


def _first_package(document: Document) -> Address | None:
    return next((address for address in document if address[0] == "packages"), None)
