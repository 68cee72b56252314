"""Takes parcels in, and keeps each command's session going for as long as that command may act."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from lifecycle.engine.failures import cause_of
from lifecycle.engine.zones.shard import Shard, pack, release, unpack
from lifecycle.errors import TargetError
from lifecycle.host.lease import Lease, now
from lifecycle.names import count_of
from lifecycle.state.task_queue import Claimed, TaskQueue
from lifecycle.workers.session import Session

_MOST_IDLE_SESSIONS = 4


class Desk:
    def __init__(self, root: Path, zone: str, parcels: TaskQueue, lease: Lease, say: Callable[[str], None]) -> None:
        """`lease` is that of the zone's lock."""
        self._root, self._zone, self._parcels, self._lease, self._say = root, zone, parcels, lease, say
        self._release = release()
        self._sessions: dict[tuple[str, str | None, int | None, int | None], Session] = {}
        self._retired: list[Session] = []
        self._lock, self._opening = threading.Lock(), threading.Lock()
        self._in_hand = 0
        self._is_open = True

    def handle(self, parcel: str) -> None:
        with self._counted():
            if not (claimed := self._parcels.claim(parcel)):
                self._say(f"{parcel[:8]}: no longer wanted")
                return
            try:
                self._parcels.answer(claimed, self._answer(parcel, claimed))
            except _NotDoneError as error:
                self._say(f"{parcel[:8]}: {error}")
                self._parcels.refuse(claimed, str(error))

    def stop_taking(self) -> bool:
        """Says whether nothing is in hand. What comes later stays with DBOS, for the next start."""
        with self._lock:
            self._is_open = False
            return not self._in_hand

    def renew_permits(self) -> None:
        asked = now()
        with self._lock:
            writing = {each: set(each.parcels) for each in self._all() if each.epoch is not None}
        if writing and self._lease.is_valid():
            writer, wanted = self._parcels.writer(), self._parcels.still_wanted(set().union(*writing.values()))
            for session, in_hand in writing.items():
                # One that has been answered since may have been collected as well.
                session.renew(asked, writer, is_wanted=in_hand & session.parcels <= wanted)

    def tidy(self) -> None:
        """A scan does not say when it has ended, so only the latest few keep their connections."""
        with self._opening:
            with self._lock:
                idle = [each for each in self._sessions.values() if not each.parcels and each.epoch is None]
                spare = sorted(idle, key=lambda each: -each.last_used)[_MOST_IDLE_SESSIONS:]
                unwanted = [*spare, *self._retired, *(each for each in self._all() if not each.is_usable)]
                over = [each for each in self._all() if each in unwanted and not each.parcels]
                self._sessions = {key: each for key, each in self._sessions.items() if each not in over}
                self._retired = [each for each in self._retired if each not in over]
            for session in self._sessions.values():
                session.rest()
        for session in over:
            session.close()

    def close(self) -> None:
        for session in self._all():
            session.workspace.connections.log_out()
            if not session.parcels:
                session.close()

    def _all(self) -> list[Session]:
        return [*self._sessions.values(), *self._retired]

    @contextlib.contextmanager
    def _counted(self) -> Iterator[None]:
        with self._lock:
            is_open = self._is_open
            self._in_hand += is_open
        if not is_open:
            threading.Event().wait()
        try:
            yield
        finally:
            with self._lock:
                self._in_hand -= 1

    def _answer(self, parcel: str, claimed: Claimed) -> bytes:
        if claimed.release != self._release:
            raise _NotDoneError(f"refuses the work: it runs version {self._release}, and this is {claimed.release}")
        began = now()
        try:
            shard: Shard = unpack(self._parcels.question_in(claimed))
            session = self._enter(parcel, shard)
        except Exception as error:
            raise _NotDoneError(f"refuses the work: {_in_one_line(cause_of(error))}") from None
        redact = session.workspace.references.redact
        try:
            if shard.epoch is not None:
                self._lease.wait()
                self.renew_permits()
            answer = pack(session.carry_out(shard, is_repeat=claimed.tries > 1), redact)
        except Exception as error:
            session.has_refused = True
            verb = "reports" if isinstance(error, TargetError) else "refuses the work"
            raise _NotDoneError(f"{verb}: {_in_one_line(redact(cause_of(error)))}") from None
        finally:
            with self._lock:
                session.parcels.discard(parcel)
                session.last_used = now()
        words = (each for each in shard.arguments[:2] if isinstance(each, str) and each.isidentifier())
        what = " ".join(words) or shard.function.__name__.strip("_").replace("_", " ")
        again = ", taken up again" * (claimed.tries > 1)
        self._say(f"{parcel[:8]}: {what} on {count_of(len(shard.asked), 'target')}, {now() - began:.1f} s{again}")
        return answer

    def _enter(self, parcel: str, shard: Shard) -> Session:
        """What another worker asks has a session of its own, so that withdrawing it ends nothing else."""
        key = shard.caller, shard.sender, shard.epoch, shard.options.settings_of_run
        with self._opening:
            session = self._sessions.get(key)
            if session is None or not session.is_usable or session.has_stale_files:
                fresh = Session(self._root, self._zone, shard)
                with self._lock:
                    self._retired += [session] if session else []
                    self._sessions[key] = session = fresh
            with self._lock:
                session.parcels.add(parcel)
        return session


class _NotDoneError(Exception):
    """The text goes on from "the worker of the zone"."""


def _in_one_line(text: str) -> str:
    return " ".join(text.split())[:1000]
