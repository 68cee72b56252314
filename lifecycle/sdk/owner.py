"""The protocol between the engine and the one tool that writes for a stage."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from lifecycle.sdk.consent import NO_CONSENT, Consent
from lifecycle.sdk.document import (
    Address,
    Document,
    Fields,
    Listing,
    Observation,
    Resource,
    RestoreEffects,
    Snapshot,
    Work,
)


@dataclass(frozen=True)
class Outcome:
    changed: tuple[str, ...] = ()
    """What the tool says that it changed, or in a rehearsal would change."""
    error: str | None = None
    changed_again: tuple[str, ...] | None = None
    """What a second run changed, if the owner has made one."""


Outcomes = dict[str, Outcome]


class Owner(ABC):
    """Every method answers for every target that it is given. The engine counts a missing answer as a failure."""

    @abstractmethod
    def observe(self, work: Work) -> dict[str, Observation]:
        """Read the resources in `work`, in the same terms as their `fields`. Writes nothing."""

    @abstractmethod
    def snapshot(self, work: Work) -> dict[str, Snapshot]:
        """Read all that it would take to undo `work`. Writes nothing."""

    def list_all(self, work: Work) -> dict[str, Listing]:
        """Read what `work` could change besides the managed resources. Called before and after it. Writes nothing."""
        return dict.fromkeys(work, Listing())

    def undo_unplanned(self, before: Mapping[Address, Fields | None]) -> Document:
        """Returns snapshots that put back what changed outside the plan, as far as its listed fields are enough."""
        return {}

    def commands(self, work: Work) -> Outcomes:
        """Returns the commands that `apply` would send, without secrets, if it works by commands. Writes nothing."""
        return {}

    def implied_fields(self, changes: Document, before: Document) -> dict[Address, Fields]:
        """Returns how these changes leave fields: at a certain value, a `Presumed` one, or `ANY_VALUE`."""
        return {}

    def fields_until_confirmed(self) -> Collection[str]:
        """Returns the fields that a change of its own brings about until `confirm`, and that are nobody's edit."""
        return ()

    def when_dropped(self, address: Address, original: Resource, declared: Fields | None) -> Resource:
        """Returns what a dropped resource goes back to, given all the fields that were ever declared for it."""
        return original

    def may_lock_out(self, changes: Document) -> bool:
        """Whether the owner will make these changes under a revert timer."""
        return False

    def memories(self) -> tuple[dict[str, Any], ...]:
        """Where it keeps, by target, what a later call needs. That travels along when workers make the calls."""
        return ()

    def in_turns(self, work: Work) -> list[Work]:
        """The parts of a change that must follow one another, also if different workers make them."""
        return [work]

    def before_repeating(self, work: Work) -> Outcomes:
        """A worker has died in a call that writes, and its successor is about to make that call again."""
        return self.recover(work)

    def check_tools(self) -> None:  # noqa: B027
        """Raise LifecycleError if the tool cannot be run. Called before a run starts."""

    def prepare(self, work: Work, consent: Consent = NO_CONSENT) -> Outcomes:
        """Do the part of `work` that disturbs nothing, such as writing an idle image slot."""
        return dict.fromkeys(work, Outcome())

    @abstractmethod
    def apply(self, work: Work, consent: Consent = NO_CONSENT) -> Outcomes:
        """Bring the resources in `work` about."""

    def apply_twice(self, work: Work, consent: Consent = NO_CONSENT) -> Outcomes:
        """For a tool that is slow to start. Where it makes no second run, the engine calls `apply` again."""
        return self.apply(work, consent)

    @abstractmethod
    def dry_run(self, work: Work) -> Outcomes:
        """Ask the tool what `apply` would change. Changes nothing."""

    def confirm(self, work: Work) -> Outcomes:
        """Make a change that has passed its checks permanent."""
        return dict.fromkeys(work, Outcome())

    def lost_ways_back(self, snapshots: Work) -> dict[str, str]:
        """For those targets where what `restore` would need is seen to be gone, why. Writes nothing."""
        return {}

    def destroys(self, work: Work) -> dict[str, dict[Address, str]]:
        """As in a snapshot of `work`. A rollback asks this, since it takes none. Raises LifecycleError."""
        return {}

    def restore_effects(self, snapshots: Work) -> dict[str, RestoreEffects]:
        """Predict what else `restore` would change. A snapshot's `as_left` is what its step asked. Writes nothing."""
        return {}

    def restore(self, snapshots: Work, consent: Consent = NO_CONSENT) -> Outcomes:
        """Put snapshots back for good, however far the change had got."""
        return self.apply(snapshots, consent)

    def recover(self, interrupted: Work) -> Outcomes:
        """Wait for, or clear, what an earlier call left behind, so that the targets can be read and changed.

        A target's document is what was under way on it, and is empty if nothing was. A resource's `checked` is
        what was in its place before.
        """
        return dict.fromkeys(interrupted, Outcome())
