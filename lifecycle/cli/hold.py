"""The `hold` command."""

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
from lifecycle.errors import LifecycleError


def hold(
    target: Annotated[
        str | None, typer.Argument(help="Names, ranges or groups. Without it, the holds are listed.")
    ] = None,
    path: ResourceArgument = None,
    reason: Annotated[str | None, typer.Option(help="Why. Required.")] = None,
    expires: Annotated[
        str | None,
        typer.Option("--for", "--expires", metavar="DURATION", help="Report it as expired after 4h, 2d, ..."),
    ] = None,
    site: SiteOption = HERE,
    json: JsonOption = False,
    yes: IgnoredYesOption = False,
) -> None:
    """Protect a target, or one resource on it, from apply, rollback and reimage."""
    from lifecycle.report.lines import Line

    with command(json) as terminal:
        if target is None:
            if reason or expires:
                raise LifecycleError("name the target to hold, as in `lifecycle hold gpu03 --reason 'dead fan'`")
            holds = terminal.open(site).holds()
        elif reason is None:
            raise LifecycleError("a hold needs --reason, for whoever finds it later")
        else:
            holds = terminal.open(site).hold(target, path, reason=reason, expires=expires)
        terminal.show_holds(holds)
        terminal.report({}, [] if holds else [Line("There are no holds.")])
