"""Tells changes of packages, accounts and mounts what else the site manages on their node, which must not be upset."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from lifecycle.engine.records.baselines import Entry, load_baselines
from lifecycle.engine.workspace import Context
from lifecycle.kinds.dependent_files import with_dependent_files
from lifecycle.sdk.document import Address, Resource, Work


def managed_on(context: Context, nodes: Collection[str]) -> dict[str, dict[str, Any]]:
    """Returns the paths of each node's files, and the fields of its packages. A rollback goes by what was applied."""
    found: dict[str, dict[Address, Resource | Entry]] = {node: {} for node in nodes}
    if context.needs_only_state:
        for stage in context.catalog:
            baselines = load_baselines(context.store, stage, nodes)
            for node in found.keys() & baselines.keys():
                found[node].update(baselines[node].entries)
    else:
        for documents in context.desired.values():
            for node in nodes:
                found[node].update(documents.get(node, {}))
    return {
        node: {
            "files": [key for kind, key in state if kind == "files"],
            "absent_files": {
                key: it.triggers for (kind, key), it in state.items() if kind == "files" and it.fields is None
            },
            "packages": {key: it.fields for (kind, key), it in state.items() if kind == "packages"},
        }
        for node, state in found.items()
    }


def with_declared_dependents(context: Context, work: Work) -> Work:
    """Returns the work with the declared files that depend on each account and mount. A rollback has none."""
    if context.needs_only_state:
        return work
    stages = context.desired.values()
    return {node: with_dependent_files(it, [each.get(node, {}) for each in stages]) for node, it in work.items()}


def with_managed(context: Context, work: Work) -> Work:
    """Returns the work with `managed` in the payload of one of each node's packages."""
    first = {node: next((at for at in document if at[0] == "packages"), None) for node, document in work.items()}
    chosen = {node: address for node, address in first.items() if address}
    changed = dict(work)
    for node, managed in managed_on(context, chosen).items() if chosen else ():
        resource = work[node][chosen[node]]
        changed[node] = work[node] | {chosen[node]: replace(resource, payload=resource.payload | {"managed": managed})}
    return changed
