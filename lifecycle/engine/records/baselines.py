"""Stores and loads baselines."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from lifecycle.sdk.baseline import Baseline, Entry
from lifecycle.sdk.document import Address, to_rows
from lifecycle.state.rows import StoredBaseline

if TYPE_CHECKING:
    from lifecycle.state.store import Store
    from lifecycle.state.vault import Vault


def save_baseline(baseline: Baseline, vault: "Vault") -> StoredBaseline:
    rows = [
        [kind, key, it.fields, it.original, it.triggers, sorted(it.hidden), it.claims, it.applied, it.handed_over]
        + [it.formerly] * bool(it.formerly)
        for kind, key, it in to_rows(baseline.entries)
    ]
    return StoredBaseline(baseline.incarnation, vault.put(rows))


def load_baseline(vault: "Vault", stored: StoredBaseline) -> Baseline:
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
        for kind, key, fields, original, triggers, hidden, claims, applied, parts, *more in vault.get(stored.entries)
    }
    return Baseline(stored.incarnation, entries)


def load_baselines(store: "Store", stage: str, among: Collection[str] | None = None) -> dict[str, Baseline]:
    entries: dict[str, dict[Address, Entry]] = {}
    baselines = {}
    for target, stored in store.baselines(stage, among).items():
        if stored.entries not in entries:
            entries[stored.entries] = load_baseline(store.vault, stored).entries
        baselines[target] = Baseline(stored.incarnation, entries[stored.entries])
    return baselines
