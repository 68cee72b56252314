"""Stores baselines in the vault, and loads them. What an earlier release stored is loaded in today's form."""

from collections.abc import Collection
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

from pydantic import ConfigDict, RootModel, ValidationError

from lifecycle.engine.records.resources import load_resource, save_resource
from lifecycle.sdk.baseline import Baseline, BaselineEntry
from lifecycle.sdk.document import Address, Fields, to_rows
from lifecycle.sdk.stage import Stage
from lifecycle.sdk.stored import DamagedRecordError
from lifecycle.state.rows import StoredBaseline

if TYPE_CHECKING:
    from lifecycle.state.store import Store
    from lifecycle.state.vault import Vault

# A scan asks for each baseline more than once, and what is stored under a name never changes.
_LOADED: WeakKeyDictionary["Vault", dict[tuple[str, str], dict[Address, BaselineEntry]]] = WeakKeyDictionary()


class _EntryRow(NamedTuple):
    """An `BaselineEntry` as it is stored: a list of its address and its fields. The last is left off if it is empty."""

    kind: str
    key: str
    fields: Fields | None
    original: str | None
    triggers: tuple[tuple[str, str], ...]
    hidden: tuple[str, ...]
    claims: tuple[str, ...]
    applied: str | None
    managed_parts: tuple[str, ...]
    dropped_fields: Fields | None = None

    @classmethod
    def of(cls, kind: str, key: str, entry: BaselineEntry) -> "_EntryRow":
        return cls(
            kind=kind,
            key=key,
            fields=entry.fields,
            original=entry.original,
            triggers=entry.triggers,
            hidden=tuple(sorted(entry.hidden)),
            claims=entry.claims,
            applied=entry.applied,
            managed_parts=entry.managed_parts,
            dropped_fields=entry.dropped_fields,
        )

    def to_entry(self) -> BaselineEntry:
        return BaselineEntry(
            self.fields,
            self.original,
            self.triggers,
            frozenset(self.hidden),
            self.claims,
            self.applied,
            self.managed_parts,
            self.dropped_fields or {},
        )


class _BaselineModel(RootModel[list[_EntryRow]]):
    model_config = ConfigDict(defer_build=True)


def save_baseline(baseline: Baseline, vault: "Vault") -> StoredBaseline:
    """Puts the baseline's entries into the vault, and returns the row that refers to them."""
    rows = (_EntryRow.of(kind, key, entry) for kind, key, entry in to_rows(baseline.entries))
    return StoredBaseline(baseline.incarnation, vault.put([row if row.dropped_fields else row[:-1] for row in rows]))


def load_baseline(vault: "Vault", stage: Stage, stored: StoredBaseline) -> Baseline:
    """Returns the baseline, with entries that the caller may change. Raises StateError or DamagedRecordError."""
    return Baseline(stored.incarnation, dict(_shared_entries(vault, stage, stored.entries)))


def load_baselines(store: "Store", stage: Stage, among: Collection[str] | None = None) -> dict[str, Baseline]:
    """Returns a stage's baselines, by target. Targets share equal entries, so the caller must not change them."""
    rows = store.baselines(stage.name, among)
    store.vault.load(stored.entries for stored in rows.values())
    return {
        target: Baseline(stored.incarnation, _shared_entries(store.vault, stage, stored.entries))
        for target, stored in rows.items()
    }


def _shared_entries(vault: "Vault", stage: Stage, name: str) -> dict[Address, BaselineEntry]:
    loaded = _LOADED.setdefault(vault, {})
    if (stage.name, name) not in loaded:
        try:
            rows = _BaselineModel.model_validate(vault.get(name)).root
        except ValidationError as error:
            raise DamagedRecordError("a stored baseline", error) from None
        loaded[stage.name, name] = _upgraded(vault, stage, {(row.kind, row.key): row.to_entry() for row in rows})
    return loaded[stage.name, name]


def _upgraded(vault: "Vault", stage: Stage, stored: dict[Address, BaselineEntry]) -> dict[Address, BaselineEntry]:
    """Returns the entries under today's addresses. Those that move refer to their resources in today's form."""
    entries, upgrade = dict(stored), stage.code.upgrade_resource
    for address, entry in stored.items():
        if not entry.applied or (new_address := stage.code.upgrade_address(address)) == address:
            continue
        if (applied := upgrade(as_stored := load_resource(vault, entry.applied))) == as_stored:
            continue
        del entries[address]
        moved = replace(
            entry,
            fields=applied.fields,
            hidden=applied.hidden,
            claims=applied.claims,
            applied=save_resource(vault, applied),
            original=entry.original and save_resource(vault, upgrade(load_resource(vault, entry.original))),
        )
        entries.setdefault(new_address, moved)
    return entries
