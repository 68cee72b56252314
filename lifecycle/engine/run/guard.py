"""Tells a step's own changes from what somebody else has changed since, so that a restore overwrites only ours."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from lifecycle.engine.records.undo import UndoRecord, save_undo_records
from lifecycle.engine.workspace import Workspace
from lifecycle.names import brief
from lifecycle.sdk import answers
from lifecycle.sdk.diff import compare
from lifecycle.sdk.document import ANY_VALUE, Address, Document, Fields, Presumed, Resource, Work, describe
from lifecycle.sdk.observation import Observation
from lifecycle.sdk.owner import Owner
from lifecycle.sdk.snapshot import RestoreEffects
from lifecycle.sdk.values import is_same

Edits = dict[Address, list[str]]
"""Resources that somebody else has changed, with the fields. None are named if the resource is gone."""


@dataclass(frozen=True)
class Inspection:
    """A target's resources, compared with what a step found and left there."""

    observation: Observation
    """The resources of the step's snapshot, as they are now."""
    edits: Edits = field(default_factory=dict)
    """The edits that undoing the step would overwrite."""
    in_the_way: Edits = field(default_factory=dict)
    """The edits that making the step again would overwrite."""
    error: str | None = None


def inspect(
    owner: Owner,
    undo_records: Mapping[str, UndoRecord],
    addresses: Mapping[str, Collection[Address]],
    *,
    under_way: Collection[str],
) -> dict[str, Inspection]:
    """Reads these resources of each target's step, and finds what is neither as before the step nor as it left it.

    `under_way` are the targets whose step, or its restore, has not been confirmed.
    """
    # A node that is half way to another image may be unreachable, and still has to be sent back.
    work = {
        target: {address: undo_records[target].snapshot[address] for address in chosen}
        for target, chosen in addresses.items()
        if chosen and not undo_records[target].reimages
    }
    # The snapshot of what did not exist says little, so what was asked for is read in its own terms too.
    asked = {
        target: intent
        for target, chosen in addresses.items()
        if (
            intent := {
                address: resource for address, resource in undo_records[target].intent.items() if address in chosen
            }
        )
    }
    own = owner.fields_until_confirmed()
    observations, as_asked = (
        {target: _without(own, seen) if own and target in under_way else seen for target, seen in found.items()}
        for found in answers.survey(owner, [work, asked], {}).observations
    )
    return {
        target: _inspection(
            owner, undo_records[target], observations.get(target, Observation()), as_asked.get(target, Observation())
        )
        for target in addresses
    }


def restore_effects(owner: Owner, undo_records: Mapping[str, UndoRecord], snapshots: Work) -> dict[str, RestoreEffects]:
    """Returns what restoring these snapshots of each target's step does to other resources."""
    work = {
        target: {
            address: replace(resource, last_written=undo_records[target].intent.get(address, Resource(None)).fields)
            for address, resource in document.items()
        }
        for target, document in snapshots.items()
        if document
    }
    return owner.restore_effects(work) if work else {}


def _without(names: Collection[str], seen: Observation) -> Observation:
    state = {
        address: fields and {name: fields[name] for name in fields if name not in names}
        for address, fields in seen.state.items()
    }
    return replace(seen, state=state)


def _inspection(owner: Owner, undo_record: UndoRecord, now: Observation, as_asked: Observation) -> Inspection:
    if now.error:
        return Inspection(now, error=now.error)
    if not undo_record.reimages and now.incarnation != undo_record.incarnation:
        return Inspection(now, error="it has been reinstalled since, and the snapshot is of the earlier installation")
    implied = owner.implied_fields(undo_record.intent, undo_record.snapshot)
    changed = [
        address for address, fields in now.state.items() if not is_same(fields, undo_record.snapshot[address].fields)
    ]
    edits: Edits = {}
    for address in (address for address in changed if address not in now.damaged):
        names = _edited_fields(
            undo_record, address, now.state[address], as_asked.state.get(address), implied.get(address, {})
        )
        if names is not None:
            edits[address] = names
    differences = compare(undo_record.intent, as_asked)
    for difference in differences:
        has_gone_wrong = difference.address in undo_record.left and not undo_record.is_proved
        is_in_question = (
            not has_gone_wrong
            and difference.address not in as_asked.damaged
            and (undo_record.reimages or difference.address in changed)
        )
        before = undo_record.snapshot[difference.address].fields
        if (
            is_in_question
            and difference.field is not None
            and not is_same(difference.observed, (before or {}).get(difference.field))
        ):
            edits[difference.address] = sorted({*edits.get(difference.address, ()), difference.field})
    written = {
        difference.address
        for difference in differences
        if difference.address in edits and difference.field in (None, *edits[difference.address])
    }
    return Inspection(now, edits, {address: names for address, names in edits.items() if address in written})


def taken_over(undo_record: UndoRecord, found: Inspection) -> UndoRecord:
    """Returns the undo record of a step that may overwrite what is in its way."""
    left = {address: found.observation.state[address] for address in found.in_the_way}
    return replace(undo_record, left=undo_record.left | left, is_proved=False)


def _edited_fields(
    undo_record: UndoRecord, address: Address, now: Fields | None, as_asked: Fields | None, implied: Fields
) -> list[str] | None:
    """Returns the fields that somebody else has changed, or None if the step explains the resource's whole state."""
    before, asked = undo_record.snapshot[address].fields, undo_record.asked_of(address)
    was_read = address in undo_record.left
    known = [before, asked, undo_record.left[address]] if was_read else [before, asked]
    if now is None:
        return None if None in known else []
    if is_same(now, undo_record.left.get(address)) and any(address in saved for saved in undo_record.overwritten):
        return None  # It has been saved, and taken over.

    def is_accounted_for(name: str) -> bool:
        value, certain = now.get(name), implied.get(name, ANY_VALUE)
        if isinstance(certain, Presumed):
            certain = ANY_VALUE if was_read else certain.value
        if certain is not ANY_VALUE:
            # By `==`, since a kind may imply an object that matches several values.
            return value == certain or is_same(value, (before or {}).get(name))
        if any(fields is not None and is_same(fields.get(name), value) for fields in known):
            return True
        if was_read:
            return False
        # The step ended before it could read what it had made.
        if asked and name in asked:
            return bool(as_asked and is_same(as_asked.get(name), asked[name]))
        return before is None or name in implied

    return sorted(name for name in now.keys() | (before or {}).keys() if not is_accounted_for(name)) or None


def describe_edits(edits: Edits, undo_record: UndoRecord, run: int) -> str:
    """Returns the edits as text."""
    return "; ".join(f"{describe(address)} {describe_edit(address, edits, undo_record, run)}" for address in edits)


def describe_edit(address: Address, edits: Edits, undo_record: UndoRecord, run: int) -> str:
    """Returns what happened to one resource, with the fields if it has more than one."""
    names = edits[address]
    has_several = (
        len({*(undo_record.snapshot[address].fields or ()), *(undo_record.asked_of(address) or ()), *names}) > 1
    )
    return f"changed after run {run}" + (f" ({brief(names, 5)})" if names and has_several else "")


def save_before_overwriting(
    workspace: Workspace, stage: str, steps: Mapping[str, tuple[int, UndoRecord]], work: Work
) -> tuple[dict[str, UndoRecord], dict[str, dict[Address, str]]]:
    """Adds the present state of `work` to each target's step.

    Returns the steps' new undo records, and why resources could not be saved.
    """
    undo_records, unsaved = {}, dict[str, dict[Address, str]]()
    for target, taken in answers.snapshot(workspace.owner(stage), work).items():
        reasons = {
            address: taken.error or taken.refused[address] for address in work[target] if address not in taken.resources
        }
        saved: Document = {address: taken.resources[address] for address in work[target] if address not in reasons}
        _, undo_record = steps[target]
        undo_records[target] = replace(
            undo_record, overwritten=(*undo_record.overwritten, saved) if saved else undo_record.overwritten
        )
        unsaved[target] = reasons
    save_undo_records(workspace.store, {steps[target][0]: record for target, record in undo_records.items()})
    return undo_records, unsaved
