"""The protocol between the engine and the one tool that writes for a stage."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lifecycle.sdk.consent import NO_CONSENT, Consent
from lifecycle.sdk.document import Address, Document, Fields, Resource, Work
from lifecycle.sdk.observation import Listing, Observation, Survey
from lifecycle.sdk.snapshot import RestoreEffects, Snapshot


@dataclass(frozen=True)
class Outcome:
    """The result of one call to an owner, for one target."""

    changed: tuple[str, ...] = ()
    """What the tool says that it changed, or in a dry run would change."""
    error: str | None = None


Outcomes = dict[str, Outcome]
"""The outcomes by target."""


class Loss(str):
    """In what `Owner.removes_in_use` returns, a whole sentence on the work that restoring a resource would lose."""


class Owner(ABC):
    """The one tool that reads and writes for a stage.

    A plan calls `observe` and `snapshot`. For each wave, a run calls `snapshot` and `prepare`, drains the nodes, calls
    `apply`, reads the result back with `observe`, runs the gates, and calls `confirm`. A rollback calls `restore`.
    After an interruption, `recover` comes first. Only four methods must be implemented.

    Every method answers for every target that it is given. The engine counts a missing answer as a failure.
    """

    @abstractmethod
    def observe(self, work: Work) -> dict[str, Observation]:
        """Reads the resources in `work`, in the same terms as their `fields`. Writes nothing."""

    @abstractmethod
    def snapshot(self, work: Work) -> dict[str, Snapshot]:
        """Reads all that it would take to undo `work`. Writes nothing."""

    def list_all(self, work: Work) -> dict[str, Listing]:
        """Reads what `work` could change besides the managed resources, before and after it. Writes nothing."""
        return dict.fromkeys(work, Listing())

    def survey(self, works: Sequence[Work], to_list: Work) -> Survey:
        """Does `observe` for each of `works`, and `list_all`. Override it if all can be read in one round trip."""
        observations: list[dict[str, Observation]] = []
        failed: dict[str, Observation] = {}
        for work in works:
            # A target that does not answer is waited for only once.
            asked = {target: document for target, document in work.items() if target not in failed}
            observations.append((self.observe(asked) if asked else {}) | failed)
            failed |= {target: Observation(error=seen.error) for target, seen in observations[-1].items() if seen.error}
        return Survey(observations, self.list_all(to_list) if to_list else {})

    def undo_unplanned(self, before: Mapping[Address, Fields | None]) -> Document:
        """Returns snapshots that undo unplanned changes, where the listed fields in `before` are enough for that."""
        return {}

    def commands(self, work: Work) -> Outcomes:
        """Returns the commands that `apply` would send, without secrets, if it works by commands. Writes nothing."""
        return {}

    def implied_fields(self, changes: Document, before: Document) -> dict[Address, Fields]:
        """Returns the values that these changes leave in fields: certain ones, `Presumed` ones, or `ANY_VALUE`."""
        return {}

    def fields_until_confirmed(self) -> Collection[str]:
        """Returns the fields that differ only between `apply` and `confirm`, and so are no hand edit."""
        return ()

    def when_dropped(self, address: Address, original: Resource, declared: Fields | None) -> Resource:
        """Returns what a dropped resource goes back to, given all the fields that were ever declared for it."""
        return original

    def may_lock_out(self, changes: Document) -> bool:
        """Returns whether these changes could cut off our access, and so will be made under a revert timer."""
        return False

    def target_caches(self) -> tuple[dict[str, Any], ...]:
        """Returns the dicts, keyed by target, in which it keeps data for later calls. They are sent to workers."""
        return ()

    def ordered_batches(self, work: Work) -> list[Work]:
        """Splits `work` into parts that must be applied one after another, also by different workers."""
        return [work]

    def before_repeating(self, work: Work) -> Outcomes:
        """Cleans up after a worker that died in a call that writes, before the next worker repeats the call."""
        return self.recover(work)

    def check_tools(self) -> None:  # noqa: B027
        """Raises LifecycleError if the tool cannot be run. It is called before a run starts."""

    def warm_up(self) -> None:  # noqa: B027
        """May start a slow tool in the background, since a change is likely. It must not fail, nor reach a target."""

    def prepare(self, work: Work, consent: Consent = NO_CONSENT) -> Outcomes:
        """Does the part of `work` that disturbs nothing, such as writing an idle image slot."""
        return dict.fromkeys(work, Outcome())

    @abstractmethod
    def apply(self, work: Work, consent: Consent = NO_CONSENT) -> Outcomes:
        """Changes the targets so that they have the resources in `work`."""

    @abstractmethod
    def dry_run(self, work: Work) -> Outcomes:
        """Asks the tool what `apply` would change. Changes nothing."""

    def confirm(self, work: Work) -> Outcomes:
        """Makes a change permanent, once it has passed its gates."""
        return dict.fromkeys(work, Outcome())

    def why_not_restorable(self, snapshots: Work) -> dict[str, str]:
        """Returns the targets on which something that `restore` needs is gone, with the reason. Writes nothing."""
        return {}

    def removes_in_use(self, work: Work) -> dict[str, dict[Address, str]]:
        """Returns `Snapshot.removes_in_use` by target, for a rollback. Raises LifecycleError."""
        return {}

    def restore_effects(self, snapshots: Work) -> dict[str, RestoreEffects]:
        """Predicts what else `restore` would change. `last_written` holds what the step asked for. Writes nothing."""
        return {}

    def restore(self, snapshots: Work, consent: Consent = NO_CONSENT) -> Outcomes:
        """Puts the snapshots back permanently, however far the change had got."""
        return self.apply(snapshots, consent)

    def recover(self, interrupted: Work) -> Outcomes:
        """Waits for, or clears, what an earlier call left behind, so that the targets can be read and changed.

        A target's document is what was under way on it, and is empty if nothing was. A resource's `last_observed` is
        what was in its place before.
        """
        return dict.fromkeys(interrupted, Outcome())
