"""What every kind provides."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from lifecycle.engine.document import Address, Document, Fields, Resource
from lifecycle.site.fields import Model

Reading = dict[str, Any]
"""What the probe says of one resource."""


class Entry(Model):
    """A resource as a site file declares it."""

    def settings(self) -> dict[str, Any]:
        """The values that were given, in the units in which one selector overrides another."""
        return {name: getattr(self, name) for name in self.model_fields_set}


@dataclass(frozen=True)
class Taken:
    """The snapshot of one resource."""

    resource: Resource
    irreversible: str | None = None
    refused: str | None = None


class Kind(ABC):
    name: ClassVar[str]
    """Its key in documents. The probe fragment defines `read_<name>`."""
    phases: ClassVar[Mapping[int, str]]
    """Its task files, by their position among those of all kinds."""

    @property
    def folder(self) -> Path:
        return Path(inspect.getfile(type(self))).parent

    def question(self, wanted: Resource) -> Any:
        """What the probe has to know about the resource, besides its key, to take a snapshot."""
        return None

    @abstractmethod
    def observed(self, wanted: Resource, reading: Reading) -> Fields | None:
        """The reading in the terms of `wanted`."""

    def hidden(self, reading: Reading) -> frozenset[str]:
        return frozenset()

    @abstractmethod
    def snapshot(self, wanted: Resource, reading: Reading) -> Taken: ...

    def bystanders(self, changing: Resource) -> list[Address]:
        """Resources of this kind that a change to a resource of any kind disturbs."""
        return []

    @abstractmethod
    def variables(self, work: Document) -> Any:
        """What its tasks get as `lifecycle_<name>`, or something false if they have nothing to do."""

    def mine(self, work: Document) -> dict[str, Resource]:
        return {key: resource for (kind, key), resource in work.items() if kind == self.name}
