"""What every kind provides."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, ClassVar, Literal

from lifecycle.sdk.document import Address, Disruption, Document, Fields, Resource
from lifecycle.site.fields import Model

Reading = dict[str, Any]
"""What the probe says of one resource."""
KEPT_ON = "kept_on"
"""In a payload, the host that keeps the resource if that is not its target. It is changed after the target's own."""


class Entry(Model):
    """A resource as a site file declares it."""

    disruption: Literal["none", "drain", "reboot"] = "none"
    revert_timer: bool = False

    def settings(self) -> dict[str, Any]:
        """The values that were given, in the units in which one selector overrides another."""
        return {name: getattr(self, name) for name in self.model_fields_set}


@dataclass(frozen=True)
class SideEffect:
    """Another resource that a change alters. It is shown, saved, guarded and restored like a declared one."""

    before: Resource
    after: Fields | None
    """In the terms in which `before` is observed."""


@dataclass(frozen=True)
class Taken:
    """The snapshot of one resource. The fields are those of `Snapshot`."""

    resource: Resource
    irreversible: str | None = None
    refused: str | None = None
    side_effects: Mapping[Address, SideEffect] = field(default_factory=dict)
    disruption: Disruption = Disruption.HARMLESS
    notes: tuple[str, ...] = ()
    expected: Fields = field(default_factory=dict)
    instructions: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Footprint:
    """What a revert timer must keep to undo some work without us."""

    files: Sequence[str] = ()
    values: Sequence[str] = ()
    """Files of the kernel's, which are written back and not replaced."""
    units: Sequence[str] = ()


class Kind(ABC):
    name: ClassVar[str]
    """Its key in documents. The probe fragment defines `read_<name>`."""
    phases: ClassVar[Mapping[int, str]]
    """Its task files, by their position among those of all kinds."""
    is_one_task: ClassVar[bool] = False
    """Whether one call of one module does all its work on a node."""
    probe_parts: ClassVar[tuple[str, ...]] = ("probe.py",)
    """The files that make up its probe fragment."""
    lock_out_keys: ClassVar[tuple[str, ...]] = ()
    """Patterns of the keys on which a login depends."""
    is_by_account: ClassVar[bool] = False
    """Whether its keys are the names of accounts, of which one may be our login."""
    lists_all: ClassVar[bool] = False
    """Whether its probe fragment defines `list_<name>(stamp)`, for all that the node has of this kind.

    That returns `stamp`, which changes whenever the list does; `items`, a text with a key, a space and a version on
    each line, or None if the given stamp still holds; and `by_others`, who else changed which keys since that stamp.
    """

    @property
    def folder(self) -> Path:
        return Path(inspect.getfile(type(self))).parent

    def question(self, wanted: Resource) -> Any:
        """What the probe has to know about the resource, besides its key, to take a snapshot."""
        return None

    def questions(self, work: Document) -> dict[str, Any]:
        """Returns the `question` for each of its keys. A kind can add what the rest of `work` has a say in."""
        return {key: self.question(resource) for key, resource in self.mine(work).items()}

    def question_in_scan(self, wanted: Resource) -> Any:
        """What the probe has to know about the resource, besides its key, to observe it."""
        return None

    @abstractmethod
    def observed(self, wanted: Resource, reading: Reading) -> Fields | None:
        """The reading in the terms of `wanted`."""

    def hidden(self, reading: Reading) -> frozenset[str]:
        return frozenset()

    def is_damaged(self, reading: Reading) -> bool:
        """Whether the resource is in a state that nobody chose, which a restore may therefore overwrite."""
        return False

    def kept(self, wanted: Resource, reading: Reading) -> str | None:
        """Returns the data that stays on the node although the resource is as `wanted`, for a rollback to list."""
        return None

    @abstractmethod
    def snapshot(self, wanted: Resource, reading: Reading) -> Taken: ...

    def refusals(self, work: Document, readings: Mapping[Address, Reading]) -> dict[Address, str]:
        """Returns why changes cannot be made together with the rest of `work`, given the snapshot's readings."""
        return {}

    def notes(self, work: Document, readings: Mapping[Address, Reading]) -> dict[Address, tuple[str, ...]]:
        """Returns what else the plan has to say of changes of any kind, given the snapshot's readings."""
        return {}

    def implied_fields(self, changes: Document, before: Document) -> dict[Address, Fields]:
        """As for `Owner`, of this kind's resources among the changes."""
        return {}

    def when_dropped(self, original: Resource, declared: Fields | None) -> Resource:
        """As for `Owner`."""
        return original

    def deleting_data(self, resource: Resource) -> Resource:
        """Returns the resource as it is applied or restored under `--force-delete`."""
        return resource

    def also_disturbs(self, changing: Resource) -> list[Address]:
        """Resources of this kind that a change to a resource of any kind disturbs."""
        return []

    @abstractmethod
    def variables(self, work: Document) -> Any:
        """What its tasks get as `lifecycle_<name>`, or something false if they have nothing to do."""

    def footprint(self, work: Document) -> Footprint:
        return Footprint()

    def touched(self, work: Document) -> list[str]:
        disturbed = (key for resource in work.values() for _, key in self.also_disturbs(resource))
        return list(dict.fromkeys((*self.mine(work), *disturbed)))

    def may_lock_out(self, work: Document) -> bool:
        return any(fnmatchcase(key, pattern) for key in self.touched(work) for pattern in self.lock_out_keys)

    def mine(self, work: Document) -> dict[str, Resource]:
        return {key: resource for (kind, key), resource in work.items() if kind == self.name}
