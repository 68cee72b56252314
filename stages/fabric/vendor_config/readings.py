"""Implements a driver's `observe`, `snapshot` and `differing` on a parsed config."""

from dataclasses import replace

from lifecycle.sdk.document import Address, Document, Fields, Resource, describe
from lifecycle.sdk.observation import Observation
from lifecycle.sdk.snapshot import Snapshot
from lifecycle.stages.fabric.vendor_config.dialect import Dialect
from lifecycle.stages.fabric.vendor_config.parts import Lines, Part, Section
from lifecycle.stages.fabric.vendor_config.resources import part_of, resource_of
from lifecycle.stages.fabric.vendor_config.tree import Tree, copied

_SAVED_AS = "saved_as"
"""In a snapshot's payload, the fields that the saved config had, if they were not the running ones."""


def observation(dialect: Dialect, wanted: Document, running: Tree, startup: Tree | None = None) -> Observation:
    """Returns the wanted resources as they are running.

    With `startup`, one that a reboot would change has the field `saved`, unless a snapshot found it just so.
    """
    state, hidden, foreseen = {}, {}, set[tuple[Address, str]]()
    parts = {address: part_of(resource) for address, resource in wanted.items()}
    ours = {(line.path, line.name) for part in parts.values() if isinstance(part, Lines) for line in part.lines}
    for address, part in parts.items():
        secret = set[str]()
        fields = _found(dialect, part, running).fields(dialect, secret)
        saved = fields if startup is None else _fields_in(dialect, part, startup)
        is_as_found = fields == wanted[address].fields and _was_saved_so(wanted[address], saved)
        if fields is not None and fields != saved and not is_as_found:
            fields["saved"] = False
        along = part.also_removed(dialect, running) if isinstance(part, Lines) else []
        also_ours = Lines([line for line in along if (line.path, line.name) in ours])
        foreseen.update((address, name) for name in also_ours.fields(dialect, set()))
        state[address] = fields
        if secret:
            hidden[address] = frozenset(secret)
    return Observation(state, hidden=hidden, foreseen=frozenset(foreseen))


def snapshot(dialect: Dialect, wanted: Document, running: Tree, startup: Tree | None = None) -> Snapshot:
    """Returns the wanted resources as the switch has them. It holds only the lines that are ours."""
    parts = {address: part_of(resource) for address, resource in wanted.items()}
    with_our_sections = copied(running)
    for part in parts.values():
        if isinstance(part, Section):
            part.write(dialect, with_our_sections)
    single = {at: part for at, part in parts.items() if isinstance(part, Lines)}
    resources = {at: resource_of(dialect, wanted[at], _found(dialect, part, running)) for at, part in parts.items()}
    for address, resource in resources.items() if startup is not None else ():
        if (saved := _fields_in(dialect, part_of(resource), startup or {})) != resource.fields:
            resources[address] = replace(resource, payload=resource.payload | {_SAVED_AS: saved})
    return Snapshot(
        resources,
        refused={at: why for at, part in single.items() if (why := part.contradiction(dialect, with_our_sections))}
        | {at: why for at, part in parts.items() if (why := part.obstacle(dialect, running))},
    )


def saved_config_matches(dialect: Dialect, snapshot: Document, startup: Tree) -> bool:
    """Returns whether the saved config has each resource as the snapshot does, or as it did when that was taken."""
    found = ((resource, _fields_in(dialect, part_of(resource), startup)) for resource in snapshot.values())
    return all(saved == resource.fields or _was_saved_so(resource, saved) for resource, saved in found)


def _was_saved_so(resource: Resource, saved: Fields | None) -> bool:
    return _SAVED_AS in resource.payload and resource.payload[_SAVED_AS] == saved


def _fields_in(dialect: Dialect, part: Part, config: Tree) -> Fields | None:
    return _found(dialect, part, config).fields(dialect, set())


def _found(dialect: Dialect, part: Part, config: Tree) -> Part:
    """Returns the part as the config has it, with all that removing a line would take along."""
    found = part.read(dialect, config)
    if isinstance(part, Lines) and isinstance(found, Lines):
        return Lines([*found.lines, *part.also_removed(dialect, config)], part.existing)
    return found


def differing(dialect: Dialect, document: Document, running: Tree) -> list[str]:
    """Returns the names of the resources that the running config does not match."""
    state = observation(dialect, document, running).state
    return [describe(address) for address, resource in document.items() if state[address] != resource.fields]
