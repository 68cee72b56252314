"""Commands that watch for drift."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lifecycle.cli.command import command
from lifecycle.cli.options import HERE, Exit, JsonOption, LimitOption, SiteOption, StageOption
from lifecycle.errors import LifecycleError

if TYPE_CHECKING:
    from lifecycle.cli.terminal import Terminal
    from lifecycle.engine.scan.selection import Selection
    from lifecycle.engine.workspace import Workspace

_MOST_ENDED = 10_000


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
    from lifecycle.drift.outliers import compare_peers
    from lifecycle.drift.report import DriftReport, scan_and_record
    from lifecycle.engine.scan.selection import select, select_in_use
    from lifecycle.report.drift import formats
    from lifecycle.report.drift.data import drift_json
    from lifecycle.report.drift.text import standing_lines

    with command(json or form == "json") as terminal, terminal.open_site(site) as workspace:
        if form and formats.known_format(form) != "json" and json:
            raise LifecycleError("--format and --json exclude one another; --out writes further formats")
        if history:
            if outliers or out or form not in (None, "text", "json"):
                raise LifecycleError("--history scans nothing, and is printed as text or JSON only")
            _show_history(terminal, workspace, select(workspace, stage or (), limit), whole=limit is None)
            return
        files = {path: formats.format_of(path, form) for path in out or ()}
        # Nodes can be compared before any stage is in use.
        choose = select if outliers and not workspace.desired and not stage else select_in_use
        selection, latest = choose(workspace, stage or (), limit), {}
        if workspace.desired:
            latest = dict.fromkeys(selection.stages, scan_and_record(workspace, selection))
            deliver(terminal, workspace)
        standing = DriftReport.of(workspace, latest, compare_peers(workspace, selection.targets) if outliers else None)
        if terminal.as_json:
            terminal.report(drift_json(standing, terminal.redact))
        elif form in (None, "text"):
            terminal.show(standing_lines(standing))
        else:
            terminal.document(formats.rendered(str(form), workspace, standing))
        for path, name in files.items():
            formats.write_report(path, formats.rendered(name, workspace, standing))
        raise typer.Exit(Exit.findings_if(standing.has_findings))


def deliver(terminal: "Terminal", workspace: "Workspace") -> None:
    from lifecycle.serve.delivery import deliver_all

    for channel, error in deliver_all(workspace).items():
        terminal.note(f"warning: notify {channel}: {error}; the next scan tries again", "yellow")


def _show_history(terminal: "Terminal", workspace: "Workspace", selection: "Selection", *, whole: bool) -> None:
    from lifecycle.drift.history import flapping_among, recent_episodes
    from lifecycle.report.drift.data import episode_json
    from lifecycle.report.drift.text import history_lines

    with workspace.store.drift_log() as log:
        flapping = flapping_among(recent_episodes(log, workspace.site), workspace.site)
        among = None if whole else selection.targets
        ended = log.latest_ended(_MOST_ENDED, selection.stages, among)
        still_open = [
            each
            for each in log.episodes()
            if each.stage in selection.stages and (whole or each.target in selection.targets)
        ]
    if len(ended) == _MOST_ENDED:
        terminal.note(f"Only the latest {_MOST_ENDED:,} that have ended are listed; see --stage and --limit.", "dim")
    episodes = sorted([*still_open, *ended], key=lambda each: -each.id)
    terminal.report({"history": [episode_json(each, flapping) for each in episodes]}, history_lines(episodes, flapping))


def serve(
    site: SiteOption = HERE,
    listen: Annotated[str, typer.Option(metavar="ADDRESS:PORT", help="For the page and /metrics.")] = "127.0.0.1:9753",
    token: Annotated[
        str | None,
        typer.Option(metavar="REFERENCE", help="env:NAME or file:PATH. Needed on any address but loopback."),
    ] = None,
    systemd_unit: Annotated[
        bool, typer.Option("--systemd-unit", help="Print a unit that runs this command, and end.")
    ] = False,
) -> None:
    """Scan on schedule, notify, and serve a web page and metrics."""
    import contextlib
    from datetime import UTC, datetime

    from lifecycle.compile.catalog import open_site
    from lifecycle.engine.locks import sole_holder
    from lifecycle.serve.daemon import Daemon
    from lifecycle.serve.systemd import unit
    from lifecycle.serve.watched_site import WatchedSite
    from lifecycle.serve.web import Listening, serving
    from lifecycle.site.diagnostics import ProblemError
    from lifecycle.site.fields import is_reference

    with command(False) as terminal:
        address = Listening.of(listen)
        address.check(has_token=token is not None)
        if token is not None and not is_reference(token):
            raise LifecycleError("--token: give env:NAME or file:PATH, since any user can read a command line")
        if systemd_unit:
            terminal.document(unit(open_site(site), ["--listen", str(address), *(["--token", token] if token else [])]))
            return
        with contextlib.closing(WatchedSite(site)) as watched:
            workspace = watched.workspace
            try:
                secret = workspace.references.text(token).strip() if token else None
            except ProblemError as error:
                raise LifecycleError(f"--token: {error.cause}. {error.suggestion}") from None

            def say(text: str) -> None:
                terminal.note(f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} {watched.workspace.references.redact(text)}")

            daemon = Daemon(watched, say)
            with (
                sole_holder(workspace, "serve", "serve", "the site is served"),
                serving(daemon.board, address, secret) as bound,
                contextlib.suppress(KeyboardInterrupt),
            ):
                say(f"serving {workspace.site.name} on http://{bound}/")
                daemon.run()
