"""What an owner reads on a target: observations, faults and listings."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from lifecycle.sdk.document import Address, Fields


@dataclass(frozen=True)
class Fault:
    """What is wrong with one part of a validated resource, in the terms of a repair request."""

    slot: str
    """The part, such as a DIMM's slot. It is empty for a fault of the resource as a whole."""
    what: str
    """The property that is wrong, such as the size."""
    expected: str
    found: str
    serial: str | None = None
    unfit: bool = True
    """Whether the target should take no work."""
    blocks: bool = True
    """Whether it keeps the target out of later stages. False if one of those may fix it."""
    advice: str | None = None

    @property
    def field(self) -> str:
        """The name under which it is reported. Without a slot, this can be one of the resource's own fields."""
        return f"{self.slot} {self.what}".strip()

    def as_text(self, address: Address) -> str:
        """Returns the fault as one line of text."""
        serial = f" (serial {self.serial})" if self.serial else ""
        return f"{self.slot or address[1]}{serial} {self.what}: expected {self.expected}, found {self.found}"


@dataclass(frozen=True)
class Observation:
    """What an owner has read on one target. Absent, unmanaged and unreadable are three different things."""

    state: dict[Address, Fields | None] = field(default_factory=dict)
    """The fields of each resource that was asked for and could be read. None if it is absent."""
    unreadable: dict[Address, str] = field(default_factory=dict)
    """The resources that could not be read, each with the reason."""
    hidden: dict[Address, frozenset[str]] = field(default_factory=dict)
    """By resource, fields whose observed values must not be shown."""
    error: str | None = None
    """Why nothing could be read."""
    incarnation: str | None = None
    """Identifies the machine and its installation. Baselines and snapshots count only for the same one."""
    in_service: bool = True
    """False for a target that does no work yet, such as a blank node. Changing it needs no drain."""
    faults: dict[Address, list[Fault]] = field(default_factory=dict)
    """The faults of resources that are only validated. One that is not in `state` is too faulty to be read."""
    removes_nodes: dict[Address, tuple[str, ...]] = field(default_factory=dict)
    """By resource, the nodes that changing it removes from the cluster. They are drained first."""
    unchecked: str | None = None
    """Why this observation is enough for a plan, but cannot prove that nothing has drifted."""
    foreseen: frozenset[tuple[Address, str]] = frozenset()
    """Fields that differ because the source has changed, although the baseline cannot show that."""
    damaged: frozenset[Address] = frozenset()
    """Resources in a state that nobody chose, such as a crashed service. A restore may overwrite that."""
    kept: dict[Address, str] = field(default_factory=dict)
    """Data that stays on the target although its resource is as asked, such as a removed user's home."""


@dataclass(frozen=True)
class Listing:
    """All that a target has of some kinds, managed or not, such as every installed package.

    The engine takes one before and after a change. A difference that the plan did not show fails the wave.
    """

    state: Mapping[Address, Fields] = field(default_factory=dict)
    by_others: dict[Address, str] = field(default_factory=dict)
    """The resources that somebody else is known to have changed since the previous listing, and who."""
    error: str | None = None
    """Why it could not be read."""
    hidden: frozenset[str] = frozenset()
    """Fields whose values must not be shown."""
    is_changed_only_by_us: bool = False
    """Whether only our changes alter these resources, as with BIOS settings. That has two effects.

    The listing from before a change is stored, and is still compared after an interruption. And if that listing has an
    `error`, the change cannot be proved and fails, also with `is_optional`.
    """
    is_optional: bool = False
    """Whether a change may begin despite the `error`, since the change may be what fixes it."""
    aliases: Mapping[Address, Address] = field(default_factory=dict)
    """For a listed resource, another address under which a site may manage it."""
    added_and_removed_by: str | None = None
    """Who adds and removes these resources, if a change never does. That is then reported, and fails nothing."""


class Survey(NamedTuple):
    """Several readings that an owner has made with nothing in between."""

    observations: list[dict[str, Observation]]
    """For each work that was asked about, the observations by target."""
    listings: dict[str, Listing]
