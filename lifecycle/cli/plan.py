"""The `plan` command."""

from pathlib import Path
from typing import Annotated

import typer

from lifecycle.cli.command import command
from lifecycle.cli.options import (
    HERE,
    AllDiffsOption,
    Exit,
    IncludeDownOption,
    JsonOption,
    LimitOption,
    SiteOption,
    StageOption,
)
from lifecycle.errors import LifecycleError


def plan(
    site: SiteOption = HERE,
    stage: StageOption = None,
    limit: LimitOption = None,
    include_down: IncludeDownOption = False,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Save the plan for `apply FILE`: as Markdown if FILE ends in .md."),
    ] = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print the plan as Markdown.")] = False,
    commands: Annotated[bool, typer.Option("--commands", help="Also print the commands for each switch.")] = False,
    all_diffs: AllDiffsOption = False,
    json: JsonOption = False,
) -> None:
    """Show what an apply would change."""
    from lifecycle.report.lines import Line

    with command(json) as terminal:
        if markdown and json:
            raise LifecycleError("--markdown and --json exclude one another")
        planned = terminal.open(site).plan(
            stages=stage or (),
            limit=limit,
            include_down=include_down,
            commands=commands,
            out=out,
            all_diffs=all_diffs,
            only_to_read=True,
        )
        terminal.show_notes(planned.notes)
        if out and not planned.is_refused:
            terminal.note(f"Saved in {out}. `lifecycle apply {out}` carries it out, as long as it still holds.")
        if json:
            terminal.report(planned.to_json())
        elif markdown:
            terminal.show([Line(planned.markdown(all_diffs=all_diffs))])
        else:
            terminal.show(planned.lines(all_diffs=all_diffs))
        if planned.is_refused:
            terminal.note("error: this plan cannot be applied; see what is refused in it", "red")
            raise typer.Exit(Exit.COULD_NOT_RUN)
        raise typer.Exit(Exit.findings_if(planned.has_changes or planned.left_out))
