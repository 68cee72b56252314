"""Takes snapshots and journals each step before it acts, and works out the baselines that follow from it."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from lifecycle.engine.records.baselines import load_baseline, save_baseline
from lifecycle.engine.records.resources import save_resource
from lifecycle.engine.records.undo import UndoRecord
from lifecycle.engine.scan.result import TargetResult
from lifecycle.engine.workspace import Workspace
from lifecycle.sdk import answers
from lifecycle.sdk.baseline import Baseline, BaselineEntry
from lifecycle.sdk.document import Address, Document, describe
from lifecycle.sdk.owner import Owner
from lifecycle.sdk.stage import Stage
from lifecycle.state.rows import StepRow, StepStatus, StoredBaseline
from lifecycle.state.vault import Vault


def take_snapshots(owner: Owner, results: Sequence[TargetResult]) -> None:
    """Sets each result's snapshot: of what changes, and of what becomes managed."""
    work = {result.target: document for result in results if (document := result.changes | newly_managed(result))}
    snapshots = answers.snapshot(owner, work)
    for result in results:
        if snapshot := snapshots.get(result.target):
            changes = result.changes
            result.snapshot = replace(
                snapshot,
                irreversible={address: why for address, why in snapshot.irreversible.items() if address in changes},
                refused={address: why for address, why in snapshot.refused.items() if address in changes},
                erases={address: what for address, what in snapshot.erases.items() if address in changes},
                removes_in_use={
                    address: what for address, what in snapshot.removes_in_use.items() if address in changes
                },
                blocks_jobs_of={address: who for address, who in snapshot.blocks_jobs_of.items() if address in changes},
            )


def start_steps(
    workspace: Workspace, run: int, wave: int, stage: str, results: Sequence[TargetResult]
) -> list[tuple[int, UndoRecord]]:
    """Journals a step for each result. Returns their ids and undo records, once they are on disk."""
    store = workspace.store
    baselines = store.baselines(stage, [result.target for result in results])
    undo_records = [_undo_record_of(result, baselines.get(result.target), store.vault) for result in results]
    rows = [
        StepRow(wave, stage, result.target, list(map(describe, undo_record.intent)), undo_record.save(store.vault))
        for result, undo_record in zip(results, undo_records, strict=True)
    ]
    return list(zip(store.start_steps(run, rows), undo_records, strict=True))


def record_in_sync(workspace: Workspace, run: int, stage: str, results: Sequence[TargetResult]) -> None:
    """Records what is already as declared in the baseline, as steps that change nothing."""
    take_snapshots(workspace.owner(stage), results)
    readable = [result for result in results if not result.snapshot.error]
    steps = start_steps(workspace, run, 0, stage, readable)
    workspace.store.set_steps(
        {step: (StepStatus.APPLIED, "") for step, _ in steps},
        {
            (stage, result.target): undo_record.baseline_after
            for result, (_, undo_record) in zip(readable, steps, strict=True)
        },
    )


def _undo_record_of(result: TargetResult, baseline: StoredBaseline | None, vault: Vault) -> UndoRecord:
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
    return UndoRecord(
        intent=result.snapshot.with_instructions(changes),
        snapshot=to_restore,
        irreversible=result.snapshot.irreversible,
        incarnation=result.observation.incarnation,
        baseline_before=baseline,
        baseline_after=save_baseline(next_baseline(result, adopted, vault), vault),
        disturbs=tuple(result.disturbs),
        expected={address: fields for address, fields in result.snapshot.expected.items() if address in changes}
        | result.snapshot.side_effects_of(changes),
    )


def newly_managed(result: TargetResult) -> Document:
    """Returns the resources whose present state must be kept, for the day that they are dropped from the source."""
    known = result.baseline.entries if result.baseline else {}
    return {
        address: resource
        for address, resource in result.wanted.items()
        if address not in known and resource.writable and not (resource.reimages or resource.retain_on_delete)
    }


def next_baseline(result: TargetResult, found: Document, vault: Vault) -> Baseline:
    """Returns the baseline after `result` is applied. `found` has the snapshots of what is newly managed."""
    known = result.baseline.entries if result.baseline else {}
    changes = result.changes
    entries = {address: known[address] for address in result.held if address in known}
    for address, resource in result.wanted.items():
        if address in result.released or resource.needs_running_os:
            continue
        if address in known:
            original = known[address].original
        elif address in found:
            before = found[address]
            original = save_resource(vault, replace(before, hidden=before.hidden | resource.hidden))
        else:
            original = None
        is_as_before = address in known and known[address].fields == resource.fields and address not in changes
        applied = known[address].applied if is_as_before else None
        if resource.writable and not applied:
            applied = save_resource(vault, resource)
        ever = known[address].dropped_fields | (known[address].fields or {}) if address in known and original else {}
        entries[address] = BaselineEntry(
            resource.fields,
            original,
            resource.triggers,
            resource.hidden,
            resource.claims,
            applied,
            result.managed_parts,
            {name: value for name, value in ever.items() if name not in (resource.fields or ())},
        )
    return Baseline(result.observation.incarnation, entries)


def baseline_without_step(
    undo_record: UndoRecord, current: StoredBaseline | None, vault: Vault, stage: Stage
) -> StoredBaseline | None:
    """Returns the current baseline with this step's part taken back. What later runs recorded stays."""
    before, after = undo_record.baseline_before, undo_record.baseline_after
    if current is None or current == before:
        return current
    if undo_record.reimages:
        return current if undo_record.irreversible else before
    if current.entries == after.entries and not undo_record.irreversible:
        return before
    earlier = {}
    if before and before.incarnation == undo_record.incarnation:
        earlier = load_baseline(vault, stage, before).entries
    recorded = load_baseline(vault, stage, after).entries
    entries = load_baseline(vault, stage, current).entries
    intended = _in_both_forms(stage, undo_record.intent)
    for address in (earlier.keys() | recorded.keys()) - _in_both_forms(stage, undo_record.irreversible):
        if address not in earlier:
            entries.pop(address, None)
        elif earlier[address] != recorded.get(address) or address in intended:
            entries[address] = earlier[address]
    return save_baseline(Baseline(current.incarnation, entries), vault)


def baseline_with_part_of_step(
    undo_record: UndoRecord, staying: Collection[Address], current: StoredBaseline | None, vault: Vault, stage: Stage
) -> StoredBaseline | None:
    """Returns the baseline with the changes that stay although their step was never confirmed.

    Without them, the next apply would take a hand edit of one for the node's original state, and overwrite it.
    """
    if not staying or undo_record.reimages or (current and current.incarnation != undo_record.incarnation):
        return current
    earlier, recorded, entries = (
        load_baseline(vault, stage, stored).entries if stored else {}
        for stored in (undo_record.baseline_before, undo_record.baseline_after, current)
    )
    unrecorded = {
        address: recorded[address]
        for address in _in_both_forms(stage, staying)
        if address in recorded and entries.get(address) == earlier.get(address)
    }
    return save_baseline(Baseline(undo_record.incarnation, entries | unrecorded), vault) if unrecorded else current


def _in_both_forms(stage: Stage, addresses: Collection[Address]) -> set[Address]:
    """Adds today's form of each address, since a step of an earlier release keeps the addresses that it had."""
    return {*addresses, *map(stage.code.upgrade_address, addresses)}
