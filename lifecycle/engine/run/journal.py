"""What a step writes down before it acts."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from lifecycle.engine.records.baselines import Baseline, Entry
from lifecycle.engine.scan.scan import Result
from lifecycle.engine.workspace import Context
from lifecycle.sdk import answers
from lifecycle.sdk.document import Address, Document, Fields, Resource, describe, to_rows
from lifecycle.sdk.owner import Owner
from lifecycle.state.rows import StepRow, StepStatus, StoredBaseline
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


def take_snapshots(owner: Owner, results: Sequence[Result]) -> None:
    work = {each.target: document for each in results if (document := each.changes | newly_managed(each))}
    snapshots = answers.snapshot(owner, work)
    for result in results:
        if snapshot := snapshots.get(result.target):
            changes = result.changes
            result.snapshot = replace(
                snapshot,
                irreversible={address: why for address, why in snapshot.irreversible.items() if address in changes},
                refused={address: why for address, why in snapshot.refused.items() if address in changes},
                loses={address: what for address, what in snapshot.loses.items() if address in changes},
                destroys={address: what for address, what in snapshot.destroys.items() if address in changes},
                locks_out={address: who for address, who in snapshot.locks_out.items() if address in changes},
            )


def start_steps(
    context: Context, run: int, wave: int, stage: str, results: Sequence[Result]
) -> list[tuple[int, UndoRecord]]:
    """The steps are on disk when this returns."""
    store = context.store
    baselines = store.baselines(stage, [result.target for result in results])
    ways_back = [_way_back(result, baselines.get(result.target), store.vault) for result in results]
    rows = [
        StepRow(wave, stage, result.target, list(map(describe, way_back.intent)), way_back.save(store.vault))
        for result, way_back in zip(results, ways_back, strict=True)
    ]
    return list(zip(store.start_steps(run, rows), ways_back, strict=True))


def record_in_sync(context: Context, run: int, stage: str, results: Sequence[Result]) -> None:
    """Takes what is already as declared into the baseline."""
    take_snapshots(context.owner(stage), results)
    readable = [result for result in results if not result.snapshot.error]
    steps = start_steps(context, run, 0, stage, readable)
    context.store.set_steps(
        {step: (StepStatus.APPLIED, "") for step, _ in steps},
        {(stage, each.target): way_back.baseline_after for each, (_, way_back) in zip(readable, steps, strict=True)},
    )


def _way_back(result: Result, baseline: StoredBaseline | None, vault: Vault) -> UndoRecord:
    changes, taken = result.changes, result.snapshot.resources
    adopted = {address: taken[address] for address in newly_managed(result) if address in taken}
    affected = result.snapshot.affected_by(changes)
    to_restore = {
        address: replace(before, triggers=changes[address].triggers, hidden=before.hidden | changes[address].hidden)
        if address in changes
        else before
        for address, before in taken.items()
        if address in affected
    }
    instructed = {
        address: replace(changes[address], payload=changes[address].payload | instructions)
        for address, instructions in result.snapshot.instructions.items()
        if address in changes
    }
    return UndoRecord(
        intent=changes | instructed,
        snapshot=to_restore,
        irreversible=result.snapshot.irreversible,
        incarnation=result.observation.incarnation,
        baseline_before=baseline,
        baseline_after=next_baseline(result, adopted, vault).save(vault),
        disturbs=tuple(result.disturbs),
        expected={address: fields for address, fields in result.snapshot.expected.items() if address in changes}
        | result.snapshot.side_effects_of(changes),
    )


def newly_managed(result: Result) -> Document:
    """Resources whose present state has to be kept for the day that they are dropped from the source."""
    known = result.baseline.entries if result.baseline else {}
    return {
        address: resource
        for address, resource in result.wanted.items()
        if address not in known and resource.writable and not (resource.reimages or resource.retain_on_delete)
    }


def next_baseline(result: Result, found: Document, vault: Vault) -> Baseline:
    """The baseline once `result` is applied. `found` holds the snapshots of what is newly managed."""
    known = result.baseline.entries if result.baseline else {}
    changes = result.changes
    entries = {address: known[address] for address in result.held if address in known}
    for address, resource in result.wanted.items():
        if address in result.released or resource.needs_system:
            continue
        if address in known:
            original = known[address].original
        elif address in found:
            before = found[address]
            original = vault.put(replace(before, hidden=before.hidden | resource.hidden).to_json())
        else:
            original = None
        is_as_before = address in known and known[address].fields == resource.fields and address not in changes
        applied = known[address].applied if is_as_before else None
        if resource.writable and not applied:
            applied = vault.put_once(resource, resource.to_json)
        ever = known[address].formerly | (known[address].fields or {}) if address in known and original else {}
        entries[address] = Entry(
            resource.fields,
            original,
            resource.triggers,
            resource.hidden,
            resource.claims,
            applied,
            result.handed_over,
            {name: value for name, value in ever.items() if name not in (resource.fields or ())},
        )
    return Baseline(result.observation.incarnation, entries)


def baseline_without_step(way_back: UndoRecord, current: StoredBaseline | None, vault: Vault) -> StoredBaseline | None:
    """The current baseline with this step's part taken back. What later runs recorded stays."""
    before, after = way_back.baseline_before, way_back.baseline_after
    if current is None or current == before:
        return current
    if way_back.reimages:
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


def baseline_with_part_of_step(
    way_back: UndoRecord, staying: Collection[Address], current: StoredBaseline | None, vault: Vault
) -> StoredBaseline | None:
    """Records changes that stay although their step was never confirmed.

    Otherwise the next apply would take an edit of one for what the node came with, and overwrite it unasked.
    """
    if not staying or way_back.reimages or (current and current.incarnation != way_back.incarnation):
        return current
    earlier, recorded, entries = (
        Baseline.load(vault, each).entries if each else {}
        for each in (way_back.baseline_before, way_back.baseline_after, current)
    )
    unrecorded = {at: recorded[at] for at in staying if at in recorded and entries.get(at) == earlier.get(at)}
    return Baseline(way_back.incarnation, entries | unrecorded).save(vault) if unrecorded else current
