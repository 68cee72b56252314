"""Reboots nodes. A reboot counts only once the node answers with a new boot id."""

import logging
from collections.abc import Collection
from dataclasses import dataclass

from lifecycle.access.own_machine import IS_THIS_MACHINE, is_own_boot
from lifecycle.errors import TargetError
from lifecycle.node.leftovers import REBOOT_TIMER
from lifecycle.owners.leftovers import activity_on, await_quiet
from lifecycle.sdk.environment import Environment

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RebootFailure:
    reason: str
    was_sent: bool = False
    """Whether the node accepted the command, and so may have gone down."""


def reboot(env: Environment, stage: str, nodes: Collection[str]) -> dict[str, str]:
    """Reboots the nodes and waits for them. Returns the reason for each one that is not seen to be back."""
    return {node: failure.reason for node, failure in try_reboot(env, stage, nodes).items()}


def try_reboot(env: Environment, stage: str, nodes: Collection[str]) -> dict[str, RebootFailure]:
    """Does the same as `reboot`, and also says whether each node that failed had accepted the command."""
    before = activity_on(env, nodes)
    errors = {node: str(answer) for node, answer in before.items() if isinstance(answer, TargetError)}
    # A plan leaves this machine out only if an owner has declared the reboot, so it is checked here too.
    own = [node for node in nodes if node not in errors and is_own_boot(before[node]["boot_id"])]
    errors |= dict.fromkeys(own, f"not rebooted: {IS_THIS_MACHINE}")
    commands = {node: [*REBOOT_TIMER, "systemctl", "reboot"] for node in nodes if node not in errors}
    for node, done in env.connections.ssh.run_each(commands).items():
        if isinstance(done, TargetError) or done.status:
            errors[node] = f"cannot reboot: {done if isinstance(done, TargetError) else done.complaint}"
    boot_ids = {node: before[node]["boot_id"] for node in nodes if node not in errors}
    for node, boot_id in boot_ids.items():
        log.info("%s: rebooting; the old boot id is %s", node, boot_id)
    timeouts = dict.fromkeys(boot_ids, env.site.rollout.reboot_within)
    failures = {node: RebootFailure(reason) for node, reason in errors.items()}
    for node, reason in await_quiet(env, stage, timeouts, old_boot_ids=boot_ids).items():
        if reason:
            failures[node] = RebootFailure(f"the reboot is not confirmed: {reason}", was_sent=True)
    for node in nodes:
        log.info("%s: reboot -> %s", node, failures[node].reason if node in failures else "it is back")
    return failures
