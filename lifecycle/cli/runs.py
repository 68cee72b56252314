"""The `runs` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lifecycle import api
from lifecycle.cli.command import command
from lifecycle.cli.options import (
    HERE,
    JsonOption,
    SiteOption,
)
from lifecycle.errors import LifecycleError

if TYPE_CHECKING:
    from lifecycle.cli.terminal import Terminal


def runs(
    run: Annotated[int | None, typer.Argument(help="Show this run's steps.")] = None,
    site: SiteOption = HERE,
    overwritten: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write out what was saved before --force overwrote it.")
    ] = None,
    log: Annotated[
        bool, typer.Option("--log", help="Show all that was sent and received in the run, with times.")
    ] = False,
    json: JsonOption = False,
) -> None:
    """List the runs, newest first, or show one."""
    from lifecycle.report.history import runs_lines
    from lifecycle.report.lines import Line

    with command(json) as terminal:
        if log and overwritten:
            raise LifecycleError("--log and --overwritten exclude one another")
        if run is None and (log or overwritten):
            raise LifecycleError(f"{'--log' if log else '--overwritten'} needs the number of a run")
        opened = terminal.open(site)
        if run is None and json:
            terminal.report({"runs": [entry.to_json() for entry in opened.runs()]})
        elif run is None:
            history = opened.run_summaries()
            if not history and (last := opened.last_pruned_run()):
                terminal.show([Line(f"The runs up to {last} have been pruned, and there is no later one.")])
            else:
                terminal.show(runs_lines(history))
        elif log:
            _show_log(terminal, run, opened.log(run))
        elif overwritten:
            written = list(map(str, opened.write_overwritten(run, overwritten)))
            terminal.report({"written": written}, [Line(f"Wrote {path}") for path in written])
        else:
            chosen = opened.run(run)
            terminal.report({"runs": [chosen.to_json()]}, chosen.lines())


def _show_log(terminal: "Terminal", run: int, entries: "list[api.LogEntry]") -> None:
    from lifecycle.report.lines import Line
    from lifecycle.report.log import entry_json, entry_line

    if terminal.as_json:
        terminal.report({"log": list(map(entry_json, entries))})
    else:
        terminal.show(map(entry_line, entries) if entries else [Line(f"Run {run} has no log.")])
