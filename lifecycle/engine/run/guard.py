"""Tells a step's own work from what somebody else has changed since, before anything is written over it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from lifecycle.engine.records.undo import UndoRecord, save_ways_back
from lifecycle.engine.workspace import Workspace
from lifecycle.names import brief
from lifecycle.sdk import answers
from lifecycle.sdk.diff import compare
from lifecycle.sdk.document import (
    ANY_VALUE,
    Address,
    Document,
    Fields,
    Observation,
    Presumed,
    Resource,
    RestoreEffects,
    Work,
    describe,
)
from lifecycle.sdk.owner import Owner

Edits = dict[Address, list[str]]
"""Resources that somebody else has changed, with the fields. None are named if the resource is gone."""


@dataclass(frozen=True)
class Inspection:
    """How a target's resources stand against a step."""

    observation: Observation
    """In the terms of the step's snapshot."""
    edits: Edits = field(default_factory=dict)
    """What undoing the step would overwrite."""
    in_the_way: Edits = field(default_factory=dict)
    """Those of them that making the step again would overwrite."""
    error: str | None = None


def inspect(
    owner: Owner,
    ways_back: Mapping[str, UndoRecord],
    addresses: Mapping[str, Collection[Address]],
    *,
    under_way: Collection[str],
) -> dict[str, Inspection]:
    """Reads these resources of each target's step, and finds what is neither as before the step nor as it left it.

    `under_way` are the targets whose step, or its restore, has not been confirmed.
    """

    def observe(work: Work) -> dict[str, Observation]:
        own = owner.fields_until_confirmed()
        found = answers.observe(owner, work)
        return {target: _without(own, it) if own and target in under_way else it for target, it in found.items()}

    # A node that is half way to another image may be silent, and still has to be sent back.
    work = {
        target: {address: ways_back[target].snapshot[address] for address in each}
        for target, each in addresses.items()
        if each and not ways_back[target].reimages
    }
    observations = observe(work)
    # The snapshot of what did not exist says little, so what was asked for is read in its own terms too.
    asked = {
        target: intent
        for target, each in addresses.items()
        if not observations.get(target, Observation()).error
        if (intent := {address: it for address, it in ways_back[target].intent.items() if address in each})
    }
    as_asked = observe(asked)
    return {
        target: _inspection(
            owner, ways_back[target], observations.get(target, Observation()), as_asked.get(target, Observation())
        )
        for target in addresses
    }


def restore_effects(owner: Owner, ways_back: Mapping[str, UndoRecord], snapshots: Work) -> dict[str, RestoreEffects]:
    """Returns what restoring these snapshots of each target's step does to other resources."""
    work = {
        target: {
            address: replace(it, as_left=ways_back[target].intent.get(address, Resource(None)).fields)
            for address, it in each.items()
        }
        for target, each in snapshots.items()
        if each
    }
    return owner.restore_effects(work) if work else {}


def _without(names: Collection[str], seen: Observation) -> Observation:
    state = {at: it and {name: it[name] for name in it if name not in names} for at, it in seen.state.items()}
    return replace(seen, state=state)


def _inspection(owner: Owner, way_back: UndoRecord, now: Observation, as_asked: Observation) -> Inspection:
    if now.error:
        return Inspection(now, error=now.error)
    if not way_back.reimages and now.incarnation != way_back.incarnation:
        return Inspection(now, error="it has been reinstalled since, and the snapshot is of the earlier installation")
    implied = owner.implied_fields(way_back.intent, way_back.snapshot)
    changed = [address for address, fields in now.state.items() if fields != way_back.snapshot[address].fields]
    edits: Edits = {}
    for address in (each for each in changed if each not in now.damaged):
        names = _edited_fields(
            way_back, address, now.state[address], as_asked.state.get(address), implied.get(address, {})
        )
        if names is not None:
            edits[address] = names
    differences = compare(way_back.intent, as_asked)
    for each in differences:
        has_gone_wrong = each.address in way_back.left and not way_back.is_proved
        is_in_question = (
            not has_gone_wrong
            and each.address not in as_asked.damaged
            and (way_back.reimages or each.address in changed)
        )
        before = way_back.snapshot[each.address].fields
        if is_in_question and each.field is not None and each.observed != (before or {}).get(each.field):
            edits[each.address] = sorted({*edits.get(each.address, ()), each.field})
    written = {it.address for it in differences if it.address in edits and it.field in (None, *edits[it.address])}
    return Inspection(now, edits, {address: names for address, names in edits.items() if address in written})


def taken_over(way_back: UndoRecord, found: Inspection) -> UndoRecord:
    """Returns the way back of a step that may overwrite what is in its way."""
    left = {address: found.observation.state[address] for address in found.in_the_way}
    return replace(way_back, left=way_back.left | left, is_proved=False)


def _edited_fields(
    way_back: UndoRecord, address: Address, now: Fields | None, as_asked: Fields | None, implied: Fields
) -> list[str] | None:
    """Returns None if the step accounts for all of the resource's present state."""
    before, asked = way_back.snapshot[address].fields, way_back.asked_of(address)
    was_read = address in way_back.left
    known = [before, asked, *[way_back.left.get(address)] * was_read]
    if now is None:
        return None if None in known else []
    if now == way_back.left.get(address) and any(address in saved for saved in way_back.overwritten):
        return None  # It has been saved, and taken over.

    def is_accounted_for(name: str) -> bool:
        value, certain = now.get(name), implied.get(name, ANY_VALUE)
        if isinstance(certain, Presumed):
            certain = ANY_VALUE if was_read else certain.value
        if certain is not ANY_VALUE:
            return value in (certain, (before or {}).get(name))
        if any(each is not None and each.get(name) == value for each in known):
            return True
        if was_read:
            return False
        # The step ended before it could read what it had made.
        if asked and name in asked:
            return bool(as_asked and as_asked.get(name) == asked[name])
        return before is None or name in implied

    return sorted(name for name in now.keys() | (before or {}).keys() if not is_accounted_for(name)) or None


def describe_edits(edits: Edits, way_back: UndoRecord, run: int) -> str:
    """Returns the edits as text."""
    return "; ".join(f"{describe(address)} {describe_edit(address, edits, way_back, run)}" for address in edits)


def describe_edit(address: Address, edits: Edits, way_back: UndoRecord, run: int) -> str:
    """Returns what happened to one resource, with the fields if it has more than one."""
    names = edits[address]
    has_several = len({*(way_back.snapshot[address].fields or ()), *(way_back.asked_of(address) or ()), *names}) > 1
    return f"changed after run {run}" + (f" ({brief(names, 5)})" if names and has_several else "")


def save_before_overwriting(
    workspace: Workspace, stage: str, steps: Mapping[str, tuple[int, UndoRecord]], work: Work
) -> tuple[dict[str, UndoRecord], dict[str, dict[Address, str]]]:
    """Adds the present state of `work` to each target's step.

    Returns the steps' new ways back, and why resources could not be saved.
    """
    ways_back, unsaved = {}, dict[str, dict[Address, str]]()
    for target, taken in answers.snapshot(workspace.owner(stage), work).items():
        reasons = {at: taken.error or taken.refused[at] for at in work[target] if at not in taken.resources}
        saved: Document = {at: taken.resources[at] for at in work[target] if at not in reasons}
        _, way_back = steps[target]
        ways_back[target] = replace(way_back, overwritten=(*way_back.overwritten, *[saved] * bool(saved)))
        unsaved[target] = reasons
    save_ways_back(workspace.store, {steps[target][0]: each for target, each in ways_back.items()})
    return ways_back, unsaved
