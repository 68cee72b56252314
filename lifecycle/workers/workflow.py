"""Runs each task of a zone as a DBOS workflow with two steps, `start` and `run`.

DBOS gives a task to one worker, and after a crash gives it to that worker's successor. It stores each step's output
only for the worker that owns the task, so one that has been replaced cannot answer for its successor.

DBOS runs a step at least once, and cannot stop one that is running. So two things remain ours: a repeated write first
waits for what the dead worker began, and a lease stops a worker whose command has moved on (see `session`).
"""

import contextlib
import secrets
from typing import Protocol

import sqlalchemy as sa

from lifecycle.state.database import StateError
from lifecycle.state.server import Server
from lifecycle.state.task_queue import QUEUE_FORMAT, RUN_STEP, START_STEP, WORKFLOW, TaskQueue, queue_of

_POLL_SECONDS = 0.05
# A task can wait for those that it sends to other zones, so a small pool could deadlock.
_MAX_TASKS = 1024
_FINISHED = ["SUCCESS", "ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"]


class Handler(Protocol):
    def accepting(self) -> contextlib.AbstractContextManager[None]:
        """Returns a context that lasts from before a task starts until its result is stored."""

    def handle(self, task_id: str, *, is_repeat: bool) -> str | None:
        """Runs a task and returns its encrypted result, or None if it has been withdrawn."""


def launch(server: Server, zone: str, handler: Handler) -> None:
    """Starts DBOS's threads, which recover the zone's unfinished tasks and then serve its queue."""
    from dbos import DBOS, DBOSPortableJSONSerializer

    DBOS(
        config={
            "name": "lifecycle",
            "system_database_url": "postgresql://given-as-an-engine/state",
            "system_database_engine": server.new_engine(),
            "dbos_system_schema": server.schema,
            "application_version": QUEUE_FORMAT,
            "executor_id": zone,
            # The default is pickle, which would run code from rows that the site's key does not authenticate.
            "serializer": DBOSPortableJSONSerializer(),
            "use_listen_notify": False,
            "max_executor_threads": _MAX_TASKS,
            "log_level": "ERROR",
        }
    )

    @DBOS.step(name=START_STEP)
    def start(attempt: str) -> str:
        return attempt

    @DBOS.step(name=RUN_STEP)
    def run(task_id: str, is_repeat: bool) -> str | None:
        return handler.handle(task_id, is_repeat=is_repeat)

    @DBOS.workflow(name=WORKFLOW)
    def shard(task_id: str) -> None:
        with handler.accepting():
            # In a recovered workflow, DBOS returns what `start` stored in the first attempt. Its own count of
            # attempts would include one that was dequeued and never started.
            attempt = secrets.token_hex(16)
            run(task_id, is_repeat=start(attempt) != attempt)

    DBOS.listen_queues([queue_of(zone)])
    try:
        DBOS.launch()
        DBOS.register_queue(queue_of(zone), polling_interval_sec=_POLL_SECONDS, on_conflict="always_update")
    except sa.exc.DBAPIError as error:
        raise StateError(server.describe_error(error.orig)) from None


def delete_collected(queue: TaskQueue, zone: str) -> None:
    """Deletes the zone's finished workflows with their results, except those that a sender has yet to read."""
    from dbos import DBOS

    workflows = DBOS.list_workflows(status=_FINISHED, executor_id=zone, load_input=False, load_output=False)
    if finished := {workflow.workflow_id for workflow in workflows}:
        DBOS.delete_workflows(sorted(finished - queue.existing(finished)))
