"""Sends shards, and waits for their answers for as long as their workers are alive."""

import contextlib
import math
import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from lifecycle.host.lease import Lease, now
from lifecycle.state.database import StateError
from lifecycle.state.shared_lock import LEASE_SECONDS
from lifecycle.state.task_queue import Progress, TaskQueue

BEAT_SECONDS = 1.0
_MISSED_BEATS = 3
_FIRST_NAP, _LONGEST_NAP = 0.02, 0.25
_OUTAGE_SECONDS = 2.0
_UNDER_WAY = ("ENQUEUED", "PENDING")


@dataclass
class _Sent:
    parcel: str = field(default_factory=lambda: secrets.token_hex(16))
    at: float = field(default_factory=now)


class Dispatcher:
    """For any thread."""

    def __init__(self, parcels: TaskQueue, lease: Lease, deadline: float, release: str, sender: str | None) -> None:
        self._parcels, self._lease, self._deadline = parcels, lease, deadline
        self._release, self._sender = release, sender
        self._first_asked: dict[str, float] = {}
        self._database_back = -math.inf

    def ask(self, questions: Mapping[str, bytes]) -> dict[str, bytes | str]:
        """By zone: the answer, or why there is none. No worker acts on a question after this has returned."""
        answers: dict[str, bytes | str] = {}
        sent: dict[str, _Sent] = {}
        began = now()
        for zone in questions:
            self._first_asked.setdefault(zone, began)
        try:
            while True:
                self._look(questions, sent, answers)
                if len(answers) == len(questions):
                    return answers
                self._lease.is_valid()
                time.sleep(min(_LONGEST_NAP, _FIRST_NAP + (now() - began) / 30))
        except BaseException:
            with contextlib.suppress(StateError):
                self._withdraw(sent)
            raise

    def _look(self, questions: Mapping[str, bytes], sent: dict[str, _Sent], answers: dict[str, bytes | str]) -> None:
        asked = now()
        silences = self._parcels.silences()
        progress = self._parcels.progress([each.parcel for each in sent.values()])
        if now() - asked > _OUTAGE_SECONDS:
            self._database_back = now()  # No worker could give a sign meanwhile.
        for zone in questions.keys() - answers.keys():
            silence, waited = silences.get(zone, math.inf), now() - max(self._first_asked[zone], self._database_back)
            if zone in sent and (answer := self._outcome(zone, progress.get(sent[zone].parcel))):
                answers[zone] = answer
            elif min(silence, waited) > self._deadline:
                answers[zone] = f"the zone {zone} has had no live worker for {self._deadline:g} s"
            elif zone in sent and self._is_ignored(sent[zone], progress[sent[zone].parcel]):
                answers[zone] = f"the worker of the zone {zone} did not take the work within {self._deadline:g} s"
            elif zone not in sent and silence < _MISSED_BEATS * BEAT_SECONDS:
                sent[zone] = _Sent()
                self._parcels.send(sent[zone].parcel, zone, self._sender, self._release, questions[zone])
        over = {zone: sent.pop(zone) for zone in list(sent) if zone in answers}
        self._withdraw(over, [zone for zone in over if silences.get(zone, math.inf) > self._deadline])

    def _outcome(self, zone: str, progress: Progress | None) -> bytes | str | None:
        if progress is None:
            return f"the work for the zone {zone} has been withdrawn"
        if progress.answer or progress.refusal:
            return progress.answer or f"the worker of the zone {zone} {progress.refusal}"
        if progress.status not in _UNDER_WAY:
            return f"the worker of the zone {zone} gave the work up ({progress.status}); see its log"
        return None

    def _is_ignored(self, sent: _Sent, progress: Progress) -> bool:
        waited = now() - max(sent.at, self._database_back)
        return not progress.tries and waited > self._deadline + BEAT_SECONDS

    def _withdraw(self, sent: Mapping[str, _Sent], dead: list[str] | None = None) -> None:
        """Along with what dead workers have asked of others."""
        if sent and self._parcels.withdraw([each.parcel for each in sent.values()], sent_by=dead or ()):
            time.sleep(LEASE_SECONDS)  # A worker that is cut off acts no longer than this.
