"""Runs a zone's tasks, each in the session of the command that sent it."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from weakref import WeakSet

from lifecycle.engine.failures import cause_of
from lifecycle.engine.zones.shard import Shard, code_version, pack, unpack
from lifecycle.errors import LifecycleError, TargetError
from lifecycle.host.lease import Lease, now
from lifecycle.logs.router import masking
from lifecycle.site.references import References
from lifecycle.state.task_queue import Task, TaskQueue, TaskResult
from lifecycle.workers.session import CommandSession
from lifecycle.workers.task_log import TaskLog, TaskLogHandler

_MAX_IDLE_SESSIONS = 4
_MAX_ERROR_LENGTH = 1000


class TaskHandler:
    """Runs tasks on DBOS's threads, and keeps each command's session for as long as that command may act."""

    def __init__(
        self, root: Path, zone: str, queue: TaskQueue, lease: Lease, references: References, say: Callable[[str], None]
    ) -> None:
        """`lease` is that of the zone's lock. `references` has the secrets that the worker needed to start."""
        self._root, self._zone, self._queue, self._lease = root, zone, queue, lease
        self._secrets, self._say = _Secrets(references), say
        self._version = code_version()
        self._logging = contextlib.ExitStack()
        self._logging.enter_context(masking(self._secrets.redact))  # For what `worker -v` prints.
        self._logs = self._logging.enter_context(contextlib.closing(TaskLogHandler()))
        self._sessions: dict[tuple[str, str | None, int | None, int | None], CommandSession] = {}
        self._replaced: list[CommandSession] = []
        """Sessions that take no more tasks, and are closed once their running ones have finished."""
        self._lock, self._opening = threading.Lock(), threading.Lock()
        self._running = 0
        self._is_accepting = True

    @contextlib.contextmanager
    def accepting(self) -> Iterator[None]:
        """Counts a task as running. After `stop_accepting` it blocks forever, which leaves the task to a successor."""
        with self._lock:
            if is_accepted := self._is_accepting:
                self._running += 1
        if not is_accepted:
            threading.Event().wait()
        try:
            yield
        finally:
            with self._lock:
                self._running -= 1

    def stop_accepting(self) -> bool:
        """Starts no more tasks. Returns whether all that were started have finished."""
        with self._lock:
            self._is_accepting = False
            return not self._running

    def handle(self, task_id: str, *, is_repeat: bool) -> str | None:
        """Runs a task and returns its encrypted result, or None if it has been withdrawn."""
        if not (task := self._queue.get(task_id)):
            self._say(f"{task_id[:8]}: withdrawn by its sender")
            return None
        return self._queue.seal_result(task_id, self._result_of(task, is_repeat=is_repeat))

    def renew_leases(self) -> None:
        """Renews or revokes the lease of each session whose command holds the writer's lock."""
        checked_at = now()
        with self._lock:
            writing = {session: set(session.tasks) for session in self._all_sessions() if session.epoch is not None}
        if writing and self._lease.is_valid():
            lock, existing = self._queue.writer_lock(), self._queue.existing(set().union(*writing.values()))
            for session, tasks in writing.items():
                # A task that has finished meanwhile may also have been collected, which is no withdrawal.
                session.renew_lease(checked_at, lock, is_withdrawn=bool((tasks & session.tasks) - existing))

    def close_unused_sessions(self) -> None:
        """Closes the sessions that are no longer usable, and all but the latest few of those that are idle."""
        with self._opening:
            with self._lock:
                # A scan does not say when it has ended, so the latest sessions keep their connections.
                idle = [session for session in self._sessions.values() if not session.tasks and session.epoch is None]
                surplus = sorted(idle, key=lambda session: -session.last_used)[_MAX_IDLE_SESSIONS:]
                unused = [
                    session
                    for session in self._all_sessions()
                    if not session.tasks and (session in surplus or session in self._replaced or not session.is_usable)
                ]
                self._sessions = {key: session for key, session in self._sessions.items() if session not in unused}
                self._replaced = [session for session in self._replaced if session not in unused]
            for session in self._sessions.values():
                session.log_out_if_idle()
        for session in unused:
            session.close()

    def close(self) -> None:
        for session in self._all_sessions():
            session.workspace.connections.log_out()
            if not session.tasks:
                session.close()
        self._logging.close()

    def _all_sessions(self) -> list[CommandSession]:
        return [*self._sessions.values(), *self._replaced]

    def _result_of(self, task: Task, *, is_repeat: bool) -> TaskResult:
        began = now()
        try:
            shard = self._shard_in(task)
        except Exception as error:
            return TaskResult(error=self._report(task, error))
        task_log = TaskLog(shard.log_level)
        with self._secrets.retained() as on_open:
            try:
                with self._logs.collecting(task_log), self._session_for(task, shard, on_open) as session:
                    if shard.epoch is not None:
                        self._lease.wait()
                        self.renew_leases()
                    reply = pack(session.run(shard, is_repeat=is_repeat), self._secrets.redact)
            except Exception as error:
                return TaskResult(error=self._report(task, error), log=task_log.entries(self._secrets.redact))
            suffix = ", repeated after a restart" if is_repeat else ""
            self._say(f"{task.id[:8]}: {shard.summary}, {now() - began:.1f} s{suffix}")
            return TaskResult(reply, log=task_log.entries(self._secrets.redact))

    def _shard_in(self, task: Task) -> Shard:
        if task.version != self._version:
            raise LifecycleError(f"it runs version {self._version}, but this command runs {task.version}")
        shard: Shard = unpack(self._queue.unseal_request(task))
        return shard

    def _report(self, task: Task, error: Exception) -> str:
        """Prints why a task failed, and returns the same for its sender."""
        verb = "reports" if isinstance(error, TargetError) else "refuses the work"
        cause = " ".join(self._secrets.redact(cause_of(error)).split())[:_MAX_ERROR_LENGTH]
        self._say(f"{task.id[:8]}: {verb}: {cause}")
        return f"the worker of the zone {self._zone} {verb}: {cause}"

    @contextlib.contextmanager
    def _session_for(self, task: Task, shard: Shard, on_open: Callable[[References], None]) -> Iterator[CommandSession]:
        """Yields the session of the shard's command, with the task counted as running in it."""
        # Another worker's tasks get a session of their own, so that withdrawing them stops nothing else.
        key = shard.caller, shard.sender, shard.epoch, shard.options.settings_of_run
        with self._opening:
            session = old = self._sessions.get(key)
            if session is None or not session.is_usable or session.has_stale_files:
                session = CommandSession(self._root, self._zone, shard, on_open)
            else:
                on_open(session.workspace.references)
            with self._lock:
                if old and old is not session:
                    self._replaced.append(old)
                self._sessions[key] = session
                session.tasks.add(task.id)
        try:
            yield session
        except Exception:
            session.has_failed = True
            raise
        finally:
            with self._lock:
                session.tasks.discard(task.id)
                session.last_used = now()


class _Secrets:
    """Masks the secrets of all sessions. Each session reads the site for itself, and so may have other ones."""

    def __init__(self, own: References) -> None:
        self._known = WeakSet([own])
        self._lock = threading.RLock()

    @contextlib.contextmanager
    def retained(self) -> Iterator[Callable[[References], None]]:
        """Yields a function that adds references. Their secrets are masked during the block, and while they exist."""
        retained = []

        def add(references: References) -> None:
            retained.append(references)
            with self._lock:
                self._known.add(references)

        yield add

    def redact(self, text: str) -> str:
        with self._lock:
            known = list(self._known)
        for references in known:
            text = references.redact(text)
        return text
