"""The `state` commands."""

from pathlib import Path
from typing import Annotated

import typer

from lifecycle.cli.command import command
from lifecycle.cli.options import (
    HERE,
    IgnoredYesOption,
    JsonOption,
    SiteOption,
    YesOption,
)

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    help="Back the state up, restore it, move it, prune it, or start a lost one afresh.",
)
FileArgument = Annotated[Path, typer.Argument(metavar="FILE", show_default=False)]


@app.command("export")
def export(
    file: FileArgument, site: SiteOption = HERE, yes: IgnoredYesOption = False, json: JsonOption = False
) -> None:
    """Write the whole state to a new file, encrypted as the state is."""
    from lifecycle.names import count_of
    from lifecycle.report.lines import Line

    with command(json) as terminal:
        runs, key = terminal.open(site).export_state(file)
        summary = f"Wrote {count_of(runs, 'run')} to {file}. It is of no use without the key: {key}"
        terminal.report({"file": str(file), "runs": runs}, [Line(summary)])


@app.command("import")
def import_(
    file: FileArgument,
    site: SiteOption = HERE,
    key: Annotated[
        str | None,
        typer.Option("--key", metavar="REFERENCE", help="The file's key, if it is not this site's. Like file:PATH."),
    ] = None,
    from_site: Annotated[
        str | None, typer.Option("--from-site", metavar="NAME", help="The name that the site had then.")
    ] = None,
    yes: IgnoredYesOption = False,
    json: JsonOption = False,
) -> None:
    """Fill a state that has no runs from an export, or from a state.db."""
    from lifecycle.names import count_of
    from lifecycle.report.lines import Line

    with command(json) as terminal:
        runs, where = terminal.open(site).import_state(file, key=key, from_site=from_site)
        summary = f"Read {count_of(runs, 'run')} from {file} into {where}."
        terminal.report({"file": str(file), "runs": runs}, [Line(summary)])


@app.command("new")
def new(site: SiteOption = HERE, yes: YesOption = False, json: JsonOption = False) -> None:
    """Start with an empty state, after the site's was lost."""
    from lifecycle.report.lines import Line

    with command(json) as terminal:
        file = terminal.open(site).new_state(confirm=terminal.asking(yes))
        summary = (
            f"{file} is new and empty. No earlier run can be rolled back, nothing is held, and derived "
            "secrets such as munge's key change. The next apply cannot tell hand edits from your own changes, so "
            "read `lifecycle plan` first."
        )
        terminal.report({"file": str(file), "runs": 0}, [Line(summary)])


@app.command("prune")
def prune(
    site: SiteOption = HERE,
    keep_for: Annotated[
        str | None, typer.Option("--keep-for", metavar="DURATION", help="Keep the runs of this period, like 90d.")
    ] = None,
    keep_runs: Annotated[
        int | None, typer.Option("--keep-runs", metavar="N", help="Keep the latest N runs that changed something.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would be deleted.")] = False,
    yes: YesOption = False,
    json: JsonOption = False,
) -> None:
    """Delete old runs with their snapshots and logs, as `retention` in site.yaml or the options say."""
    from lifecycle.report.lines import Line
    from lifecycle.report.pruning import pruning_json, pruning_lines

    with command(json) as terminal:
        pruning = terminal.open(site).prune_state(
            keep_for=keep_for,
            keep_runs=keep_runs,
            dry_run=dry_run,
            on_plan=lambda planned: terminal.preview(pruning_lines(planned)),
            confirm=terminal.asking(yes),
        )
        is_pruned = not (dry_run or pruning.is_empty)
        terminal.report(pruning_json(pruning) | {"pruned": is_pruned}, [Line("Pruned.")] if is_pruned else [])
