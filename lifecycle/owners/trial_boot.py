"""Reboots that try new kernel arguments or modules. These last only once a login has got through."""

from collections.abc import Collection

from lifecycle.errors import TargetError
from lifecycle.kinds.kernel_args.kind import is_trial
from lifecycle.kinds.kernel_args.module_utils.lifecycle_trial_boot import (
    EARLIER_MODULES_UNIT,
    FALLBACK_FILE,
    FALLBACK_HEADING,
    FELL_BACK,
)
from lifecycle.kinds.modules.kind import asks_for_trial
from lifecycle.owners.leftovers import activity_on, await_quiet
from lifecycle.owners.next_kernel import losing_their_driver
from lifecycle.owners.reboot import NOT_CONFIRMED, reboot
from lifecycle.sdk.document import Work
from lifecycle.sdk.environment import Environment

_KEEP = """
if grep -qwF "$1" /proc/cmdline; then echo 'the node fell back to its earlier arguments and modules' >&2; exit 1; fi
if grep -sqxF "$3" "$2"; then rm "$2" && sync --file-system "${2%/*}"; fi || exit
if [ -e "$4" ]; then rm "$4"; fi
"""


def reboot_for(env: Environment, stage: str, work: Work, nodes: Collection[str]) -> dict[str, str]:
    """Returns why nodes are not seen to be back as their work asks."""
    trials = _on_trial(env, work, nodes)
    errors = {node: f"not rebooted: {why}" for node, why in losing_their_driver(env, nodes).items()}
    errors |= reboot(env, stage, [node for node in nodes if node not in errors])
    keep = ["sh", "-c", _KEEP, "sh", FELL_BACK, FALLBACK_FILE, FALLBACK_HEADING.strip(), EARLIER_MODULES_UNIT]
    for node, done in env.connections.ssh.run_each({node: keep for node in trials if node not in errors}).items():
        if isinstance(done, TargetError) or done.status:
            errors[node] = f"the trial boot failed: {done if isinstance(done, TargetError) else done.complaint}"
    late = activity_on(env, [node for node in trials if errors.get(node, "").startswith(NOT_CONFIRMED)])
    silent = [node for node, answer in late.items() if isinstance(answer, TargetError)]
    return errors | {node: f"{errors[node]}; {what}" for node, what in _bring_back(env, stage, silent).items()}


def _on_trial(env: Environment, work: Work, nodes: Collection[str]) -> list[str]:
    """Modules are tried wherever the node can do so, and only the node knows."""
    unsure = [node for node in nodes if not is_trial(work[node]) and asks_for_trial(work[node])]
    answers = env.connections.ssh.run_each(dict.fromkeys(unsure, ("test", "-e", EARLIER_MODULES_UNIT)))
    tried = {node for node, done in answers.items() if isinstance(done, TargetError) or not done.status}
    return [node for node in nodes if node in tried or is_trial(work[node])]


def _bring_back(env: Environment, stage: str, nodes: Collection[str]) -> dict[str, str]:
    """Says what became of each."""
    if not nodes:
        return {}
    from lifecycle.access.power import power_cycle

    cycled = env.connections.bmcs.each(nodes, lambda _, redfish: power_cycle(redfish))
    told = {
        node: f"reset it, and it boots with its earlier kernel arguments and modules (its BMC did not: {error})"
        for node, error in cycled.items()
        if isinstance(error, TargetError)
    }
    patience = {node: env.site.rollout.reboot_within for node in nodes if node not in told}
    for node, why in await_quiet(env, stage, patience).items():
        told[node] = f"its BMC switched it off and on, and {why or 'it is back'}"
    return told
