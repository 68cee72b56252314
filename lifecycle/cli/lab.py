"""The lab's commands."""

import os
from typing import Annotated

import typer

from lifecycle.cli.command import command
from lifecycle.cli.options import HERE, JsonOption, SiteOption, Unasked
from lifecycle.errors import LifecycleError

app = typer.Typer(
    help="Run the site as a virtual cluster on this machine.", no_args_is_help=True, rich_markup_mode=None
)


@app.command()
def up(site: SiteOption = HERE, json: JsonOption = False, yes: Unasked = False) -> None:
    """Build the lab from the site's files. Needs root."""
    from lifecycle.engine.context import validate_offline
    from lifecycle.lab import api
    from lifecycle.report.lines import Line

    with command(json) as terminal, terminal.open_site(site) as context:
        validate_offline(context.site, context.catalog)
        api.up(context.site, terminal.note)
        terminal.report({"lab": "up"}, [Line("The lab is up. `lifecycle plan` shows what it still needs.", "green")])


@app.command()
def down(site: SiteOption = HERE, json: JsonOption = False, yes: Unasked = False) -> None:
    """Remove the lab, with its disks and its history."""
    from lifecycle.lab import api
    from lifecycle.report.lines import Line

    with command(json) as terminal:
        removed = api.down(site.absolute())
        terminal.report({"lab": "down"}, [Line("The lab is removed." if removed else "This site has no lab.")])


@app.command()
def ssh(
    node: Annotated[str, typer.Argument(help="A node or switch.")],
    words: Annotated[list[str] | None, typer.Argument(metavar="[-- COMMAND]...", help="Run this instead.")] = None,
    site: SiteOption = HERE,
) -> None:
    """Open a shell on one of the lab's nodes or switches."""
    from lifecycle.engine.catalog import open_site
    from lifecycle.lab import api

    with command(False):
        argv = api.ssh_command(open_site(site), node, words or [])
        try:
            os.execvp(argv[0], argv)
        except FileNotFoundError:
            raise LifecycleError("ssh is not installed: apt-get install openssh-client") from None


def demo(
    site: SiteOption = HERE,
    keep: Annotated[bool, typer.Option("--keep", help="Leave the lab running afterwards.")] = False,
    yes: Unasked = False,
) -> None:
    """Bring a lab from blank to a GPU job, catch drift, and roll back a bad change. Needs root."""
    from lifecycle.lab.demo import run_demo

    with command(False):
        run_demo(site.absolute(), keep=keep)
