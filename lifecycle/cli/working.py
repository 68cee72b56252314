"""The `worker` command."""

import os
from typing import Annotated

import typer

from lifecycle.cli.command import command
from lifecycle.cli.options import HERE, SiteOption


def worker(
    zone: Annotated[str, typer.Option(metavar="NAME", help="One of `zones` under `workers` in site.yaml.")],
    site: SiteOption = HERE,
    systemd_unit: Annotated[
        bool, typer.Option("--systemd-unit", help="Print a unit that runs this command, and end.")
    ] = False,
) -> None:
    """Do the scans and changes of one zone, near its devices."""
    import sys
    from datetime import UTC, datetime

    from lifecycle.serve.systemd import unit
    from lifecycle.workers.service import check_zone, serve_zone

    code = 0
    try:
        with command(False) as terminal, terminal.open_site(site) as workspace:
            check_zone(workspace.site, zone)
            if systemd_unit:
                terminal.document(unit(workspace.site, ["--zone", zone], zone=zone))
                return
            serve_zone(workspace, zone, lambda text: terminal.note(f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} {text}"))
    except typer.Exit as error:
        if "dbos" not in sys.modules:
            raise
        code = error.exit_code
    # Shards that are cut short must stay unfinished in DBOS, and Python would wait for their threads.
    sys.stderr.flush()
    os._exit(code)
