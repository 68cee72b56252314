"""The base of the typed resources that Pulumi sees, such as `lifecycle:slurm:Partition`."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict

from lifecycle.sdk.document import Address, Fields, Resource
from lifecycle.site.site import Site

Conceal = Callable[[Any, bool], Any]
"""Takes a value and whether it is secret, and returns what Pulumi gets in its place."""


class Properties(BaseModel, ABC):
    """The properties of one type of Pulumi resource, and their conversion from and to our own `Resource`.

    The conversion loses nothing, since a rollback writes whatever was found.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    token: ClassVar[str]
    """Pulumi's name for the type."""
    kind: ClassVar[str]
    """Ours, as in an address."""
    computed: ClassVar[tuple[str, ...]] = ("other_fields",)
    """The properties that a site's program cannot set."""

    other_fields: dict[str, Any] | None = None
    """What was found in the cluster and has no property of its own."""

    @property
    @abstractmethod
    def key(self) -> str:
        """The resource's name among those of its kind."""

    @property
    def address(self) -> Address:
        return self.kind, self.key

    @classmethod
    @abstractmethod
    def _from_fields(cls, key: str, fields: Fields) -> Self:
        """Returns the properties for those of the fields that have one."""

    @abstractmethod
    def _typed_fields(self) -> Fields:
        """The reverse of `_from_fields`. A field whose value is None is left out later."""

    @classmethod
    def from_state(cls, key: str, state: Any, resource: Resource | None) -> Self:
        """Returns the properties of a state from `Backend.compared`. `resource` is what it was compared with."""
        typed = cls._from_fields(key, state)
        covered = typed.to_fields()
        others = {name: value for name, value in state.items() if covered.get(name) != value}
        return typed.model_copy(update={"other_fields": others or None})

    def to_fields(self) -> Fields:
        typed = {name: value for name, value in self._typed_fields().items() if value is not None}
        return typed | (self.other_fields or {})

    def to_resource(self) -> Resource:
        """Returns the resource that a site's program declares with these properties."""
        return Resource(self.to_fields())

    def applied_to(self, journalled: Resource) -> Resource:
        """Returns the resource to write: these properties, with what only the journal knows, as for a restore."""
        fields = self.to_fields()
        # Pulumi sorts keys, and their order decides that of the settings in a new line of slurm.conf.
        in_order = {name: fields[name] for name in journalled.fields or () if name in fields}
        return replace(journalled, fields=(in_order | fields) or None)

    def checked(self, site: Site) -> Self:
        """Returns a program's inputs with their defaults, spelt as the scheduler reports them.

        Raises ProblemError or pydantic's ValidationError.
        """
        return self

    def for_pulumi(self, conceal: Conceal) -> dict[str, Any]:
        """Returns the properties as JSON. Values that may be secret or large go through `conceal`."""
        return self.model_dump(exclude_none=True)
