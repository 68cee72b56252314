"""What an owner saves before a change, and what it predicts of the change and of its rollback."""

from dataclasses import dataclass, field, replace
from typing import Any

from lifecycle.sdk.document import Address, Disruption, Document, Fields


@dataclass(frozen=True)
class RestoreEffects:
    """What a restore will do to resources other than those in its snapshots."""

    overwrites_edits: dict[Address, Document] = field(default_factory=dict)
    """For a restored resource, the hand edits elsewhere that it overwrites, with what they will become."""
    not_put_back: dict[Address, str] = field(default_factory=dict)
    """Resources that the step changed without saving them, and that keep that value, with the value."""
    error: str | None = None
    """Why the effects cannot be predicted."""


class MissingPrerequisite(str):
    """A reason in `Snapshot.refused` that an earlier stage of the same run may remove, such as a missing user."""


@dataclass(frozen=True)
class Snapshot:
    """One target's resources before a change, and what the owner predicts of that change.

    `resources` is all that a rollback needs. Every other mapping is keyed by the address of a change. An entry in
    `refused` always stops the run. One in a mapping that names a flag below stops it unless that flag is given. The
    other mappings tell the plan what else the change will do, so that this is not taken for an unplanned change
    afterwards.
    """

    resources: Document = field(default_factory=dict)
    """Each resource as it is now, in a form that `Owner.restore` can put back."""
    also_disturbs: dict[Address, list[Address]] = field(default_factory=dict)
    """For a resource, the others in `resources` that changing it disturbs, such as a service that a file restarts."""
    irreversible: dict[Address, str] = field(default_factory=dict)
    """Changes that this snapshot cannot undo, with the reason. They need `--allow-irreversible`."""
    refused: dict[Address, str] = field(default_factory=dict)
    """Changes that must not be made, with the reason."""
    error: str | None = None
    """Why no snapshot could be taken. The target is then not changed."""
    erases: dict[Address, str] = field(default_factory=dict)
    """Changes that erase data on a disk, and which data. They need `--wipe`."""
    removes_in_use: dict[Address, str] = field(default_factory=dict)
    """Removals of something that has running work or data, and what it has. They need `--force-delete`."""
    blocks_jobs_of: dict[Address, str] = field(default_factory=dict)
    """Changes that stop some users' jobs from starting, and whose. They need `--lock-out-users`."""
    overwrites_edits: dict[Address, str] = field(default_factory=dict)
    """Changes that undo hand edits of other resources, and of which. They need `--overwrite-drift`."""
    side_effects: dict[Address, dict[Address, Fields | None]] = field(default_factory=dict)
    """For a change, the others in `resources` that the tool will change with it, and what they will then be."""
    disruptions: dict[Address, Disruption] = field(default_factory=dict)
    """Changes that disturb this target more than their resource says, such as an upgrade of a running service."""
    notes: dict[Address, tuple[str, ...]] = field(default_factory=dict)
    """Further lines that the plan shows for a change."""
    expected: dict[Address, Fields] = field(default_factory=dict)
    """Undeclared fields that a change is known to set, such as the mode of a new file."""
    unpredictable_fields: dict[Address, tuple[str, ...]] = field(default_factory=dict)
    """Undeclared fields that a change is known to alter, to values that are not known beforehand."""
    instructions: dict[Address, dict[str, Any]] = field(default_factory=dict)
    """What the owner wants added to a change's payload, such as which packages to save first.

    It is stored with the step, so the owner gets it again after an interruption. The engine does not look inside.
    """
    is_partial: bool = False
    """Whether a change could not be simulated yet, so that its side effects are not known."""

    def affected_by(self, changes: Document) -> set[Address]:
        """Returns the addresses of these changes, and of all that they disturb or alter."""
        others = (
            by_change.get(address, ()) for by_change in (self.also_disturbs, self.side_effects) for address in changes
        )
        return set(changes).union(*others)

    def with_instructions(self, changes: Document) -> Document:
        """Returns the changes as the owner wants to get them: with its own `instructions` added to their payloads."""
        return changes | {
            address: replace(changes[address], payload=changes[address].payload | instructions)
            for address, instructions in self.instructions.items()
            if address in changes
        }

    def side_effects_of(self, changes: Document) -> dict[Address, Fields | None]:
        """Returns the other resources that these changes alter, with what they will be."""
        return {
            other: fields
            for address in changes
            for other, fields in self.side_effects.get(address, {}).items()
            if other not in changes
        }
