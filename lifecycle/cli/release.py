"""The `release` command."""

from typing import Annotated

import typer

from lifecycle.cli.command import command
from lifecycle.cli.options import (
    HERE,
    IgnoredYesOption,
    JsonOption,
    ResourceArgument,
    SiteOption,
)


def release(
    target: Annotated[str, typer.Argument(help="Names, ranges or groups.")],
    path: ResourceArgument = None,
    site: SiteOption = HERE,
    json: JsonOption = False,
    yes: IgnoredYesOption = False,
) -> None:
    """End the hold on one resource, or all holds on a target. This changes nothing on the target."""
    from lifecycle.names import count_of, fold
    from lifecycle.report.holds import holds_json
    from lifecycle.report.lines import Line

    with command(json) as terminal:
        released, remaining = terminal.open(site).release(target, path)
        terminal.show_holds(remaining)
        summary = f"Released {count_of(len(released), 'hold')} on {fold({hold.target for hold in released})}."
        terminal.report({"released": holds_json(released)}, [Line(summary)])
