"""Runs, their steps and baselines, as rows. What the encrypted values mean is the engine's business."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path

import sqlalchemy as sa

from lifecycle.paths import private_dir
from lifecycle.state import tables
from lifecycle.state.database import Database
from lifecycle.state.lock import actor
from lifecycle.state.vault import Vault


class RunStatus(StrEnum):
    RUNNING = "running"
    APPLIED = "applied"
    ROLLING_BACK = "rolling_back"
    ROLLED_BACK = "rolled_back"
    PARTLY_ROLLED_BACK = "partly_rolled_back"
    """All is undone but for changes that had no way back."""
    STUCK = "stuck"
    """A rollback could not finish."""
    INTERRUPTED = "interrupted"
    ABANDONED = "abandoned"

    @property
    def active(self) -> bool:
        return self in (RunStatus.RUNNING, RunStatus.ROLLING_BACK)

    @property
    def unfinished(self) -> bool:
        return self.active or self in (RunStatus.STUCK, RunStatus.INTERRUPTED)


class StepStatus(StrEnum):
    STARTED = "started"
    """The way back is stored, and the change may have begun."""
    APPLIED = "applied"
    RESTORING = "restoring"
    RESTORED = "restored"
    KEPT = "kept"
    """Restored but for a change that had no way back."""


@dataclass(frozen=True)
class StoredBaseline:
    incarnation: str | None
    entries: str


@dataclass(frozen=True)
class StepRow:
    wave: int
    stage: str
    target: str
    changes: list[str]
    way_back: str
    status: StepStatus = StepStatus.STARTED
    message: str = ""
    id: int = 0


@dataclass(frozen=True)
class RunRow:
    id: int
    status: RunStatus
    actor: str
    started: datetime
    ended: datetime | None
    plan_digest: str
    message: str


class Store:
    def __init__(self, state_dir: Path, passphrase: bytes | None) -> None:
        self.database = Database(private_dir(state_dir) / "state.db")
        self.vault = Vault(self.database, state_dir / "key", passphrase)

    def close(self) -> None:
        self.database.engine.dispose()

    def baselines(self, stage: str) -> dict[str, StoredBaseline]:
        with self.database.transaction() as connection:
            rows = connection.execute(sa.select(tables.baselines).where(tables.baselines.c.stage == stage))
            return {row.target: StoredBaseline(row.incarnation, row.entries) for row in rows}

    def runs(self) -> list[RunRow]:
        """Newest first."""
        with self.database.transaction() as connection:
            rows = connection.execute(sa.select(tables.runs).order_by(tables.runs.c.id.desc())).all()
        return [
            RunRow(
                row.id,
                RunStatus(row.status),
                row.actor,
                row.started.replace(tzinfo=UTC),
                row.ended and row.ended.replace(tzinfo=UTC),
                row.plan_digest,
                row.message,
            )
            for row in rows
        ]

    def steps(self, run: int) -> list[StepRow]:
        """In the order in which they were started."""
        query = sa.select(tables.steps).where(tables.steps.c.run == run).order_by(tables.steps.c.id)
        with self.database.transaction() as connection:
            rows = connection.execute(query).all()
        return [
            StepRow(
                row.wave, row.stage, row.target, row.changes, row.way_back, StepStatus(row.status), row.message, row.id
            )
            for row in rows
        ]

    def start_run(self, plan_digest: str) -> int:
        values = {"status": RunStatus.RUNNING, "actor": actor(), "plan_digest": plan_digest, "message": ""}
        with self._writing() as connection:
            insert = tables.runs.insert().values(started=datetime.now(UTC), **values).returning(tables.runs.c.id)
            return int(connection.execute(insert).scalar_one())

    def set_run(self, run: int, status: RunStatus, message: str | None = None) -> None:
        values: dict[str, object] = {"status": status, "ended": None if status.active else datetime.now(UTC)}
        if message is not None:
            values["message"] = message
        with self._writing() as connection:
            connection.execute(tables.runs.update().where(tables.runs.c.id == run).values(values))

    def start_steps(self, run: int, steps: Sequence[StepRow]) -> list[int]:
        with self._writing() as connection:
            inserts = (
                tables.steps.insert().values({**{k: v for k, v in vars(step).items() if k != "id"}, "run": run})
                for step in steps
            )
            return [int(connection.execute(insert.returning(tables.steps.c.id)).scalar_one()) for insert in inserts]

    def set_steps(
        self,
        statuses: Mapping[int, tuple[StepStatus, str]],
        baselines: Mapping[tuple[str, str], StoredBaseline | None] | None = None,
    ) -> None:
        """Move steps on, together with the baselines (by stage and target) that this brings about."""
        with self._writing() as connection:
            for step, (status, message) in statuses.items():
                connection.execute(
                    tables.steps.update().where(tables.steps.c.id == step).values(status=status, message=message)
                )
            for (stage, target), baseline in (baselines or {}).items():
                connection.execute(tables.baselines.delete().filter_by(stage=stage, target=target))
                if baseline:
                    connection.execute(tables.baselines.insert().values(stage=stage, target=target, **vars(baseline)))

    @contextlib.contextmanager
    def _writing(self) -> Iterator[sa.Connection]:
        with self.database.transaction() as connection:
            self.vault.flush(connection)
            yield connection
