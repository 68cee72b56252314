"""The revert timer: that of `configure replace ... commit-timeout`, with a checkpoint for going back at once.

That command wants a whole config, which would take the switch's secrets through us. So the switch replaces its config
with its own copy plus one line, a mark, and the change is typed while the timer runs. When it fires, the switch goes
back to the config before the mark. The marks thus tell any process what is under way, and a restart drops them too,
unless somebody has saved them.

Cisco's guides say that the timer restores the previous running config, and nothing of lines that were typed while it
ran. So `test` sees that on a switch, before a change depends on it.

NAPALM's `commit_config` and `rollback` are not used: they have no timer, and both save the startup config unasked.
"""

import contextlib
import math
import re
from enum import StrEnum

from lifecycle.errors import TargetError
from lifecycle.stages.fabric.nxos.dialect import NXOS
from lifecycle.stages.fabric.nxos.nxapi import Nxapi, RefusedError
from lifecycle.stages.fabric.vendor_config.parse import parse
from lifecycle.stages.fabric.vendor_config.secrets import scrubbed
from lifecycle.stages.fabric.vendor_config.tree import Tree
from lifecycle.stages.fabric.waiting import wait_until_empty

_SHORTEST_SECONDS, LONGEST_SECONDS = 30, 3600
_ROLLBACK_SECONDS = 120
_CHECKPOINT = "bootflash:lifecycle-before.ckpt"
_COPY = "bootflash:lifecycle-timer.cfg"
_MAKE_COPY = f"copy running-config {_COPY}"
_START = f"configure replace {_COPY} commit-timeout"
_DELETIONS = (f"delete {_CHECKPOINT}", f"delete {_COPY}")
_STOP = "configure replace commit"


class Mark(StrEnum):
    """Prefix lists that nothing uses."""

    TIMER = "ip prefix-list LIFECYCLE-TIMER seq 5 deny 0.0.0.0/0"
    CHANGE = "ip prefix-list LIFECYCLE-UNCONFIRMED seq 5 deny 0.0.0.0/0"
    DIVERSION = "ip prefix-list LIFECYCLE-DIVERSION seq 5 deny 0.0.0.0/0"
    TEST = "ip prefix-list LIFECYCLE-TEST seq 5 deny 0.0.0.0/0"

    @property
    def removal(self) -> str:
        return "no " + self.partition(" seq ")[0]


TEST_COMMANDS = (
    f"checkpoint file {_CHECKPOINT}",
    Mark.TIMER.value,
    _MAKE_COPY,
    Mark.TIMER.removal,
    f"{_START} {_SHORTEST_SECONDS}",
    Mark.TEST.value,
    _STOP,
    *_DELETIONS,
)
"""What `Timer.test` sends when it passes."""


def marks_in(config: Tree) -> set[Mark]:
    return {mark for mark in Mark if mark in config}


class Timer:
    def __init__(self, api: Nxapi) -> None:
        self._api = api

    def marks(self) -> set[Mark]:
        return marks_in(self._running())

    def arm(self, seconds: float) -> None:
        """When this returns, the switch has taken the timer. If it raises, nothing but a mark has changed."""
        api = self._api
        if Mark.TIMER in self.marks():  # From a process that died here.
            self.disarm()
        with api.patiently():
            api.napalm.device.checkpoint(_CHECKPOINT)
            api.configure([Mark.TIMER])
            try:
                api.run(_MAKE_COPY)
            finally:
                api.configure([Mark.TIMER.removal])
            timeout = min(max(math.ceil(seconds), _SHORTEST_SECONDS), LONGEST_SECONDS)
            said = api.run(f"{_START} {timeout}")
        if Mark.TIMER not in self.marks():
            raise TargetError(f"the revert timer did not start: {scrubbed(said)[-300:]}")

    def test(self) -> None:
        """Types a mark under the shortest timer, and raises unless the switch takes it back by itself."""
        self.arm(_SHORTEST_SECONDS)
        try:
            self._api.configure([Mark.TEST])
            if Mark.TEST not in self.marks():
                raise TargetError("it did not take a line while its revert timer ran")
            if left := wait_until_empty(_SHORTEST_SECONDS + _ROLLBACK_SECONDS, self.marks):
                what = "fire" if Mark.TIMER in left else "take back a line that was typed while it ran"
                raise TargetError(f"in a test, its revert timer did not {what}, so a change would have no way back")
        finally:
            self.disarm()

    def stop(self) -> None:
        """Keeps the config as it is, with its marks."""
        said = self._api.run(_STOP)
        if re.search(r"error|fail|invalid", said, re.IGNORECASE):
            raise RefusedError(f"the switch refused `{_STOP}`: {scrubbed(said)[-300:]}")

    def clear(self) -> None:
        """After `stop`."""
        self._api.configure([mark.removal for mark in sorted(self.marks())])
        for deletion in _DELETIONS:
            with contextlib.suppress(RefusedError):
                self._api.run(deletion)

    def disarm(self) -> None:
        """Where it may have stopped already."""
        with contextlib.suppress(RefusedError):
            self.stop()
        self.clear()

    def roll_back(self) -> None:
        """The timer is stopped only once the config reads back, so that it still fires if this fails."""
        before = parse(NXOS, self._api.text(f"show file {_COPY}"))
        if before.pop(Mark.TIMER, None) is None:
            raise TargetError(f"{_COPY} is gone, so what the config was before is not known")
        refusal = ""
        try:
            with self._api.patiently():
                self._api.napalm.device.rollback(_CHECKPOINT)
        except RefusedError as error:
            refusal = f" ({error})"
        now = self._running()
        if left := [line for line in now | before if now.get(line) != before.get(line)]:
            shown = NXOS.quoted(next((line for line in left if line not in set(Mark)), left[0]))
            raise TargetError(f"after the rollback, `{shown}` does not read back as it was{refusal}")
        self.disarm()

    def _running(self) -> Tree:
        return parse(NXOS, self._api.running_config())
