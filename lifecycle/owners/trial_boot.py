"""Reboots nodes to try new kernel arguments or modules, which become permanent only after a successful login."""

import logging
from collections.abc import Collection

from lifecycle.errors import TargetError
from lifecycle.kinds.kernel_args.kind import is_trial
from lifecycle.kinds.modules.kind import asks_for_trial
from lifecycle.names import fold
from lifecycle.node.boot.trial import (
    EARLIER_MODULES_UNIT,
    FALLBACK_FILE,
    FALLBACK_HEADING,
    FELL_BACK,
)
from lifecycle.owners.leftovers import activity_on, await_quiet
from lifecycle.owners.next_kernel import would_lose_gpu_driver
from lifecycle.owners.reboot import try_reboot
from lifecycle.sdk.document import Work
from lifecycle.sdk.environment import Environment

log = logging.getLogger(__name__)

_KEEP = """
if grep -qwF "$1" /proc/cmdline; then echo 'the node fell back to its earlier arguments and modules' >&2; exit 1; fi
if grep -sqxF "$3" "$2"; then rm "$2" && sync --file-system "${2%/*}"; fi || exit
if [ -e "$4" ]; then rm "$4"; fi
"""


def reboot_for(env: Environment, stage: str, work: Work, nodes: Collection[str]) -> dict[str, str]:
    """Reboots the nodes for their work. Returns the reason for each one that is not back as its work asks."""
    trials = _on_trial(env, work, nodes)
    errors = {node: f"not rebooted: {why}" for node, why in would_lose_gpu_driver(env, nodes).items()}
    failures = try_reboot(env, stage, [node for node in nodes if node not in errors])
    errors |= {node: failure.reason for node, failure in failures.items()}
    keep = ["sh", "-c", _KEEP, "sh", FELL_BACK, FALLBACK_FILE, FALLBACK_HEADING.strip(), EARLIER_MODULES_UNIT]
    for node, done in env.connections.ssh.run_each({node: keep for node in trials if node not in errors}).items():
        if isinstance(done, TargetError) or done.status:
            errors[node] = f"the trial boot failed: {done if isinstance(done, TargetError) else done.complaint}"
        log.info("%s: keep the trial boot's arguments and modules -> %s", node, errors.get(node, "done"))
    late = activity_on(env, [node for node in trials if node in failures and failures[node].was_sent])
    silent = [node for node, answer in late.items() if isinstance(answer, TargetError)]
    return errors | {
        node: f"{errors[node]}; {report}" for node, report in _power_cycle_back(env, stage, silent).items()
    }


def _on_trial(env: Environment, work: Work, nodes: Collection[str]) -> list[str]:
    """Returns the nodes whose next boot is a trial. For modules, only the node knows whether it can do one."""
    unsure = [node for node in nodes if not is_trial(work[node]) and asks_for_trial(work[node])]
    answers = env.connections.ssh.run_each(dict.fromkeys(unsure, ("test", "-e", EARLIER_MODULES_UNIT)))
    tried = {node for node, done in answers.items() if isinstance(done, TargetError) or not done.status}
    return [node for node in nodes if node in tried or is_trial(work[node])]


def _power_cycle_back(env: Environment, stage: str, nodes: Collection[str]) -> dict[str, str]:
    """Power-cycles nodes, so that they boot with their earlier settings. Returns what happened to each."""
    if not nodes:
        return {}
    from lifecycle.access.power import power_cycle

    log.info("%s: no answer after the trial boot, so it is power-cycled", fold(nodes))
    cycled = env.connections.bmcs.each(nodes, lambda _, redfish: power_cycle(redfish))
    reports = {
        node: f"reset it, and it boots with its earlier kernel arguments and modules (its BMC did not: {error})"
        for node, error in cycled.items()
        if isinstance(error, TargetError)
    }
    timeouts = {node: env.site.rollout.reboot_within for node in nodes if node not in reports}
    for node, why in await_quiet(env, stage, timeouts).items():
        reports[node] = f"its BMC switched it off and on, and {why or 'it is back'}"
    return reports
