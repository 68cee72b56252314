"""The `doctor` command."""

from pathlib import Path
from typing import Annotated

import typer

from lifecycle.cli.command import command
from lifecycle.cli.options import (
    HERE,
    Exit,
    JsonOption,
    LimitOption,
    SiteOption,
)
from lifecycle.errors import LifecycleError


def doctor(
    file: Annotated[
        Path | None,
        typer.Argument(metavar="FILE", help="The name for --bundle. By default, lifecycle-bundle-TIME.tar.gz."),
    ] = None,
    site: SiteOption = HERE,
    limit: LimitOption = None,
    bundle: Annotated[
        bool, typer.Option("--bundle", help="Also write what a bug report needs to FILE, with known secrets masked.")
    ] = False,
    json: JsonOption = False,
) -> None:
    """Check tools, secrets and the connection to every device, and say how to fix what fails."""
    from datetime import UTC, datetime

    from lifecycle.report.doctor import bundle_lines, doctor_json, doctor_lines
    from lifecycle.sdk.diagnosis import Level

    with command(json) as terminal:
        # Typer has no options whose value may be left out, so the file is an argument.
        if file and not bundle:
            raise LifecycleError(f"doctor takes a file only with --bundle. To check some devices, use --limit {file}.")
        if bundle:
            file = file or Path(f"lifecycle-bundle-{datetime.now(UTC):%Y%m%d-%H%M%S}.tar.gz")
            written = terminal.open(site).write_bundle(file, limit=limit)
            findings, lines = written.findings, [*doctor_lines(written.findings), *bundle_lines(written)]
            terminal.add_to_report(
                bundle={"file": str(file), "contents": written.contents, "left_out": written.left_out}
            )
        else:
            findings = terminal.open(site).doctor(limit=limit)
            lines = list(doctor_lines(findings))
        terminal.report({"findings": doctor_json(findings, terminal.redact)}, lines)
        raise typer.Exit(Exit.findings_if(any(finding.level is Level.PROBLEM for finding in findings)))
