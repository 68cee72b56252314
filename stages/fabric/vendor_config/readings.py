"""Implements a driver's `observe`, `snapshot` and `differing` on a parsed config."""

from lifecycle.sdk.document import Address, Document, describe
from lifecycle.sdk.observation import Observation
from lifecycle.sdk.snapshot import Snapshot
from lifecycle.stages.fabric.vendor_config.dialect import Dialect
from lifecycle.stages.fabric.vendor_config.parts import Lines, Part, Section
from lifecycle.stages.fabric.vendor_config.resources import part_of, resource_of
from lifecycle.stages.fabric.vendor_config.tree import Tree, copied


def observation(dialect: Dialect, wanted: Document, running: Tree, startup: Tree | None = None) -> Observation:
    """Returns the wanted resources as they are running.

    With `startup`, one that a reboot would change has the field `saved`.
    """
    state, hidden, foreseen = {}, {}, set[tuple[Address, str]]()
    parts = {address: part_of(resource) for address, resource in wanted.items()}
    ours = {(line.path, line.name) for part in parts.values() if isinstance(part, Lines) for line in part.lines}
    for address, part in parts.items():
        secret = set[str]()
        fields = _found(dialect, part, running).fields(dialect, secret)
        saved = fields if startup is None else _found(dialect, part, startup).fields(dialect, set())
        if fields is not None and fields != saved:
            fields["saved"] = False
        along = part.also_removed(dialect, running) if isinstance(part, Lines) else []
        also_ours = Lines([line for line in along if (line.path, line.name) in ours])
        foreseen.update((address, name) for name in also_ours.fields(dialect, set()))
        state[address] = fields
        if secret:
            hidden[address] = frozenset(secret)
    return Observation(state, hidden=hidden, foreseen=frozenset(foreseen))


def snapshot(dialect: Dialect, wanted: Document, running: Tree) -> Snapshot:
    """Returns the wanted resources as the switch has them. It holds only the lines that are ours."""
    parts = {address: part_of(resource) for address, resource in wanted.items()}
    with_our_sections = copied(running)
    for part in parts.values():
        if isinstance(part, Section):
            part.write(dialect, with_our_sections)
    single = {at: part for at, part in parts.items() if isinstance(part, Lines)}
    return Snapshot(
        {at: resource_of(dialect, wanted[at], _found(dialect, part, running)) for at, part in parts.items()},
        refused={at: why for at, part in single.items() if (why := part.contradiction(dialect, with_our_sections))}
        | {at: why for at, part in parts.items() if (why := part.obstacle(dialect, running))},
    )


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
