"""What was last applied to a target, and how each resource was before it was managed."""

from collections.abc import Collection
from dataclasses import dataclass, field

from lifecycle.sdk.document import Address, Fields, to_rows
from lifecycle.state.rows import StoredBaseline
from lifecycle.state.store import Store
from lifecycle.state.vault import Vault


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

    def save(self, vault: Vault) -> StoredBaseline:
        rows = [
            [kind, key, it.fields, it.original, it.triggers, sorted(it.hidden), it.claims, it.applied, it.handed_over]
            + [it.formerly] * bool(it.formerly)
            for kind, key, it in to_rows(self.entries)
        ]
        return StoredBaseline(self.incarnation, vault.put(rows))

    @classmethod
    def load(cls, vault: Vault, stored: StoredBaseline) -> "Baseline":
        entries = {
            (kind, key): Entry(
                fields,
                original,
                tuple(map(tuple, triggers)),
                frozenset(hidden),
                tuple(claims),
                applied,
                tuple(parts),
                *more,
            )
            for kind, key, fields, original, triggers, hidden, claims, applied, parts, *more in vault.get(
                stored.entries
            )
        }
        return cls(stored.incarnation, entries)


def load_baselines(store: Store, stage: str, among: Collection[str] | None = None) -> dict[str, Baseline]:
    entries: dict[str, dict[Address, Entry]] = {}
    baselines = {}
    for target, stored in store.baselines(stage, among).items():
        if stored.entries not in entries:
            entries[stored.entries] = Baseline.load(store.vault, stored).entries
        baselines[target] = Baseline(stored.incarnation, entries[stored.entries])
    return baselines
