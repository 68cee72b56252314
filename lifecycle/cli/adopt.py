"""The `adopt` command."""

from typing import Annotated

import typer

from lifecycle.cli.command import command
from lifecycle.cli.options import (
    HERE,
    JsonOption,
    SiteOption,
    YesOption,
)


def adopt(
    node: Annotated[str, typer.Argument(help="A node that is as it should be.")],
    file: Annotated[
        list[str] | None, typer.Option(metavar="PATH", help="Can be repeated, as can the next three.")
    ] = None,
    package: Annotated[list[str] | None, typer.Option(metavar="NAME", help="At the version that it has.")] = None,
    sysctl: Annotated[list[str] | None, typer.Option(metavar="NAME", help="A kernel parameter.")] = None,
    service: Annotated[list[str] | None, typer.Option(metavar="NAME", help="A systemd unit.")] = None,
    selector: Annotated[
        str | None,
        typer.Option("--for", metavar="SELECTOR", help="By default, where it is declared for the node, or else `all`."),
    ] = None,
    any_version: Annotated[bool, typer.Option("--any-version", help="Write packages as `present`.")] = False,
    site: SiteOption = HERE,
    yes: YesOption = False,
    json: JsonOption = False,
) -> None:
    """Write what a good node has into day2.yaml. It changes no node."""
    from lifecycle.report.adoption import adoption_json, adoption_lines, written_lines
    from lifecycle.report.lines import Line

    with command(json) as terminal:
        adoption = terminal.open(site).adopt(
            node,
            {"files": file or (), "packages": package or (), "sysctl": sysctl or (), "services": service or ()},
            selector=selector,
            any_version=any_version,
            on_plan=lambda planned: terminal.preview(adoption_lines(planned)),
            confirm=terminal.asking(yes),
        )
        summary = written_lines(list(adoption.files)) if adoption.files else [Line("All that is declared already.")]
        terminal.report(adoption_json(adoption), summary)
