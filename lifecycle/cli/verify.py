"""The `verify` command."""

import typer

from lifecycle.cli.command import command
from lifecycle.cli.options import (
    HERE,
    Exit,
    JsonOption,
    LimitOption,
    SiteOption,
    StageOption,
)


def verify(
    site: SiteOption = HERE, stage: StageOption = None, limit: LimitOption = None, json: JsonOption = False
) -> None:
    """Prove that an apply would change nothing, and run the checks."""
    from lifecycle.report import data, text

    with command(json) as terminal:
        verified = terminal.open(site).verify(stages=stage or (), limit=limit)
        terminal.show_holds(verified.holds)
        terminal.show_notes(verified.notes)
        report = {
            "results": [data.result_json(result, terminal.redact) for result in verified.details.results],
            "checks": data.checks_json(verified.details.checks, terminal.redact),
        }
        terminal.report(report, text.verify_lines(verified.details, terminal.redact))
        raise typer.Exit(Exit.findings_if(not verified.passed))
