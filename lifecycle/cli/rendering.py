"""The command that writes configs and lists to files."""

import gc
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from lifecycle.cli.command import command
from lifecycle.cli.options import HERE, JsonOption, LimitOption, SiteOption, StageOption, Unasked
from lifecycle.errors import LifecycleError


def render(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write to. It is made if need be.")],
    site: SiteOption = HERE,
    stage: StageOption = None,
    limit: LimitOption = None,
    force: Annotated[bool, typer.Option("--force", help="Overwrite files that were edited, or are not ours.")] = False,
    json: JsonOption = False,
    yes: Unasked = False,
) -> None:
    """Write each switch's config and the cabling list. Offline, and needs no secret."""
    gc.disable()  # As for `validate`.
    from lifecycle.compile import rendering
    from lifecycle.engine.scan.selection import select
    from lifecycle.report.lines import Line
    from lifecycle.site.selectors import names_os

    with command(json) as terminal, terminal.open_site(site) as workspace:
        if limit and names_os(limit):
            raise LifecycleError("--limit: render works offline, so it cannot select by OS family")
        selection = select(workspace, stage or (), limit)
        files = rendering.render(
            workspace.compiled, selection.stages, selection.targets, out, is_limited=bool(stage or limit), force=force
        )
        terminal.list_notes(workspace)
        counts = ", ".join(f"{count} {action}" for action, count in Counter(each.action for each in files).items())
        lines = [Line(f"{each.file} is kept: {each.reason}.", "yellow") for each in files if each.reason]
        lines += [Line(f"Removed {each.file}.") for each in files if each.action == "removed"]
        lines.append(Line(f"Files in {out}: {counts}.", "green"))
        terminal.report({"out": str(out), "files": list(map(vars, files))}, lines)
