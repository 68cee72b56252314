"""Reboots nodes, and believes it only when their boot id is another."""

from collections.abc import Collection

from lifecycle.access.own_machine import IS_THIS_MACHINE, is_own_boot
from lifecycle.errors import TargetError
from lifecycle.owners.leftovers import activity_on, await_quiet
from lifecycle.owners.leftovers_agent import REBOOT_UNIT
from lifecycle.sdk.environment import Environment

NOT_CONFIRMED = "the reboot is not confirmed"
# Through a timer, so that the command can report before the node goes down.
_REBOOT = ("systemd-run", f"--unit={REBOOT_UNIT}", "--on-active=2", "--timer-property=AccuracySec=100ms")


def reboot(env: Environment, stage: str, nodes: Collection[str]) -> dict[str, str]:
    """Returns why nodes are not seen to be back."""
    before = activity_on(env, nodes)
    errors = {node: str(each) for node, each in before.items() if isinstance(each, TargetError)}
    # Plans leave it out, but only if an owner has declared the reboot.
    own = [node for node in nodes if node not in errors and is_own_boot(before[node]["boot_id"])]
    errors |= dict.fromkeys(own, f"not rebooted: {IS_THIS_MACHINE}")
    commands = {node: [*_REBOOT, "systemctl", "reboot"] for node in nodes if node not in errors}
    for node, done in env.connections.ssh.run_each(commands).items():
        if isinstance(done, TargetError) or done.status:
            errors[node] = f"cannot reboot: {done if isinstance(done, TargetError) else done.complaint}"
    boot_ids = {node: before[node]["boot_id"] for node in nodes if node not in errors}
    patience = dict.fromkeys(boot_ids, env.site.rollout.reboot_within)
    late = await_quiet(env, stage, patience, old_boot_ids=boot_ids)
    return errors | {node: f"{NOT_CONFIRMED}: {why}" for node, why in late.items() if why}
