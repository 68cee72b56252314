"""A notification as a title and a few lines for people."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from lifecycle.names import brief
from lifecycle.report.lines import grouped, printable

_MAX_LINES, _MAX_LINE_LENGTH = 20, 300
_GOOD_NEWS = {"cleared": "drift cleared", "readable": "readable again", "repaired": "drift repaired"}
_WORDING = {
    "appeared": "drift appeared",
    "unreadable": "cannot be read",
    "not_repaired": "not repaired",
    **_GOOD_NEWS,
    "held": "now held",
    "ignored": "now ignored",
    "pending": "now waits for an apply",
    "unmanaged": "no longer managed",
}
_BAD_NEWS = ("appeared", "unreadable", "not_repaired")


class Notification(NamedTuple):
    title: str
    text: str
    level: str


def notification(content: Mapping[str, Any]) -> Notification:
    changes = sorted(content["changes"], key=lambda change: list(_WORDING).index(change["event"]))
    events = list(dict.fromkeys(change["event"] for change in changes))
    lines = [content["notice"]] if content["notice"] else []
    same = grouped(changes, lambda change: (change["event"], change["stage"], change["targets"], change["note"]))
    for (event, stage, targets, note), group in same.items():
        resources = brief([" ".join(change["path"]) for change in group])
        shown = targets if len(targets) <= _MAX_LINE_LENGTH else f"{group[0]['count']} targets"
        line = f"{_WORDING[event].capitalize()}: {stage} on {shown}"
        lines.append(line + (f": {resources}" if resources else "") + (f" ({note})" if note else ""))
    if len(lines) > _MAX_LINES:
        lines[_MAX_LINES:] = [f"and {len(lines) - _MAX_LINES} more; see `lifecycle drift --history`"]
    level = "warning" if any(event in _BAD_NEWS for event in events) else "info"
    return Notification(
        f"{content['site']}: {', '.join(_WORDING[event] for event in events) or 'scheduled scans'}",
        printable("\n".join([*lines, f"At {content['at']}"])),
        "success" if events and _GOOD_NEWS.keys() >= set(events) else level,
    )
