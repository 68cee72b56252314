"""The `rollback` command."""

from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from lifecycle import api
from lifecycle.cli.command import command
from lifecycle.cli.options import (
    HERE,
    Exit,
    ForceDeleteOption,
    ForceOption,
    JsonOption,
    SiteOption,
    SkipDrainOption,
    YesOption,
)
from lifecycle.cli.run_output import show_run

if TYPE_CHECKING:
    from lifecycle.cli.terminal import Terminal


def rollback(
    run: Annotated[
        int | None, typer.Argument(help="The run to undo. By default, the latest that changed something.")
    ] = None,
    site: SiteOption = HERE,
    yes: YesOption = False,
    force: ForceOption = False,
    force_delete: ForceDeleteOption = False,
    abandon: Annotated[
        bool, typer.Option("--abandon", help="Leave an unfinished run as it is, so that it no longer blocks applies.")
    ] = False,
    skip_drain: SkipDrainOption = False,
    json: JsonOption = False,
) -> None:
    """Undo a run, and read every target back."""
    with command(json) as terminal:
        opened, show, confirm = terminal.open(site), partial(show_run, terminal), terminal.asking(yes)
        if abandon:
            _report_abandoned(terminal, *opened.abandon(run, on_run=show, confirm=confirm))
            return
        result = opened.rollback(
            run, force=force, force_delete=force_delete, skip_drain=skip_drain, on_run=show, confirm=confirm
        )
        terminal.report(result.to_json(), result.lines())
        raise typer.Exit(Exit.DONE if result.succeeded else Exit.NEEDS_A_PERSON)


def _report_abandoned(terminal: "Terminal", run: api.Run, left: list[str]) -> None:
    from lifecycle.report.lines import Line

    if run.status is api.RunStatus.ROLLED_BACK:
        unchanged = api.RollbackResult(run.id, run.status, None, terminal.redact)
        terminal.report(unchanged.to_json(), unchanged.lines())
        return
    note = Line(f"Run {run.id} is abandoned. `lifecycle plan` shows how things stand.")
    terminal.report(
        {"run": {"id": run.id, "status": run.status}, "left": left}, [*(Line(line, "red") for line in left), note]
    )
