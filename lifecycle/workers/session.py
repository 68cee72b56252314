"""What a worker keeps for one command: the site as it read it then, connections, and the permit to act."""

import contextlib
import threading
from collections.abc import Iterator
from pathlib import Path

from lifecycle.compile.catalog import stages_of
from lifecycle.engine.records.settings import load_settings
from lifecycle.engine.scan.last_applied import aim_at_last_applied
from lifecycle.engine.workspace import open_context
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
            only_state = first.standing.needs_only_state
            catalog, events = stages_of(root, despite_errors=only_state), Events(self._note)
            self.context = context = cleanup.enter_context(
                open_context(root, catalog, events, needs_only_state=only_state)
            )
            for run in context.store.runs() if first.standing.settings_of_run else ():
                if run.id == first.standing.settings_of_run:
                    load_settings(context, run)
            ours = context.zones.files
            if other := sorted(name for name in ours | first.files if ours.get(name) != first.files.get(name)):
                raise LifecycleError(f"its site files are not this command's: {brief(other)}")
            context.zones.served, context.zones.caller = zone, first.caller
            context.connections_kept = first.standing.connections_kept
            context.store.holds()
            context.transport.pins.forget()  # Both are opened before several threads want them.
            if first.epoch is not None:
                context.lease.valid_until = 0
                context.postgres.fence = Fence(first.epoch, context.lease, is_holder=False)
            self._cleanup = cleanup.pop_all()

    def carry_out(self, shard: Shard, *, is_repeat: bool) -> Reply:
        self.context.lease.wait()
        function = (is_repeat and shard.when_repeated) or shard.function
        with self._as_the_command_has_it(shard):
            results = function(self.context, shard.asked, *shard.arguments)
        self.context.lease.is_valid()
        with self._lock:
            notes, self._notes = self._notes, []
        return Reply(dict(results), notes)

    def renew(self, asked: float, writer: Writer | None, *, is_wanted: bool) -> None:
        """From what the database said when it was `asked`. A lock without a session may be one after a restart."""
        lease = self.context.lease
        if not is_wanted:
            self.revoke("the command has withdrawn it")
        elif not writer or writer.epoch != self.epoch or writer.is_released:
            self.revoke("the command that sent it no longer has the site's lock")
        elif writer.is_connected:
            self._writer_seen, lease.valid_until = now(), asked + LEASE_SECONDS
        else:
            lease.valid_until = 0
            if now() - self._writer_seen > self.context.site.state.reconnect_within:
                self.revoke("the command that sent it is gone")

    def revoke(self, why: str) -> None:
        self.context.lease.revoke(lambda: LockLostError(why))

    @property
    def is_usable(self) -> bool:
        """For further shards. Those in hand go on."""
        return not (self.has_refused or self.context.lease.is_revoked or now() - self.last_used > _CLOSE_AFTER)

    @property
    def has_stale_files(self) -> bool:
        return any(stamp_of(path) != stamp for path, stamp in self.context.references.files_read.copy().items())

    def rest(self) -> None:
        """A BMC has few sessions. A command with the lock keeps its logins, as it would without workers."""
        if not self.parcels and self.epoch is None and now() - self.last_used > _LOG_OUT_AFTER:
            self.context.log_out()

    def close(self) -> None:
        self._cleanup.close()

    @contextlib.contextmanager
    def _as_the_command_has_it(self, shard: Shard) -> Iterator[None]:
        context = self.context
        with self._lock:
            if shard.standing.aims_at_last_applied and not context.aims_at_last_applied:
                aim_at_last_applied(context)
            vars(context).update(vars(shard.standing))
            self._scans += shard.is_scanning
            if shard.is_scanning and self._scans == 1:
                self._scanning.enter_context(context.transport.scanning())
        try:
            yield
        finally:
            with self._lock:
                self._scans -= shard.is_scanning
                if not self._scans:
                    self._scanning.close()

    def _note(self, event: Event) -> None:
        if event.state == "noted":
            detail = self.context.references.redact(event.detail)
            with self._lock:
                self._notes.append(Event(event.stage, event.targets, "", "noted", detail))
