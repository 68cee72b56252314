"""The records that the store reads and writes. They are pydantic dataclasses, so each is validated when made."""

from datetime import UTC, datetime
from enum import StrEnum

from pydantic.dataclasses import dataclass

LONG_TEXT = 2**14
"""From this length on, a text is worth the trouble of holding, hashing and encrypting only once."""


class RunStatus(StrEnum):
    RUNNING = "running"
    PAUSED = "paused"
    """The run is waiting for an approval, a maintenance window or busy nodes."""
    APPLIED = "applied"
    STOPPED = "stopped"
    """Part of the run failed. Its other changes stay until a person resumes it or rolls it back."""
    ROLLING_BACK = "rolling_back"
    ROLLED_BACK = "rolled_back"
    PARTLY_ROLLED_BACK = "partly_rolled_back"
    """Everything was undone, except changes that are irreversible or on hold."""
    STUCK = "stuck"
    """A rollback could not finish."""
    INTERRUPTED = "interrupted"
    ABANDONED = "abandoned"

    @property
    def active(self) -> bool:
        """Whether a command is working on the run."""
        return self in (RunStatus.RUNNING, RunStatus.ROLLING_BACK)

    @property
    def unfinished(self) -> bool:
        """Whether the run still has to be completed, rolled back or abandoned."""
        return self.active or self in (RunStatus.PAUSED, RunStatus.STOPPED, RunStatus.STUCK, RunStatus.INTERRUPTED)


class StepStatus(StrEnum):
    STARTED = "started"
    """The undo record is stored, and the change may have begun."""
    APPLIED = "applied"
    RESTORING = "restoring"
    RESTORED = "restored"
    KEPT = "kept"
    """The step was restored, except for an irreversible change."""
    HELD = "held"
    """The step was restored, except for resources on hold."""
    VOID = "void"
    """The node has since been replaced or reinstalled, so the snapshot is never restored."""

    @property
    def undone(self) -> bool:
        """Whether a rollback has nothing left to do for the step."""
        return self in (StepStatus.RESTORED, StepStatus.KEPT, StepStatus.VOID)


class RunEventKind(StrEnum):
    PREPARING = "preparing"
    DRAINED = "drained"
    """The run is about to drain the node. The detail names the target whose change needs that."""
    IDLE = "idle"
    UNDRAINING = "opening"
    """The node is about to accept jobs again, so it no longer counts as idle."""
    ALREADY_UNHEALTHY = "ailing"
    """The node was out of service before its change, for a reason other than the run."""
    FAILURE_HANDLED = "set_aside"
    """A node whose failure is tolerated has been handled. The detail says whether it is drained."""
    RETURNED = "returned"
    NOT_RETURNED = "not_returned"
    """The run has finished with the node, which stays out of service for another reason."""
    EVICTED = "evicted"
    DEFERRED = "deferred"
    GATE = "gate"
    FINISHED = "finished"
    """The target has had all its changes in this wave, and has passed the gates that come before it is undrained."""
    PASSED = "passed"
    """The wave has passed its soak, with the targets that are finished so far."""
    AWAITING_APPROVAL = "awaiting_approval"
    APPROVED = "approved"
    FAILED_VALIDATION = "kept_out"
    """The node failed validation after its installation, so its later stages were skipped."""
    TOLERATED = "tolerated"
    UNDOING = "undoing"
    ROLLBACK = "rollback"
    """A rollback of the wave has begun. Wave 0 means the whole run."""
    STOPPED = "stopped"
    """The rollback of one wave has ended."""
    WAIVED = "waived"


@dataclass(frozen=True)
class StoredBaseline:
    """What one stage last applied to one target."""

    incarnation: str | None
    """Identifies the machine and the installation that it was applied to."""
    entries: str
    """The name in the vault of the applied resources."""


@dataclass(frozen=True)
class StepRow:
    """The change that one stage makes to one target in a run."""

    wave: int
    stage: str
    target: str
    changes: list[str]
    """The names of the resources that change."""
    undo_record: str
    """The name in the vault of the undo record."""
    status: StepStatus = StepStatus.STARTED
    message: str = ""
    id: int = 0


@dataclass(frozen=True)
class RunChanges:
    """The sum of a run's steps."""

    resources: int
    targets: frozenset[str]
    stages: tuple[str, ...]
    """In the order of their first change."""


@dataclass(frozen=True)
class RunOrigin:
    """Which version of the site a run was started from, and why."""

    commit: str | None = None
    """The site's git commit. None if the site is not in a git repository."""
    is_clean: bool | None = None
    """Whether the site had no uncommitted changes. None if that is unknown."""
    message: str | None = None
    """What the user gave with `--message`."""


@dataclass(frozen=True)
class RunRow:
    id: int
    status: RunStatus
    actor: str
    started: datetime
    ended: datetime | None
    plan_digest: str
    message: str
    """Why the run has its status. The user's own message is in `origin`."""
    stored_plan: str | None
    """The name in the vault of the run's plan."""
    origin: RunOrigin | None = None
    """None for a run from a release that did not record it."""


@dataclass(frozen=True, slots=True)
class LogEntry:
    """One record of a run's log."""

    time: datetime
    level: int
    """One of the levels of `logging`, such as `logging.INFO`."""
    logger: str
    message: str


@dataclass(frozen=True)
class RunEvent:
    """Something other than a step that happened in a run. The store sets `actor`, `at` and `id`."""

    kind: RunEventKind
    wave: int = 0
    target: str = ""
    detail: str = ""
    actor: str = ""
    at: datetime | None = None
    id: int = 0


@dataclass(frozen=True)
class Hold:
    """Keeps runs from changing a resource, or a whole target."""

    target: str
    kind: str
    key: str
    """`kind` and `key` name the resource. Both are empty if the whole target is on hold."""
    reason: str
    actor: str
    since: datetime
    until: datetime | None
    retired: bool = False
    """Whether `lifecycle retire` placed the hold. Only then may `lifecycle replace` release it."""

    @property
    def expired(self) -> bool:
        return self.until is not None and self.until <= datetime.now(UTC)
