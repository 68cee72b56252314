"""The undo record that a step stores before it acts."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from lifecycle.sdk.document import Address, Document, Fields, Resource, to_rows
from lifecycle.state.rows import StoredBaseline
from lifecycle.state.store import Store
from lifecycle.state.vault import Vault


@dataclass(frozen=True)
class UndoRecord:
    intent: Document
    snapshot: Document
    irreversible: dict[Address, str]
    incarnation: str | None
    baseline_before: StoredBaseline | None
    baseline_after: StoredBaseline
    disturbs: tuple[str, ...] = ()
    """The nodes that must be idle while the step is made or undone."""
    expected: dict[Address, Fields | None] = field(default_factory=dict)
    """What the step was to do besides `intent`: undeclared fields of its changes, and their side effects."""
    left: dict[Address, Fields | None] = field(default_factory=dict)
    """The snapshot's resources as they were read after the change. Empty if it ended before that."""
    is_proved: bool = False
    """Whether the change was read back as it was asked for."""
    unplanned: dict[Address, Fields | None] = field(default_factory=dict)
    """What changed along with it although the plan did not say so, as it was before."""
    overwritten: tuple[Document, ...] = ()
    """Somebody else's work, saved each time before it was overwritten."""
    has_side_effects_listed: bool = True
    """False for a step from before plans listed them. Its restore may move more than its snapshot names."""

    @property
    def planned(self) -> set[Address]:
        """All that the step may change."""
        return {*self.intent, *self.snapshot, *self.expected}

    def asked_of(self, address: Address) -> Fields | None:
        """Returns what the step was to make of a resource of its snapshot."""
        if address not in self.intent:
            return self.expected.get(address, self.snapshot[address].fields)
        fields = self.intent[address].fields
        return fields and (self.expected.get(address) or {}) | fields

    @property
    def reimages(self) -> bool:
        return any(resource.reimages for resource in self.intent.values())

    @property
    def restorable(self) -> Document:
        return {address: resource for address, resource in self.snapshot.items() if address not in self.irreversible}

    @property
    def interrupted_work(self) -> Document:
        """The changes for an owner's `recover`, each with what was in its place before the step."""
        return {
            address: replace(resource, checked=self.snapshot[address].fields or {})
            if address in self.snapshot
            else resource
            for address, resource in self.intent.items()
        }

    def save(self, vault: Vault) -> str:
        def by_name(document: Document) -> list[list[str]]:
            return [
                [kind, key, vault.put_once(resource, resource.to_json)] for kind, key, resource in to_rows(document)
            ]

        return vault.put(
            {
                "intent": by_name(self.intent),
                "snapshot": by_name(self.snapshot),
                "irreversible": list(to_rows(self.irreversible)),
                "incarnation": self.incarnation,
                "baseline_before": self.baseline_before and vars(self.baseline_before),
                "baseline_after": vars(self.baseline_after),
                "disturbs": self.disturbs,
                "expected": list(to_rows(self.expected)),
                "left": list(to_rows(self.left)),
                "is_proved": self.is_proved,
                "unplanned": list(to_rows(self.unplanned)),
                "overwritten": list(map(by_name, self.overwritten)),
                "has_side_effects_listed": self.has_side_effects_listed,
            }
        )

    @classmethod
    def load(cls, vault: Vault, name: str) -> "UndoRecord":
        data = vault.get(name)

        def document(rows: list[list[str]]) -> Document:
            return {(kind, key): Resource.from_json(vault.get(blob)) for kind, key, blob in rows}

        def state(part: str) -> dict[Address, Fields | None]:
            return {(kind, key): fields for kind, key, fields in data.get(part, ())}

        return cls(
            document(data["intent"]),
            document(data["snapshot"]),
            {(kind, key): reason for kind, key, reason in data["irreversible"]},
            data["incarnation"],
            data["baseline_before"] and StoredBaseline(**data["baseline_before"]),
            StoredBaseline(**data["baseline_after"]),
            tuple(data.get("disturbs", ())),
            state("expected"),
            state("left"),
            data.get("is_proved", False),
            state("unplanned"),
            tuple(map(document, data.get("overwritten", ()))),
            data.get("has_side_effects_listed", False),
        )


def save_ways_back(store: Store, ways_back: Mapping[int, UndoRecord]) -> None:
    """Stores what has been learned of these steps since they began. Their snapshots stay as they were taken."""
    if ways_back:
        store.set_ways_back({step: way_back.save(store.vault) for step, way_back in ways_back.items()})
