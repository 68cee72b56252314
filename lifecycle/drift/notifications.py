"""What a notification says. It names resources and targets, and never holds a value or a device's words."""

import uuid
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import NamedTuple

from lifecycle.names import fold
from lifecycle.site.site import Site
from lifecycle.state.drift_log import DriftLog, Episode


class Change(NamedTuple):
    event: str
    episode: Episode
    note: str | None = None


def announce(log: DriftLog, site: Site, changes: Iterable[Change] = (), notice: str | None = None) -> None:
    """In the transaction that records the changes, so that a crash can neither lose the news nor repeat it."""
    groups: dict[tuple[str, str, tuple[str, ...], str | None], list[str]] = {}
    for event, episode, note in changes:
        groups.setdefault((event, episode.stage, tuple(episode.path), note), []).append(episode.target)
    if not groups and not notice:
        return
    news = {
        "schema": 1,
        "id": str(uuid.uuid4()),
        "site": site.name,
        "at": datetime.now(UTC).isoformat(timespec="seconds"),
        "notice": notice,
        "changes": [
            {
                "event": event,
                "stage": stage,
                "path": path,
                "targets": fold(targets),
                "count": len(targets),
                "note": note,
            }
            for (event, stage, path, note), targets in groups.items()
        ],
    }
    log.owe(site.drift.notify, news)
