"""Passes the log entries that a worker sent back to this process's loggers."""

import logging
from collections.abc import Iterable

from lifecycle.state.rows import LogEntry


def wanted_level() -> int:
    """Returns the lowest level that this process logs. A worker sends nothing below it."""
    return logging.getLogger("lifecycle").getEffectiveLevel()


def replay(zone: str, entries: Iterable[LogEntry]) -> None:
    """Logs each entry again, with its own logger, level and time, and with the zone before its message."""
    for entry in entries:
        logger = logging.getLogger(entry.logger)
        if logger.isEnabledFor(entry.level):
            record = logger.makeRecord(entry.logger, entry.level, "", 0, "[zone %s] %s", (zone, entry.message), None)
            record.created, record.msecs = entry.time.timestamp(), entry.time.microsecond // 1000
            logger.handle(record)
