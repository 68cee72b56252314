"""The `lab` commands, and `demo`. The lab is no part of the API: to that, it is a site like any other."""

import os
from typing import Annotated

import typer

from lifecycle.cli.command import command
from lifecycle.cli.options import HERE, IgnoredYesOption, JsonOption, SiteOption
from lifecycle.errors import LifecycleError

app = typer.Typer(
    help="Run the site as a virtual cluster on this machine.", no_args_is_help=True, rich_markup_mode=None
)


@app.command()
def up(site: SiteOption = HERE, json: JsonOption = False, yes: IgnoredYesOption = False) -> None:
    """Build the lab from the site's files. Needs root."""
    from lifecycle.lab import api
    from lifecycle.report.lines import Line

    with command(json) as terminal:
        api.up(terminal.open(site).validate(with_design=False).site, terminal.note)
        terminal.report({"lab": "up"}, [Line("The lab is up. `lifecycle plan` shows what it still needs.", "green")])


@app.command()
def down(site: SiteOption = HERE, json: JsonOption = False, yes: IgnoredYesOption = False) -> None:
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
    from lifecycle.compile.catalog import open_site
    from lifecycle.lab import api

    with command(False):
        argv = api.ssh_command(open_site(site), node, words or [])
        try:
            os.execvp(argv[0], argv)
        except FileNotFoundError:
            raise LifecycleError("ssh is not installed: apt-get install openssh-client") from None


@app.command()
def fault(
    node: Annotated[str | None, typer.Argument(help="Leave out to list the faults, and those injected.")] = None,
    fault: Annotated[str | None, typer.Argument(help="Such as missing-gpu, ecc, xid, pcie, psu or bmc.")] = None,
    slot: Annotated[int | None, typer.Option(metavar="N", help="Which GPU or power supply, from 0.")] = None,
    code: Annotated[int | None, typer.Option(metavar="N", min=1, help="Which Xid. The default is 79.")] = None,
    clear: Annotated[bool, typer.Option("--clear", help="Clear every fault on the node.")] = False,
    site: SiteOption = HERE,
    json: JsonOption = False,
    yes: IgnoredYesOption = False,
) -> None:
    """Break a part of one of the lab's servers, or repair it."""
    from lifecycle.lab import servers
    from lifecycle.lab.faults import FAULTS
    from lifecycle.report.lines import Line, table

    with command(json) as terminal:
        root, lines = site.absolute(), list[Line]()
        if fault is None and (slot, code) != (None, None):
            raise LifecycleError("--slot and --code go with a fault, as in `lifecycle lab fault NODE xid --code 48`.")
        if clear:
            if node is None or fault is not None:
                raise LifecycleError("--clear takes a node and no fault: `lifecycle lab fault NODE --clear`.")
            servers.clear_faults(root, node)
        elif node is not None and fault is not None:
            servers.inject(root, node, fault, slot, code)
        else:
            lines += [*table(("fault", "effect"), ((name, kind.effect) for name, kind in FAULTS.items())), Line()]
        injected = servers.injected(root, node)
        rows = [(name, entry.fault, entry.detail) for name, faults in injected.items() for entry in faults]
        none = Line(f"No fault is injected{f' on {node}' if node else ''}.")
        lines += table(("node", "injected", "where"), rows) if rows else [none]
        report = {
            "faults": {name: kind.effect for name, kind in FAULTS.items()},
            "injected": [{"node": name} | entry._asdict() for name, faults in injected.items() for entry in faults],
        }
        terminal.report(report, lines)


@app.command()
def swap(
    node: Annotated[str, typer.Argument(help="A node.")],
    part: Annotated[str, typer.Argument(help="server, gpu-tray or disk.")],
    site: SiteOption = HERE,
    json: JsonOption = False,
    yes: IgnoredYesOption = False,
) -> None:
    """Put a factory-new server, GPU tray or data drive in the place of one of the lab's."""
    from lifecycle.lab import servers
    from lifecycle.report.lines import Line

    with command(json) as terminal:
        old, new = servers.swap(site.absolute(), node, part)
        report = {"node": node, "part": part, "old_serial": old, "new_serial": new}
        terminal.report(report, [Line(f"{node}: {part} {old} is out, and {new} is in.")])


@app.command()
def usb(
    node: Annotated[str, typer.Argument(help="A node.")],
    site: SiteOption = HERE,
    json: JsonOption = False,
    yes: IgnoredYesOption = False,
) -> None:
    """Boot one of the lab's servers once from a USB stick with the deploy image. One that runs loses power first."""
    from lifecycle.lab import servers
    from lifecycle.report.lines import Line

    with command(json) as terminal:
        servers.boot_from_stick(site.absolute(), node)
        terminal.report({"node": node}, [Line(f"{node} runs the deploy image.")])


@app.command()
def cable(
    action: Annotated[str | None, typer.Argument(help="unplug, swap or mend. Leave out to list what is wrong.")] = None,
    ports: Annotated[list[str] | None, typer.Argument(metavar="[DEVICE:PORT]...", help="Such as leaf1:swp3.")] = None,
    site: SiteOption = HERE,
    json: JsonOption = False,
    yes: IgnoredYesOption = False,
) -> None:
    """Pull a cable out of a port, swap the cables in two ports, or put them all back."""
    from lifecycle.lab.cables import recable
    from lifecycle.report.lines import Line, table

    with command(json) as terminal:
        misplaced = recable(site.absolute(), action, ports or [])
        rows = [(port.port, f"the cable of {port.holds}" if port.holds else "nothing") for port in misplaced]
        lines = table(("port", "holds"), rows) if rows else [Line("Every cable is where it belongs.")]
        terminal.report({"misplaced": [port._asdict() for port in misplaced]}, lines)


def demo(
    site: SiteOption = HERE,
    keep: Annotated[bool, typer.Option("--keep", help="Leave the lab running afterwards.")] = False,
    yes: IgnoredYesOption = False,
) -> None:
    """Bring a lab from blank to a GPU job, catch drift, and roll back a bad change. Needs root."""
    from lifecycle.lab.demo import run_demo

    with command(False):
        run_demo(site.absolute(), keep=keep)
