"""The `learn` command."""

from pathlib import Path
from typing import Annotated

import typer

from lifecycle.cli.command import command
from lifecycle.cli.options import (
    HERE,
    IgnoredYesOption,
    JsonOption,
    SiteOption,
)
from lifecycle.errors import LifecycleError


def learn(
    node: Annotated[str, typer.Argument(help="A node that is known to be good.")],
    name: Annotated[str | None, typer.Option(help="The profile's name. By default, the node's.")] = None,
    nodes: Annotated[
        str | None, typer.Option(metavar="SELECTOR", help="The nodes that it is for. By default, this one.")
    ] = None,
    all_bios: Annotated[
        bool, typer.Option("--all-bios", help="List every BIOS setting, by its vendor's name.")
    ] = False,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write it to this new file.")] = None,
    site: SiteOption = HERE,
    json: JsonOption = False,
    yes: IgnoredYesOption = False,
) -> None:
    """Print a profile for hardware.yaml that a good node meets."""
    import yaml

    from lifecycle.report.lines import Line

    with command(json) as terminal:
        if out and out.exists():
            raise LifecycleError(f"--out: {out} exists; leave out --out, and paste the profile into it")
        document, warnings = terminal.open(site).learn(node, name=name, nodes=nodes, all_bios=all_bios)
        text = yaml.safe_dump(document, sort_keys=False, default_flow_style=None, allow_unicode=True, width=110)
        for warning in warnings:
            terminal.warning(warning)
        if out:
            with out.open("x", encoding="utf-8") as stream:
                stream.write(text)
        terminal.report(document | {"warnings": warnings}, map(Line, [f"Wrote {out}."] if out else text.splitlines()))
