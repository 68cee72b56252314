"""Finds the resources that were dropped from a stage's file, and what each goes back to."""

from collections.abc import Collection
from dataclasses import replace

from lifecycle.engine.records.resources import load_resource
from lifecycle.engine.workspace import Workspace
from lifecycle.sdk.baseline import Baseline
from lifecycle.sdk.document import Document
from lifecycle.site.fields import Model


def dropped_resources(
    workspace: Workspace, stage: str, target: str, declared: Document, baseline: Baseline | None, parts: Collection[str]
) -> Document:
    """Returns the resources that were dropped from the source, as they were before they were managed.

    It leaves out those that another resource now claims, and those of a part that is not among the managed `parts`.
    These stay as they are.
    """
    dropped = {
        address: entry
        for address, entry in (baseline.entries if baseline else {}).items()
        if address not in declared and all(part in parts for part in entry.managed_parts)
    }
    if not dropped:
        return {}
    documents = (by_target.get(target, {}) for by_target in workspace.desired.values())
    taken_over = {claim for document in documents for resource in document.values() for claim in resource.claims}
    # Every resource that a stage keeps in one shared file claims that file, so such a claim takes nothing over.
    if isinstance(config := workspace.site.configs.get(stage), Model):
        taken_over.difference_update(config.reserved_claims())
    owner, vault = workspace.owner(stage), workspace.store.vault
    return {
        address: owner.when_dropped(
            address,
            replace(load_resource(vault, entry.original), triggers=entry.triggers),
            entry.ever_declared,
        )
        for address, entry in dropped.items()
        if entry.original and taken_over.isdisjoint(entry.claims)
    }
