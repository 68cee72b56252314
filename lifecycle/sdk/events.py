"""Progress events, which a display or any other subscriber can follow."""

import contextlib
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

_VERB_BY_ACTIVITY = {
    "prepare": "change",
    "apply": "change",
    "confirm": "change",
    "restore": "restore",
    "return": "return",
}


@dataclass(frozen=True)
class Event:
    """One piece of progress: an activity of a stage on some targets has started, is under way or has ended."""

    stage: str
    targets: tuple[str, ...]
    activity: str
    state: Literal["started", "working", "done", "failed", "skipped", "waited", "noted"]
    detail: str = ""
    seconds: float = 0.0


class Events:
    """Passes each event to the subscribers."""

    def __init__(self, *subscribers: Callable[[Event], None]) -> None:
        self._subscribers = subscribers
        self.changes: dict[str, set[str]] = {}
        """The targets that the command has begun to change, by a verb such as "drain"."""

    def changing(self, verb: str, targets: Iterable[str]) -> None:
        """Records that targets are about to change. After that, an error no longer means that nothing was changed."""
        if names := set(targets):
            self.changes.setdefault(verb, set()).update(names)

    def emit(self, event: Event) -> None:
        for subscriber in self._subscribers:
            subscriber(event)

    def working(self, stage: str, target: str, detail: str) -> None:
        """Reports what one target is doing within the current activity."""
        self.emit(Event(stage, (target,), "", "working", detail))

    def note(self, stage: str, target: str, detail: str) -> None:
        """Reports something that the user should know, although it is no failure."""
        self.emit(Event(stage, (target,), "", "noted", detail))

    @contextlib.contextmanager
    def activity(
        self, stage: str, targets: Iterable[str], activity: str, *, skipped: Collection[str] = (), is_wait: bool = False
    ) -> Iterator[set[str]]:
        """Reports the start and the end of the block. It yields a set, to which the block adds failed targets.

        The block may add targets that it did not reach to `skipped`. With `is_wait`, the end is reported as "waited",
        since the end of a wait proves nothing.
        """
        names, began = tuple(targets), time.monotonic()
        failed: set[str] = set()
        if not names:
            yield failed
            return
        if activity in _VERB_BY_ACTIVITY:
            self.changing(_VERB_BY_ACTIVITY[activity], names)
        self.emit(Event(stage, names, activity, "started"))
        try:
            yield failed
        except BaseException:
            failed.update(failed or names)
            raise
        finally:
            seconds = time.monotonic() - began
            if done := tuple(name for name in names if name not in failed and name not in skipped):
                self.emit(Event(stage, done, activity, "waited" if is_wait else "done", seconds=seconds))
            if unseen := tuple(name for name in names if name not in failed and name in skipped):
                self.emit(Event(stage, unseen, activity, "skipped", seconds=seconds))
            if failed:
                self.emit(Event(stage, tuple(sorted(failed)), activity, "failed", seconds=seconds))
