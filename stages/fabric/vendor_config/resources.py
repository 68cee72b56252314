"""Converts the parts of a config that we own to resources, and back."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from lifecycle.sdk.document import Address, Disruption, Document, Resource
from lifecycle.stages.fabric.vendor_config.dialect import Dialect
from lifecycle.stages.fabric.vendor_config.parts import Line, Lines, Part, Section
from lifecycle.stages.fabric.vendor_config.tree import from_lines


class Owned(NamedTuple):
    """A part, with what changing it disturbs. The other fields are as in `Resource`."""

    part: Part
    disruption: Disruption = Disruption.HARMLESS
    updatable_in_place: tuple[str, ...] = ()
    drains_nodes: tuple[str, ...] | None = ()
    claims: tuple[str, ...] = ()


def document_of(dialect: Dialect, owned: Mapping[Address, Owned]) -> Document:
    """Returns a resource for each owned part."""
    return {
        address: (_shared_resource if _is_hashable(entry.part) else _declared_resource)(dialect, entry)
        for address, entry in owned.items()
    }


def _declared_resource(dialect: Dialect, owned: Owned) -> Resource:
    return resource_of(dialect, owned, owned.part.filled(dialect))


# A port has the same few lines on every switch.
_shared_resource = lru_cache(maxsize=4096)(_declared_resource)


def _is_hashable(part: Part) -> bool:
    return isinstance(part, Lines) and isinstance(part.lines, tuple)


def resource_of(dialect: Dialect, like: Owned | Resource, part: Part) -> Resource:
    """Returns the part as a resource that has the disruption and claims of `like`."""
    hidden: set[str] = set()
    fields = part.fields(dialect, hidden)
    return Resource(
        fields,
        part.payload(),
        hidden=frozenset(hidden),
        disruption=like.disruption,
        updatable_in_place=like.updatable_in_place,
        drains_nodes=like.drains_nodes,
        claims=like.claims,
    )


def part_of(resource: Resource) -> Part:
    """Returns the part that a resource's payload holds."""
    payload = resource.payload
    if "section" in payload:
        body = None if payload["lines"] is None else from_lines(payload["lines"])
        return Section(payload["section"], body, payload["but"])
    lines = [
        Line(tuple(path), name, text, None if values is None else tuple(values), missing)
        for path, name, text, values, missing in payload["only"]
    ]
    return Lines(lines, payload["existing"])
