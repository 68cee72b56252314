"""The options that hold for the whole of a run. They are frozen, and travel with the work to workers."""

from dataclasses import dataclass
from typing import Any

from lifecycle.state.rows import Hold


@dataclass(frozen=True)
class StoredScheduler:
    """A scheduler as a run found it."""

    controller: str
    nodes: list[str]
    expected: list[str]
    kubernetes: dict[str, Any] | None
    """How the cluster is reached. None for Slurm."""


@dataclass(frozen=True)
class RunOptions:
    holds: tuple[Hold, ...] = ()
    """The holds at the time of planning. Releasing one does not affect the run: nobody has seen a plan for that."""
    not_to_reboot: frozenset[str] = frozenset()
    """The node that the plan was made on. The run spares it, also if it is resumed from another machine."""
    is_repair: bool = False
    """Whether the run aims at what was last applied, and not at what the site's files declare."""
    settings_of_run: int | None = None
    """For a rollback, the run whose stored settings stand in for files that have errors."""
    stored_schedulers: tuple[StoredScheduler, ...] | None = None
    """For a rollback, the schedulers that the run had."""
