"""Lets a run aim at what was last applied, and not at what the site's files ask for by now."""

from dataclasses import replace

from lifecycle.engine.baseline import Entry, load_baselines
from lifecycle.engine.context import Context
from lifecycle.engine.document import Document, Resource


def aim_at_last_applied(context: Context) -> None:
    desired = dict(context.desired)
    for stage, documents in desired.items():
        is_validated = any(not each.writable for document in documents.values() for each in document.values())
        if not is_validated and stage not in context.site.observe_only:
            baselines = load_baselines(context.store, stage)
            desired[stage] = {
                target: _document(context, baselines[target].entries, documents.get(target, {}))
                for target in context.site.devices
                if target in baselines
            }
    context.desired, context.aims_at_last_applied = desired, True


def _document(context: Context, entries: dict[tuple[str, str], Entry], declared: Document) -> Document:
    document = {}
    for address, entry in entries.items():
        now = declared.get(address)
        if now and now.fields == entry.fields:
            document[address] = replace(now, triggers=entry.triggers)
        elif entry.applied:
            then = Resource.from_json(context.store.vault.get(entry.applied))
            # How a change disturbs is not stored, and is as the files have it if they still name the resource.
            basis = now or replace(then, claims=entry.claims)
            document[address] = replace(
                basis,
                fields=then.fields,
                payload=then.payload,
                triggers=entry.triggers,
                hidden=then.hidden | basis.hidden,
                disruption=max(then.disruption, basis.disruption),
            )
        else:
            # Only its fields are known. It can be compared, and must not be written.
            document[address] = Resource(entry.fields, hidden=entry.hidden, claims=entry.claims, writable=False)
    return document
