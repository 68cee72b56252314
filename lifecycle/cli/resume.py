"""The `resume` command."""

from functools import partial

from lifecycle.cli.command import command
from lifecycle.cli.options import (
    HERE,
    ForceOption,
    JsonOption,
    OutsideWindowOption,
    SiteOption,
    SkipDrainOption,
    UnfinishedRunArgument,
    YesOption,
)
from lifecycle.cli.run_output import finish, show_run


def resume(
    run: UnfinishedRunArgument = None,
    site: SiteOption = HERE,
    yes: YesOption = False,
    skip_drain: SkipDrainOption = False,
    outside_window: OutsideWindowOption = False,
    force: ForceOption = False,
    json: JsonOption = False,
) -> None:
    """Finish a run that was paused, stopped or interrupted."""
    with command(json) as terminal:
        result = terminal.open(site).resume(
            run,
            force=force,
            skip_drain=skip_drain,
            outside_window=outside_window,
            on_run=partial(show_run, terminal),
            confirm=terminal.asking(yes),
        )
        finish(terminal, result)
