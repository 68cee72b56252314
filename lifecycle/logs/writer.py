"""Collects a command's log in memory, and appends it to its run about once a second."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from lifecycle.state.rows import LogEntry

FLUSH_SECONDS = 1.0
MAX_STORED = 200_000_000
"""The characters that one command stores as it goes. After that, only its last lines are stored, when it ends."""
MAX_WAITING = 20_000_000
"""The characters that may wait in memory. The oldest are dropped first."""
MAX_MESSAGE = 200_000
_CLOSE_SECONDS = 15


class _Waiting(NamedTuple):
    time: float
    level: int
    logger: str
    text: str

    @property
    def size(self) -> int:
        return len(self.text) + 100  # Short lines take memory too.


class LogWriter:
    """Secrets are masked when a line is stored, so one that is resolved after the line was logged is masked too."""

    def __init__(self, redact: Callable[[str], str]) -> None:
        self.error: str | None = None
        """Why the last attempt to store lines failed."""
        self._redact = redact
        self._lock = threading.RLock()
        self._waiting: deque[_Waiting] = deque()
        self._waiting_size = self._stored_size = self._dropped = 0
        self._unsent: list[LogEntry] = []
        self._closed = threading.Event()
        self._thread: threading.Thread | None = None

    def add(self, record: logging.LogRecord, text: str) -> None:
        line = _Waiting(record.created, record.levelno, record.name, text)
        with self._lock:
            self._waiting.append(line)
            self._waiting_size += line.size
            # The first line stays, because it says which command this is.
            while self._waiting_size > MAX_WAITING and len(self._waiting) > 2:
                self._waiting_size -= self._waiting[1].size
                del self._waiting[1]
                self._dropped += 1

    def start(self, append: Callable[[Sequence[LogEntry]], None]) -> None:
        """Begins to store through `append`, with the lines that have waited so far."""
        self._thread = threading.Thread(target=self._keep_storing, args=(append,), name="run log", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Stores the rest. It does not wait long for a database that is down."""
        self._closed.set()
        if self._thread:
            self._thread.join(_CLOSE_SECONDS)
            if self._thread.is_alive():
                self.error = f"the state did not answer within {_CLOSE_SECONDS} s"

    def _keep_storing(self, append: Callable[[Sequence[LogEntry]], None]) -> None:
        self._store(append)
        while not self._closed.wait(FLUSH_SECONDS):
            if self._unsent or self._stored_size < MAX_STORED:
                self._store(append)
        if self._unsent:
            self._store(append)
        self._store(append)

    def _store(self, append: Callable[[Sequence[LogEntry]], None]) -> None:
        """Stores the lines of a failed attempt, or else those that wait."""
        try:
            self._unsent = self._unsent or self._take()
            append(self._unsent)
        except Exception as error:  # No run fails because of its log.
            self.error = self._redact(str(error) or type(error).__name__)
        else:
            self._unsent, self.error = [], None

    def _take(self) -> list[LogEntry]:
        with self._lock:
            lines, self._waiting, self._waiting_size = self._waiting, deque(), 0
            dropped, self._dropped = self._dropped, 0
        entries = [self._entry(line) for line in lines]
        if dropped:
            entries.insert(1, _warning(entries[1].time, f"{dropped:,} lines were dropped here to limit the log's size"))
        was_below_limit = self._stored_size < MAX_STORED
        self._stored_size += sum(len(entry.message) for entry in entries)
        if was_below_limit and self._stored_size >= MAX_STORED:
            text = "the log has reached its size limit; its last lines are stored when the command ends"
            entries.append(_warning(entries[-1].time, text))
        return entries

    def _entry(self, line: _Waiting) -> LogEntry:
        # Masked before it is cut, or part of a secret could stay.
        text = self._redact(line.text)
        if (excess := len(text) - MAX_MESSAGE) > 0:
            half = MAX_MESSAGE // 2
            text = f"{text[:half]} [{excess:,} characters dropped] {text[-half:]}"
        return LogEntry(datetime.fromtimestamp(line.time, UTC), line.level, line.logger, text)


def _warning(time: datetime, text: str) -> LogEntry:
    return LogEntry(time, logging.WARNING, __name__, text)
