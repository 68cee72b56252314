"""The `serve` command."""

from typing import Annotated

import typer

from lifecycle.api.services import DEFAULT_ADDRESS
from lifecycle.cli.command import command
from lifecycle.cli.options import (
    HERE,
    SiteOption,
)


def serve(
    site: SiteOption = HERE,
    listen: Annotated[str, typer.Option(metavar="ADDRESS:PORT", help="For the page and /metrics.")] = DEFAULT_ADDRESS,
    token: Annotated[
        str | None,
        typer.Option(metavar="REFERENCE", help="env:NAME or file:PATH. Needed on any address but loopback."),
    ] = None,
    systemd_unit: Annotated[
        bool, typer.Option("--systemd-unit", help="Print a unit that runs this command, and end.")
    ] = False,
) -> None:
    """Scan on schedule, notify, and serve a web page and metrics."""
    with command(False) as terminal:
        if systemd_unit:
            terminal.document(terminal.open(site).serve_unit(listen=listen, token=token))
        else:
            terminal.open(site).serve(terminal.note_with_time, listen=listen, token=token)
