"""Changes an EOS switch under its commit timer.

EOS has one timer, and commits no other session while it runs. When it fires, the whole config goes back to what it was
before the timer. So the first step of a change is a session with the timer, and later steps are typed under it.

NAPALM's `confirm_commit` and `rollback` are not used: both save unasked, and the latter can load the startup config.
"""

import logging
import math
import re
import secrets
import time
from collections.abc import Sequence

from napalm.base.exceptions import MergeConfigException

from lifecycle.errors import TargetError
from lifecycle.stages.fabric.eos.eapi import Eapi

log = logging.getLogger(__name__)

_OURS = "lifecycle-"
# In EOS's error, which quotes the command that it rejects.
_QUOTES_A_QUEUE = re.compile(r"'(no )?(uc-)?tx-queue ")
LONGEST_SECONDS = 24 * 3600 - 1


class Commit:
    """Commits, confirms or aborts a change. It reads the switch's sessions once, when it is created."""

    def __init__(self, eapi: Eapi) -> None:
        self._eapi = eapi
        listing = eapi.show("show configuration sessions detail")
        states = {name: session["state"] for name, session in listing["sessions"].items()}
        self._open = [name for name, state in states.items() if state == "pending"]
        # From 4.32 on, the session under the timer is listed as committed.
        self._timed: str | None = listing.get("commitTimerSessionName") or next(
            (name for name, state in states.items() if state == "pendingCommitTimer"), None
        )
        self._saves_at_once = bool(listing.get("saveToStartupConfigOnCommit"))

    @property
    def is_armed(self) -> bool:
        """Whether a session of ours waits under the commit timer."""
        return bool(self._timed and self._timed.startswith(_OURS))

    @property
    def obstacle(self) -> str | None:
        """The reason why no change can be committed safely, or None."""
        if self._saves_at_once:
            return "the switch saves every commit at once, so an unconfirmed change would survive a reboot"
        if self._timed and not self.is_armed:
            return f"somebody's session `{self._timed}` waits under the commit timer; confirm or abort it"
        if others := [name for name in self._open if not name.startswith(_OURS)]:
            return f"somebody's session `{others[0]}` is open, and its commit would overwrite ours; end it"
        return None

    def change(self, spellings: Sequence[Sequence[str]], revert_within: float | None) -> None:
        """Commits the first of `spellings` that the switch accepts in a session. If it accepts none, nothing changes.

        With None, the timer runs already and keeps its time.
        """
        if self.obstacle:
            raise TargetError(self.obstacle)
        if revert_within is None and not any(spellings):
            return
        self._abort_open_sessions()
        seconds, napalm = min(math.ceil(revert_within or 0), LONGEST_SECONDS), self._eapi.napalm
        lines = self._load_session(spellings)
        with self._eapi.translating_errors(lines):
            if not self.is_armed:
                napalm.commit_config(revert_in=seconds)
                return
            napalm.discard_config()
        if seconds:
            # A release that refuses this keeps the timer of the diversion, which is a little longer.
            clock = time.strftime("%H:%M:%S", time.gmtime(seconds))
            self._eapi.run_ignoring_refusal(f"configure session {self._timed} commit timer {clock}")
        if not Commit(self._eapi).is_armed:
            raise TargetError("the commit timer fired before the change")
        self._eapi.configure(lines)
        if not Commit(self._eapi).is_armed:
            raise TargetError("the commit timer fired during the change")

    def end_timer(self) -> None:
        """Stops the timer. The change stays, and is not saved."""
        self._eapi.run(f"configure session {self._timed} commit")

    def save(self) -> None:
        """Saves the running config. Raises TargetError while any session waits under the timer."""
        if self._timed:
            raise TargetError(f"the session `{self._timed}` waits under the commit timer, so nothing is saved")
        self._eapi.run("write memory")

    def abort(self) -> None:
        """Aborts our sessions, which reverts the one under the timer. Other people's sessions stay."""
        self._abort_open_sessions()
        if self.is_armed:
            self._abort(str(self._timed))

    def _load_session(self, spellings: Sequence[Sequence[str]]) -> Sequence[str]:
        """Loads the first spelling that the switch accepts into a new session, and returns its lines."""
        lines, *others = spellings
        self._eapi.napalm.config_session = _OURS + secrets.token_hex(4)
        with self._eapi.translating_errors(lines):
            try:
                self._eapi.napalm.load_merge_candidate(config=list(lines))
                return lines
            except MergeConfigException as error:
                if not (others and _QUOTES_A_QUEUE.search(str(error))):
                    raise
        log.info("%s: trying again with the other keyword for a queue, which differs between chips", self._eapi.name)
        return self._load_session(others)

    def _abort_open_sessions(self) -> None:
        """Aborts the sessions that an interrupted run left open. A switch has room for only five."""
        for name in self._open:
            if name.startswith(_OURS):
                self._abort(name)

    def _abort(self, session: str) -> None:
        self._eapi.napalm.config_session = session
        with self._eapi.translating_errors():
            self._eapi.napalm.discard_config()
