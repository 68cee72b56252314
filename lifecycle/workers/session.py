"""What a worker keeps for one command: the site as it was read for it, its connections, and its lease.

The lease lets the worker change devices only while the command is seen to hold the writer's lock and to want the
task. DBOS has nothing like it: it rejects the result of a worker that was replaced, but does not stop its work.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from lifecycle.compile.catalog import stages_of
from lifecycle.engine.run_settings import for_rollback_of
from lifecycle.engine.workspace import Workspace, open_workspace
from lifecycle.engine.zones.routing import WorkerRole
from lifecycle.engine.zones.shard import Reply, Shard
from lifecycle.errors import LifecycleError
from lifecycle.host.lease import now
from lifecycle.names import brief
from lifecycle.sdk.events import Event, Events
from lifecycle.site.files import stamp_of
from lifecycle.site.references import References
from lifecycle.state.postgres import Fence, LockLostError
from lifecycle.state.shared_lock import LEASE_SECONDS
from lifecycle.state.task_queue import WriterLock

_LOG_OUT_AFTER = 5.0
_CLOSE_AFTER = 3600.0


class CommandSession:
    """Runs the shards of one command, several at a time."""

    def __init__(self, root: Path, zone: str, first: Shard, on_open: Callable[[References], None]) -> None:
        """Opens the site in `root`. Raises LifecycleError if its files differ from the command's.

        `on_open` gets the site's references before any secret is read, so that the caller can mask those.
        """
        self.epoch = first.epoch
        self.tasks: set[str] = set()
        """The ids of the running tasks. Only the task handler changes this, under its lock."""
        self.has_failed = False
        """Whether a task has failed. The next one reads the site again, since somebody may have fixed it."""
        self.last_used = self._lock_seen = now()
        self._notes: list[Event] = []
        self._lock, self._scans, self._scanning = threading.Lock(), 0, contextlib.ExitStack()
        with contextlib.ExitStack() as cleanup:
            workspace = cleanup.enter_context(
                open_workspace(
                    root,
                    stages_of(root, despite_errors=first.despite_file_errors),
                    Events(self._keep_note),
                    despite_file_errors=first.despite_file_errors,
                    is_serving=first.is_serving,
                    worker=WorkerRole(zone, first.caller),
                )
            )
            on_open(workspace.references)
            for run in workspace.store.runs() if first.options.settings_of_run else ():
                if run.id == first.options.settings_of_run:
                    workspace = for_rollback_of(workspace, run)
            self.workspace = workspace
            self._workspaces = [workspace]
            own_files = workspace.zones.file_digests(workspace.env)
            if differing := sorted(
                name for name in own_files | first.files if own_files.get(name) != first.files.get(name)
            ):
                raise LifecycleError(f"its site files differ from this command's: {brief(differing)}")
            # The state and the pins are opened on first use, which must not happen in several threads at once.
            workspace.store.holds()
            workspace.connections.ssh.pins.forget()
            if first.epoch is not None:
                workspace.connections.lease.valid_until = 0
                workspace.state.postgres.fence = Fence(first.epoch, workspace.connections.lease, is_holder=False)
            self._cleanup = cleanup.pop_all()

    def run(self, shard: Shard, *, is_repeat: bool) -> Reply:
        """Calls the shard's function. Raises LockLostError if the lease is revoked before or during that."""
        self.workspace.connections.lease.wait()
        function = (is_repeat and shard.when_repeated) or shard.function
        with self._workspace_for(shard) as workspace:
            results = function(workspace.env, shard.targets, *shard.arguments)
        self.workspace.connections.lease.is_valid()
        with self._lock:
            notes, self._notes = self._notes, []
        return Reply(dict(results), notes)

    def renew_lease(self, checked_at: float, lock: WriterLock | None, *, is_withdrawn: bool) -> None:
        """Renews, suspends or revokes the lease, by what the database said at the time `checked_at`."""
        lease = self.workspace.connections.lease
        if is_withdrawn:
            self._revoke("the command has withdrawn it")
        elif not lock or lock.epoch != self.epoch or lock.is_released:
            self._revoke("the command that sent it no longer has the site's lock")
        elif lock.is_connected:
            self._lock_seen, lease.valid_until = now(), checked_at + LEASE_SECONDS
        else:
            # The database may have restarted, and then the command takes its lock back.
            lease.valid_until = 0
            if now() - self._lock_seen > self.workspace.site.state.reconnect_within:
                self._revoke("the command that sent it is gone")

    def _revoke(self, reason: str) -> None:
        self.workspace.connections.lease.revoke(lambda: LockLostError(reason))

    @property
    def is_usable(self) -> bool:
        """Whether the session may take more tasks. Those that are running continue in any case."""
        return not (
            self.has_failed or self.workspace.connections.lease.is_revoked or now() - self.last_used > _CLOSE_AFTER
        )

    @property
    def has_stale_files(self) -> bool:
        """Whether a file that the site refers to has changed since it was read."""
        return any(stamp_of(path) != stamp for path, stamp in self.workspace.references.files_read.copy().items())

    def log_out_if_idle(self) -> None:
        """Logs out of devices, since a BMC allows few logins. A command with the writer's lock stays logged in."""
        if not self.tasks and self.epoch is None and now() - self.last_used > _LOG_OUT_AFTER:
            self.workspace.connections.log_out()

    def close(self) -> None:
        self._cleanup.close()

    @contextlib.contextmanager
    def _workspace_for(self, shard: Shard) -> Iterator[Workspace]:
        """Yields a workspace with the shard's options. It is in scanning mode while any shard is part of a scan."""
        with self._lock:
            workspace = next((known for known in self._workspaces if known.options == shard.options), None)
            if workspace is None:
                workspace = self._workspaces[-1].with_options(shard.options)
                self._workspaces.append(workspace)
            if shard.is_scanning:
                self._scans += 1
                if self._scans == 1:
                    self._scanning.enter_context(workspace.connections.ssh.scanning())
        try:
            yield workspace
        finally:
            with self._lock:
                if shard.is_scanning:
                    self._scans -= 1
                if not self._scans:
                    self._scanning.close()

    def _keep_note(self, event: Event) -> None:
        if event.state == "noted":
            detail = self.workspace.references.redact(event.detail)
            with self._lock:
                self._notes.append(Event(event.stage, event.targets, "", "noted", detail))
