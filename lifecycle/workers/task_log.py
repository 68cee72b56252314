"""Collects what a worker logs while it runs a task, to be sent back with the task's result."""

import contextlib
import logging
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import replace
from datetime import UTC, datetime

from lifecycle.state.rows import LogEntry

MAX_CHARACTERS = 8_000_000
"""The size limit of one task's log. A longer log keeps its start and its end."""
_ENTRY_OVERHEAD = 100
"""What an entry counts for besides its message."""
_NOTHING = logging.CRITICAL + 1


class TaskLog:
    """One task's log entries at `level` or above."""

    def __init__(self, level: int) -> None:
        self.level = level
        self._head: list[LogEntry] = []
        self._tail: deque[LogEntry] = deque()
        self._head_size = self._tail_size = self._dropped = 0

    def add(self, entry: LogEntry) -> None:
        if not self._tail and self._head_size + _size(entry) <= MAX_CHARACTERS // 2:
            self._head.append(entry)
            self._head_size += _size(entry)
            return
        self._tail.append(entry)
        self._tail_size += _size(entry)
        while self._tail_size > MAX_CHARACTERS // 2 and len(self._tail) > 1:
            self._tail_size -= _size(self._tail.popleft())
            self._dropped += 1

    def entries(self, redact: Callable[[str], str]) -> list[LogEntry]:
        """Returns the entries without secrets. One more entry says so if some were dropped."""
        gap = []
        if self._dropped:
            message = f"the log of this task is too long; entries left out here: {self._dropped}"
            gap = [LogEntry(self._tail[0].time, self.level, __name__, message)]
        # A message is cut only after it is redacted, since part of a secret would not be recognised.
        return [replace(entry, message=_cut(redact(entry.message))) for entry in (*self._head, *gap, *self._tail)]


_current: ContextVar[TaskLog | None] = ContextVar("task_log", default=None)
_NO_TASK = TaskLog(_NOTHING)


def log_to_no_task() -> None:
    """Keeps what this thread logs from now on out of every task's log."""
    _current.set(_NO_TASK)


class TaskLogHandler(logging.Handler):
    """Passes each record of lifecycle's loggers to the log of the task that caused it."""

    def __init__(self) -> None:
        super().__init__()
        self._logger = logging.getLogger("lifecycle")
        self._own_level, self._own_effective_level = self._logger.level, self._logger.getEffectiveLevel()
        self._open: list[TaskLog] = []
        self._guard = threading.RLock()
        self._logger.addHandler(self)

    @contextlib.contextmanager
    def collecting(self, task_log: TaskLog) -> Iterator[None]:
        """Adds to `task_log` what is logged in the block, also by threads and coroutines that inherit its context."""
        token = _current.set(task_log)
        with self._guard:
            self._open.append(task_log)
            self._adjust_level()
        try:
            yield
        finally:
            with self._guard:
                self._open.remove(task_log)
                self._adjust_level()
            _current.reset(token)

    def emit(self, record: logging.LogRecord) -> None:
        with self._guard:
            task_log = self._log_of_this_task()
            if task_log and record.levelno >= task_log.level:
                time = datetime.fromtimestamp(record.created, UTC)
                try:
                    task_log.add(LogEntry(time, record.levelno, record.name, self.format(record)))
                except Exception:
                    self.handleError(record)

    def close(self) -> None:
        self._logger.removeHandler(self)
        super().close()

    def _log_of_this_task(self) -> TaskLog | None:
        current = _current.get()
        if current is _NO_TASK or current in self._open:
            return current
        # A library's thread inherits no context, and a kept connection has that of an earlier task. Their records
        # can be attributed only while a single task is running.
        return self._open[0] if len(self._open) == 1 else None

    def _adjust_level(self) -> None:
        """Lets the loggers create only the records that some task, or the worker itself, wants."""
        wanted = min((task_log.level for task_log in self._open), default=_NOTHING)
        self._logger.setLevel(wanted if wanted < self._own_effective_level else self._own_level)


def _size(entry: LogEntry) -> int:
    return len(entry.message) + _ENTRY_OVERHEAD


def _cut(message: str) -> str:
    limit = MAX_CHARACTERS // 2
    return message if len(message) <= limit else f"{message[:limit]} [{len(message) - limit} more characters]"
