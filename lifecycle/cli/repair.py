"""The `repair` command."""

from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from lifecycle import api
from lifecycle.cli.command import command
from lifecycle.cli.options import (
    HERE,
    Exit,
    JsonOption,
    MessageOption,
    SiteOption,
    YesOption,
)
from lifecycle.cli.run_output import finish

if TYPE_CHECKING:
    from lifecycle.cli.terminal import Terminal


def repair(
    site: SiteOption = HERE,
    retry: Annotated[
        bool, typer.Option("--retry", help="Also take up what an earlier repair refused or failed at.")
    ] = False,
    yes: YesOption = False,
    message: MessageOption = None,
    json: JsonOption = False,
) -> None:
    """Return the drift that scans have found to what was last applied, as far as drift.yaml allows."""
    with command(json) as terminal:
        repaired = terminal.open(site).repair(
            retry=retry, message=message, on_plan=partial(_show, terminal), confirm=terminal.asking(yes)
        )
        if repaired.result:
            finish(terminal, repaired.result, has_findings=bool(repaired.refused))
        terminal.report({"run": None})
        raise typer.Exit(Exit.findings_if(repaired.refused))


def _show(terminal: "Terminal", preview: api.RepairPlan) -> None:
    from lifecycle.report.drift.text import refusal_lines
    from lifecycle.report.lines import Line

    terminal.show_holds(preview.holds)
    terminal.add_to_report(
        not_repaired=[
            {"stage": episode.stage, "target": episode.target, "path": episode.path, "reason": why}
            for episode, why in preview.refused.items()
        ]
    )
    lines = [*refusal_lines(preview.refused), *(preview.plan.change_lines() if preview.plan else ())]
    nothing = Line("No scan has recorded drift that is still to be repaired; see `lifecycle drift --history`.")
    terminal.preview(lines or [nothing])
