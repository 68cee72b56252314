"""What a step writes down before it acts."""

from dataclasses import dataclass, replace

from lifecycle.engine.baseline import Baseline, Entry
from lifecycle.engine.document import Address, Document, Resource, to_rows
from lifecycle.engine.survey import Result
from lifecycle.state.store import StoredBaseline
from lifecycle.state.vault import Vault


@dataclass(frozen=True)
class WayBack:
    intent: Document
    snapshot: Document
    irreversible: dict[Address, str]
    incarnation: str | None
    baseline_before: StoredBaseline | None
    baseline_after: StoredBaseline

    @property
    def renews(self) -> bool:
        return any(resource.renews for resource in self.intent.values())

    @property
    def restorable(self) -> Document:
        return {address: resource for address, resource in self.snapshot.items() if address not in self.irreversible}

    def save(self, vault: Vault) -> str:
        def by_name(document: Document) -> list[list[str]]:
            return [[kind, key, vault.put(resource.to_json())] for kind, key, resource in to_rows(document)]

        return vault.put(
            {
                "intent": by_name(self.intent),
                "snapshot": by_name(self.snapshot),
                "irreversible": list(to_rows(self.irreversible)),
                "incarnation": self.incarnation,
                "baseline_before": self.baseline_before and vars(self.baseline_before),
                "baseline_after": vars(self.baseline_after),
            }
        )

    @classmethod
    def load(cls, vault: Vault, name: str) -> "WayBack":
        data = vault.get(name)

        def document(rows: list[list[str]]) -> Document:
            return {(kind, key): Resource.from_json(vault.get(blob)) for kind, key, blob in rows}

        return cls(
            document(data["intent"]),
            document(data["snapshot"]),
            {(kind, key): reason for kind, key, reason in data["irreversible"]},
            data["incarnation"],
            data["baseline_before"] and StoredBaseline(**data["baseline_before"]),
            StoredBaseline(**data["baseline_after"]),
        )


def newly_managed(result: Result) -> Document:
    """Resources whose present state has to be kept for the day that they are dropped from the source."""
    known = result.baseline.entries if result.baseline else {}
    return {
        address: resource
        for address, resource in result.wanted.items()
        if address not in known and resource.writable and not resource.renews
    }


def next_baseline(result: Result, found: Document, vault: Vault) -> Baseline:
    """The baseline once `result` is applied. `found` holds the snapshots of what is newly managed."""
    known = result.baseline.entries if result.baseline else {}
    entries = {}
    for address, resource in result.wanted.items():
        if address in result.released:
            continue
        if address in known:
            original = known[address].original
        elif address in found:
            before = found[address]
            original = vault.put(replace(before, hidden=before.hidden | resource.hidden).to_json())
        else:
            original = None
        entries[address] = Entry(resource.fields, original, resource.triggers, resource.hidden, resource.claims)
    return Baseline(result.observation.incarnation, entries)


def baseline_without_step(way_back: WayBack, current: StoredBaseline | None, vault: Vault) -> StoredBaseline | None:
    """The current baseline with this step's part taken back. What later runs recorded stays."""
    before, after = way_back.baseline_before, way_back.baseline_after
    if current is None or current == before:
        return current
    if way_back.renews:
        return current if way_back.irreversible else before
    if current.entries == after.entries and not way_back.irreversible:
        return before
    earlier = Baseline.load(vault, before).entries if before and before.incarnation == way_back.incarnation else {}
    recorded = Baseline.load(vault, after).entries
    entries = Baseline.load(vault, current).entries
    for address in (earlier.keys() | recorded.keys()) - way_back.irreversible.keys():
        if address not in earlier:
            entries.pop(address, None)
        elif earlier[address] != recorded.get(address) or address in way_back.intent:
            entries[address] = earlier[address]
    return Baseline(current.incarnation, entries).save(vault)
