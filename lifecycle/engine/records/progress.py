"""How far a run has got. It is rebuilt from the run's events, so that a resumed run knows it too."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TYPE_CHECKING

from lifecycle.state.rows import RunEvent, RunEventKind, StepRow, StepStatus

if TYPE_CHECKING:
    from lifecycle.state.store import Store

WHOLE_RUN = 0
"""Stands for all waves where a wave's number is expected."""


class RunProgress:
    """The progress of one run. Add events to change it: the attributes are only for reading."""

    def __init__(self, store: "Store", run: int, redact: Callable[[str], str]) -> None:
        self.run = run
        self._store, self._redact = store, redact
        self._last = 0
        self.finished: set[tuple[int, str]] = set()
        """Pairs of a wave and a target that has passed its gates."""
        self.unsoaked: dict[int, set[str]] = {}
        """By wave, the finished targets whose soak time is not over yet."""
        self.preparing: dict[str, str] = {}
        """Targets on which `prepare` may have left something, each with its stage."""
        self.drained: dict[str, set[str]] = {}
        """The nodes that the run has drained, each with the targets that it was drained for."""
        self.not_returned: set[str] = set()
        """Nodes that the run drained and did not undrain, because they were out of service for another reason."""
        self.idle: set[str] = set()
        """Drained nodes that have no running work left."""
        self.has_drained = False
        self.already_unhealthy: set[str] = set()
        """Nodes that were already unhealthy before their change."""
        self.set_aside: dict[str, bool] = {}
        """Tolerated nodes that have been handled, and whether each was taken out of service."""
        self.deferred: dict[str, str] = {}
        """Targets that were postponed while the run went on, with the reason."""
        self.tolerated: dict[str, str] = {}
        """Targets that failed without stopping the run, with the reason."""
        self.kept_out: dict[str, str] = {}
        """Targets that are kept out of later stages, with the reason."""
        self.approved: dict[int, RunEvent] = {}
        self.awaiting: int | None = None
        """The wave after which the run waits for approval."""
        self.rolling_back: int | None = None
        """The wave, or WHOLE_RUN, whose rollback has begun."""
        self.gates: list[RunEvent] = []
        self._read()

    def mark(self, kind: RunEventKind, wave: int = 0, targets: Iterable[str] = ("",), detail: str = "") -> None:
        """Stores an event for each target."""
        self.add(RunEvent(kind, wave, target, detail) for target in targets)

    def mark_reasons(self, kind: RunEventKind, wave: int, reasons: Mapping[str, str]) -> None:
        """Stores an event for each target. The reasons may quote a device or a tool, so secrets are masked."""
        self.add(RunEvent(kind, wave, target, self._redact(detail)) for target, detail in reasons.items())

    def add(self, events: Iterable[RunEvent]) -> None:
        """Stores the events, and updates the attributes."""
        self._store.add_run_events(self.run, events)
        self._read()

    def steps(self, among: Collection[str] | None = None) -> list[StepRow]:
        """Returns the run's steps, or only those on the targets in `among`."""
        return [row for row in self._store.steps(self.run, among) if among is None or row.target in among]

    def half_done(self, among: Collection[str] | None = None) -> set[str]:
        """Returns the targets with a change that has not passed its gates, or that is being undone."""
        return {
            step.target
            for step in self.steps(among)
            if step.changes and not step.status.undone
            if step.status in (StepStatus.STARTED, StepStatus.RESTORING)
            or (step.wave, step.target) not in self.finished
        }

    def _read(self) -> None:
        for event in self._store.run_events(self.run, after=self._last):
            self._last = event.id
            self._apply(event)

    def _apply(self, event: RunEvent) -> None:
        wave, target = event.wave, event.target
        match event.kind:
            case RunEventKind.PREPARING:
                self.preparing[target] = event.detail
            case RunEventKind.DRAINED:
                self.drained.setdefault(target, set()).add(event.detail)
                self.has_drained = True
            case RunEventKind.UNDRAINING:
                self.idle.discard(target)
            case RunEventKind.ALREADY_UNHEALTHY:
                self.already_unhealthy.add(target)
            case RunEventKind.FAILURE_HANDLED:
                self.set_aside[target] = bool(event.detail)
            case RunEventKind.IDLE:
                self.idle.add(target)
            case RunEventKind.RETURNED | RunEventKind.NOT_RETURNED:
                self.drained.pop(target, None)
                self.idle.discard(target)
                if event.kind is RunEventKind.NOT_RETURNED:
                    self.not_returned.add(target)
            case RunEventKind.DEFERRED:
                self.deferred[target] = event.detail
            case RunEventKind.FAILED_VALIDATION:
                self.kept_out[target] = event.detail
            case RunEventKind.GATE:
                self.gates.append(event)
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
                self.approved[wave], self.awaiting = event, None
            case RunEventKind.TOLERATED:
                self.tolerated[target] = event.detail
                self.deferred.pop(target, None)
            case RunEventKind.UNDOING:
                self.finished.discard((wave, target))
                self.unsoaked.get(wave, set()).discard(target)
            case RunEventKind.ROLLBACK:
                self.rolling_back, self.awaiting = wave, None
                self.approved.pop(wave, None)
                if wave == WHOLE_RUN:  # A rollback reports its own drains.
                    self.not_returned.clear()
            case RunEventKind.STOPPED:
                self.rolling_back = None
