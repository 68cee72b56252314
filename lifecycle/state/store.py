"""Reads and writes runs, their steps, events and logs, and baselines, holds and notes.

Plans, undo records and baselines are values in the vault. The store keeps only their names, and the engine decodes
them. Call the methods that write from one thread, unless their docstring says otherwise.
"""

import contextlib
import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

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
    RunChanges,
    RunEvent,
    RunOrigin,
    RunRow,
    RunStatus,
    StepRow,
    StepStatus,
    StoredBaseline,
)
from lifecycle.state.vault import Vault

_MAX_TARGETS_IN_QUERY = 500
_IS_NOT_UNDONE = tables.steps.c.status.in_([status for status in StepStatus if not status.undone])
ArgumentsP = ParamSpec("ArgumentsP")
KeyT = TypeVar("KeyT", bound=tuple[str, ...])


def _retried(
    method: Callable[Concatenate["Store", ArgumentsP], ResultT],
) -> Callable[Concatenate["Store", ArgumentsP], ResultT]:
    """Calls the method again after a lost connection. It must be one transaction, and not consume its arguments."""

    @functools.wraps(method)
    def call(store: "Store", /, *arguments: ArgumentsP.args, **keywords: ArgumentsP.kwargs) -> ResultT:
        return store.database.with_retries(lambda: method(store, *arguments, **keywords))

    return call


class Store:
    """One site's state.

    Where a method takes `among`, it returns the rows of at least those targets. It may return others too.
    """

    def __init__(self, state_dir: Path, passphrase: bytes | None, database: Database | None = None) -> None:
        """Opens the state in `database`, or by default in the SQLite file in `state_dir`."""
        private_dir(state_dir)
        self.database = database or open_local(state_dir)
        self.vault = Vault(self.database, state_dir / KEY_FILE, passphrase)
        self.files = SharedFiles(self.database, self.vault)

    def close(self) -> None:
        self.database.engine.dispose()

    # Runs

    def runs(self, ended_after: datetime | None = None) -> list[RunRow]:
        """Returns the runs, newest first."""
        query = sa.select(tables.runs).where(tables.runs.c.status != tables.PRUNED).order_by(tables.runs.c.id.desc())
        if ended_after:
            query = query.where(tables.runs.c.ended > ended_after)
        return [_run_from(row) for row in self.rows(query)]

    @_retried
    def start_run(self, plan_digest: str, stored_plan: str | None = None, origin: RunOrigin | None = None) -> int:
        """Records a new run, and returns its id. `stored_plan` is a name in the vault."""
        values = {
            "status": RunStatus.RUNNING,
            "actor": actor(),
            "started": datetime.now(UTC),
            "plan_digest": plan_digest,
            "message": "",
            "agenda": stored_plan,
            "origin": origin,
        }
        with self._writing() as connection:
            return _insert(connection, tables.runs, values)

    @_retried
    def set_run(self, run: int, status: RunStatus, message: str | None = None) -> None:
        """Sets a run's status, and its message if one is given."""
        values: dict[str, object] = {"status": status, "ended": None if status.active else datetime.now(UTC)}
        if message is not None:
            values["message"] = message
        with self._writing() as connection:
            connection.execute(tables.runs.update().filter_by(id=run).values(values))

    def run_events(self, run: int, after: int = 0) -> list[RunEvent]:
        """Returns a run's events with an id above `after`, oldest first."""
        events = tables.run_events
        columns = [column for column in events.c if column.name != "run"]
        query = sa.select(*columns).where(events.c.run == run, events.c.id > after).order_by(events.c.id)
        return [RunEvent(**row) for row in self.rows(query)]

    def add_run_events(self, run: int, events: Iterable[RunEvent]) -> None:
        """Appends events to a run, with the current user and time."""
        common = {"run": run, "actor": actor(), "at": datetime.now(UTC)}
        rows = [
            {"kind": event.kind, "wave": event.wave, "target": event.target, "detail": event.detail, **common}
            for event in events
        ]
        if rows:
            self._insert_events(rows)

    @_retried
    def _insert_events(self, rows: Sequence[Mapping[str, Any]]) -> None:
        with self._writing() as connection:
            connection.execute(tables.run_events.insert(), rows)

    def log(self, run: int) -> Iterator[LogEntry]:
        """Yields a run's log in the order in which it was appended. The store must stay open meanwhile."""
        return run_log.read(self.database, self.vault.cipher, run)

    def append_log(self, run: int, entries: Sequence[LogEntry]) -> None:
        """Adds entries to a run's log, all or none. Any thread may call this, without the writer's lock."""
        run_log.append(self.database, self.vault.cipher, run, entries)

    # Steps and baselines

    def steps(self, run: int, among: Collection[str] | None = None) -> list[StepRow]:
        """Returns a run's steps in the order in which they were started."""
        query = _select(tables.steps, among).filter_by(run=run).order_by(tables.steps.c.id)
        return [_step_from(row) for row in self.rows(query)]

    @_retried
    def changes(self, run: int) -> RunChanges:
        """Sums up a run's steps, which is much quicker than reading them."""
        steps = tables.steps
        number = sa.func.json_array_length(steps.c.changes)
        query = sa.select(steps.c.stage, steps.c.target, number).where(steps.c.run == run, number > 0)
        with self.database.transaction() as connection:
            rows = connection.execute(query.order_by(steps.c.id)).all()
        stages, targets, numbers = zip(*rows, strict=True) if rows else ((), (), ())
        return RunChanges(sum(numbers), frozenset(targets), tuple(dict.fromkeys(stages)))

    def steps_not_undone(self) -> list[StepRow]:
        """Returns the steps of all runs that have not been undone, oldest first."""
        query = sa.select(tables.steps).where(_IS_NOT_UNDONE).order_by(tables.steps.c.id)
        return [_step_from(row) for row in self.rows(query)]

    @_retried
    def start_steps(self, run: int, steps: Sequence[StepRow]) -> list[int]:
        """Records new steps, and returns their ids."""
        if not steps:
            return []
        insert = tables.steps.insert().returning(tables.steps.c.id, sort_by_parameter_order=True)
        with self._writing() as connection:
            return list(connection.scalars(insert, [_step_values(run, step) for step in steps]))

    @_retried
    def set_steps(
        self,
        statuses: Mapping[int, tuple[StepStatus, str]],
        baselines: Mapping[tuple[str, str], StoredBaseline | None] | None = None,
    ) -> None:
        """Sets steps' statuses and messages, and in the same transaction the baselines that follow from them.

        `statuses` is keyed by step id, and `baselines` by stage and target. None deletes a baseline.
        """
        if not statuses and not baselines:
            return
        with self._writing() as connection:
            _update_steps(
                connection, {step: {"status": status, "message": text} for step, (status, text) in statuses.items()}
            )
            rows = {key: None if baseline is None else vars(baseline) for key, baseline in (baselines or {}).items()}
            _replace_rows(connection, tables.baselines, rows)

    @_retried
    def set_undo_records(self, undo_records: Mapping[int, str]) -> None:
        """Replaces steps' undo records. `undo_records` maps a step's id to a name in the vault."""
        with self._writing() as connection:
            _update_undo_records(connection, undo_records)

    def baselines(self, stage: str, among: Collection[str] | None = None) -> dict[str, StoredBaseline]:
        """Returns a stage's baselines by target."""
        rows = self.rows(_select(tables.baselines, among).filter_by(stage=stage))
        return {row["target"]: StoredBaseline(row["incarnation"], row["entries"]) for row in rows}

    @_retried
    def void(self, target: str, stages: Collection[str]) -> None:
        """Deletes a target's baselines in `stages`, and marks its steps there as never to be restored."""
        steps, baselines = tables.steps, tables.baselines
        with self._writing() as connection:
            chosen = steps.update().where(steps.c.target == target, steps.c.stage.in_(stages), _IS_NOT_UNDONE)
            connection.execute(chosen.values(status=StepStatus.VOID))
            connection.execute(baselines.delete().where(baselines.c.target == target, baselines.c.stage.in_(stages)))

    @_retried
    def rename(self, names: Mapping[str, str], undo_records: Mapping[int, str]) -> None:
        """Moves all that is stored about targets from old names to new ones, and replaces steps' undo records."""
        with self._writing() as connection:
            rename_targets(connection, names)
            _update_undo_records(connection, undo_records)

    # Holds, notes and drift

    def holds(self) -> list[Hold]:
        """Returns all holds, including those that have expired."""
        return [Hold(**row) for row in self.rows(sa.select(tables.holds).order_by(*tables.holds.primary_key))]

    @_retried
    def change_holds(self, *, add: Sequence[Hold] = (), remove: Sequence[Hold] = ()) -> None:
        """Adds and removes holds in one transaction. A new hold replaces one on the same resource."""
        rows: dict[tuple[str, ...], Mapping[str, Any] | None] = {}
        rows |= {(hold.target, hold.kind, hold.key): None for hold in remove}
        rows |= {(hold.target, hold.kind, hold.key): vars(hold) for hold in add}
        with self._writing() as connection:
            _replace_rows(connection, tables.holds, rows)

    def notes(self, topic: str, among: Collection[str] | None = None) -> dict[str, Any]:
        """Returns the notes on a topic by target."""
        return {row["target"]: row["value"] for row in self.rows(_select(tables.notes, among).filter_by(topic=topic))}

    @_retried
    def set_notes(self, topic: str, values: Mapping[str, Any]) -> None:
        """Sets targets' notes on a topic. None deletes a note. Any thread may call this."""
        if not values:
            return
        with self.database.transaction(writing=True) as connection:
            rows = {(topic, target): None if value is None else {"value": value} for target, value in values.items()}
            _replace_rows(connection, tables.notes, rows)

    @_retried
    def delete_notes(self, target: str, keep: Callable[[str, Any], bool]) -> None:
        """Deletes a target's notes, except those for which `keep(topic, value)` is true."""
        notes = tables.notes
        with self._writing() as connection:
            for row in connection.execute(sa.select(notes).filter_by(target=target)).all():
                if not keep(row.topic, row.value):
                    connection.execute(notes.delete().filter_by(topic=row.topic, target=target))

    @contextlib.contextmanager
    def drift_log(self, *, writing: bool = False) -> Iterator[DriftLog]:
        """Yields the drift history, inside one transaction."""
        with self.database.transaction(writing=writing) as connection:
            yield DriftLog(connection)

    @_retried
    def rows(self, query: "sa.Select[*tuple[Any, ...]]") -> Sequence[sa.RowMapping]:
        """Returns a query's rows. It is for the other modules of this package."""
        with self.database.transaction() as connection:
            return connection.execute(query).mappings().all()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[sa.Connection]:
        """Yields a transaction that also stores the vault's new values, which its rows may refer to."""
        with self.database.transaction(writing=True) as connection:
            self.vault.flush(connection)
            yield connection
        self.vault.mark_saved()


def _run_from(row: sa.RowMapping) -> RunRow:
    values = dict(row)
    return RunRow(stored_plan=values.pop("agenda"), **values)


def _step_from(row: sa.RowMapping) -> StepRow:
    return StepRow(
        wave=row["wave"],
        stage=row["stage"],
        target=row["target"],
        changes=row["changes"],
        undo_record=row["way_back"],
        status=row["status"],
        message=row["message"],
        id=row["id"],
    )


def _step_values(run: int, step: StepRow) -> dict[str, Any]:
    return {
        "run": run,
        "wave": step.wave,
        "stage": step.stage,
        "target": step.target,
        "changes": step.changes,
        "way_back": step.undo_record,
        "status": step.status,
        "message": step.message,
    }


def _insert(connection: sa.Connection, table: sa.Table, values: dict[str, Any]) -> int:
    """Inserts one row, and returns its id."""
    return int(connection.execute(table.insert().values(values).returning(table.c.id)).scalar_one())


def _update_undo_records(connection: sa.Connection, undo_records: Mapping[int, str]) -> None:
    _update_steps(connection, {step: {"way_back": name} for step, name in undo_records.items()})


def _update_steps(connection: sa.Connection, values: Mapping[int, Mapping[str, Any]]) -> None:
    """Sets the same columns of each step, in one statement."""
    if values:
        update = tables.steps.update().where(tables.steps.c.id == sa.bindparam("step"))
        connection.execute(update, [{"step": step, **columns} for step, columns in values.items()])


def _replace_rows(connection: sa.Connection, table: sa.Table, rows: Mapping[KeyT, Mapping[str, Any] | None]) -> None:
    """Replaces rows, which are given by their primary key, in two statements. None deletes a row."""
    names = [column.name for column in table.primary_key]
    keys = [dict(zip(names, key, strict=True)) for key in rows]
    if keys:
        connection.execute(table.delete().where(*(table.c[name] == sa.bindparam(name) for name in names)), keys)
    if new := [{**key, **values} for key, values in zip(keys, rows.values(), strict=True) if values]:
        connection.execute(table.insert(), new)


def _select(table: sa.Table, targets: Collection[str] | None) -> "sa.Select[Any]":
    """Selects the rows of `targets`, or all rows if there are too many targets to name in a query."""
    if targets is None or len(targets) > _MAX_TARGETS_IN_QUERY:
        return sa.select(table)
    return sa.select(table).where(table.c.target.in_(targets))
