"""What was last applied to a target, and how each resource was before it was managed."""

from dataclasses import dataclass, field

from lifecycle.sdk.document import Address, Fields


@dataclass(frozen=True)
class Entry:
    fields: Fields | None
    original: str | None = None
    """The vault's name for the resource as it was found, if it can be returned to that."""
    triggers: tuple[tuple[str, str], ...] = ()
    hidden: frozenset[str] = frozenset()
    claims: tuple[str, ...] = ()
    applied: str | None = field(default=None, compare=False)
    """The vault's name for the resource as it was applied, which is what a repair returns it to."""
    handed_over: tuple[str, ...] = ()
    """The parts that the stage had been given when it applied this."""
    formerly: Fields = field(default_factory=dict)
    """Fields that were declared once and no longer are, with their last values."""

    @property
    def ever_declared(self) -> Fields | None:
        """None if it is declared to be absent."""
        return self.fields and self.formerly | self.fields


@dataclass(frozen=True)
class Baseline:
    incarnation: str | None = None
    entries: dict[Address, Entry] = field(default_factory=dict)
