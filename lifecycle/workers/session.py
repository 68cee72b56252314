"""What a worker keeps for one command: the site as it read it then, connections, and the permit to act."""

import contextlib
import threading
from collections.abc import Iterator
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
from lifecycle.state.postgres import Fence, LockLostError
from lifecycle.state.shared_lock import LEASE_SECONDS
from lifecycle.state.task_queue import Writer

_LOG_OUT_AFTER = 5.0
_CLOSE_AFTER = 3600.0


class Session:
    def __init__(self, root: Path, zone: str, first: Shard) -> None:
        self.epoch = first.epoch
        self.parcels: set[str] = set()
        """Those in hand. Only the worker changes this, under its lock."""
        self.has_refused = False
        """Its files or secrets may be mended by the next time."""
        self.last_used = self._writer_seen = now()
        self._notes: list[Event] = []
        self._lock, self._scans, self._scanning = threading.Lock(), 0, contextlib.ExitStack()
        with contextlib.ExitStack() as cleanup:
            workspace = cleanup.enter_context(
                open_workspace(
                    root,
                    stages_of(root, despite_errors=first.needs_only_state),
                    Events(self._note),
                    needs_only_state=first.needs_only_state,
                    is_serving=first.is_serving,
                    worker=WorkerRole(zone, first.caller),
                )
            )
            for run in workspace.store.runs() if first.options.settings_of_run else ():
                if run.id == first.options.settings_of_run:
                    workspace = for_rollback_of(workspace, run)
            self.workspace = workspace
            self._by_options = [workspace]
            ours = workspace.zones.file_digests(workspace.env)
            if other := sorted(name for name in ours | first.files if ours.get(name) != first.files.get(name)):
                raise LifecycleError(f"its site files are not this command's: {brief(other)}")
            workspace.store.holds()
            workspace.connections.ssh.pins.forget()  # Both are opened before several threads want them.
            if first.epoch is not None:
                workspace.connections.lease.valid_until = 0
                workspace.state.postgres.fence = Fence(first.epoch, workspace.connections.lease, is_holder=False)
            self._cleanup = cleanup.pop_all()

    def carry_out(self, shard: Shard, *, is_repeat: bool) -> Reply:
        self.workspace.connections.lease.wait()
        function = (is_repeat and shard.when_repeated) or shard.function
        with self._as_the_command_has_it(shard) as workspace:
            results = function(workspace.env, shard.asked, *shard.arguments)
        self.workspace.connections.lease.is_valid()
        with self._lock:
            notes, self._notes = self._notes, []
        return Reply(dict(results), notes)

    def renew(self, asked: float, writer: Writer | None, *, is_wanted: bool) -> None:
        """From what the database said when it was `asked`. A lock without a session may be one after a restart."""
        lease = self.workspace.connections.lease
        if not is_wanted:
            self.revoke("the command has withdrawn it")
        elif not writer or writer.epoch != self.epoch or writer.is_released:
            self.revoke("the command that sent it no longer has the site's lock")
        elif writer.is_connected:
            self._writer_seen, lease.valid_until = now(), asked + LEASE_SECONDS
        else:
            lease.valid_until = 0
            if now() - self._writer_seen > self.workspace.site.state.reconnect_within:
                self.revoke("the command that sent it is gone")

    def revoke(self, why: str) -> None:
        self.workspace.connections.lease.revoke(lambda: LockLostError(why))

    @property
    def is_usable(self) -> bool:
        """For further shards. Those in hand go on."""
        return not (
            self.has_refused or self.workspace.connections.lease.is_revoked or now() - self.last_used > _CLOSE_AFTER
        )

    @property
    def has_stale_files(self) -> bool:
        return any(stamp_of(path) != stamp for path, stamp in self.workspace.references.files_read.copy().items())

    def rest(self) -> None:
        """A BMC has few sessions. A command with the lock keeps its logins, as it would without workers."""
        if not self.parcels and self.epoch is None and now() - self.last_used > _LOG_OUT_AFTER:
            self.workspace.connections.log_out()

    def close(self) -> None:
        self._cleanup.close()

    @contextlib.contextmanager
    def _as_the_command_has_it(self, shard: Shard) -> Iterator[Workspace]:
        with self._lock:
            workspace = next((known for known in self._by_options if known.options == shard.options), None)
            if workspace is None:
                workspace = self._by_options[-1].with_options(shard.options)
                self._by_options.append(workspace)
            self._scans += shard.is_scanning
            if shard.is_scanning and self._scans == 1:
                self._scanning.enter_context(workspace.connections.ssh.scanning())
        try:
            yield workspace
        finally:
            with self._lock:
                self._scans -= shard.is_scanning
                if not self._scans:
                    self._scanning.close()

    def _note(self, event: Event) -> None:
        if event.state == "noted":
            detail = self.workspace.references.redact(event.detail)
            with self._lock:
                self._notes.append(Event(event.stage, event.targets, "", "noted", detail))
