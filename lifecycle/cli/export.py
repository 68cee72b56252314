"""The `export` command."""

from pathlib import Path
from typing import Annotated

import typer

from lifecycle.cli.command import command
from lifecycle.cli.options import (
    HERE,
    IgnoredYesOption,
    JsonOption,
    KeepVarOption,
    SiteOption,
)


def export(
    site: SiteOption = HERE,
    form: Annotated[str, typer.Option("--format", metavar="NAME", help="ansible or nornir.")] = "ansible",
    out: Annotated[Path | None, typer.Option(metavar="PATH", help="A file for Ansible, a folder for Nornir.")] = None,
    keep: KeepVarOption = None,
    json: JsonOption = False,
    yes: IgnoredYesOption = False,
) -> None:
    """Print the site as an inventory for Ansible or Nornir. Offline."""
    from json import dumps, loads

    from lifecycle.adoption.export import HEADER, write_export
    from lifecycle.report.adoption import written_lines
    from lifecycle.site.inventories.variables import dump

    with command(json) as terminal:
        exported = terminal.open(site).export_inventory(form, keep_vars=keep or ())
        for what in exported.left_out:
            terminal.note(f"note: left out: {what}", "yellow")
        files = {}
        if out and form == "nornir":
            files = {out / f"{name}.yaml": HEADER + dump(part) for name, part in exported.inventory.items()}
        elif out:
            files = {out: HEADER + dump(exported.inventory)}
        elif not json:
            terminal.document(HEADER + dump(exported.inventory).rstrip("\n"))
        write_export(files)
        written = list(map(str, files))
        inventory = loads(dumps(exported.inventory, default=str)) if json else None
        terminal.report(
            {"inventory": inventory, "left_out": exported.left_out, "written": written}, written_lines(written)
        )
