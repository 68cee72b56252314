"""Log entries as text and as JSON."""

import logging
import re
from datetime import datetime
from typing import TYPE_CHECKING, Any

from lifecycle.report.lines import Line, printable

if TYPE_CHECKING:
    from lifecycle.state.rows import LogEntry

# Unicode's line separators, and the marks that reorder text.
_LAYOUT_CHARACTERS = re.compile("[\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_STYLES = {logging.DEBUG: "dim", logging.WARNING: "yellow", logging.ERROR: "red"}


def log_line(time: datetime, level: int, logger: str, message: str) -> Line:
    """Returns one entry. Its further lines are indented, so that a device's text cannot pass for another entry."""
    text = _LAYOUT_CHARACTERS.sub(lambda found: ascii(found[0])[1:-1], printable(message)).replace("\n", "\n    | ")
    stamp = f"{time:%Y-%m-%d %H:%M:%S}.{time.microsecond // 1000:03}Z"
    return Line(
        f"{stamp} {logging.getLevelName(level):<7} {logger.removeprefix('lifecycle.')}: {text}", _STYLES.get(level, "")
    )


def entry_line(entry: "LogEntry") -> Line:
    return log_line(entry.time, entry.level, entry.logger, entry.message)


def entry_json(entry: "LogEntry") -> dict[str, Any]:
    return {
        "time": entry.time.isoformat(timespec="milliseconds"),
        "level": logging.getLevelName(entry.level).lower(),
        "logger": entry.logger,
        "message": entry.message,
    }
