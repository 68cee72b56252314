"""Runs, their steps and marks, baselines and holds, as rows. The engine gives meaning to encrypted values."""

import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Concatenate, ParamSpec

import sqlalchemy as sa

from lifecycle.paths import private_dir
from lifecycle.state import run_log, tables
from lifecycle.state.database import Database, ResultT
from lifecycle.state.drift_log import DriftLog
from lifecycle.state.files import SharedFiles
from lifecycle.state.local import KEY_FILE, open_local
from lifecycle.state.lock import actor
from lifecycle.state.renaming import rename_targets
from lifecycle.state.rows import (
    Hold,
    LogEntry,
    RunEvent,
    RunEventKind,
    RunOrigin,
    RunRow,
    RunStatus,
    StepRow,
    StepStatus,
    StoredBaseline,
)
from lifecycle.state.vault import Vault

_MOST_NAMED = 500
_STANDING = tables.steps.c.status.in_([status for status in StepStatus if not status.undone])
ArgumentsP = ParamSpec("ArgumentsP")


def _patient(
    method: Callable[Concatenate["Store", ArgumentsP], ResultT],
) -> Callable[Concatenate["Store", ArgumentsP], ResultT]:
    """For a method that is one transaction, and can be called again with the same arguments."""

    def call(store: "Store", /, *arguments: ArgumentsP.args, **keywords: ArgumentsP.kwargs) -> ResultT:
        return store.database.patiently(lambda: method(store, *arguments, **keywords))

    return call


class Store:
    def __init__(self, state_dir: Path, passphrase: bytes | None, database: Database | None = None) -> None:
        """By default, in SQLite."""
        private_dir(state_dir)
        self.database = database or open_local(state_dir)
        self.vault = Vault(self.database, state_dir / KEY_FILE, passphrase)
        self.files = SharedFiles(self.database, self.vault)

    def close(self) -> None:
        self.database.engine.dispose()

    @contextlib.contextmanager
    def drift_log(self, *, writing: bool = False) -> Iterator[DriftLog]:
        with self.database.transaction(writing=writing) as connection:
            yield DriftLog(connection)

    @_patient
    def baselines(self, stage: str, among: Collection[str] | None = None) -> dict[str, StoredBaseline]:
        """With `among`, at least those targets'."""
        with self.database.transaction() as connection:
            rows = connection.execute(_select(tables.baselines, among).where(tables.baselines.c.stage == stage))
            return {row.target: StoredBaseline(row.incarnation, row.entries) for row in rows}

    @_patient
    def runs(self, ended_after: datetime | None = None) -> list[RunRow]:
        """Newest first."""
        query = sa.select(tables.runs).order_by(tables.runs.c.id.desc())
        with self.database.transaction() as connection:
            rows = connection.execute(query.where(tables.runs.c.ended > ended_after) if ended_after else query).all()
        return [
            RunRow(
                row.id,
                RunStatus(row.status),
                row.actor,
                row.started,
                row.ended,
                row.plan_digest,
                row.message,
                row.agenda,
                row.origin,
            )
            for row in rows
        ]

    @_patient
    def steps(self, run: int, among: Collection[str] | None = None) -> list[StepRow]:
        """In the order in which they were started. With `among`, at least those targets'."""
        steps = tables.steps
        query = _select(steps, among).where(steps.c.run == run).order_by(steps.c.id)
        with self.database.transaction() as connection:
            rows = connection.execute(query).all()
        return list(map(_step_from, rows))

    @_patient
    def marks(self, run: int, after: int = 0) -> list[RunEvent]:
        marks = tables.marks
        query = sa.select(marks).where(marks.c.run == run, marks.c.id > after).order_by(marks.c.id)
        with self.database.transaction() as connection:
            rows = connection.execute(query).all()
        return [
            RunEvent(RunEventKind(row.kind), row.wave, row.target, row.detail, row.actor, row.at, row.id)
            for row in rows
        ]

    @_patient
    def holds(self) -> list[Hold]:
        with self.database.transaction() as connection:
            rows = connection.execute(sa.select(tables.holds).order_by(*tables.holds.primary_key)).mappings().all()
        return [Hold(**row) for row in rows]

    @_patient
    def change_holds(self, *, add: Sequence[Hold] = (), remove: Sequence[Hold] = ()) -> None:
        with self._writing() as connection:
            for hold in (*remove, *add):
                connection.execute(tables.holds.delete().filter_by(target=hold.target, kind=hold.kind, key=hold.key))
            for hold in add:
                connection.execute(tables.holds.insert().values(vars(hold)))

    @_patient
    def notes(self, topic: str, among: Collection[str] | None = None) -> dict[str, Any]:
        """By target. With `among`, at least those targets'."""
        with self.database.transaction() as connection:
            rows = connection.execute(_select(tables.notes, among).where(tables.notes.c.topic == topic))
            return {row.target: row.value for row in rows}

    @_patient
    def set_notes(self, topic: str, values: Mapping[str, Any]) -> None:
        """None removes a target's note. Unlike the other writes, this may come from any thread."""
        if not values:
            return
        with self.database.transaction(writing=True) as connection:
            for target, value in values.items():
                connection.execute(tables.notes.delete().filter_by(topic=topic, target=target))
                if value is not None:
                    connection.execute(tables.notes.insert().values(topic=topic, target=target, value=value))

    @_patient
    def standing_steps(self) -> list[StepRow]:
        """Of all runs, those that are not undone, oldest first."""
        with self.database.transaction() as connection:
            rows = connection.execute(sa.select(tables.steps).where(_STANDING).order_by(tables.steps.c.id)).all()
        return list(map(_step_from, rows))

    @_patient
    def void(self, target: str, stages: Collection[str]) -> None:
        """Forgets a node's snapshots and baselines in those stages."""
        steps, baselines = tables.steps, tables.baselines
        with self._writing() as connection:
            chosen = steps.update().where(steps.c.target == target, steps.c.stage.in_(stages), _STANDING)
            connection.execute(chosen.values(status=StepStatus.VOID))
            connection.execute(baselines.delete().where(baselines.c.target == target, baselines.c.stage.in_(stages)))

    @_patient
    def forget_notes(self, target: str, keep: Callable[[str, Any], bool]) -> None:
        """`keep` gets each note's topic and value."""
        notes = tables.notes
        with self._writing() as connection:
            for row in connection.execute(sa.select(notes).filter_by(target=target)).all():
                if not keep(row.topic, row.value):
                    connection.execute(notes.delete().filter_by(topic=row.topic, target=target))

    @_patient
    def rename(self, names: Mapping[str, str], ways_back: Mapping[int, str]) -> None:
        """Moves all that is kept of targets from their old names to their new ones, and sets steps' ways back."""
        with self._writing() as connection:
            rename_targets(connection, names)
            _set_ways_back(connection, ways_back)

    def add_marks(self, run: int, marks: Iterable[RunEvent]) -> None:
        common = {"run": run, "actor": actor(), "at": datetime.now(UTC)}
        rows = [{name: getattr(mark, name) for name in ("kind", "wave", "target", "detail")} | common for mark in marks]
        if rows:
            self._insert_marks(rows)

    @_patient
    def _insert_marks(self, rows: Sequence[Mapping[str, Any]]) -> None:
        with self._writing() as connection:
            connection.execute(tables.marks.insert(), rows)

    @_patient
    def start_run(self, plan_digest: str, stored_plan: str | None = None, origin: RunOrigin | None = None) -> int:
        values = {"status": RunStatus.RUNNING, "actor": actor(), "plan_digest": plan_digest, "message": ""}
        with self._writing() as connection:
            insert = tables.runs.insert().values(started=datetime.now(UTC), agenda=stored_plan, origin=origin, **values)
            return int(connection.execute(insert.returning(tables.runs.c.id)).scalar_one())

    def append_log(self, run: int, entries: Sequence[LogEntry]) -> None:
        """Adds entries to a run's log, all or none. Any thread may call this, without the writer's lock."""
        run_log.append(self.database, self.vault.cipher, run, entries)

    def log(self, run: int) -> Iterator[LogEntry]:
        """Yields a run's log in the order in which it was appended. The store must stay open meanwhile."""
        return run_log.read(self.database, self.vault.cipher, run)

    @_patient
    def set_run(self, run: int, status: RunStatus, message: str | None = None) -> None:
        values: dict[str, object] = {"status": status, "ended": None if status.active else datetime.now(UTC)}
        if message is not None:
            values["message"] = message
        with self._writing() as connection:
            connection.execute(tables.runs.update().where(tables.runs.c.id == run).values(values))

    @_patient
    def start_steps(self, run: int, steps: Sequence[StepRow]) -> list[int]:
        with self._writing() as connection:
            inserts = (
                tables.steps.insert().values({**{k: v for k, v in vars(step).items() if k != "id"}, "run": run})
                for step in steps
            )
            return [int(connection.execute(insert.returning(tables.steps.c.id)).scalar_one()) for insert in inserts]

    @_patient
    def set_ways_back(self, ways_back: Mapping[int, str]) -> None:
        """By step."""
        with self._writing() as connection:
            _set_ways_back(connection, ways_back)

    @_patient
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
        with self.database.transaction(writing=True) as connection:
            self.vault.flush(connection)
            yield connection
        self.vault.flushed()


def _step_from(row: "sa.Row[Any]") -> StepRow:
    return StepRow(
        row.wave, row.stage, row.target, row.changes, row.way_back, StepStatus(row.status), row.message, row.id
    )


def _set_ways_back(connection: sa.Connection, ways_back: Mapping[int, str]) -> None:
    for step, name in ways_back.items():
        connection.execute(tables.steps.update().where(tables.steps.c.id == step).values(way_back=name))


def _select(table: sa.Table, targets: Collection[str] | None) -> "sa.Select[Any]":
    everything = sa.select(table)
    return (
        everything if targets is None or len(targets) > _MOST_NAMED else everything.where(table.c.target.in_(targets))
    )
