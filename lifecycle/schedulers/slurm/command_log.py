"""Logs the Slurm commands that one of our programs has run on a host."""

import logging
import re
import shlex
from collections.abc import Mapping
from typing import Any

log = logging.getLogger(__name__)

# Slurm's parser quotes the line that it cannot read, which may have a setting like JobCompPass.
_PASSWORD = re.compile(r"""(?i)(pass(?:word)?\s*=\s*)(?:"[^"]*"|\S+)""")


def log_commands(host: str, answer: Mapping[str, Any]) -> None:
    """Logs each command in a program's answer, in the form that `lifecycle.log.logged` has."""
    for command in answer.get("commands_run", ()):
        line = without_passwords(shlex.join(command["argv"]))
        log.info("%s: %s -> %s (%.2f s)", host, line, command["result"], command["seconds"])
        if stderr := command["stderr"].strip():
            log.debug("%s: %s", host, without_passwords(stderr))


def without_passwords(text: str) -> str:
    """Returns the text with the value of every setting masked whose name ends in `Pass` or `Password`."""
    return _PASSWORD.sub(r"\1***", text)
