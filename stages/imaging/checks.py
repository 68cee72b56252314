"""Whether a booted image is fit to be committed."""

from lifecycle.engine.context import Context
from lifecycle.engine.findings import finding, findings_of
from lifecycle.engine.stage import CheckScope, Finding


def healthy(context: Context, scope: CheckScope) -> list[Finding]:
    patience = context.site.configs["imaging"].boot_within

    async def look(node: str) -> Finding:
        state = await context.transport.execute(node, ["systemctl", "is-system-running", "--wait"], b"", patience)
        if not state.status:
            return finding(node, [], "started, with no failed unit")
        listing = ["systemctl", "list-units", "--failed", "--plain", "--no-legend"]
        failed = [
            line.split()[0] for line in (await context.transport.execute(node, listing, b"", 30)).stdout.splitlines()
        ]
        return finding(
            node, [f"systemd is {state.complaint}" + (f", as {', '.join(failed)} failed" if failed else "")], ""
        )

    return findings_of(context.transport.each(scope.targets, look))
