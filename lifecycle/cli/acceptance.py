"""The `acceptance` command."""

import typer

from lifecycle.cli.command import command
from lifecycle.cli.options import (
    HERE,
    Exit,
    JsonOption,
    LimitOption,
    SiteOption,
    YesOption,
)


def acceptance(
    site: SiteOption = HERE, limit: LimitOption = None, yes: YesOption = False, json: JsonOption = False
) -> None:
    """Run the acceptance tests on idle nodes. One that fails stays out of service."""
    from lifecycle.report import data, faults, text

    with command(json) as terminal:
        tested = terminal.open(site).acceptance(limit=limit, confirm=terminal.asking(yes))
        terminal.report(
            {"checks": data.checks_json(tested.checks, terminal.redact)}
            | data.quarantine_json(tested.quarantine, terminal.redact),
            [*text.check_lines(tested.checks), *faults.quarantine_lines(tested.quarantine, is_done=True)],
        )
        raise typer.Exit(
            Exit.findings_if(tested.quarantine.trouble or not all(check.passed for check in tested.checks))
        )
