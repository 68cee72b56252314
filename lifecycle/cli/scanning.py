"""Commands that compare the cluster with its sources, and change nothing."""

import typer

from lifecycle.cli.command import command
from lifecycle.cli.options import HERE, Exit, JsonOption, LimitOption, SiteOption, StageOption


def plan(
    site: SiteOption = HERE, stage: StageOption = None, limit: LimitOption = None, json: JsonOption = False
) -> None:
    """Show what an apply would change."""
    from lifecycle.engine.plan import make_plan
    from lifecycle.engine.selection import select_in_use
    from lifecycle.report import data, text

    with command(json) as terminal, terminal.open_site(site) as context:
        planned = make_plan(context, select_in_use(context, stage or (), limit))
        terminal.report(data.plan_json(planned, terminal.redact), text.plan_lines(planned))
        if planned.refused:
            terminal.note("error: this plan cannot be applied; see what is refused in it", "red")
            raise typer.Exit(Exit.COULD_NOT_RUN)
        raise typer.Exit(Exit.findings_if(planned.steps or planned.left_out))


def drift(
    site: SiteOption = HERE, stage: StageOption = None, limit: LimitOption = None, json: JsonOption = False
) -> None:
    """Scan for changes that were made by hand."""
    from lifecycle.engine.selection import select_in_use
    from lifecycle.engine.survey import scan
    from lifecycle.report import data, text

    with command(json) as terminal, terminal.open_site(site) as context:
        results = scan(context, select_in_use(context, stage or (), limit))
        terminal.report(
            {"results": [data.result_json(each, terminal.redact) for each in results]}, text.drift_lines(results)
        )
        raise typer.Exit(Exit.findings_if(any(result.is_finding for result in results)))


def verify(
    site: SiteOption = HERE, stage: StageOption = None, limit: LimitOption = None, json: JsonOption = False
) -> None:
    """Prove that an apply would change nothing, and run the checks."""
    from lifecycle.engine import verify as engine
    from lifecycle.engine.selection import select_in_use
    from lifecycle.report import data, text

    with command(json) as terminal, terminal.open_site(site) as context:
        verification = engine.verify(context, select_in_use(context, stage or (), limit))
        report = {
            "results": [data.result_json(each, terminal.redact) for each in verification.results],
            "checks": data.checks_json(verification.checks, terminal.redact),
        }
        terminal.report(report, text.verify_lines(verification))
        raise typer.Exit(Exit.findings_if(not verification.passed))
