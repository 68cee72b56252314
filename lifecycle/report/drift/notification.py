"""News as a title and a few lines for people."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from lifecycle.names import brief
from lifecycle.report.lines import grouped, printable

_MOST_LINES, _LONGEST_LINE = 20, 300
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


def notification(news: Mapping[str, Any]) -> Notification:
    changes = sorted(news["changes"], key=lambda each: list(_WORDING).index(each["event"]))
    events = list(dict.fromkeys(each["event"] for each in changes))
    lines = [news["notice"]] if news["notice"] else []
    same = grouped(changes, lambda each: (each["event"], each["stage"], each["targets"], each["note"]))
    for (event, stage, targets, note), group in same.items():
        resources = brief([" ".join(each["path"]) for each in group])
        shown = targets if len(targets) <= _LONGEST_LINE else f"{group[0]['count']} targets"
        line = f"{_WORDING[event].capitalize()}: {stage} on {shown}"
        lines.append(line + f": {resources}" * bool(resources) + f" ({note})" * bool(note))
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = [f"and {len(lines) - _MOST_LINES} more; see `lifecycle drift --history`"]
    level = "warning" if any(each in _BAD_NEWS for each in events) else "info"
    return Notification(
        f"{news['site']}: {', '.join(_WORDING[each] for each in events) or 'scheduled scans'}",
        printable("\n".join([*lines, f"At {news['at']}"])),
        "success" if events and _GOOD_NEWS.keys() >= set(events) else level,
    )
