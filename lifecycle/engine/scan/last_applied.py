"""Lets a run aim at what was last applied, and not at what the site's files ask for by now."""

from dataclasses import replace

from lifecycle.engine.records.baselines import Entry, load_baselines
from lifecycle.engine.scan.validation import validates
from lifecycle.engine.workspace import Context
from lifecycle.sdk.document import DRAINS, MAY_LOCK_OUT, Address, Document, Resource


def aim_at_last_applied(context: Context) -> None:
    desired = dict(context.desired)
    for stage, documents in desired.items():
        if not validates(documents) and stage not in context.site.observe_only:
            baselines = load_baselines(context.store, stage)
            desired[stage] = {
                target: _document(context, baselines[target].entries, documents.get(target, {}))
                for target in context.site.devices
                if target in baselines
            }
    context.desired, context.aims_at_last_applied = desired, True


def _document(context: Context, entries: dict[Address, Entry], declared: Document) -> Document:
    document = {}
    for address, entry in entries.items():
        if entry.applied:
            then = Resource.from_json(context.store.vault.get(entry.applied))
            then = replace(then, triggers=entry.triggers, hidden=entry.hidden, claims=entry.claims)
            document[address] = _with_the_care_of(declared.get(address, then), then)
        else:
            # Only its fields are known. It can be compared, and must not be written.
            document[address] = Resource(entry.fields, hidden=entry.hidden, claims=entry.claims, writable=False)
    return document


def _with_the_care_of(now: Resource, then: Resource) -> Resource:
    """What the files have come to say about drains, timers and secrecy counts as well."""
    precautions = (each for each in (DRAINS, MAY_LOCK_OUT) if each in now.triggers and each not in then.triggers)
    return replace(
        then,
        triggers=(*then.triggers, *precautions),
        hidden=then.hidden | now.hidden,
        drains_nodes=None
        if then.drains_nodes is None
        else tuple(dict.fromkeys((*then.drains_nodes, *(now.drains_nodes or ())))),
    )
