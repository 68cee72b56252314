"""Sends tasks to the workers of zones through DBOS, and reads their progress and results.

DBOS queues each task, gives it to one worker, recovers it after a crash, and stores that it has started and its
result as the outputs of two steps (see `lifecycle.workers.workflow`). Commands reach it by SQL, through its
`enqueue_workflow` function and its system tables, because importing it takes 2 s.

Two tables are our own:

- `tasks` holds each request, encrypted. Deleting the row withdraws the task. DBOS can cancel a workflow only from its
  library, and only between steps, while a withdrawn change has to stop in the middle of one.
- `workers` holds the heartbeats. DBOS notices a dead executor only through Conductor, a separate service.
"""

import base64
import json
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel
from sqlalchemy.dialects.postgresql import insert

from lifecycle.state.columns import escape_unstorable
from lifecycle.state.database import ResultT
from lifecycle.state.postgres import WRITER, Postgres
from lifecycle.state.rows import LogEntry
from lifecycle.state.run_log import storable
from lifecycle.state.tables import locks, tasks, workers
from lifecycle.state.vault import Cipher

WORKFLOW, START_STEP, RUN_STEP = "shard", "start", "run"
QUEUE_FORMAT = "shards-1"
"""DBOS's application version. All releases use the same, so that a worker of another release gets the task and can
report the mismatch."""
_ABANDONED_AFTER = timedelta(days=7)
_WORKFLOWS = sa.table("workflow_status", sa.column("workflow_uuid"), sa.column("status"))
_STEPS = sa.table("operation_outputs", sa.column("workflow_uuid"), sa.column("function_name"), sa.column("output"))
_ENQUEUE = sa.text(
    "SELECT enqueue_workflow(workflow_name => :workflow, queue_name => :queue, workflow_id => :id, "
    "positional_args => ARRAY[CAST(:argument AS json)], app_version => :version)"
)


def queue_of(zone: str) -> str:
    """Returns the name of a zone's queue in DBOS."""
    return f"zone {zone}"


@dataclass(frozen=True)
class Task:
    id: str
    version: str
    """The version of lifecycle that sent the task."""
    sealed_request: bytes


@dataclass(frozen=True)
class TaskResult:
    """A worker's reply, or the error that says why there is none, with what the worker logged meanwhile."""

    reply: bytes = b""
    error: str | None = None
    log: Sequence[LogEntry] = field(default_factory=list)


class _ResultHeader(BaseModel):
    """The first line of a stored result. The reply follows it. Other releases read this, so only add to it."""

    error: str | None
    log: list[LogEntry]


@dataclass(frozen=True)
class Progress:
    status: str | None
    """The status of the task's workflow in DBOS."""
    has_started: bool
    result: TaskResult | None

    @property
    def is_active(self) -> bool:
        """Whether DBOS still has the task queued or running."""
        return self.status in ("ENQUEUED", "PENDING")


@dataclass(frozen=True)
class WriterLock:
    """The state of the writer's lock."""

    epoch: int
    is_released: bool
    is_connected: bool
    """Whether a session holds the lock. Its holder has none for a while after the database has restarted."""


class TaskQueue:
    """The tasks of all zones. Any thread may use it."""

    def __init__(self, database: Postgres, cipher: Cipher) -> None:
        self._database, self._cipher = database, cipher

    # For the sender

    def send(self, task_id: str, zone: str, sender: str | None, version: str, request: bytes) -> None:
        """Stores a request and queues it, in one transaction. A worker must have run before, to create DBOS's tables.

        `sender` is the zone of the worker that sends the task, or None for a command.
        """
        sealed = self._cipher.seal(f"request {task_id}", request)
        row = {"id": task_id, "zone": zone, "sender": sender, "version": version, "request": sealed}
        call = {"workflow": WORKFLOW, "queue": queue_of(zone), "id": task_id, "version": QUEUE_FORMAT}

        def store(connection: sa.Connection) -> None:
            connection.execute(insert(tasks).values(sent=sa.func.now(), **row).on_conflict_do_nothing())
            connection.execute(_ENQUEUE, call | {"argument": json.dumps(task_id)})

        self._in_transaction(store, writing=True)

    def progress(self, task_ids: Collection[str]) -> dict[str, Progress]:
        """Returns the progress of those tasks that have not been withdrawn."""
        if not task_ids:
            return {}
        has_started = _step_output(START_STEP, tasks.c.id).exists()
        output = _step_output(RUN_STEP, tasks.c.id).scalar_subquery()
        query = sa.select(tasks.c.id, _WORKFLOWS.c.status, has_started, output).where(tasks.c.id.in_(task_ids))
        rows = self._rows(query.outerjoin(_WORKFLOWS, _WORKFLOWS.c.workflow_uuid == tasks.c.id))
        return {
            task_id: Progress(status, started, self._unseal_result(task_id, stored))
            for task_id, status, started, stored in rows
        }

    def withdraw(self, task_ids: Collection[str] = (), *, sent_by: Collection[str] = ()) -> bool:
        """Deletes those tasks, and all that the workers of the zones `sent_by` have sent.

        Returns whether a worker may still be running one of them.
        """
        chosen = tasks.c.id.in_(task_ids) | tasks.c.sender.in_(sent_by)
        # They are listed first, because a delete that is retried after a lost commit returns no rows.
        listed = self._rows(sa.select(tasks.c.id).where(chosen)) if sent_by else []
        deleted = self._rows(tasks.delete().where(chosen).returning(tasks.c.id))
        if not (withdrawn := {*task_ids, *(row.id for row in (*listed, *deleted))}):
            return False
        # A worker records the start before it reads the request. So one that got a request is seen here.
        steps = sa.select(_STEPS.c.workflow_uuid, _STEPS.c.function_name).where(_STEPS.c.workflow_uuid.in_(withdrawn))
        done = {tuple(row) for row in self._rows(steps)}
        return any((task_id, START_STEP) in done and (task_id, RUN_STEP) not in done for task_id in withdrawn)

    def heartbeat_ages(self) -> dict[str, float]:
        """Returns by zone the seconds since its worker's last heartbeat, or since the database started if later."""
        since = sa.func.greatest(workers.c.seen, sa.func.pg_postmaster_start_time())
        query = sa.select(workers.c.zone, sa.extract("epoch", sa.func.now() - since))
        return {zone: float(age) for zone, age in self._rows(query)}

    def boot_ids(self, within: float) -> set[str]:
        """Returns the boot ids of the machines whose workers sent a heartbeat in the last `within` seconds."""
        is_recent = workers.c.seen > sa.func.now() - timedelta(seconds=within)
        return {row.boot_id for row in self._rows(sa.select(workers.c.boot_id).where(is_recent)) if row.boot_id}

    # For the worker

    def send_heartbeat(self, zone: str, boot_id: str | None) -> None:
        heartbeat = {"seen": sa.func.now(), "boot_id": boot_id}
        row = insert(workers).values(zone=zone, **heartbeat)
        self._execute(row.on_conflict_do_update(index_elements=[workers.c.zone], set_=heartbeat))

    def get(self, task_id: str) -> Task | None:
        """Returns a task, or None if it has been withdrawn."""
        rows = self._rows(sa.select(tasks.c.id, tasks.c.version, tasks.c.request).filter_by(id=task_id))
        return Task(*rows[0]) if rows else None

    def unseal_request(self, task: Task) -> bytes:
        """Returns a task's request. Raises StateError unless it was encrypted with the site's key."""
        return self._cipher.unseal(f"request {task.id}", task.sealed_request)

    def seal_result(self, task_id: str, result: TaskResult) -> str:
        """Returns a result encrypted, as the text that DBOS is to store."""
        header = _ResultHeader(
            error=result.error and escape_unstorable(result.error), log=[storable(entry) for entry in result.log]
        )
        sealed = self._cipher.seal(f"result {task_id}", header.model_dump_json().encode() + b"\n" + result.reply)
        return base64.b64encode(sealed).decode()

    def existing(self, task_ids: Collection[str]) -> set[str]:
        """Returns those of the tasks that their senders have neither collected nor withdrawn."""
        is_chosen = tasks.c.id == sa.any_(sa.literal(list(task_ids), sa.ARRAY(sa.Text)))
        return {row.id for row in self._rows(sa.select(tasks.c.id).where(is_chosen))}

    def writer_lock(self) -> WriterLock | None:
        """Returns the state of the writer's lock, or None if it has never been taken."""
        query = sa.select(locks.c.epoch, locks.c.holder.is_(None), self._database.held(WRITER)).filter_by(name=WRITER)
        return next((WriterLock(*row) for row in self._rows(query)), None)

    def delete_abandoned(self) -> None:
        """Deletes old tasks that a killed command never collected."""
        self._execute(tasks.delete().where(tasks.c.sent < sa.func.now() - _ABANDONED_AFTER))

    def _unseal_result(self, task_id: str, output: str | None) -> TaskResult | None:
        if output is None or (text := json.loads(output)) is None:
            return None
        first_line, _, reply = self._cipher.unseal(f"result {task_id}", base64.b64decode(text)).partition(b"\n")
        header = _ResultHeader.model_validate_json(first_line)
        return TaskResult(reply, header.error, header.log)

    def _rows(self, statement: sa.Executable) -> list[Any]:
        return self._in_transaction(lambda connection: list(connection.execute(statement)))

    def _execute(self, statement: sa.Executable) -> None:
        self._in_transaction(lambda connection: connection.execute(statement))

    def _in_transaction(self, work: Callable[[sa.Connection], ResultT], *, writing: bool = False) -> ResultT:
        def attempt() -> ResultT:
            with self._database.transaction(writing=writing) as connection:
                return work(connection)

        return self._database.with_retries(attempt)


def _step_output(step: str, task_id: sa.ColumnElement[str]) -> "sa.Select[Any]":
    return sa.select(_STEPS.c.output).where(_STEPS.c.workflow_uuid == task_id, _STEPS.c.function_name == step)
