"""Finds unplanned changes: reads what a change must not touch, before and after it, and compares the two."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from lifecycle.engine.records.resources import load_resource
from lifecycle.engine.records.undo import UndoRecord
from lifecycle.engine.run.kept_listings import KeptListings
from lifecycle.engine.scan.result import TargetResult
from lifecycle.engine.workspace import Workspace
from lifecycle.names import brief
from lifecycle.sdk import answers
from lifecycle.sdk.diff import Difference, compare, list_differences
from lifecycle.sdk.document import Address, Document, Fields, Resource, Work, describe
from lifecycle.sdk.observation import Listing, Observation
from lifecycle.sdk.values import is_equal, is_same

_Observations = dict[str, dict[str, Observation]]
"""By stage and target."""


@dataclass(frozen=True)
class Comparison:
    """How the unplanned part of a target differs from what it was before a change."""

    unplanned: list[Difference] = field(default_factory=list)
    """The unplanned changes. Their `desired` is what was there before."""
    still_off: dict[Address, Fields | None] = field(default_factory=dict)
    """The unplanned changes in the step's undo record that have not been undone."""
    before: dict[Address, Fields | None] = field(default_factory=dict)
    """The earlier fields of the resources in `unplanned`."""
    error: str | None = None

    def problem(self, preamble: str) -> str | None:
        """Returns the differences or the error as a message, or None if there is neither."""
        if self.unplanned:
            return f"{preamble}: {list_differences(self.unplanned, 'and was')}"
        return self.error and f"cannot be read back: {self.error}"


class Surroundings:
    """Watches all that the site manages on the targets besides `work`, and all that the stage's owner lists."""

    def __init__(
        self,
        workspace: Workspace,
        stage: str,
        work: Work,
        steps: Mapping[str, int],
        scanned: Collection[TargetResult] = (),
    ) -> None:
        """Reads the present state. If a target's step has stored a listing before an interruption, that counts.

        `scanned` are the results of a scan of `stage` that was made just now. They are not read again, and what they
        want replaces what was last applied.
        """
        self._workspace, self._stage = workspace, stage
        # A new image replaces everything.
        self._work = {
            name: document
            for name, document in work.items()
            if not any(resource.reimages for resource in document.values())
        }
        declared = {result.target: result.wanted for result in scanned}
        self._managed = {
            other: self._besides_work(documents)
            for other, definition in workspace.catalog.items()
            if workspace.catalog[stage].manifest.owner == definition.manifest.owner
            if (documents := declared if other == stage and declared else self._last_applied(other))
            if definition.code.shares_nodes
        }
        self._listed, self._seen = self._read(self._work, {result.target: result.observation for result in scanned}, {})
        self._kept, self._compared = KeptListings(workspace.store, stage, steps), set[str]()
        to_keep = {target: listing for target, listing in self._listed.items() if listing.is_changed_only_by_us}
        earlier = self._kept.load(to_keep)
        self._kept.save(
            {target: listing for target, listing in to_keep.items() if target not in earlier and not listing.error}
        )
        self._listed |= earlier
        self.interrupted = earlier.keys()
        self.unlisted = {
            target: f"cannot be read in full before the change: {listing.error}"
            for target, listing in self._listed.items()
            if listing.error and not listing.is_optional
        }

    def to_observe(self, targets: Collection[str]) -> Work:
        """Returns the stage's own resources that can be read along with others. What has hung once may do so again."""
        before = self._seen[self._stage]
        return self._watched(self._stage, [name for name in targets if name in before and not before[name].error])

    def to_list(self, targets: Collection[str]) -> Work:
        """Returns the work for which the stage's owner lists."""
        return {target: self._work[target] for target in targets if target in self._work}

    def compare(
        self, undo_records: Mapping[str, UndoRecord], observed: Mapping[str, Observation], listed: Mapping[str, Listing]
    ) -> dict[str, Comparison]:
        """Compares the targets of these steps with what they were. What somebody else has changed is only reported.

        `observed` and `listed` are what the stage's owner has read since its last write. The rest is read now.
        """
        targets = self.to_list(undo_records)
        listed, seen = self._read(targets, observed, listed)
        self._compared.update(
            target for target, listing in listed.items() if listing.is_changed_only_by_us and not listing.error
        )
        return dict.fromkeys(undo_records, Comparison()) | {
            target: self._compare(target, undo_records[target], listed[target], seen) for target in targets
        }

    def settle(self) -> None:
        """Deletes the stored listings that were compared. Call it once the outcome is journalled."""
        self._kept.forget(self._compared)

    def _compare(self, target: str, undo_record: UndoRecord, listed: Listing, seen: _Observations) -> Comparison:
        earlier, planned = self._listed[target], undo_record.planned
        errors = [earlier.error if earlier.is_changed_only_by_us else None] if earlier.error else [listed.error]
        is_comparable = undo_record.has_side_effects_listed and not earlier.error and not listed.error
        before = _changed(earlier, listed) if is_comparable else {}
        kinds = {kind for kind, _ in listed.state} if undo_record.unplanned else ()
        asked = (*before, *(address for address in undo_record.unplanned if address[0] in kinds))
        after = Observation({address: listed.state.get(address) for address in asked})
        for stage in (stage for stage, documents in self._managed.items() if target in documents):
            then, now = self._seen[stage][target], seen[stage][target]
            after.state.update(now.state)
            after.hidden.update(now.hidden)
            for address, wanted in self._managed[stage][target].items():
                if address not in then.state or address in planned:
                    continue
                if address not in now.state:
                    errors.append(answers.why_unknown(now))
                # What has come to be as it is declared does no harm.
                elif not any(is_same(now.state[address], fields) for fields in (then.state[address], wanted.fields)):
                    hidden = wanted.hidden.union(then.hidden.get(address, ()))
                    before[address] = Resource(then.state[address], hidden=hidden)
        by_others = _by_others(earlier, listed)
        self._report_changes_by_others(
            target, {address: who for address, who in by_others.items() if address in before}
        )
        is_back = {
            address
            for address, fields in undo_record.unplanned.items()
            if address in after.state and is_same(after.state[address], fields)
        }
        excused = planned | by_others.keys() | is_back
        if target in self.interrupted:
            # Somebody may have worked on it meanwhile, and a forced rollback may have overwritten more than the step.
            excused.update(self._workspace.holds().addresses(target), *undo_record.overwritten)
        excused |= {address for address, alias in listed.aliases.items() if alias in excused}
        unplanned = {address: before[address] for address in sorted(before.keys() - excused)}
        return Comparison(
            compare(unplanned, after),
            {address: fields for address, fields in undo_record.unplanned.items() if address not in is_back},
            {address: resource.fields for address, resource in unplanned.items()},
            next(filter(None, errors), None),
        )

    def _read(
        self, targets: Collection[str], observed: Mapping[str, Observation], listed: Mapping[str, Listing]
    ) -> tuple[dict[str, Listing], _Observations]:
        """Returns the targets' listings and observations. It reads only what `observed` and `listed` lack."""
        own = self._watched(self._stage, targets)
        known = {name: part for name in own.keys() & observed.keys() if (part := _part_of(observed[name], own[name]))}
        (found,), listings = answers.survey(
            self._workspace.owner(self._stage),
            [{target: document for target, document in own.items() if target not in known}],
            self.to_list([target for target in targets if target not in listed]),
        )
        seen = {
            stage: answers.observe(self._workspace.owner(stage), work)
            for stage in self._managed
            if stage != self._stage and (work := self._watched(stage, targets))
        }
        listings.update((target, listed[target]) for target in targets if target in listed)
        return {target: listings[target] for target in targets}, seen | {self._stage: known | found}

    def _watched(self, stage: str, targets: Collection[str]) -> Work:
        documents = self._managed.get(stage, {})
        return {target: documents[target] for target in targets if target in documents}

    def _last_applied(self, stage: str) -> dict[str, Document]:
        store, baselines = self._workspace.store, self._workspace.env.baselines(stage, self._work)
        entries = {target: baselines[target].entries for target in self._work if target in baselines}
        names = {entry.applied for of_target in entries.values() for entry in of_target.values() if entry.applied}
        store.vault.load(names)
        resources = {name: load_resource(store.vault, name) for name in names}
        return {
            target: {address: resources[entry.applied] for address, entry in of_target.items() if entry.applied}
            for target, of_target in entries.items()
        }

    def _besides_work(self, documents: Work) -> dict[str, Document]:
        """Returns the documents without `work`, and without what is on hold: somebody is working on that."""
        holds, rest = self._workspace.holds(), {}
        for target, work in self._work.items():
            held = holds.addresses(target)
            rest[target] = {
                address: resource
                for address, resource in documents.get(target, {}).items()
                if address not in work and address not in held
            }
        return {target: document for target, document in rest.items() if document}

    def _report_changes_by_others(self, target: str, changed_by: Mapping[Address, str]) -> None:
        for who in dict.fromkeys(changed_by.values()):
            names = [describe(address) for address, author in changed_by.items() if author == who]
            self._workspace.events.note(self._stage, target, f"meanwhile, {who} changed {brief(names, 10)}")


def _part_of(seen: Observation, document: Document) -> Observation | None:
    """Returns what was seen of the document's resources, or None unless all of them were read."""
    if seen.error or not document.keys() <= seen.state.keys():
        return None
    hidden = {address: names for address, names in seen.hidden.items() if address in document}
    return Observation({address: seen.state[address] for address in document}, hidden=hidden)


def _by_others(earlier: Listing, later: Listing) -> dict[Address, str]:
    who = later.added_and_removed_by
    return later.by_others | (dict.fromkeys(sorted(earlier.state.keys() ^ later.state.keys()), who) if who else {})


def _changed(earlier: Listing, later: Listing) -> Document:
    """Returns what differs between two listings, as it was in the earlier one."""
    addresses = () if is_equal(earlier.state, later.state) else earlier.state.keys() | later.state.keys()
    changed = (address for address in addresses if not is_same(earlier.state.get(address), later.state.get(address)))
    return {address: Resource(earlier.state.get(address), hidden=earlier.hidden | later.hidden) for address in changed}
