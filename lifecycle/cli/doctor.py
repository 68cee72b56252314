"""The `doctor` command."""

import typer

from lifecycle.cli.command import command
from lifecycle.cli.options import HERE, Exit, JsonOption, LimitOption, SiteOption


def doctor(site: SiteOption = HERE, limit: LimitOption = None, json: JsonOption = False) -> None:
    """Check tools, secrets and the way to every device, and say how to mend what fails."""
    from lifecycle.doctor.examine import examine
    from lifecycle.report.doctor import doctor_json, doctor_lines
    from lifecycle.sdk.diagnosis import Level

    with command(json) as terminal, terminal.open_site(site) as workspace:
        found = examine(workspace, limit)
        terminal.report({"findings": doctor_json(found, terminal.redact)}, doctor_lines(found))
        raise typer.Exit(Exit.findings_if(any(each.level is Level.PROBLEM for each in found)))
