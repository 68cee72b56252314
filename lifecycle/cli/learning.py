"""The `learn` command."""

from pathlib import Path
from typing import Annotated

import typer

from lifecycle.cli.command import command
from lifecycle.cli.options import HERE, JsonOption, SiteOption, Unasked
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
    yes: Unasked = False,
) -> None:
    """Print a profile for hardware.yaml that a good node meets."""
    import re

    import yaml

    from lifecycle.engine.scan.selection import select_targets
    from lifecycle.report.lines import Line
    from lifecycle.site.fields import NAME_PATTERN
    from lifecycle.stages.hardware import learning

    with command(json) as terminal, terminal.open_site(site) as workspace:
        if select_targets(workspace, node, "NODE") != {node} or node not in workspace.site.nodes:
            raise LifecycleError(f"name one node of site.yaml, and not {node!r}")
        if name is not None and not re.fullmatch(NAME_PATTERN, name):
            raise LifecycleError(f"--name: {name!r} is not a valid name; use letters, digits, '.', '_' and '-'")
        select_targets(workspace, nodes or node, "--nodes")
        if out and out.exists():
            raise LifecycleError(f"--out: {out} exists; leave out --out, and paste the profile into it")
        keys, lacks = learning.learn(workspace.env, node, nodes or node, every_setting=all_bios)
        document = {"profiles": {name or node: keys}}
        text = yaml.safe_dump(document, sort_keys=False, default_flow_style=None, allow_unicode=True, width=110)
        for each in lacks:
            terminal.note(f"warning: {each}", "yellow")
        if out:
            with out.open("x", encoding="utf-8") as stream:
                stream.write(text)
        lines = [f"Wrote {out}."] if out else text.splitlines()
        terminal.report(document | {"warnings": list(map(terminal.redact, lacks))}, map(Line, lines))
