"""The revert timer on NX-OS: that of `configure replace ... commit-timeout`, plus a checkpoint to revert at once.

That command wants a whole config, which would take the switch's secrets through us. So the switch replaces its config
with its own copy plus one line, a marker, and the change is typed while the timer runs. When it fires, the switch goes
back to the config before the marker. So the markers tell any process what is in progress. A restart drops them too,
unless somebody has saved them.

Cisco's guides say that the timer restores the previous running config, and nothing of lines that were typed while it
ran. So `test` checks that on a switch, before a change depends on it.

NAPALM's `commit_config` and `rollback` are not used: they have no timer, and both save the startup config unasked.
"""

import contextlib
import logging
import math
import re
from enum import StrEnum

from lifecycle.errors import TargetError
from lifecycle.stages.fabric.nxos.dialect import NXOS
from lifecycle.stages.fabric.nxos.nxapi import Nxapi, RefusedError
from lifecycle.stages.fabric.vendor_config.parse import once_for_each_text, parse
from lifecycle.stages.fabric.vendor_config.secrets import scrubbed
from lifecycle.stages.fabric.vendor_config.tree import Tree
from lifecycle.stages.fabric.waiting import wait_until_empty

log = logging.getLogger(__name__)

_SHORTEST_SECONDS, LONGEST_SECONDS = 30, 3600
_ROLLBACK_SECONDS = 120
_CHECKPOINT = "bootflash:lifecycle-before.ckpt"
_COPY = "bootflash:lifecycle-timer.cfg"
_MAKE_COPY = f"copy running-config {_COPY}"
_START = f"configure replace {_COPY} commit-timeout"
_DELETIONS = (f"delete {_CHECKPOINT}", f"delete {_COPY}")
_STOP = "configure replace commit"


class Marker(StrEnum):
    """A line that records in the config what is in progress. Each is a prefix list that nothing uses."""

    TIMER = "ip prefix-list LIFECYCLE-TIMER seq 5 deny 0.0.0.0/0"
    CHANGE = "ip prefix-list LIFECYCLE-UNCONFIRMED seq 5 deny 0.0.0.0/0"
    DIVERSION = "ip prefix-list LIFECYCLE-DIVERSION seq 5 deny 0.0.0.0/0"
    TEST = "ip prefix-list LIFECYCLE-TEST seq 5 deny 0.0.0.0/0"

    @property
    def removal(self) -> str:
        return "no " + self.partition(" seq ")[0]


TEST_COMMANDS = (
    f"checkpoint file {_CHECKPOINT}",
    Marker.TIMER.value,
    _MAKE_COPY,
    Marker.TIMER.removal,
    f"{_START} {_SHORTEST_SECONDS}",
    Marker.TEST.value,
    _STOP,
    *_DELETIONS,
)
"""What `Timer.test` sends when it passes."""


def markers_in(config: Tree) -> set[Marker]:
    return {marker for marker in Marker if marker in config}


@once_for_each_text
def _parsed(text: str) -> Tree:
    return parse(NXOS, text)


class Timer:
    """One switch's revert timer."""

    def __init__(self, api: Nxapi) -> None:
        self._api = api

    def markers(self) -> set[Marker]:
        """Returns the markers in the running config."""
        return markers_in(self._running())

    def arm(self, seconds: float) -> None:
        """Starts the timer. If this raises, nothing but a marker has changed."""
        api = self._api
        if Marker.TIMER in self.markers():  # Left by a process that died at this point.
            self.disarm()
        with api.long_timeout():
            api.napalm.device.checkpoint(_CHECKPOINT)
            api.configure([Marker.TIMER])
            try:
                api.run(_MAKE_COPY)
            finally:
                api.configure([Marker.TIMER.removal])
            timeout = min(max(math.ceil(seconds), _SHORTEST_SECONDS), LONGEST_SECONDS)
            output = api.run(f"{_START} {timeout}")
        if Marker.TIMER not in self.markers():
            raise TargetError(f"the revert timer did not start: {scrubbed(output)[-300:]}")

    def test(self) -> None:
        """Adds a marker under the shortest timer, and raises unless the switch removes it by itself."""
        self.arm(_SHORTEST_SECONDS)
        try:
            self._api.configure([Marker.TEST])
            if Marker.TEST not in self.markers():
                raise TargetError("it did not take a line while its revert timer ran")
            if left := wait_until_empty(_SHORTEST_SECONDS + _ROLLBACK_SECONDS, self.markers):
                what = "fire" if Marker.TIMER in left else "take back a line that was typed while it ran"
                raise TargetError(f"in a test, its revert timer did not {what}, so a change would have no way back")
        finally:
            self.disarm()

    def stop(self) -> None:
        """Stops the timer, and leaves the config as it is, with its markers."""
        output = self._api.run(_STOP)
        if re.search(r"error|fail|invalid", output, re.IGNORECASE):
            raise RefusedError(_STOP, scrubbed(output)[-300:])

    def clear(self) -> None:
        """Removes the markers and our files. Call it after `stop`."""
        self._api.configure([marker.removal for marker in sorted(self.markers())])
        for deletion in _DELETIONS:
            with contextlib.suppress(RefusedError):
                self._api.run(deletion)

    def disarm(self) -> None:
        """Stops the timer if it still runs, and then calls `clear`."""
        try:
            self.stop()
        except RefusedError:
            log.info("%s: that rejection is expected if the timer has stopped already", self._api.name)
        self.clear()

    def roll_back(self) -> None:
        """Rolls back to the checkpoint.

        The timer is stopped only once the config reads back, so it still fires if this fails.
        """
        before = _parsed(self._api.text(f"show file {_COPY}"))
        if before.pop(Marker.TIMER, None) is None:
            raise TargetError(f"{_COPY} is gone, so what the config was before is not known")
        refusal = ""
        try:
            with self._api.long_timeout():
                self._api.napalm.device.rollback(_CHECKPOINT)
        except RefusedError as error:
            refusal = f" ({error})"
        now = self._running()
        if left := [line for line in now | before if now.get(line) != before.get(line)]:
            shown = NXOS.quoted(next((line for line in left if line not in set(Marker)), left[0]))
            raise TargetError(f"after the rollback, `{shown}` does not read back as it was{refusal}")
        self.disarm()

    def _running(self) -> Tree:
        return _parsed(self._api.running_config())
