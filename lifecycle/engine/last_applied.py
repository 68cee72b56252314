"""Builds desired documents from what was last applied. A repair aims at those, and not at the site's files."""

from dataclasses import replace

from lifecycle.sdk.baseline import BaselineEntry
from lifecycle.sdk.document import DRAINS, MAY_LOCK_OUT, Address, Desired, Document, Resource, validates
from lifecycle.sdk.environment import Environment


def last_applied(env: Environment) -> Desired:
    """Returns what was last applied, for each stage that writes. The other stages keep what they declare."""
    site, desired = env.site, dict(env.desired)
    for stage, documents in desired.items():
        if not validates(documents) and stage not in site.observe_only:
            baselines = env.baselines(stage)
            desired[stage] = {
                target: _applied_document(env, baselines[target].entries, documents.get(target, {}))
                for target in site.devices
                if target in baselines
            }
    return desired


def _applied_document(env: Environment, entries: dict[Address, BaselineEntry], declared: Document) -> Document:
    document = {}
    for address, entry in entries.items():
        if entry.applied:
            applied = env.stored_resource(entry.applied)
            applied = replace(applied, triggers=entry.triggers, hidden=entry.hidden, claims=entry.claims)
            document[address] = _with_precautions_of(declared.get(address, applied), applied)
        else:
            # Only its fields are known. It can be compared, and must not be written.
            document[address] = Resource(entry.fields, hidden=entry.hidden, claims=entry.claims, writable=False)
    return document


def _with_precautions_of(declared: Resource, applied: Resource) -> Resource:
    """Returns `applied`, with the drains, revert timers and hidden fields that have been declared since."""
    precautions = (
        trigger
        for trigger in (DRAINS, MAY_LOCK_OUT)
        if trigger in declared.triggers and trigger not in applied.triggers
    )
    return replace(
        applied,
        triggers=(*applied.triggers, *precautions),
        hidden=applied.hidden | declared.hidden,
        drains_nodes=None
        if applied.drains_nodes is None
        else tuple(dict.fromkeys((*applied.drains_nodes, *(declared.drains_nodes or ())))),
    )
