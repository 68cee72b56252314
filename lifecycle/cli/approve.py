"""The `approve` command."""

from functools import partial

from lifecycle.cli.command import command
from lifecycle.cli.options import (
    HERE,
    JsonOption,
    OutsideWindowOption,
    SiteOption,
    SkipDrainOption,
    UnfinishedRunArgument,
    YesOption,
)
from lifecycle.cli.run_output import finish, show_run


def approve(
    run: UnfinishedRunArgument = None,
    site: SiteOption = HERE,
    yes: YesOption = False,
    skip_drain: SkipDrainOption = False,
    outside_window: OutsideWindowOption = False,
    json: JsonOption = False,
) -> None:
    """Approve a paused run's next waves, and carry them out."""
    with command(json) as terminal:
        result = terminal.open(site).approve(
            run,
            skip_drain=skip_drain,
            outside_window=outside_window,
            on_run=partial(show_run, terminal),
            confirm=terminal.asking(yes),
        )
        finish(terminal, result)
