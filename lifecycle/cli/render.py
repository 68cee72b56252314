"""The `render` command."""

import gc
from pathlib import Path
from typing import Annotated

import typer

from lifecycle.cli.command import command
from lifecycle.cli.options import (
    HERE,
    IgnoredYesOption,
    JsonOption,
    LimitOption,
    SiteOption,
    StageOption,
)


def render(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write to. It is made if need be.")],
    site: SiteOption = HERE,
    stage: StageOption = None,
    limit: LimitOption = None,
    force: Annotated[bool, typer.Option("--force", help="Overwrite files that were edited, or are not ours.")] = False,
    json: JsonOption = False,
    yes: IgnoredYesOption = False,
) -> None:
    """Write each switch's config and the cabling list. Offline, and needs no secret."""
    gc.disable()  # As for `validate`.
    from collections import Counter

    from lifecycle.report.lines import Line

    with command(json) as terminal:
        rendering = terminal.open(site).render(out, stages=stage or (), limit=limit, force=force)
        terminal.show_notes(rendering.notes)
        files = rendering.files
        counts = ", ".join(f"{count} {action}" for action, count in Counter(entry.action for entry in files).items())
        lines = [Line(f"{entry.file} is kept: {entry.reason}.", "yellow") for entry in files if entry.reason]
        lines += [Line(f"Removed {entry.file}.") for entry in files if entry.action == "removed"]
        lines.append(Line(f"Files in {out}: {counts}.", "green"))
        terminal.report({"out": str(out), "files": list(map(vars, files))}, lines)
