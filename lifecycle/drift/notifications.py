"""Queues notifications about drift. They name resources and targets, and never hold a value or a device's output."""

import uuid
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import NamedTuple

from pydantic import Field

from lifecycle.names import fold
from lifecycle.sdk.stored import StoredModel
from lifecycle.site.site import Site
from lifecycle.state.drift_log import DriftLog, Episode


class Change(NamedTuple):
    """Something that has happened to a drift episode, such as "appeared" or "repaired"."""

    event: str
    episode: Episode
    note: str | None = None


class ChangeGroup(StoredModel):
    """The same change on one or more targets."""

    event: str
    stage: str
    path: tuple[str, ...]
    targets: str
    """Folded, as in `gpu[01-04]`."""
    count: int
    note: str | None


class NotificationModel(StoredModel):
    """A notification as it is queued, and as a webhook gets it."""

    version: int = Field(alias="schema")
    id: str
    site: str
    at: str
    notice: str | None
    changes: list[ChangeGroup]


def queue_notification(log: DriftLog, site: Site, changes: Iterable[Change] = (), notice: str | None = None) -> None:
    """Queues one notification for each of the site's channels, unless there is nothing to say.

    Call it in the transaction that records the changes, so that a crash can neither lose nor repeat it.
    """
    groups: dict[tuple[str, str, tuple[str, ...], str | None], list[str]] = {}
    for event, episode, note in changes:
        groups.setdefault((event, episode.stage, tuple(episode.path), note), []).append(episode.target)
    if not groups and not notice:
        return
    notification = NotificationModel(
        version=1,
        id=str(uuid.uuid4()),
        site=site.name,
        at=datetime.now(UTC).isoformat(timespec="seconds"),
        notice=notice,
        changes=[
            ChangeGroup(event=event, stage=stage, path=path, targets=fold(targets), count=len(targets), note=note)
            for (event, stage, path, note), targets in groups.items()
        ],
    )
    log.enqueue(site.drift.notify, notification.to_json())
