"""Lets a run aim at what was last applied, and not at what the site's files ask for by now."""

from dataclasses import replace
from typing import TYPE_CHECKING

from lifecycle.engine.records.baselines import load_baselines
from lifecycle.engine.records.resources import load_resource
from lifecycle.sdk.baseline import Entry
from lifecycle.sdk.document import DRAINS, MAY_LOCK_OUT, Address, Desired, Document, Resource, validates
from lifecycle.site.site import Site

if TYPE_CHECKING:
    from lifecycle.state.store import Store


def last_applied(site: Site, declared: Desired, store: "Store") -> Desired:
    """Returns what was last applied, for each stage that writes. The other stages keep what they declare."""
    desired = dict(declared)
    for stage, documents in desired.items():
        if not validates(documents) and stage not in site.observe_only:
            baselines = load_baselines(store, stage)
            desired[stage] = {
                target: _document(store, baselines[target].entries, documents.get(target, {}))
                for target in site.devices
                if target in baselines
            }
    return desired


def _document(store: "Store", entries: dict[Address, Entry], declared: Document) -> Document:
    document = {}
    for address, entry in entries.items():
        if entry.applied:
            then = load_resource(store.vault, entry.applied)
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
