"""The health gate, which decides whether a node may keep its new image or driver."""

from collections.abc import Collection
from typing import Any

from lifecycle.access.programs import Program
from lifecycle.errors import TargetError
from lifecycle.names import count_of
from lifecycle.node.image_health import read_health
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.findings import as_findings, finding
from lifecycle.sdk.stage import CheckScope, Finding
from lifecycle.stages.imaging.model import NAME
from lifecycle.stages.imaging.packages.document import STACK

HEALTH_BEFORE = "health_before"
"""The key in a snapshot's payload for the health before the change. A resumed run finds it there."""
Health = dict[str, Any]
_SECONDS = 150


def health_of(env: Environment, nodes: Collection[str]) -> dict[str, Health | TargetError]:
    """Returns each node's `failed` units and number of `gpus`."""
    return env.connections.ssh.ask_each(Program.of(read_health), dict.fromkeys(nodes), _SECONDS)


def healthy(env: Environment, scope: CheckScope) -> list[Finding]:
    """Checks that each node has started, with no newly failed unit and no GPU lost."""
    timeout = env.site.configs[NAME].boot_within
    before = {
        node: resource.payload[HEALTH_BEFORE]
        for node, snapshot in scope.snapshots().items()
        for resource in snapshot.values()
        if HEALTH_BEFORE in resource.payload
    }

    async def check_node(node: str) -> Finding:
        state = await env.connections.ssh.execute(node, ["systemctl", "is-system-running", "--wait"], b"", timeout)
        now: Health = await env.connections.ssh.answer_of(node, Program.of(read_health), None, _SECONDS)
        earlier = before.get(node, {"failed": [], "gpus": 0})
        new = [unit for unit in now["failed"] if unit not in earlier["failed"]]
        is_as_before = state.stdout.strip() == "degraded" and now["failed"] and not new
        problems = []
        if state.status and not is_as_before:
            problems.append(f"systemd is {state.complaint}" + (f", as {', '.join(new)} failed" if new else ""))
        # An image may be meant to have no driver, but a stack of packages always has one.
        if now["gpus"] < earlier["gpus"] and STACK in env.desired[NAME].get(node, ()):
            problems.append(f"nvidia-smi lists {count_of(now['gpus'], 'GPU')}, and listed {earlier['gpus']} before")
        old = f" but {', '.join(now['failed'])}, as before the change" if is_as_before else ""
        return finding(node, problems, f"started, with no failed unit{old}")

    return as_findings(env.connections.ssh.each(scope.targets, check_node))
