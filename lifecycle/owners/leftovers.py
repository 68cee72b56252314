"""Waits until targets are done with whatever was started on them, a reboot included."""

import time
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from lifecycle.access.programs import read_program
from lifecycle.errors import TargetError
from lifecycle.names import brief
from lifecycle.owners import leftovers_agent
from lifecycle.sdk.environment import Environment

_PAUSE_SECONDS = 0.5
_STARTING = "it is still starting"


def activity_on(env: Environment, targets: Collection[str]) -> dict[str, Any]:
    return env.connections.ssh.ask_each(read_program(Path(leftovers_agent.__file__)), dict.fromkeys(targets))


def await_quiet(
    env: Environment, stage: str, patience: Mapping[str, float], *, old_boot_ids: Mapping[str, str] | None = None
) -> dict[str, str | None]:
    """Says why targets are not quiet. `patience` is how long each may be silent, or still be starting."""
    began, waiting = time.monotonic(), dict(patience)
    errors: dict[str, str | None] = {}
    while waiting:
        for target, answer in activity_on(env, waiting).items():
            why, limit = _obstacle(answer, (old_boot_ids or {}).get(target)), waiting[target]
            if not isinstance(answer, TargetError) and (answer["processes"] or answer["system"] == "stopping"):
                limit = max(limit, env.site.rollout.reboot_within)
            if why and time.monotonic() - began < limit:
                env.events.working(stage, target, f"wait: {why}")
                if isinstance(answer, TargetError) and not _is_jump(env, target):
                    # A login keeps the shell that it began with, even after the node has put a working one back.
                    env.connections.ssh.disconnect([target])
                continue
            # A machine whose start never ends can still be read and changed, unless its start is what is awaited.
            is_usable = why == _STARTING and not old_boot_ids
            errors[target] = None if is_usable else why and (f"after {limit:g} s, {why}" if limit else why)
            del waiting[target]
        time.sleep(_PAUSE_SECONDS if waiting else 0)
    return errors


def _is_jump(env: Environment, target: str) -> bool:
    return env.connections.ssh.pool.is_jump(env.connections.ssh.endpoints.of(target))


def _obstacle(answer: Any, old_boot_id: str | None) -> str | None:
    if isinstance(answer, TargetError):
        return str(answer)
    if answer["boot_id"] == old_boot_id:
        return "it has the same boot id as before"
    if answer["processes"]:
        return f"earlier work still runs: {brief(answer['processes'])}"
    if answer["system"] == "stopping":
        return "it is about to reboot"
    return _STARTING if answer["system"] in ("initializing", "starting") else None
