"""The `init` command."""

from lifecycle.cli.command import command
from lifecycle.cli.options import (
    HERE,
    IgnoredYesOption,
    JsonOption,
    SiteNameOption,
    SiteOption,
)


def init(
    site: SiteOption = HERE, name: SiteNameOption = None, json: JsonOption = False, yes: IgnoredYesOption = False
) -> None:
    """Write a small site to start from."""
    from lifecycle.report.adoption import next_steps, written_lines

    with command(json) as terminal:
        written = terminal.open(site).init(name=name)
        steps = next_steps(site, "Put your nodes into inventory/site.yaml. Then:", "trust", "doctor", "plan")
        terminal.report({"written": written}, [*written_lines(written), *steps])
