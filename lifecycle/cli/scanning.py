"""Commands that compare the cluster with its sources, and change nothing."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from lifecycle.cli.command import command
from lifecycle.cli.options import HERE, Exit, IncludeDownOption, JsonOption, LimitOption, SiteOption, StageOption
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
    json: JsonOption = False,
) -> None:
    """Show what an apply would change."""
    from lifecycle.engine.plan.plan import make_plan, with_commands
    from lifecycle.engine.plan.saved_plan import seal
    from lifecycle.engine.scan.selection import select_in_use
    from lifecycle.report import data, plan_file, text
    from lifecycle.report.holds import hold_lines, holds_json
    from lifecycle.report.lines import Line, printable

    with command(json) as terminal, terminal.open_site(site) as workspace:
        if markdown and json:
            raise LifecycleError("--markdown and --json exclude one another")
        planned = make_plan(workspace, select_in_use(workspace, stage or (), limit), include_down=include_down)
        planned = with_commands(workspace, planned) if commands else planned
        terminal.list_notes(workspace)
        holds = workspace.store.holds()
        lines = [*hold_lines(holds), *text.plan_lines(planned, workspace.site.rollout)]
        lines += [Line(f"An apply would be refused: {each}", "bold red") for each in planned.obstacles()]
        plain = [part for line in lines for part in printable(terminal.redact(line.text)).split("\n")]
        as_markdown = partial(plan_file.markdown, workspace.site.name, planned, plain)
        if out and not planned.refused:
            shown = as_markdown() if plan_file.is_markdown(out) else plain
            plan_file.write_plan(out, seal(workspace, planned, shown, include_down=include_down))
            terminal.note(f"Saved in {out}. `lifecycle apply {out}` carries it out, as long as it still holds.")
        report = data.plan_json(planned, terminal.redact) | {"holds": holds_json(holds)}
        terminal.report(report, map(Line, as_markdown()) if markdown else lines)
        if planned.refused:
            terminal.note("error: this plan cannot be applied; see what is refused in it", "red")
            raise typer.Exit(Exit.COULD_NOT_RUN)
        raise typer.Exit(Exit.findings_if(planned.steps or planned.left_out or planned.quarantine))


def verify(
    site: SiteOption = HERE, stage: StageOption = None, limit: LimitOption = None, json: JsonOption = False
) -> None:
    """Prove that an apply would change nothing, and run the checks."""
    from lifecycle.engine.scan import verify as engine
    from lifecycle.engine.scan.selection import select_in_use
    from lifecycle.report import data, text

    with command(json) as terminal, terminal.open_site(site) as workspace:
        verification = engine.verify(workspace, select_in_use(workspace, stage or (), limit))
        terminal.list_holds(workspace)
        terminal.list_notes(workspace)
        report = {
            "results": [data.result_json(each, terminal.redact) for each in verification.results],
            "checks": data.checks_json(verification.checks, terminal.redact),
        }
        terminal.report(report, text.verify_lines(verification))
        raise typer.Exit(Exit.findings_if(not verification.passed))
