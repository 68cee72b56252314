"""The `import` command."""

from typing import Annotated

import typer

from lifecycle.cli.command import command
from lifecycle.cli.options import (
    HERE,
    IgnoredYesOption,
    JsonOption,
    KeepVarOption,
    SiteNameOption,
    SiteOption,
)


def import_(
    sources: Annotated[
        list[str], typer.Argument(metavar="SOURCE...", help="Inventories, CSV files, or NetBox's URL or saved pages.")
    ],
    site: SiteOption = HERE,
    name: SiteNameOption = None,
    form: Annotated[
        str | None, typer.Option("--format", metavar="NAME", help="ansible, nornir, csv or netbox, if it is not clear.")
    ] = None,
    link: Annotated[bool, typer.Option("--link", help="Point at an Ansible inventory, and copy nothing.")] = False,
    token: Annotated[
        str | None, typer.Option(metavar="REFERENCE", help="NetBox's token. By default, env:NETBOX_TOKEN.")
    ] = None,
    filters: Annotated[
        list[str] | None, typer.Option("--filter", metavar="KEY=VALUE", help="For NetBox's devices, like site=pod1.")
    ] = None,
    nodes: Annotated[
        list[str] | None,
        typer.Option(
            "--node", metavar="NAME", help="A name, group or role whose devices are servers. Can be a pattern."
        ),
    ] = None,
    keep: KeepVarOption = None,
    json: JsonOption = False,
    yes: IgnoredYesOption = False,
) -> None:
    """Start a site from an inventory that exists. It overwrites nothing, and the site only observes."""
    from lifecycle.report.adoption import imported_json, imported_lines

    with command(json, subject="what is to be imported") as terminal:
        imported = terminal.open(site).import_inventory(
            sources,
            name=name,
            format=form,
            link=link,
            token=token,
            filters=filters or (),
            nodes=nodes or (),
            keep_vars=keep or (),
        )
        terminal.report(imported_json(imported), imported_lines(imported, site))
