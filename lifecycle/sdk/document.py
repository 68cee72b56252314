"""The one shape of desired, observed and saved state: {kind: {key: {field: value}}}."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, TypeVar, cast

from pydantic import BeforeValidator, Field, PlainSerializer

from lifecycle.sdk.stored import SortedNames, StoredModel
from lifecycle.site.diagnostics import Place

Fields = dict[str, Any]
Address = tuple[str, str]
"""A resource's kind and key. A document is held flat, by address."""

ANY_VALUE: Any = object()
"""For a field that a change sets, to a value that cannot be foreseen."""

ValueT = TypeVar("ValueT")
DisruptionLabel = Literal["harmless", "restart", "drain", "reboot"]


@dataclass(frozen=True)
class Presumed:
    """What a change leaves in a field unless its other parts interfere. It counts if the step read nothing."""

    value: Any


class Disruption(IntEnum):
    HARMLESS = 0
    RESTART = 1
    DRAIN = 2
    REBOOT = 3

    @property
    def label(self) -> DisruptionLabel:
        """The name in JSON."""
        return cast(DisruptionLabel, self.name.lower())

    @property
    def wording(self) -> str:
        """As in text. A change to sudoers or a firewall needs no drain, and is far from harmless."""
        return self.label if self else "no drain"


# Triggers without a service. As triggers they are owed in both directions, and when the resource is dropped.
DRAINS = ("drain", "")
REBOOTS = ("reboot", "")
MAY_LOCK_OUT = ("revert timer", "")
_BY_ACTION = {"restart": Disruption.RESTART, DRAINS[0]: Disruption.DRAIN, REBOOTS[0]: Disruption.REBOOT}


def _disruption_by_name(value: Any) -> Any:
    return Disruption.__members__.get(value, value) if isinstance(value, str) else value


@dataclass(frozen=True, slots=True)
class Resource:
    """One resource in one state, with all that its owner needs to put it there.

    A snapshot is a Resource too, which is what lets one code path apply, restore and release.
    """

    fields: Fields | None
    """What is compared. None means that the resource must not exist."""
    payload: dict[str, Any] = field(default_factory=dict)
    """What the owner needs besides, such as a file's content. JSON, and stored only encrypted."""
    triggers: tuple[tuple[str, str], ...] = ()
    """(action, service) pairs that are owed whenever the resource changes, in either direction."""
    hidden: frozenset[str] = frozenset()
    """Fields whose values must not be shown."""
    disruption: Disruption = Disruption.HARMLESS
    updatable_in_place: tuple[str, ...] = ()
    """Patterns of fields that can change without the disruption."""
    drains_nodes: tuple[str, ...] | None = None
    """The nodes to drain for it, if that is not its own target."""
    claims: tuple[str, ...] = ()
    """What the resource takes on its target, such as `file:/etc/motd`. No two stages may claim the same."""
    reserves: tuple[str, ...] = ()
    """Patterns of claims. On its target they stand in place of those in the stage's manifest."""
    place: Place | None = None
    follows: frozenset[str] = frozenset()
    """Kinds whose changes can upset it, so that it is applied along with them even if it is as declared now."""
    writable: bool = True
    """False for what can only be validated. A target where that differs is kept out of later stages."""
    needs_system: bool = False
    """For what is validated from inside. It is passed over on a target that a later stage has yet to install."""
    guarded: bool = False
    """If it exists, differs and was never applied by us, replacing it needs consent."""
    reimages: bool = False
    """Changing it starts a new incarnation of the target, which has nothing that later stages put on the old one."""
    retain_on_delete: bool = False
    """Dropping it from the source leaves it as it is."""
    tries_out: Address | None = None
    """A resource that its reboot puts to the test, and that is therefore not changed without it."""
    as_left: Fields | None = None
    """For what goes back, how we left its fields. Another value is a hand edit, also if it was never declared."""
    checked: Fields | None = None
    """What was last found in its place, or {} for nothing. An owner that can, writes only if that is still there."""

    def disruption_of(self, changing: Collection[str | None]) -> Disruption:
        """When these fields change. None stands for the whole resource."""
        is_calm = all(
            name and any(fnmatchcase(name, pattern) for pattern in self.updatable_in_place) for name in changing
        )
        owed = (_BY_ACTION.get(action, Disruption.HARMLESS) for action, _ in self.triggers)
        return max((Disruption.HARMLESS if is_calm else self.disruption, *owed))

    def reboots(self, changing: Collection[str | None]) -> bool:
        return self.reimages or self.disruption_of(changing) is Disruption.REBOOT

    def to_json(self) -> dict[str, Any]:
        """Returns the resource as it is stored, which is what applying or restoring it needs."""
        return _ResourceModel(
            fields=self.fields,
            payload=self.payload,
            triggers=self.triggers,
            hidden=self.hidden,
            disruption=self.disruption,
            reimages=self.reimages,
            updatable_in_place=self.updatable_in_place,
            drains_nodes=self.drains_nodes,
            follows=self.follows,
            tries_out=self.tries_out,
        ).to_json()

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Resource":
        """Returns a stored resource. Raises DamagedRecordError."""
        return cls(**vars(_ResourceModel.from_json(data)))


class _ResourceModel(StoredModel):
    """The fields of a `Resource` that are stored."""

    described_as = "a stored resource"

    fields: Fields | None
    payload: dict[str, Any]
    triggers: tuple[tuple[str, str], ...]
    hidden: SortedNames
    disruption: Annotated[Disruption, BeforeValidator(_disruption_by_name), PlainSerializer(lambda level: level.name)]
    reimages: bool = Field(alias="renews")
    updatable_in_place: tuple[str, ...] = Field(alias="calm")
    drains_nodes: tuple[str, ...] | None = Field(alias="cuts_off")
    follows: SortedNames
    tries_out: Address | None = Field(default=None, alias="tries_out")

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(by_alias=True, exclude_defaults=True)


Document = dict[Address, Resource]
Work = Mapping[str, Document]
"""A document for each of some targets."""
Desired = dict[str, dict[str, Document]]
"""A document for each stage and target."""


@dataclass(frozen=True)
class Fault:
    """What is wrong with one part of a validated resource, in the terms of a repair request."""

    slot: str
    what: str
    expected: str
    found: str
    serial: str | None = None
    unfit: bool = True
    """Whether the target should take no work."""
    blocks: bool = True
    """Whether it keeps the target out of later stages. False where one of those may be the cure."""
    advice: str | None = None

    @property
    def field(self) -> str:
        """Without a slot, it can speak of one of the resource's own fields."""
        return f"{self.slot} {self.what}".strip()

    def told(self, address: Address) -> str:
        serial = f" (serial {self.serial})" if self.serial else ""
        return f"{self.slot or address[1]}{serial} {self.what}: expected {self.expected}, found {self.found}"


@dataclass(frozen=True)
class Observation:
    """What a target has. Absent is None, unmanaged is left out, and unreadable is listed with its reason."""

    state: dict[Address, Fields | None] = field(default_factory=dict)
    unreadable: dict[Address, str] = field(default_factory=dict)
    hidden: dict[Address, frozenset[str]] = field(default_factory=dict)
    error: str | None = None
    """Why nothing could be read."""
    incarnation: str | None = None
    in_service: bool = True
    faults: dict[Address, list[Fault]] = field(default_factory=dict)
    """Of resources that are only validated. One that is not in `state` has a fault that keeps it from being read."""
    dismisses: dict[Address, tuple[str, ...]] = field(default_factory=dict)
    """The nodes that changing a resource takes out of the cluster, and that must therefore be idle first."""
    unchecked: str | None = None
    """Why this is enough to plan by, and yet cannot show that nothing has drifted."""
    foreseen: frozenset[tuple[Address, str]] = frozenset()
    """Fields that differ because the source has changed, though no baseline could tell."""
    damaged: frozenset[Address] = frozenset()
    """Resources in a state that nobody chose, such as a crashed service. A restore may overwrite that."""
    kept: dict[Address, str] = field(default_factory=dict)
    """Data that stays on the target although its resource is as asked, such as a removed user's home."""


@dataclass(frozen=True)
class Listing:
    """All that a target has of some kinds, managed or not, such as every installed package."""

    state: Mapping[Address, Fields] = field(default_factory=dict)
    by_others: dict[Address, str] = field(default_factory=dict)
    """What somebody else is seen to have changed since the listing before, and who."""
    error: str | None = None
    hidden: frozenset[str] = frozenset()
    """Fields whose values must not be shown."""
    is_kept: bool = False
    """Whether it is kept across an interruption, since hardly anybody else changes it."""
    is_optional: bool = False
    """Whether a change may begin in spite of the `error`, as it may be what mends the cause."""
    aliases: Mapping[Address, Address] = field(default_factory=dict)
    """The other name under which a site may manage a listed resource."""
    varied_by: str | None = None
    """Who makes resources appear and vanish, if that is no part of a change."""


@dataclass(frozen=True)
class RestoreEffects:
    """What the tool will do to other resources than the snapshots that it restores."""

    overwrites: dict[Address, Document] = field(default_factory=dict)
    """For a snapshot, somebody else's changes that cannot stay if it is restored, as they will then be."""
    not_put_back: dict[Address, str] = field(default_factory=dict)
    """What the step forced without saving it, and still has the forced value, with that value."""
    error: str | None = None


class Lacking(str):
    """The reason for a refusal that an earlier stage of the same run may cure, such as a user that is missing."""


@dataclass(frozen=True)
class Snapshot:
    """Resources as they are now."""

    resources: Document = field(default_factory=dict)
    also_disturbs: dict[Address, list[Address]] = field(default_factory=dict)
    """For a resource, the others in `resources` that changing it disturbs, such as a service that a file restarts."""
    irreversible: dict[Address, str] = field(default_factory=dict)
    """Changes that this snapshot could not undo, with the reason."""
    refused: dict[Address, str] = field(default_factory=dict)
    """Changes that must not be made, with the reason."""
    error: str | None = None
    loses: dict[Address, str] = field(default_factory=dict)
    """Changes that leave something of the user's behind, and what."""
    destroys: dict[Address, str] = field(default_factory=dict)
    """Removals that take somebody's running work or data along, and what."""
    locks_out: dict[Address, str] = field(default_factory=dict)
    """Changes after which some users can no longer work, and who."""
    overwrites: dict[Address, str] = field(default_factory=dict)
    """Changes whose side effects undo somebody's edits of other resources, and which those are."""
    side_effects: dict[Address, dict[Address, Fields | None]] = field(default_factory=dict)
    """For a change, the others in `resources` that the tool will change with it, and what they will then be."""
    disruptions: dict[Address, Disruption] = field(default_factory=dict)
    """Changes that disturb this target more than their resource says, such as an upgrade of a running service."""
    notes: dict[Address, tuple[str, ...]] = field(default_factory=dict)
    """What else a plan has to say of a change."""
    expected: dict[Address, Fields] = field(default_factory=dict)
    """Undeclared fields that a change is known to set, such as the mode of a new file."""
    unpredictable: dict[Address, tuple[str, ...]] = field(default_factory=dict)
    """Undeclared fields that a change is known to alter, to values that are not known beforehand."""
    instructions: dict[Address, dict[str, Any]] = field(default_factory=dict)
    """Added to a change's payload when it is journalled, such as which packages to save first."""
    is_partial: bool = False
    """Whether a change could not be simulated yet, so that its side effects are not known."""

    def affected_by(self, changes: Document) -> set[Address]:
        others = (each.get(address, ()) for each in (self.also_disturbs, self.side_effects) for address in changes)
        return set(changes).union(*others)

    def with_instructions(self, changes: Document) -> Document:
        """Returns the changes as the owner wants to get them: with its own `instructions` added to their payloads."""
        return changes | {
            address: replace(changes[address], payload=changes[address].payload | instructions)
            for address, instructions in self.instructions.items()
            if address in changes
        }

    def side_effects_of(self, changes: Document) -> dict[Address, Fields | None]:
        """Returns the other resources that these changes alter, with what they will be."""
        return {
            other: fields
            for address in changes
            for other, fields in self.side_effects.get(address, {}).items()
            if other not in changes
        }


def to_rows(mapping: Mapping[Address, ValueT]) -> Iterator[tuple[str, str, ValueT]]:
    return ((kind, key, value) for (kind, key), value in mapping.items())


def from_rows(rows: Iterable[tuple[str, str, ValueT]]) -> dict[Address, ValueT]:
    """Reverses `to_rows`."""
    return {(kind, key): value for kind, key, value in rows}


def spellings_of(address: Address) -> list[str]:
    """By its key alone, or after its kind: `/etc/motd`, `files:/etc/motd`, `files/etc/motd`, `services chrony`."""
    kind, key = address
    keys = dict.fromkeys((key, key.removeprefix("/")))
    return [key, *(f"{kind}{between}{each}" for between in " :/." for each in keys)] if kind else []


def describe(address: Address) -> str:
    return " ".join(address)


def without_triggers(document: Document) -> Document:
    """For a second run, which owes no restart."""
    return {address: replace(resource, triggers=()) for address, resource in document.items() if resource.writable}


def validates(documents: Mapping[str, Document]) -> bool:
    distinct = {id(document): document for document in documents.values()}.values()
    return any(not resource.writable for document in distinct for resource in document.values())
