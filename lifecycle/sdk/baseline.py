"""Baselines: what was last applied to a target, and how each resource was before it was managed."""

from dataclasses import dataclass, field

from lifecycle.sdk.document import Address, Fields


@dataclass(frozen=True)
class BaselineEntry:
    """What a baseline knows of one resource."""

    fields: Fields | None
    """The fields that were applied. None if the resource was declared to be absent."""
    original: str | None = None
    """The vault's name for the resource as it was first found, if it can be returned to that."""
    triggers: tuple[tuple[str, str], ...] = ()
    hidden: frozenset[str] = frozenset()
    claims: tuple[str, ...] = ()
    applied: str | None = field(default=None, compare=False)
    """The vault's name for the resource as it was applied. A repair returns it to that."""
    managed_parts: tuple[str, ...] = ()
    """The parts that the stage managed when it applied this. See `StageCode.managed_parts`."""
    dropped_fields: Fields = field(default_factory=dict)
    """Fields that were declared earlier and have been dropped, with their last values."""

    @property
    def ever_declared(self) -> Fields | None:
        """All fields that were ever declared, with their last values. None if it is declared to be absent."""
        return self.fields and self.dropped_fields | self.fields


@dataclass(frozen=True)
class Baseline:
    """What one stage last applied to one target."""

    incarnation: str | None = None
    """Identifies the machine and its installation. The baseline does not count for any other."""
    entries: dict[Address, BaselineEntry] = field(default_factory=dict)
