"""The `repair` command."""

from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Annotated

import typer

from lifecycle import api
from lifecycle.cli.command import command
from lifecycle.cli.options import (
    HERE,
    AllDiffsOption,
    Exit,
    JsonOption,
    MessageOption,
    SiteOption,
    YesOption,
)
from lifecycle.cli.run_output import change_lines, finish

if TYPE_CHECKING:
    from lifecycle.cli.terminal import Terminal


def repair(
    site: SiteOption = HERE,
    retry: Annotated[
        bool, typer.Option("--retry", help="Also take up what an earlier repair refused or failed at.")
    ] = False,
    yes: YesOption = False,
    message: MessageOption = None,
    all_diffs: AllDiffsOption = False,
    json: JsonOption = False,
) -> None:
    """Return the drift that scans have found to what was last applied, as far as drift.yaml allows."""
    with command(json) as terminal:
        repaired = terminal.open(site).repair(
            retry=retry,
            message=message,
            on_plan=partial(_show, terminal, all_diffs=all_diffs),
            confirm=terminal.asking(yes),
        )
        if repaired.result:
            finish(terminal, repaired.result, has_findings=bool(repaired.refused))
        terminal.report({"run": None})
        raise typer.Exit(Exit.findings_if(repaired.refused))


def _show(terminal: "Terminal", preview: api.RepairPlan, *, all_diffs: bool) -> None:
    from lifecycle.report.drift.text import refusal_lines
    from lifecycle.report.lines import Line

    terminal.show_holds(preview.holds)
    terminal.add_to_report(
        not_repaired=[
            {"stage": episode.stage, "target": episode.target, "path": episode.path, "reason": why}
            for episode, why in preview.refused.items()
        ]
    )
    changes = change_lines(preview.plan, all_diffs) if preview.plan else ()
    nothing = Line("No scan has recorded drift that is still to be repaired; see `lifecycle drift --history`.")
    terminal.preview(chain(refusal_lines(preview.refused), changes) if preview.plan or preview.refused else [nothing])
