"""Checks that the nodes' clocks are synchronised."""

from lifecycle.sdk.environment import Environment
from lifecycle.sdk.findings import as_findings, finding, poll_findings
from lifecycle.sdk.stage import CheckScope, Finding, Verdict

_WAIT_SECONDS = 90


def time_sync(env: Environment, scope: CheckScope) -> list[Finding]:
    async def check(node: str) -> Finding:
        done = await env.connections.ssh.execute(node, ["chronyc", "-c", "-n", "tracking"], b"", 30)
        fields = done.stdout.strip().split(",")
        if done.status or len(fields) < 3:
            return Finding(node, Verdict.FAILED, f"chronyc: {done.complaint}")
        problems = ["chrony has no usable time source"] if fields[-1] == "Not synchronised" else []
        return finding(node, problems, f"chrony follows {fields[1]}")

    return poll_findings(scope, _WAIT_SECONDS, lambda: as_findings(env.connections.ssh.each(scope.targets, check)))
