"""The `facts` command."""

from typing import Annotated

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
from lifecycle.errors import LifecycleError


def facts(
    site: SiteOption = HERE,
    stage: StageOption = None,
    limit: LimitOption = None,
    parts: Annotated[bool, typer.Option("--parts", help="A row for each part, with its slot and serial.")] = False,
    form: Annotated[str | None, typer.Option("--format", metavar="NAME", help="table, json or csv.")] = None,
    csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    json: JsonOption = False,
) -> None:
    """Show what the devices report."""
    from lifecycle.report import facts as report

    forms = {name for name in (form, "csv" if csv else None, "json" if json else None) if name}
    with command("json" in forms) as terminal:
        if len(forms) > 1 or not forms <= {"table", "json", "csv"}:
            raise LifecycleError(f"choose one of table, json and csv, and not {' and '.join(sorted(forms))}")
        found = terminal.open(site).facts(stages=stage or (), limit=limit)
        if "csv" in forms:
            terminal.document((report.parts_csv if parts else report.facts_csv)(found.facts))
            for line in report.reason_lines(found.facts):
                terminal.note(*line)
        else:
            lines = report.parts_lines(found.facts) if parts else report.facts_lines(found.facts, found.columns)
            terminal.report({"results": list(map(report.facts_json, found.facts))}, lines)
        raise typer.Exit(Exit.findings_if(not found.is_complete))
