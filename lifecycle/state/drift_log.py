"""Stores the history of drift, and the queue of notifications about it. No rollback depends on either."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any, TypeVar

import sqlalchemy as sa
from pydantic.dataclasses import dataclass

from lifecycle.state.tables import episodes, outbox, scans

_FIELD_OF_COLUMN = {"told": "announced", "news": "payload"}
"""The columns whose fields have other names."""
_COLUMN_OF_FIELD = {field: column for column, field in _FIELD_OF_COLUMN.items()}
RecordT = TypeVar("RecordT")
Subject = tuple[str, str, str, str]
"""Stage, target, kind and key. The last two are empty for a target that cannot be read."""


class EpisodeOutcome(StrEnum):
    """Why an episode ended."""

    RESOLVED = "resolved"
    HELD = "held"
    IGNORED = "ignored"
    UNMANAGED = "unmanaged"
    PENDING = "pending"
    """The resource still differs, but has no baseline to drift from, as after a reinstall."""


class RepairState(StrEnum):
    """The result of an automatic repair."""

    STARTED = "started"
    REPAIRED = "repaired"
    REFUSED = "refused"
    TOO_MUCH = "too_much"


@dataclass(frozen=True, slots=True)
class Episode:
    """One period in which a resource had drifted, or a target could not be read."""

    stage: str
    target: str
    kind: str
    key: str
    first_seen: datetime
    last_seen: datetime
    ended: datetime | None = None
    outcome: EpisodeOutcome | None = None
    announced: bool = False
    """Whether its start has been announced, and its end has not."""
    repair: RepairState | None = None
    """The result of the repair. Each episode gets one attempt."""
    repair_note: str | None = None
    id: int = 0

    @property
    def subject(self) -> Subject:
        return self.stage, self.target, self.kind, self.key

    @property
    def path(self) -> list[str]:
        return [self.kind, self.key] if self.kind else []


@dataclass(frozen=True)
class StageScans:
    """How often a stage has been scanned, and when its latest scan and its latest good scan started."""

    stage: str
    number: int
    started: datetime
    last_good: datetime | None


@dataclass(frozen=True)
class QueuedNotification:
    """A notification that is waiting to be delivered to one channel."""

    id: int
    channel: str
    payload: dict[str, Any]
    made: datetime
    failures: int
    error: str | None


class DriftLog:
    """Reads and writes the drift history within one transaction."""

    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection

    def episodes(self, ended_after: datetime | None = None) -> list[Episode]:
        """Returns the open episodes. `ended_after` adds those that ended later, or whose end is unannounced."""
        chosen: sa.ColumnElement[bool] = episodes.c.ended.is_(None)
        if ended_after:
            chosen |= (episodes.c.ended > ended_after) | episodes.c.told
        return self._read(Episode, sa.select(episodes).where(chosen).order_by(episodes.c.id))

    def unannounced(self, *, starts: bool) -> list[Episode]:
        """Returns the episodes whose end is unannounced. `starts` adds the open ones whose start is."""
        chosen = episodes.c.ended.is_not(None) & episodes.c.told
        if starts:
            chosen |= episodes.c.ended.is_(None) & ~episodes.c.told
        return self._read(Episode, sa.select(episodes).where(chosen).order_by(episodes.c.id))

    def recurring(self, since: datetime, times: int) -> set[Subject]:
        """Returns the subjects of which at least this many episodes began after `since`."""
        subject = episodes.c.stage, episodes.c.target, episodes.c.kind, episodes.c.key
        query = sa.select(*subject).where(episodes.c.first_seen > since).group_by(*subject)
        found = self._connection.execute(query.having(sa.func.count() >= times))
        return {(stage, target, kind, key) for stage, target, kind, key in found}

    def replace_times_after(self, moment: datetime, instead: datetime) -> None:
        """Replaces every time of an episode that lies after `moment`."""
        times = episodes.c.first_seen, episodes.c.last_seen, episodes.c.ended
        values = {time: sa.case((time > moment, sa.literal(instead, time.type)), else_=time) for time in times}
        self._connection.execute(episodes.update().where(sa.or_(*(time > moment for time in times))).values(values))

    def latest_ended(
        self, limit: int, stages: Collection[str] | None = None, targets: Collection[str] | None = None
    ) -> list[Episode]:
        """Returns up to `limit` episodes that have ended, latest first."""
        query = sa.select(episodes).where(episodes.c.ended.is_not(None)).order_by(episodes.c.ended.desc())
        for column, names in ((episodes.c.stage, stages), (episodes.c.target, targets)):
            if names is not None:
                # As literals, since there can be more names than a statement may have parameters.
                query = query.where(column.in_(sa.bindparam(None, list(names), literal_execute=True)))
        return self._read(Episode, query.limit(limit))

    def begin(self, new: Sequence[Episode]) -> None:
        """Records new episodes."""
        fields = {column.name: _field_of(column) for column in episodes.c if column.name != "id"}
        if rows := [{column: getattr(episode, field) for column, field in fields.items()} for episode in new]:
            self._connection.execute(episodes.insert(), rows)

    def update(self, chosen: Iterable[Episode], **values: Any) -> None:
        """Sets the same fields on each of the episodes."""
        columns = {_COLUMN_OF_FIELD.get(field, field): value for field, value in values.items()}
        if rows := [{"which": episode.id} for episode in chosen]:
            self._connection.execute(
                episodes.update().where(episodes.c.id == sa.bindparam("which")).values(columns), rows
            )

    def scans(self) -> dict[str, StageScans]:
        """Returns the record of scans by stage."""
        return {record.stage: record for record in self._read(StageScans, sa.select(scans))}

    def count_scan(self, stage: str, started: datetime, *, good: bool) -> None:
        """Records one more scan of a stage."""
        before = self.scans().get(stage, StageScans(stage, 0, started, None))
        # A time in the future was recorded before the clock was set back, so it is ignored.
        now = datetime.now(UTC)
        good_times = (before.last_good, started if good else None)
        last_good = max((at for at in good_times if at and at <= now), default=None)
        started = max((at for at in (started, before.started) if at <= now), default=now)
        self._connection.execute(scans.delete().filter_by(stage=stage))
        values = {"number": before.number + 1, "started": started, "last_good": last_good}
        self._connection.execute(scans.insert().values(stage=stage, **values))

    def enqueue(self, channels: Iterable[str], payload: Mapping[str, Any]) -> None:
        """Queues a notification for each channel."""
        for channel in channels:
            values = {"channel": channel, "news": payload, "made": datetime.now(UTC), "failures": 0}
            self._connection.execute(outbox.insert().values(values))

    def next_queued(self, channel: str) -> QueuedNotification | None:
        """Returns the oldest notification that is queued for a channel."""
        query = sa.select(outbox).filter_by(channel=channel).order_by(outbox.c.id).limit(1)
        return next(iter(self._read(QueuedNotification, query)), None)

    def queued(self) -> dict[str, tuple[int, str | None]]:
        """Returns for each channel the number of queued notifications, and the error of its last failed delivery."""
        query = sa.select(outbox.c.channel, sa.func.count(), sa.func.max(outbox.c.error)).group_by(outbox.c.channel)
        return {channel: (number, error) for channel, number, error in self._connection.execute(query)}

    def record_delivery(self, message: QueuedNotification, error: str | None) -> None:
        """Records an attempt at delivery: removes the notification, or with `error` counts a failure."""
        failed = outbox.update().values(failures=outbox.c.failures + 1, error=error)
        self._connection.execute((failed if error else outbox.delete()).where(outbox.c.id == message.id))

    def prune(self, before: datetime, channels: Collection[str]) -> None:
        """Deletes old episodes that have ended, and old notifications for channels other than `channels`."""
        self._connection.execute(episodes.delete().where(episodes.c.ended < before, ~episodes.c.told))
        self._connection.execute(outbox.delete().where(outbox.c.made < before, outbox.c.channel.not_in(channels)))

    def _read(self, model: type[RecordT], query: "sa.Select[Any]") -> list[RecordT]:
        fields = list(map(_field_of, query.selected_columns))
        return [model(**dict(zip(fields, row, strict=True))) for row in self._connection.execute(query).all()]


def _field_of(column: "sa.ColumnElement[Any]") -> str:
    name = str(column.key)
    return _FIELD_OF_COLUMN.get(name, name)
