"""The `retire` command."""

from typing import Annotated

import typer

from lifecycle.cli.command import command
from lifecycle.cli.options import (
    HERE,
    JsonOption,
    NodeArgument,
    SiteOption,
    SkipDrainOption,
    YesOption,
)
from lifecycle.cli.run_output import exit_if_draining


def retire(
    node: NodeArgument,
    reason: Annotated[str | None, typer.Option(help="Why, for whoever finds it later.")] = None,
    site: SiteOption = HERE,
    yes: YesOption = False,
    skip_drain: SkipDrainOption = False,
    json: JsonOption = False,
) -> None:
    """Take a node out of service for good: no run touches it again, and no scan waits for it."""
    from lifecycle.report.lines import Line

    with command(json) as terminal:
        result = terminal.open(site).retire(node, reason=reason, skip_drain=skip_drain, confirm=terminal.asking(yes))
        exit_if_draining(terminal, result)
        terminal.show_holds(result.holds)
        note = f"{node} is retired. Its power and disks are as they were. `lifecycle replace {node}` fills its place."
        terminal.report({"node": node, "state": result.state}, [Line(note, "bold")])
