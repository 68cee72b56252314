"""Logs the commands that the agent ran on an FRR switch, with their status and output, and without secrets."""

import logging
import re
from collections.abc import Iterable, Mapping
from typing import Any

from lifecycle.node.frr.config import masked, secret_start
from lifecycle.sdk.diff import HIDDEN
from lifecycle.stages.fabric.vendor_config.secrets import without_words

log = logging.getLogger(__name__)

_MOST_OUTPUT_LINES = 100
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


class Transcript:
    """The log of one switch, within one Nornir task."""

    def __init__(self, switch: str) -> None:
        self._switch = switch
        self._secrets: set[str] = set()

    def hide_secrets_of(self, lines: Iterable[str]) -> None:
        """Hides the secrets in these config lines wherever later output quotes them."""
        self._secrets.update(line[start:] for line in map(str.strip, lines) if (start := secret_start(line)))

    def _scrubbed(self, line: str) -> str:
        """Returns a line of output without secrets."""
        line = _COLOUR.sub("", line)
        # frr-reload.py also quotes a command as a list of its words, like ['password', 'x'].
        as_words = re.sub(r"[\"',]", " ", line)
        if start := secret_start(as_words):
            line = line[:start] + HIDDEN
        return self.without_known_secrets(line)

    def without_known_secrets(self, text: str) -> str:
        return without_words(text, self._secrets)

    def log_commands(self, reply: Mapping[str, Any], level: int) -> None:
        """Logs each command in the agent's reply, with the seconds from the start of the request to its own start."""
        if not log.isEnabledFor(level):
            return
        lines = []
        for command in reply["commands"]:
            status = "no exit status" if command["status"] is None else f"exit {command['status']}"
            if command["status"] and not command["is_checked"]:
                status += ", ignored"
            text = masked(command["command"].replace("\n", "; "))
            offset = command["began"] - reply["began"]
            lines.append(f"+{offset:.2f} s $ {text} -> {status} ({command['seconds']:.2f} s)")
            output = [line for line in command["output"].splitlines() if line.strip()]
            lines += [f"    {self._scrubbed(line)}" for line in output[:_MOST_OUTPUT_LINES]]
            if (more := len(output) - _MOST_OUTPUT_LINES) > 0:
                lines.append(f"    ... and {more} more lines")
        if lines:
            text = "".join(f"\n{self._switch}: {line}" for line in lines)
            log.log(level, "%s: ran on the switch:%s", self._switch, text)
