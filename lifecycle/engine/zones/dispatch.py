"""Sends requests to zones, and waits for the results for as long as their workers are alive."""

import contextlib
import math
import secrets
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from lifecycle.host.lease import Lease, now
from lifecycle.host.waiting import pause, poll
from lifecycle.state.database import StateError
from lifecycle.state.shared_lock import LEASE_SECONDS
from lifecycle.state.task_queue import Progress, TaskQueue, TaskResult

HEARTBEAT_SECONDS = 1.0
_MAX_MISSED_HEARTBEATS = 3
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.02, 0.25
_OUTAGE_SECONDS = 2.0
"""A query that takes longer than this is taken to have waited for the database to come back."""


@dataclass
class _SentTask:
    id: str = field(default_factory=lambda: secrets.token_hex(16))
    sent_at: float = field(default_factory=now)


class Dispatcher:
    """Sends one command's requests. Any thread may use it."""

    def __init__(self, queue: TaskQueue, lease: Lease, deadline: float, version: str, sender: str | None) -> None:
        """`deadline` is how many seconds to wait for a worker without a heartbeat. `sender` is a worker's own zone."""
        self._queue, self._lease, self._deadline = queue, lease, deadline
        self._version, self._sender = version, sender
        self._first_needed: dict[str, float] = {}
        """When each zone got its first request. A command waits for a dead zone only once."""
        self._outage_ended = -math.inf

    def run(self, requests: Mapping[str, bytes]) -> dict[str, TaskResult]:
        """Sends each zone its request, and returns a result for each. No worker acts on one once this has returned."""
        results: dict[str, TaskResult] = {}
        sent: dict[str, _SentTask] = {}
        began = now()
        for zone in requests:
            self._first_needed.setdefault(zone, began)

        def is_finished() -> bool:
            self._advance(requests, sent, results)
            if len(results) == len(requests):
                return True
            self._lease.is_valid()  # This raises once the command has lost its lock.
            return False

        try:
            poll(is_finished, every=lambda _: min(_LONGEST_PAUSE, _SHORTEST_PAUSE + (now() - began) / 30))
        except BaseException:
            with contextlib.suppress(StateError):
                self._withdraw(sent.values())
            raise
        return results

    def _advance(
        self, requests: Mapping[str, bytes], sent: dict[str, _SentTask], results: dict[str, TaskResult]
    ) -> None:
        """Sends the requests whose workers are alive, and moves the tasks that have ended from `sent` to `results`."""
        checked_at = now()
        ages = self._queue.heartbeat_ages()
        progress = self._queue.progress([task.id for task in sent.values()])
        if now() - checked_at > _OUTAGE_SECONDS:
            self._outage_ended = now()  # No worker could send a heartbeat meanwhile.
        for zone in requests.keys() - results.keys():
            age, task = ages.get(zone, math.inf), sent.get(zone)
            if task and (result := _final_result(zone, progress.get(task.id))):
                results[zone] = result
            elif min(age, self._seconds_since(self._first_needed[zone])) > self._deadline:
                results[zone] = TaskResult(error=f"the zone {zone} has had no live worker for {self._deadline:g} s")
            elif task and not progress[task.id].has_started and self._is_overdue(task):
                error = f"the worker of the zone {zone} did not take the work within {self._deadline:g} s"
                results[zone] = TaskResult(error=error)
            elif not task and age < _MAX_MISSED_HEARTBEATS * HEARTBEAT_SECONDS:
                sent[zone] = _SentTask()
                self._queue.send(sent[zone].id, zone, self._sender, self._version, requests[zone])
        ended = {zone: sent.pop(zone) for zone in list(sent) if zone in results}
        self._withdraw(ended.values(), [zone for zone in ended if ages.get(zone, math.inf) > self._deadline])

    def _is_overdue(self, task: _SentTask) -> bool:
        return self._seconds_since(task.sent_at) > self._deadline + HEARTBEAT_SECONDS

    def _seconds_since(self, time: float) -> float:
        """Returns the seconds since `time`, or since the end of a later outage of the database."""
        return now() - max(time, self._outage_ended)

    def _withdraw(self, tasks: Collection[_SentTask], dead_zones: Collection[str] = ()) -> None:
        """Withdraws the tasks and those that dead workers have sent, and waits until no worker can act on them."""
        if tasks and self._queue.withdraw([task.id for task in tasks], sent_by=dead_zones):
            pause(LEASE_SECONDS)  # A worker that is cut off stops when its lease expires.


def _final_result(zone: str, progress: Progress | None) -> TaskResult | None:
    """Returns a task's result, or None while it is queued or running."""
    if progress is None:
        return TaskResult(error=f"the work for the zone {zone} has been withdrawn")
    if progress.result or progress.is_active:
        return progress.result
    return TaskResult(
        error=f"the worker of the zone {zone} failed without a reply ({progress.status}). See its output, "
        "and restart it if lifecycle has been upgraded"
    )
