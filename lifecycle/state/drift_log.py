"""What scans have found over time, and the notifications that are owed for it. No rollback depends on any of it."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any

import sqlalchemy as sa

from lifecycle.state.tables import episodes, outbox, scans

Subject = tuple[str, str, str, str]
"""Stage, target, kind and key. The last two are empty for a target that cannot be read."""


class Ending(StrEnum):
    RESOLVED = "resolved"
    HELD = "held"
    IGNORED = "ignored"
    UNMANAGED = "unmanaged"
    PENDING = "pending"
    """It still differs, and nothing has been applied that it could have drifted from, as after a reinstall."""


class RepairState(StrEnum):
    STARTED = "started"
    REPAIRED = "repaired"
    REFUSED = "refused"
    TOO_MUCH = "too_much"


@dataclass(frozen=True, slots=True)
class Episode:
    stage: str
    target: str
    kind: str
    key: str
    first_seen: datetime
    last_seen: datetime
    ended: datetime | None = None
    outcome: str | None = None
    told: bool = False
    """Whether its beginning has been announced, and its end has not."""
    repair: str | None = None
    """What came of the one try at repairing it."""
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
    stage: str
    number: int
    started: datetime
    last_good: datetime | None


@dataclass(frozen=True)
class Message:
    id: int
    channel: str
    news: dict[str, Any]
    made: datetime
    failures: int
    error: str | None


class DriftLog:
    """Within one transaction."""

    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection

    def episodes(self, ended_after: datetime | None = None) -> list[Episode]:
        """Those that are open, and with a time also those that ended after it or are yet to be told of."""
        chosen: sa.ColumnElement[bool] = episodes.c.ended.is_(None)
        if ended_after:
            chosen |= (episodes.c.ended > ended_after) | episodes.c.told
        return self._read(Episode, sa.select(episodes).where(chosen).order_by(episodes.c.id))

    def latest_ended(
        self, most: int, stages: Collection[str] | None = None, targets: Collection[str] | None = None
    ) -> list[Episode]:
        query = sa.select(episodes).where(episodes.c.ended.is_not(None)).order_by(episodes.c.ended.desc())
        for column, names in ((episodes.c.stage, stages), (episodes.c.target, targets)):
            query = (
                query
                if names is None
                else query.where(column.in_(sa.bindparam(None, list(names), literal_execute=True)))
            )
        return self._read(Episode, query.limit(most))

    def begin(self, new: Sequence[Episode]) -> None:
        if new:
            names = [column.name for column in episodes.c if column.name != "id"]
            self._connection.execute(episodes.insert(), [{name: getattr(each, name) for name in names} for each in new])

    def update(self, chosen: Iterable[Episode], **values: Any) -> None:
        if rows := [{"which": each.id} for each in chosen]:
            self._connection.execute(
                episodes.update().where(episodes.c.id == sa.bindparam("which")).values(values), rows
            )

    def scans(self) -> dict[str, StageScans]:
        return {each.stage: each for each in self._read(StageScans, sa.select(scans))}

    def count_scan(self, stage: str, started: datetime, *, good: bool) -> None:
        before = self.scans().get(stage, StageScans(stage, 0, started, None))
        # A time that is yet to come was taken before the clock was set back, and says nothing of what is later.
        now = datetime.now(UTC)
        last_good = max((at for at in (before.last_good, good and started) if at and at <= now), default=None)
        started = max((at for at in (started, before.started) if at <= now), default=now)
        self._connection.execute(scans.delete().filter_by(stage=stage))
        values = {"number": before.number + 1, "started": started, "last_good": last_good}
        self._connection.execute(scans.insert().values(stage=stage, **values))

    def owe(self, channels: Iterable[str], news: Mapping[str, Any]) -> None:
        for channel in channels:
            values = {"channel": channel, "news": news, "made": datetime.now(UTC), "failures": 0}
            self._connection.execute(outbox.insert().values(values))

    def next_owed(self, channel: str) -> Message | None:
        query = sa.select(outbox).filter_by(channel=channel).order_by(outbox.c.id).limit(1)
        return next(iter(self._read(Message, query)), None)

    def owed(self) -> dict[str, tuple[int, str | None]]:
        """For each channel, how many messages wait, and why the first does."""
        query = sa.select(outbox.c.channel, sa.func.count(), sa.func.max(outbox.c.error)).group_by(outbox.c.channel)
        return {channel: (number, error) for channel, number, error in self._connection.execute(query)}

    def settle(self, message: Message, error: str | None) -> None:
        failed = outbox.update().values(failures=outbox.c.failures + 1, error=error)
        self._connection.execute((failed if error else outbox.delete()).where(outbox.c.id == message.id))

    def prune(self, before: datetime, channels: Collection[str]) -> None:
        """What is still open stays, and so does a message for a channel that exists."""
        self._connection.execute(episodes.delete().where(episodes.c.ended < before, ~episodes.c.told))
        self._connection.execute(outbox.delete().where(outbox.c.made < before, outbox.c.channel.not_in(channels)))

    def _read(self, shape: type[Any], query: "sa.Select[Any]") -> list[Any]:
        return [shape(**row) for row in self._connection.execute(query).mappings()]
