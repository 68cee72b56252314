"""Holds as text and as JSON."""

from collections.abc import Iterator, Sequence
from typing import Any

from lifecycle.report.lines import Line, folded
from lifecycle.sdk.document import describe
from lifecycle.state.rows import Hold


def hold_lines(holds: Sequence[Hold]) -> Iterator[Line]:
    rows = folded(
        ((describe((hold.kind, hold.key)).strip(), _terms(hold), hold.expired), hold.target) for hold in holds
    )
    for (resource, terms, expired), targets in rows.items():
        yield Line(f"Hold on {f'{targets} {resource}'.strip()}: {terms}", "bold red" if expired else "cyan")


def _terms(hold: Hold) -> str:
    terms = f"{hold.reason} (by {hold.actor} since {hold.since:%Y-%m-%d %H:%M} UTC"
    if hold.expired:
        return f"{terms}; EXPIRED {hold.until:%Y-%m-%d %H:%M} UTC, and in force until it is released)"
    return f"{terms}, until {hold.until:%Y-%m-%d %H:%M} UTC)" if hold.until else f"{terms})"


def holds_json(holds: Sequence[Hold]) -> list[dict[str, Any]]:
    return [
        {
            "target": hold.target,
            "path": [hold.kind, hold.key] if hold.kind else None,
            "reason": hold.reason,
            "actor": hold.actor,
            "since": hold.since.isoformat(timespec="seconds"),
            "until": hold.until and hold.until.isoformat(timespec="seconds"),
            "expired": hold.expired,
        }
        for hold in holds
    ]
