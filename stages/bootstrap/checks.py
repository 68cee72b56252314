"""Whether the nodes agree on the time."""

from lifecycle.sdk.environment import Environment
from lifecycle.sdk.findings import finding, findings_of, patiently
from lifecycle.sdk.stage import CheckScope, Finding, Verdict

_PATIENCE_SECONDS = 90


def time_sync(env: Environment, scope: CheckScope) -> list[Finding]:
    async def look(node: str) -> Finding:
        done = await env.connections.ssh.execute(node, ["chronyc", "-c", "-n", "tracking"], b"", 30)
        fields = done.stdout.strip().split(",")
        if done.status or len(fields) < 3:
            return Finding(node, Verdict.FAILED, f"chronyc: {done.complaint}")
        unsynchronised = fields[-1] == "Not synchronised"
        return finding(node, ["chrony has no usable time source"] * unsynchronised, f"chrony follows {fields[1]}")

    return patiently(scope, _PATIENCE_SECONDS, lambda: findings_of(env.connections.ssh.each(scope.targets, look)))
