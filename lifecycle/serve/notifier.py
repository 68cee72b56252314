"""Keeps trying to deliver notifications, while the scans go on."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from lifecycle.engine.failures import cause_of
from lifecycle.engine.workspace import Workspace
from lifecycle.host.waiting import backoff
from lifecycle.serve.delivery import deliver

_PAUSE_AFTER = backoff(1, 300)


@dataclass
class _Channel:
    thread: threading.Thread | None = None
    failures: int = 0
    not_before: float = 0.0
    error: str | None = None


class Notifier:
    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._channels: dict[str, _Channel] = {}

    def deliver_due(self, workspace: Workspace) -> None:
        """Starts a thread for each channel that is due. Other commands queue messages too, so call this often."""
        if not workspace.site.drift.notify:
            return
        with workspace.store.drift_log() as log:
            waiting = log.queued().keys() & workspace.site.drift.notify.keys()
        for channel in waiting:
            state = self._channels.setdefault(channel, _Channel())
            if time.monotonic() >= state.not_before and not (state.thread and state.thread.is_alive()):
                state.thread = threading.Thread(target=self._deliver, args=(workspace, channel, state), daemon=True)
                state.thread.start()

    def retry_now(self) -> None:
        """Ends all pauses, because a change to the site may have fixed a channel."""
        for state in self._channels.values():
            state.not_before, state.failures = 0.0, 0

    def _deliver(self, workspace: Workspace, channel: str, state: _Channel) -> None:
        try:
            error = deliver(workspace, channel)
        except Exception as unexpected:  # The message stays in the queue.
            error = workspace.references.redact(cause_of(unexpected))
        if error != state.error:
            self._say(f"notify {channel}: " + (f"{error}; it will be tried again" if error else "delivered"))
        state.error, state.failures = error, state.failures + 1 if error else 0
        state.not_before = time.monotonic() + (_PAUSE_AFTER(state.failures) if error else 0)
