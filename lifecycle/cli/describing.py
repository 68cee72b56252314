"""Commands that describe the site, its devices and its history."""

import gc
from pathlib import Path
from typing import Annotated

import typer

from lifecycle.cli.command import command
from lifecycle.cli.options import HERE, Exit, JsonOption, LimitOption, SiteOption, StageOption
from lifecycle.errors import LifecycleError


def validate(site: SiteOption = HERE, json: JsonOption = False) -> None:
    """Check the site's files. Offline, and needs no secret."""
    gc.disable()  # A large site makes a million objects, and all are needed until the end.
    from lifecycle.compile.site import validate_offline
    from lifecycle.names import count_of
    from lifecycle.report.lines import Line
    from lifecycle.report.source_notes import note_lines, notes_json
    from lifecycle.site.inventory import DESIGN, files_named
    from lifecycle.site.loader import empty_files

    with command(json) as terminal, terminal.open_site(site) as workspace:
        loaded = workspace.site
        in_use = list(validate_offline(loaded, workspace.catalog))
        if files_named(loaded.root, DESIGN):
            from lifecycle.review.reviewing import read_design

            read_design(loaded)
        for warning in (empty := empty_files(loaded)):
            terminal.note(f"warning: {warning}", "yellow")
        for line in note_lines(loaded.inventory_notes):
            terminal.note(line, "yellow")
        terminal.list_notes(workspace)
        nodes, switches = len(loaded.nodes), len(loaded.switches)
        summary = f"{count_of(nodes, 'node')}, {switches} {'switch' if switches == 1 else 'switches'}"
        terminal.report(
            {"site": loaded.name, "nodes": nodes, "switches": switches, "stages": in_use}
            | {"errors": [], "warnings": [each.to_json() for each in (*loaded.unread_files, *empty)]}
            | ({"inventory_notes": notes_json(loaded.inventory_notes)} if loaded.ansible.inventory else {}),
            [Line(f"{loaded.name} is valid: {summary}; stages in use: {', '.join(in_use) or 'none'}.", "green")],
        )


def stages(site: SiteOption = HERE, json: JsonOption = False) -> None:
    """List the stages, with the owner and the source of truth of each."""
    from lifecycle.report.data import stages_json
    from lifecycle.report.lines import table

    with command(json) as terminal, terminal.open_site(site) as workspace:
        rows = stages_json(workspace)
        columns = ("stage", "owner", "source", "mode", "way_back")
        header = [name.replace("_", " ") for name in columns]
        terminal.report({"stages": rows}, table(header, ([row[name] for name in columns] for row in rows)))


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
    from dataclasses import replace

    from lifecycle.engine.scan.facts import gather
    from lifecycle.engine.scan.selection import select
    from lifecycle.report import facts as report

    forms = {*filter(None, [form]), *["csv"] * csv, *["json"] * json}
    with command("json" in forms) as terminal, terminal.open_site(site) as workspace:
        if len(forms) > 1 or not forms <= {"table", "json", "csv"}:
            raise LifecycleError(f"choose one of table, json and csv, and not {' and '.join(sorted(forms))}")
        gathered = gather(workspace, select(workspace, stage or (), limit))
        if not gathered:
            offered = ", ".join(name for name, each in workspace.catalog.items() if each.behaviour.facts)
            raise LifecycleError(f"there are no facts for this selection; the stages that have facts are {offered}")
        gathered = [replace(each, reason=each.reason and terminal.redact(each.reason)) for each in gathered]
        if "csv" in forms:
            terminal.document((report.parts_csv if parts else report.facts_csv)(gathered))
            for line in report.reason_lines(gathered):
                terminal.note(*line)
            raise typer.Exit(Exit.findings_if(any(each.reason for each in gathered)))
        results: list[dict[str, object]] = [
            vars(each) | {"status": "unknown" if each.reason else "in_sync", "differences": []} for each in gathered
        ]
        columns = {name: each.behaviour.fact_columns for name, each in workspace.catalog.items()}
        lines = report.parts_lines(gathered) if parts else report.facts_lines(gathered, columns)
        terminal.report({"results": results}, lines)
        raise typer.Exit(Exit.findings_if(any(each.reason for each in gathered)))


def runs(
    run: Annotated[int | None, typer.Argument(help="Show this run's steps.")] = None,
    site: SiteOption = HERE,
    overwritten: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write out what was saved before --force overwrote it.")
    ] = None,
    log: Annotated[bool, typer.Option("--log", help="Show the run's log.")] = False,
    json: JsonOption = False,
) -> None:
    """List the runs, newest first, or show one."""
    from lifecycle.engine.run.overwritten import write_overwritten
    from lifecycle.engine.runs import find_run, history
    from lifecycle.report.data import run_json
    from lifecycle.report.history import run_lines, runs_lines
    from lifecycle.report.lines import Line

    with command(json) as terminal, terminal.open_site(site, needs_only_state=True) as workspace:
        if log and run:
            from lifecycle.report.log import entry_json, entry_line

            entries = list(workspace.store.log(find_run(workspace, run).id))
            terminal.report({"log": list(map(entry_json, entries))}, map(entry_line, entries))
            return
        if overwritten:
            if run is None:
                raise LifecycleError("--overwritten needs the number of a run")
            written = list(map(str, write_overwritten(workspace, find_run(workspace, run).id, overwritten)))
            terminal.report({"written": written}, [Line(f"Wrote {path}") for path in written])
            return
        chosen = history(workspace) if run is None else [find_run(workspace, run)]
        steps = {each.id: workspace.store.steps(each.id) for each in chosen}
        marks = {each.id: workspace.store.marks(each.id) for each in chosen if json or run}
        lines = runs_lines(chosen, steps) if run is None else run_lines(chosen[0], steps[run], marks[run])
        terminal.report({"runs": [run_json(each, steps[each.id], marks[each.id]) for each in chosen if json]}, lines)
