"""Resources and documents: the one shape of desired, observed and saved state, {kind: {key: {field: value}}}."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, TypeVar, cast, dataclass_transform

from pydantic import BeforeValidator, Field, PlainSerializer

from lifecycle.sdk.stored import SortedNames, StoredModel
from lifecycle.site.diagnostics import Place

Fields = dict[str, Any]
"""A resource's values by field name, as JSON."""
Address = tuple[str, str]
"""A resource's kind and key. A document is held flat, by address."""

ANY_VALUE: Any = object()
"""Stands for a value that a change sets, and that cannot be predicted. See `Owner.implied_fields`."""

ValueT = TypeVar("ValueT")
DisruptionLabel = Literal["harmless", "restart", "drain", "reboot"]


@dataclass(frozen=True)
class Presumed:
    """The value that a change probably leaves in a field. It is used if the step was never read back."""

    value: Any


class Disruption(IntEnum):
    """How much a change disturbs its target, from least to most."""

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
        """The name in text. It avoids "harmless": a change to sudoers needs no drain, but can do much harm."""
        return self.label if self else "no drain"


# Triggers that name no service. Like all triggers, they also apply to a rollback, and when the resource is dropped.
DRAINS = ("drain", "")
REBOOTS = ("reboot", "")
MAY_LOCK_OUT = ("revert timer", "")
_DISRUPTION_BY_ACTION = {"restart": Disruption.RESTART, DRAINS[0]: Disruption.DRAIN, REBOOTS[0]: Disruption.REBOOT}


def _disruption_by_name(value: Any) -> Any:
    return Disruption.__members__.get(value, value) if isinstance(value, str) else value


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def _frozen_for_mypy(cls: type[ValueT]) -> type[ValueT]:
    """A dataclass that is really frozen takes five times as long to create, and a large site has 150,000 resources."""
    return dataclass(slots=True)(cls)


@_frozen_for_mypy
class Resource:
    """One resource in one state, with all that its owner needs to put it there.

    A snapshot is a Resource too, which is what lets one code path apply, restore and release.
    Nodes share resources, so never change one: make another with `dataclasses.replace`.
    """

    fields: Fields | None
    """The values that are compared. None means that the resource must not exist."""
    payload: dict[str, Any] = field(default_factory=dict)
    """What else the owner needs, such as a file's content. It is JSON, and is stored only encrypted."""
    triggers: tuple[tuple[str, str], ...] = ()
    """Pairs of an action and a service. They run whenever the resource changes, also in a rollback."""
    hidden: frozenset[str] = frozenset()
    """Fields whose values must not be shown."""
    disruption: Disruption = Disruption.HARMLESS
    updatable_in_place: tuple[str, ...] = ()
    """Patterns of fields that can change without the disruption."""
    drains_nodes: tuple[str, ...] | None = None
    """The nodes to drain for it, if that is not its own target."""
    claims: tuple[str, ...] = ()
    """What the resource occupies on its target, such as `file:/etc/motd`. No two stages may claim the same."""
    reserves: tuple[str, ...] = ()
    """Patterns of claims that no other stage may make on this target. They replace those of the manifest."""
    place: Place | None = None
    """Where the site's files declare it, for error messages."""
    follows: frozenset[str] = frozenset()
    """Kinds whose changes can disturb it. It is applied along with them, even if it is in sync."""
    writable: bool = True
    """False if it can only be validated. A target on which it differs is kept out of later stages."""
    needs_running_os: bool = False
    """Whether validating it needs a running OS. It is skipped on a target that has yet to be imaged."""
    guarded: bool = False
    """Whether replacing it needs consent if it exists, differs and was never applied by this site."""
    reimages: bool = False
    """Whether changing it reinstalls the target, which then has nothing that later stages put there."""
    retain_on_delete: bool = False
    """Whether it stays on the target when it is dropped from the source."""
    tested_on_reboot: Address | None = None
    """Another resource that this one's reboot tests. If the reboot is left out, that one is left out too."""
    last_written: Fields | None = None
    """For a resource that is restored or dropped, the fields that we wrote. Another value is a hand edit."""
    last_observed: Fields | None = None
    """What was last seen in its place, or {} for nothing. If it can, an owner writes only over that."""

    @property
    def is_deferred(self) -> bool:
        """Whether its content is yet to be built. Reading `fields` or `payload` then keeps it, and `to_json` not."""
        return False

    def disruption_of(self, changing: Collection[str | None]) -> Disruption:
        """Returns the disruption of changing these fields. None stands for the whole resource."""
        is_in_place = all(
            name and any(fnmatchcase(name, pattern) for pattern in self.updatable_in_place) for name in changing
        )
        of_triggers = (_DISRUPTION_BY_ACTION.get(action, Disruption.HARMLESS) for action, _ in self.triggers)
        return max((Disruption.HARMLESS if is_in_place else self.disruption, *of_triggers))

    def reboots(self, changing: Collection[str | None]) -> bool:
        """Returns whether changing these fields reboots the target."""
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
            tested_on_reboot=self.tested_on_reboot,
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
    tested_on_reboot: Address | None = Field(default=None, alias="tries_out")

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(by_alias=True, exclude_defaults=True)


Document = dict[Address, Resource]
"""All resources of one stage on one target."""
Work = Mapping[str, Document]
"""A document for each of some targets."""
Desired = dict[str, dict[str, Document]]
"""A document for each stage and target."""


def to_rows(mapping: Mapping[Address, ValueT]) -> Iterator[tuple[str, str, ValueT]]:
    """Yields the kind, key and value of each item. JSON cannot have an address as a key."""
    return ((kind, key, value) for (kind, key), value in mapping.items())


def from_rows(rows: Iterable[tuple[str, str, ValueT]]) -> dict[Address, ValueT]:
    """Reverses `to_rows`."""
    return {(kind, key): value for kind, key, value in rows}


def spellings_of(address: Address) -> list[str]:
    """Returns the ways to name a resource: `/etc/motd`, `files:/etc/motd`, `files/etc/motd` and so on."""
    kind, key = address
    keys = dict.fromkeys((key, key.removeprefix("/")))
    return [key, *(f"{kind}{between}{spelling}" for between in " :/." for spelling in keys)] if kind else []


def describe(address: Address) -> str:
    """Returns an address as text, such as `files /etc/motd`."""
    return " ".join(address)


def without_triggers(document: Document) -> Document:
    """Returns the writable resources without their triggers, for a second run that must restart nothing."""
    return {address: replace(resource, triggers=()) for address, resource in document.items() if resource.writable}


def validates(documents: Mapping[str, Document]) -> bool:
    """Returns whether any of the documents has a resource that is only validated."""
    distinct = {id(document): document for document in documents.values()}.values()
    return any(not resource.writable for document in distinct for resource in document.values())
