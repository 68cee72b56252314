"""Waits until nodes have finished whatever was started on them, including a reboot."""

import logging
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from lifecycle.access.programs import Program
from lifecycle.errors import TargetError
from lifecycle.host.waiting import poll
from lifecycle.names import brief
from lifecycle.node.leftovers import activity
from lifecycle.sdk.environment import Environment

log = logging.getLogger(__name__)

_PAUSE_SECONDS = 0.5


@dataclass(frozen=True)
class _Busy:
    """Why a node is not idle yet."""

    reason: str
    is_only_starting: bool = False


def activity_on(env: Environment, targets: Collection[str]) -> dict[str, Any]:
    """Returns each node's `boot_id`, `system` state and leftover `processes`, or a TargetError."""
    return env.connections.ssh.ask_each(Program.of(activity, effect="reads"), dict.fromkeys(targets))


def await_quiet(
    env: Environment,
    stage: str,
    timeouts: Mapping[str, float],
    *,
    old_boot_ids: Mapping[str, str] | None = None,
    with_revert_timer: set[str] | None = None,
) -> dict[str, str | None]:
    """Waits until nodes answer and are idle. Returns for each why it is not, or None if it is.

    `timeouts` says how long each node may be unreachable or still starting. With `old_boot_ids`, a node must also
    have rebooted. The idle nodes on which a revert timer runs, or has left files, are added to `with_revert_timer`.
    """
    began, waiting = time.monotonic(), dict(timeouts)
    errors: dict[str, str | None] = {}
    logged_reasons: dict[str, str] = {}

    def keep_waiting(target: str, answer: Any, reason: str) -> None:
        env.events.working(stage, target, f"wait: {reason}")
        if logged_reasons.get(target) != reason:
            logged_reasons[target] = reason
            log.info("%s: waiting: %s", target, reason)
        if isinstance(answer, TargetError) and not _is_jump(env, target):
            # A login keeps the shell that it began with, even after the node has put a working one back.
            env.connections.ssh.disconnect([target])

    def have_all_ended() -> bool:
        for target, answer in activity_on(env, waiting).items():
            busy, timeout = _why_busy(answer, (old_boot_ids or {}).get(target)), waiting[target]
            if not isinstance(answer, TargetError) and (answer["processes"] or answer["system"] == "stopping"):
                timeout = max(timeout, env.site.rollout.reboot_within)
            seconds = time.monotonic() - began
            if busy and seconds < timeout:
                keep_waiting(target, answer, busy.reason)
                continue
            # A node that never finishes starting can still be read and changed, unless we wait for its reboot.
            if not busy or (busy.is_only_starting and not old_boot_ids):
                errors[target] = None
                if with_revert_timer is not None and answer["has_revert_timer"]:
                    with_revert_timer.add(target)
            else:
                errors[target] = f"after {timeout:g} s, {busy.reason}" if timeout else busy.reason
            log.info("%s: wait until idle -> %s (%.2f s)", target, busy.reason if busy else "idle", seconds)
            del waiting[target]
        return not waiting

    if waiting:
        poll(have_all_ended, every=_PAUSE_SECONDS)
    return errors


def _is_jump(env: Environment, target: str) -> bool:
    return env.connections.ssh.pool.is_jump(env.connections.ssh.endpoints.of(target))


def _why_busy(answer: Any, old_boot_id: str | None) -> _Busy | None:
    if isinstance(answer, TargetError):
        return _Busy(str(answer))
    if answer["boot_id"] == old_boot_id:
        return _Busy("it has the same boot id as before")
    if answer["processes"]:
        return _Busy(f"earlier work still runs: {brief(answer['processes'])}")
    if answer["system"] == "stopping":
        return _Busy("it is about to reboot")
    if answer["system"] in ("initializing", "starting"):
        return _Busy("it is still starting", is_only_starting=True)
    return None
