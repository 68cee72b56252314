"""Loads, confirms and reverts changes under a switch's revert timer, and logs each step for any platform."""

import logging
import math
import time
from collections.abc import Collection
from typing import Any

from lifecycle.errors import TargetError
from lifecycle.log import logged
from lifecycle.names import brief
from lifecycle.sdk.diff import remaining
from lifecycle.sdk.document import Document
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.observation import Observation
from lifecycle.stages.fabric.diversion import established
from lifecycle.stages.fabric.driver import Driver
from lifecycle.stages.fabric.platforms import with_drivers
from lifecycle.stages.fabric.waiting import CONVERGENCE_SECONDS, wait_until_empty
from lifecycle.stages.fabric.whole_config import LaterEdits

log = logging.getLogger(__name__)

REVERT_SECONDS = 30
"""How long a switch may take to revert, once its timer has fired."""


class UnconfirmedChanges:
    """The changes that switches have loaded, and that are neither confirmed nor reverted yet."""

    def __init__(self, env: Environment) -> None:
        self._env = env
        self.sessions_before: dict[str, set[str]] = {}
        """For each switch with an unconfirmed change, the peers whose BGP sessions were up before it."""
        self._reverts_at: dict[str, float] = {}
        """When each timer fires. It is wall-clock time, because another worker may take over."""
        self.was_diverted: dict[str, bool] = {}
        """For each spine, whether the last change that this process began on it diverted its traffic."""
        self.never_saved: dict[str, None] = {}
        """The switches on which this process began a change, and has not tried to confirm it."""
        self.later_edits = LaterEdits(env)
        self._loaded: dict[str, Document] = {}
        """What this process last loaded on each switch. Only the log uses it."""

    def __contains__(self, switch: str) -> bool:
        return switch in self.sessions_before

    def target_caches(self) -> tuple[dict[str, Any], ...]:
        """Returns what `Owner.target_caches` does."""
        return self.sessions_before, self._reverts_at, self.was_diverted, self.never_saved

    def load(self, driver: Driver, document: Document, timer_seconds: float) -> list[str]:
        """Loads the document, and returns what changed. Arms the timer first, unless an earlier load has done so."""
        if driver.name in self:
            seconds, step = None, "load the config under the running revert timer"
        else:
            self.later_edits.record({driver.name: None})
            self.sessions_before[driver.name] = established(driver)
            self._reverts_at[driver.name] = time.time() + timer_seconds
            seconds, step = timer_seconds, f"arm a revert timer of {timer_seconds:g} s and load the config"
        self._loaded[driver.name] = document
        with logged(log, driver.name, step) as exchange:
            changed = driver.load(document, seconds)
            exchange.result = f"changed {brief(changed, 10)}" if changed else "nothing changed"
        return changed

    def log_read_back(self, switch: str, document: Document, found: Observation) -> None:
        """Logs whether an unconfirmed change is in place, if the document that was observed holds that change."""
        loaded = self._loaded.get(switch, {})
        if loaded and all(at in document and document[at].fields == loaded[at].fields for at in loaded):
            result = remaining(document, found, "it differs") or "the change is in place"
            log.info("%s: read back the running config -> %s", switch, result)

    def restart_timer(self, driver: Driver, seconds: float) -> None:
        self._reverts_at[driver.name] = time.time() + seconds
        with logged(log, driver.name, f"restart the revert timer with {seconds:g} s, for the gates"):
            driver.prolong(seconds)

    def confirm(self, driver: Driver, document: Document) -> None:
        self.never_saved.pop(driver.name, None)
        with logged(log, driver.name, "confirm the change and save it"):
            driver.confirm(document)
        self._forget(driver.name)

    def revert(self, driver: Driver) -> None:
        """Has the switch revert. If somebody has edited it since the change, this only stops the timer.

        A revert takes back the whole config, and would undo their edit too. The snapshot is restored instead.
        """
        with logged(log, driver.name, "revert any unconfirmed change") as exchange:
            if self.later_edits.exist_on(driver):
                driver.end_timer()
                note = "somebody has edited it since the change, so its timer is stopped and their lines stay"
                self._env.events.note("fabric", driver.name, note)
                exchange.result = f"not reverted: {note}"
            else:
                driver.revert()
        self._forget(driver.name)

    def wait_until_reachable(self, switches: Collection[str]) -> None:
        """Waits for switches that our change has cut off. They come back when their timers fire."""

        def back_by(switch: str) -> float:
            # A switch with only one timer keeps that of its diversion, which is longer.
            longer = REVERT_SECONDS + CONVERGENCE_SECONDS if self.was_diverted.get(switch) else 0
            return self._reverts_at[switch] + longer + REVERT_SECONDS

        def silent() -> list[str]:
            due = [name for name in armed if time.time() < back_by(name)]
            answers = with_drivers(self._env, due, lambda driver: driver.bgp_states())
            return [name for name, answer in answers.items() if isinstance(answer, TargetError)]

        if (armed := [name for name in switches if name in self]) and (armed := silent()):
            for name in armed:
                log.info("%s: no answer; waiting up to %.0f s for it to revert", name, back_by(name) - time.time())
            with self._env.events.activity("fabric", armed, "wait for its revert timer"):
                wait_until_empty(math.inf, silent)

    def _forget(self, switch: str) -> None:
        self.sessions_before.pop(switch, None)
        self._loaded.pop(switch, None)
        self.later_edits.record({switch: None})
