"""What the state holds, as values."""

from datetime import UTC, datetime
from enum import StrEnum

from pydantic.dataclasses import dataclass


class RunStatus(StrEnum):
    RUNNING = "running"
    PAUSED = "paused"
    """Waits for an approval, a window or busy nodes."""
    APPLIED = "applied"
    STOPPED = "stopped"
    """Part of it failed, and the rest stays until a person decides."""
    ROLLING_BACK = "rolling_back"
    ROLLED_BACK = "rolled_back"
    PARTLY_ROLLED_BACK = "partly_rolled_back"
    """All is undone but for changes that had no way back, or are held."""
    STUCK = "stuck"
    """A rollback could not finish."""
    INTERRUPTED = "interrupted"
    ABANDONED = "abandoned"

    @property
    def active(self) -> bool:
        return self in (RunStatus.RUNNING, RunStatus.ROLLING_BACK)

    @property
    def unfinished(self) -> bool:
        return self.active or self in (RunStatus.PAUSED, RunStatus.STOPPED, RunStatus.STUCK, RunStatus.INTERRUPTED)


class StepStatus(StrEnum):
    STARTED = "started"
    """The way back is stored, and the change may have begun."""
    APPLIED = "applied"
    RESTORING = "restoring"
    RESTORED = "restored"
    KEPT = "kept"
    """Restored but for a change that had no way back."""
    HELD = "held"
    """Restored but for what a hold protects."""
    VOID = "void"
    """Its node has been replaced by another installation since, so the snapshot is never restored."""

    @property
    def undone(self) -> bool:
        return self in (StepStatus.RESTORED, StepStatus.KEPT, StepStatus.VOID)


class RunEventKind(StrEnum):
    PREPARING = "preparing"
    DRAINED = "drained"
    """The run is about to take the node out of service, for the sake of the target in the detail."""
    IDLE = "idle"
    OPENING = "opening"
    """The node is about to take work again, so it no longer counts as idle."""
    AILING = "ailing"
    """The node was out of service before its change, and not by the run's doing."""
    SET_ASIDE = "set_aside"
    """A tolerated node has been seen to. The detail says if it is out of service."""
    RETURNED = "returned"
    NOT_RETURNED = "not_returned"
    """The run has no more need of the node, which is out of service for another reason than the run's."""
    EVICTED = "evicted"
    DEFERRED = "deferred"
    GATE = "gate"
    FINISHED = "finished"
    """The target has had all its changes in this wave, and has passed the gates that come before its return."""
    PASSED = "passed"
    """The wave has passed its soak, with the targets that are finished so far."""
    AWAITING_APPROVAL = "awaiting_approval"
    APPROVED = "approved"
    KEPT_OUT = "kept_out"
    """The node failed its validation once it was installed, and got no later stage."""
    TOLERATED = "tolerated"
    UNDOING = "undoing"
    ROLLBACK = "rollback"
    """A rollback of the wave has begun; with wave 0, of the whole run."""
    STOPPED = "stopped"
    """The rollback of one wave has ended."""
    WAIVED = "waived"


@dataclass(frozen=True)
class StoredBaseline:
    incarnation: str | None
    entries: str


@dataclass(frozen=True)
class StepRow:
    wave: int
    stage: str
    target: str
    changes: list[str]
    way_back: str
    status: StepStatus = StepStatus.STARTED
    message: str = ""
    id: int = 0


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
    stored_plan: str | None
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
    kind: RunEventKind
    wave: int = 0
    target: str = ""
    detail: str = ""
    actor: str = ""
    at: datetime | None = None
    id: int = 0


@dataclass(frozen=True)
class Hold:
    target: str
    kind: str
    key: str
    """With `kind`, the resource. Both are empty if the whole target is held."""
    reason: str
    actor: str
    since: datetime
    until: datetime | None
    retired: bool = False
    """Whether `retire` placed it, so that `replace` may end it."""

    @property
    def expired(self) -> bool:
        return self.until is not None and self.until <= datetime.now(UTC)
