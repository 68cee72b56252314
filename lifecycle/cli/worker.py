"""The `worker` command."""

import os
import sys
from typing import Annotated

import typer

from lifecycle.cli.command import command
from lifecycle.cli.options import (
    HERE,
    SiteOption,
)


def worker(
    zone: Annotated[str, typer.Option(metavar="NAME", help="One of `zones` under `workers` in site.yaml.")],
    site: SiteOption = HERE,
    systemd_unit: Annotated[
        bool, typer.Option("--systemd-unit", help="Print a unit that runs this command, and end.")
    ] = False,
) -> None:
    """Do the scans and changes of one zone, near its devices."""
    code = 0
    try:
        with command(False) as terminal:
            if systemd_unit:
                terminal.document(terminal.open(site).worker_unit(zone))
                return
            terminal.open(site).run_worker(zone, terminal.note_with_time)
    except typer.Exit as error:
        if "dbos" not in sys.modules:
            raise
        code = error.exit_code
    # Tasks that are cut short must stay unfinished in DBOS, and Python would wait for their threads.
    sys.stderr.flush()
    os._exit(code)
