"""What workers are asked and what they answer, sealed. DBOS's queue carries only the parcels' ids.

Senders enqueue with DBOS's SQL function, in the transaction that stores the parcel, and need not import DBOS.
"""

import json
from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from lifecycle.state.database import ResultT
from lifecycle.state.postgres import WRITER, Postgres
from lifecycle.state.tables import locks, parcels, workers
from lifecycle.state.vault import Cipher

WORKFLOW = "shard"
QUEUE_FORMAT = "shards-1"
"""DBOS's application version. It is the same for all releases, so that a worker of another one can say so."""
_KEPT_FOR = timedelta(days=7)
_STATUS = sa.table("workflow_status", sa.column("workflow_uuid"), sa.column("status"))
_ENQUEUE = sa.text(
    "SELECT enqueue_workflow(workflow_name => :workflow, queue_name => :queue, workflow_id => :id, "
    "positional_args => ARRAY[CAST(:argument AS json)], app_version => :version)"
)


def queue_of(zone: str) -> str:
    return f"zone {zone}"


@dataclass(frozen=True)
class Progress:
    status: str | None
    """DBOS's."""
    tries: int
    answer: bytes | None
    refusal: str | None


@dataclass(frozen=True)
class Claimed:
    parcel: str
    release: str
    sealed: bytes
    tries: int
    """With this one."""


@dataclass(frozen=True)
class Writer:
    epoch: int
    is_released: bool
    is_connected: bool


class TaskQueue:
    """For any thread."""

    def __init__(self, database: Postgres, cipher: Cipher) -> None:
        self._database, self._cipher = database, cipher

    def send(self, parcel: str, zone: str, sender: str | None, release: str, question: bytes) -> None:
        """The zone's worker must have run before, as it makes DBOS's tables."""
        sealed = self._cipher.seal(f"question {parcel}", question)
        row = insert(parcels).values(id=parcel, zone=zone, sender=sender, release=release, question=sealed, tries=0)
        call = {"workflow": WORKFLOW, "queue": queue_of(zone), "id": parcel, "version": QUEUE_FORMAT}

        def store(connection: sa.Connection) -> None:
            connection.execute(row.values(made=sa.func.now()).on_conflict_do_nothing())
            connection.execute(_ENQUEUE, call | {"argument": json.dumps(parcel)})

        self._in_transaction(store, writing=True)

    def progress(self, sent: Collection[str]) -> dict[str, Progress]:
        query = sa.select(parcels.c.id, _STATUS.c.status, parcels.c.tries, parcels.c.answer, parcels.c.refusal)
        query = query.outerjoin(_STATUS, _STATUS.c.workflow_uuid == parcels.c.id).where(parcels.c.id.in_(sent))
        return {
            parcel: Progress(status, tries, answer and self._cipher.unseal(f"answer {parcel}", answer), refusal)
            for parcel, status, tries, answer, refusal in (self._rows(query) if sent else ())
        }

    def withdraw(self, sent: Collection[str] = (), *, sent_by: Collection[str] = ()) -> bool:
        """Says whether a worker may still be at one of them."""
        chosen = parcels.c.id.in_(sent) | parcels.c.sender.in_(sent_by)
        is_open = (parcels.c.tries > 0) & parcels.c.answer.is_(None) & parcels.c.refusal.is_(None)
        # Asked twice if need be, as a retry after a lost commit would find nothing to delete.
        was_open = bool(self._rows(sa.select(parcels.c.id).where(chosen, is_open)))
        return any(row[0] for row in self._rows(parcels.delete().where(chosen).returning(is_open))) or was_open

    def silences(self) -> dict[str, float]:
        """By zone, the seconds for which its worker could have given a sign of life, and has not."""
        since = sa.func.greatest(workers.c.seen, sa.func.pg_postmaster_start_time())
        query = sa.select(workers.c.zone, sa.extract("epoch", sa.func.now() - since))
        return {zone: float(silence) for zone, silence in self._rows(query)}

    def boot_ids(self, within: float) -> set[str]:
        """Of the machines of the workers that were seen in the last seconds."""
        is_recent = workers.c.seen > sa.func.now() - timedelta(seconds=within)
        return {row.boot_id for row in self._rows(sa.select(workers.c.boot_id).where(is_recent)) if row.boot_id}

    def beat(self, zone: str, boot_id: str | None) -> None:
        sign = {"seen": sa.func.now(), "boot_id": boot_id}
        row = insert(workers).values(zone=zone, **sign)
        self._write(row.on_conflict_do_update(index_elements=[workers.c.zone], set_=sign))

    def claim(self, parcel: str) -> Claimed | None:
        """None if it has been withdrawn or answered."""
        waiting = parcels.update().filter_by(id=parcel, answer=None, refusal=None).values(tries=parcels.c.tries + 1)
        rows = self._rows(waiting.returning(parcels.c.id, parcels.c.release, parcels.c.question, parcels.c.tries))
        return Claimed(*rows[0]) if rows else None

    def question_in(self, claimed: Claimed) -> bytes:
        return self._cipher.unseal(f"question {claimed.parcel}", claimed.sealed)

    def answer(self, claimed: Claimed, answer: bytes) -> None:
        self._settle(claimed, answer=self._cipher.seal(f"answer {claimed.parcel}", answer))

    def refuse(self, claimed: Claimed, why: str) -> None:
        self._settle(claimed, refusal=why)

    def _settle(self, claimed: Claimed, **outcome: object) -> None:
        """Not if a successor of this worker has claimed it since."""
        self._write(parcels.update().filter_by(id=claimed.parcel, tries=claimed.tries).values(question=b"", **outcome))

    def still_wanted(self, among: Collection[str]) -> set[str]:
        return {row.id for row in self._rows(sa.select(parcels.c.id).where(parcels.c.id.in_(among)))}

    def writer(self) -> Writer | None:
        query = sa.select(locks.c.epoch, locks.c.holder.is_(None), self._database.held(WRITER)).filter_by(name=WRITER)
        return next((Writer(*row) for row in self._rows(query)), None)

    def sweep(self) -> None:
        """Drops what killed commands never collected."""
        self._write(parcels.delete().where(parcels.c.made < sa.func.now() - _KEPT_FOR))

    def _rows(self, statement: sa.Executable) -> list[Any]:
        return self._in_transaction(lambda connection: list(connection.execute(statement)))

    def _write(self, statement: sa.Executable) -> None:
        self._in_transaction(lambda connection: connection.execute(statement))

    def _in_transaction(self, work: Callable[[sa.Connection], ResultT], *, writing: bool = False) -> ResultT:
        def attempt() -> ResultT:
            with self._database.transaction(writing=writing) as connection:
                return work(connection)

        return self._database.with_retries(attempt)
