"""The `drift` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lifecycle import api
from lifecycle.api.scans import MAX_ENDED_EPISODES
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

if TYPE_CHECKING:
    from lifecycle.cli.terminal import Terminal


def drift(
    site: SiteOption = HERE,
    stage: StageOption = None,
    limit: LimitOption = None,
    outliers: Annotated[
        bool, typer.Option("--outliers", help="Also find nodes unlike their peers in what nobody declared.")
    ] = False,
    history: Annotated[bool, typer.Option("--history", help="Scan nothing, and list what scans have found.")] = False,
    form: Annotated[
        str | None, typer.Option("--format", metavar="NAME", help="text, json, junit, markdown, prometheus or html.")
    ] = None,
    out: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Also write the report here, in the format of its ending. Can be repeated."),
    ] = None,
    json: JsonOption = False,
) -> None:
    """Scan for changes that were made by hand."""
    from lifecycle.report import out_files

    with command(json or form == "json") as terminal:
        if form and out_files.known_format(form) != "json" and json:
            raise LifecycleError("--format and --json exclude one another; --out writes further formats")
        if history:
            if outliers or out or form not in (None, "text", "json"):
                raise LifecycleError("--history scans nothing, and is printed as text or JSON only")
            _show_history(terminal, terminal.open(site).drift_history(stages=stage or (), limit=limit))
            return
        files = {path: out_files.format_of(path, form) for path in out or ()}
        printed = [form] if form and form not in ("text", "json") else []
        scan = terminal.open(site).drift(
            stages=stage or (), limit=limit, outliers=outliers, formats=[*printed, *files.values()]
        )
        if terminal.as_json:
            terminal.report(scan.to_json())
        elif printed:
            terminal.document(scan.documents[printed[0]])
        else:
            terminal.show(scan.lines())
        for path, name in files.items():
            out_files.write_report(path, scan.documents[name])
        raise typer.Exit(Exit.findings_if(scan.has_findings))


def _show_history(terminal: "Terminal", history: api.DriftHistory) -> None:
    from lifecycle.report.drift.data import episode_json
    from lifecycle.report.drift.text import history_lines

    if not history.is_complete:
        terminal.note(
            f"Only the latest {MAX_ENDED_EPISODES:,} that have ended are listed; see --stage and --limit.", "dim"
        )
    episodes = [episode_json(episode, history.flapping) for episode in history.episodes]
    terminal.report({"history": episodes}, history_lines(history.episodes, history.flapping))
