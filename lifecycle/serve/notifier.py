"""Keeps trying to deliver notifications, beside the scans."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from lifecycle.engine.failures import cause_of
from lifecycle.engine.workspace import Workspace
from lifecycle.serve.delivery import deliver

_LONGEST_PAUSE = 300.0


@dataclass
class _Round:
    thread: threading.Thread | None = None
    pause: float = 0.0
    not_before: float = 0.0
    error: str | None = None


class Notifier:
    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._rounds: dict[str, _Round] = {}

    def look(self, workspace: Workspace) -> None:
        """Returns at once. Other commands add to the outbox too, so this is called all the time."""
        if not workspace.site.drift.notify:
            return
        with workspace.store.drift_log() as log:
            waiting = log.owed().keys() & workspace.site.drift.notify.keys()
        for channel in waiting:
            its = self._rounds.setdefault(channel, _Round())
            if time.monotonic() >= its.not_before and not (its.thread and its.thread.is_alive()):
                its.thread = threading.Thread(target=self._deliver, args=(workspace, channel, its), daemon=True)
                its.thread.start()

    def hurry(self) -> None:
        """The site has changed, perhaps to mend a channel."""
        for its in self._rounds.values():
            its.not_before = its.pause = 0.0

    def _deliver(self, workspace: Workspace, channel: str, its: _Round) -> None:
        try:
            error = deliver(workspace, channel)
        except Exception as unforeseen:  # The message is still owed.
            error = workspace.references.redact(cause_of(unforeseen))
        if error != its.error:
            self._say(f"notify {channel}: " + (f"{error}; it will be tried again" if error else "delivered"))
        its.error, its.pause = error, min(max(1.0, 2 * its.pause), _LONGEST_PAUSE) if error else 0.0
        its.not_before = time.monotonic() + its.pause
