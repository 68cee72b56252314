"""The undo record that a step stores before it acts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from pydantic import Field

from lifecycle.engine.records.resources import load_resource, save_resource
from lifecycle.sdk.document import Address, Document, Fields, from_rows, to_rows
from lifecycle.sdk.stored import StoredModel
from lifecycle.state.rows import StoredBaseline
from lifecycle.state.store import Store
from lifecycle.state.vault import Vault

_TextRows = list[tuple[str, str, str]]
"""A kind, a key, and either a resource's name in the vault or a reason."""
_FieldRows = list[tuple[str, str, Fields | None]]


@dataclass(frozen=True)
class UndoRecord:
    """All that is needed to finish or undo one step: one stage on one target."""

    intent: Document
    """The changes to make."""
    snapshot: Document
    """The resources as they were before, with those that the changes disturb."""
    irreversible: dict[Address, str]
    """The changes that cannot be undone, with the reason."""
    incarnation: str | None
    """The installation that the snapshot was taken of. It must not be restored to any other."""
    baseline_before: StoredBaseline | None
    baseline_after: StoredBaseline
    disturbs: tuple[str, ...] = ()
    """The nodes that must be idle while the step is made or undone."""
    expected: dict[Address, Fields | None] = field(default_factory=dict)
    """What the step was predicted to do besides `intent`: undeclared fields, and side effects."""
    left: dict[Address, Fields | None] = field(default_factory=dict)
    """The snapshot's resources as they were read after the change. Empty if the step ended before that."""
    is_proved: bool = False
    """Whether the change was read back as it was asked for."""
    unplanned: dict[Address, Fields | None] = field(default_factory=dict)
    """Resources that changed although the plan did not show that, as they were before."""
    overwritten: tuple[Document, ...] = ()
    """Other people's changes, saved each time before they were overwritten."""
    has_side_effects_listed: bool = True
    """False for a step of the first release. Its restore may change more than its snapshot names."""

    @property
    def planned(self) -> set[Address]:
        """The addresses of all that the step may change."""
        return {*self.intent, *self.snapshot, *self.expected}

    def asked_of(self, address: Address) -> Fields | None:
        """Returns the fields that the step was meant to leave in one of its snapshot's resources."""
        if address not in self.intent:
            return self.expected.get(address, self.snapshot[address].fields)
        fields = self.intent[address].fields
        return fields and (self.expected.get(address) or {}) | fields

    @property
    def reimages(self) -> bool:
        return any(resource.reimages for resource in self.intent.values())

    @property
    def restorable(self) -> Document:
        """The part of the snapshot that can be put back."""
        return {address: resource for address, resource in self.snapshot.items() if address not in self.irreversible}

    @property
    def interrupted_work(self) -> Document:
        """The changes for an owner's `recover`, each with what was in its place before the step."""
        return {
            address: replace(resource, last_observed=self.snapshot[address].fields or {})
            if address in self.snapshot
            else resource
            for address, resource in self.intent.items()
        }

    def save(self, vault: Vault) -> str:
        """Stores the record and its resources, and returns its name in the vault."""

        def resource_rows(document: Document) -> _TextRows:
            return [(kind, key, save_resource(vault, resource)) for kind, key, resource in to_rows(document)]

        model = UndoRecordModel(
            intent=resource_rows(self.intent),
            snapshot=resource_rows(self.snapshot),
            irreversible=list(to_rows(self.irreversible)),
            incarnation=self.incarnation,
            baseline_before=self.baseline_before,
            baseline_after=self.baseline_after,
            disturbs=self.disturbs,
            expected=list(to_rows(self.expected)),
            left=list(to_rows(self.left)),
            is_proved=self.is_proved,
            unplanned=list(to_rows(self.unplanned)),
            overwritten=[resource_rows(document) for document in self.overwritten],
            has_side_effects_listed=self.has_side_effects_listed,
        )
        return vault.put(model.to_json())

    @classmethod
    def load(cls, vault: Vault, name: str) -> "UndoRecord":
        """Returns the record with this name in the vault. Raises StateError or DamagedRecordError."""
        return cls.load_all(vault, [name])[0]

    @classmethod
    def load_all(cls, vault: Vault, names: Sequence[str]) -> list["UndoRecord"]:
        """Does `load` for each name, in a few queries for all."""
        vault.load(names)
        models = [UndoRecordModel.from_json(vault.get(name)) for name in names]
        vault.load(name for model in models for _, _, name in (*model.intent, *model.snapshot))
        return [cls._of(vault, model) for model in models]

    @classmethod
    def _of(cls, vault: Vault, model: "UndoRecordModel") -> "UndoRecord":
        def document(rows: _TextRows) -> Document:
            return {(kind, key): load_resource(vault, resource_name) for kind, key, resource_name in rows}

        return cls(
            intent=document(model.intent),
            snapshot=document(model.snapshot),
            irreversible=from_rows(model.irreversible),
            incarnation=model.incarnation,
            baseline_before=model.baseline_before,
            baseline_after=model.baseline_after,
            disturbs=model.disturbs,
            expected=from_rows(model.expected),
            left=from_rows(model.left),
            is_proved=model.is_proved,
            unplanned=from_rows(model.unplanned),
            overwritten=tuple(map(document, model.overwritten)),
            has_side_effects_listed=model.has_side_effects_listed,
        )


class UndoRecordModel(StoredModel):
    """An `UndoRecord` as it is stored. Resources are stored apart, so that nodes can share them.

    The first release did not store the fields that have defaults.
    """

    described_as = "a step's undo record"

    intent: _TextRows
    snapshot: _TextRows
    irreversible: _TextRows
    incarnation: str | None
    baseline_before: StoredBaseline | None
    baseline_after: StoredBaseline
    disturbs: tuple[str, ...]
    expected: _FieldRows = Field(default_factory=list)
    left: _FieldRows = Field(default_factory=list)
    is_proved: bool = False
    unplanned: _FieldRows = Field(default_factory=list)
    overwritten: list[_TextRows] = Field(default_factory=list)
    has_side_effects_listed: bool = False


def save_undo_records(store: Store, records: Mapping[int, UndoRecord]) -> None:
    """Stores updated undo records, by step. Their snapshots stay as they were taken."""
    if records:
        store.set_undo_records({step: record.save(store.vault) for step, record in records.items()})
