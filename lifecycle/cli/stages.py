"""The `stages` command."""

from lifecycle.cli.command import command
from lifecycle.cli.options import (
    HERE,
    JsonOption,
    SiteOption,
)


def stages(site: SiteOption = HERE, json: JsonOption = False) -> None:
    """List the stages, with the owner and the source of truth of each."""
    from lifecycle.report.lines import table

    with command(json) as terminal:
        rows = terminal.open(site).stages()
        columns = ("stage", "owner", "source", "mode", "way_back")
        header = [name.replace("_", " ") for name in columns]
        terminal.report({"stages": rows}, table(header, ([row[name] for name in columns] for row in rows)))
