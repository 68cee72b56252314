"""How far a run has got. It is read from the run's marks, so a resumed run knows what the first process knew."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TYPE_CHECKING

from lifecycle.state.rows import RunEvent, RunEventKind, StepRow, StepStatus

if TYPE_CHECKING:
    from lifecycle.state.store import Store

WHOLE_RUN = 0


class RunProgress:
    def __init__(self, store: "Store", run: int, redact: Callable[[str], str]) -> None:
        self.run = run
        self._store, self._redact = store, redact
        self._last = 0
        self.finished: set[tuple[int, str]] = set()
        """Pairs of a wave and a target."""
        self.unsoaked: dict[int, set[str]] = {}
        self.preparing: dict[str, str] = {}
        """Targets that may have work from before their drain on them, with its stage."""
        self.drained: dict[str, set[str]] = {}
        """The nodes that the run has out of service, with the targets for whose sake."""
        self.not_returned: set[str] = set()
        """Nodes that the run drained, and that were out for another reason when it came to return them."""
        self.idle: set[str] = set()
        self.has_drained = False
        self.ailing: set[str] = set()
        self.set_aside: dict[str, bool] = {}
        """Tolerated nodes that have been seen to, and whether each is out of service."""
        self.deferred: dict[str, str] = {}
        self.tolerated: dict[str, str] = {}
        self.kept_out: dict[str, str] = {}
        self.approved: dict[int, RunEvent] = {}
        self.awaiting: int | None = None
        """The wave after which the run waits for approval."""
        self.rolling_back: int | None = None
        """The wave, or WHOLE_RUN, whose rollback has begun."""
        self.gates: list[RunEvent] = []
        self._read()

    def mark(self, kind: RunEventKind, wave: int = 0, targets: Iterable[str] = ("",), detail: str = "") -> None:
        self.add(RunEvent(kind, wave, target, detail) for target in targets)

    def mark_reasons(self, kind: RunEventKind, wave: int, reasons: Mapping[str, str]) -> None:
        """For reasons that quote a device or a tool."""
        self.add(RunEvent(kind, wave, target, self._redact(detail)) for target, detail in reasons.items())

    def add(self, marks: Iterable[RunEvent]) -> None:
        self._store.add_marks(self.run, marks)
        self._read()

    def steps(self, among: Collection[str] | None = None) -> list[StepRow]:
        return [row for row in self._store.steps(self.run, among) if among is None or row.target in among]

    def half_done(self, among: Collection[str] | None = None) -> set[str]:
        """Targets that have something of the run on them which has not passed its gates, or is being undone."""
        return {
            step.target
            for step in self.steps(among)
            if step.changes and not step.status.undone
            if step.status in (StepStatus.STARTED, StepStatus.RESTORING)
            or (step.wave, step.target) not in self.finished
        }

    def _read(self) -> None:
        for mark in self._store.marks(self.run, after=self._last):
            self._last = mark.id
            self._take(mark)

    def _take(self, mark: RunEvent) -> None:
        wave, target = mark.wave, mark.target
        match mark.kind:
            case RunEventKind.PREPARING:
                self.preparing[target] = mark.detail
            case RunEventKind.DRAINED:
                self.drained.setdefault(target, set()).add(mark.detail)
                self.has_drained = True
            case RunEventKind.OPENING:
                self.idle.discard(target)
            case RunEventKind.AILING:
                self.ailing.add(target)
            case RunEventKind.SET_ASIDE:
                self.set_aside[target] = bool(mark.detail)
            case RunEventKind.IDLE:
                self.idle.add(target)
            case RunEventKind.RETURNED | RunEventKind.NOT_RETURNED:
                self.drained.pop(target, None)
                self.idle.discard(target)
                if mark.kind is RunEventKind.NOT_RETURNED:
                    self.not_returned.add(target)
            case RunEventKind.DEFERRED:
                self.deferred[target] = mark.detail
            case RunEventKind.KEPT_OUT:
                self.kept_out[target] = mark.detail
            case RunEventKind.GATE:
                self.gates.append(mark)
            case RunEventKind.FINISHED:
                self.finished.add((wave, target))
                self.unsoaked.setdefault(wave, set()).add(target)
                self.preparing.pop(target, None)
                self.kept_out.pop(target, None)
                self.deferred.pop(target, None)
            case RunEventKind.PASSED:
                self.unsoaked.pop(wave, None)
            case RunEventKind.AWAITING_APPROVAL:
                self.awaiting = wave
            case RunEventKind.APPROVED:
                self.approved[wave], self.awaiting = mark, None
            case RunEventKind.TOLERATED:
                self.tolerated[target] = mark.detail
                self.deferred.pop(target, None)
            case RunEventKind.UNDOING:
                self.finished.discard((wave, target))
                self.unsoaked.get(wave, set()).discard(target)
            case RunEventKind.ROLLBACK:
                self.rolling_back, self.awaiting = wave, None
                self.approved.pop(wave, None)
                if wave == WHOLE_RUN:  # A rollback answers for its own drains.
                    self.not_returned.clear()
            case RunEventKind.STOPPED:
                self.rolling_back = None
