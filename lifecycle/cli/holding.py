"""Commands that keep hands off a target or a resource."""

from typing import TYPE_CHECKING, Annotated

import typer

from lifecycle.cli.command import command
from lifecycle.cli.options import HERE, JsonOption, SiteOption, Unasked
from lifecycle.errors import LifecycleError

if TYPE_CHECKING:
    from lifecycle.cli.terminal import Terminal
    from lifecycle.engine.workspace import Workspace

_TARGET_HELP = "Names, ranges or groups."
PathArgument = Annotated[str | None, typer.Argument(help="One resource, like /etc/motd or services:chrony.")]


def hold(
    target: Annotated[str | None, typer.Argument(help=f"{_TARGET_HELP} Without it, the holds are listed.")] = None,
    path: PathArgument = None,
    reason: Annotated[str | None, typer.Option(help="Why. Required.")] = None,
    expires: Annotated[
        str | None,
        typer.Option("--for", "--expires", metavar="DURATION", help="Report it as expired after 4h, 2d, ..."),
    ] = None,
    site: SiteOption = HERE,
    json: JsonOption = False,
    yes: Unasked = False,
) -> None:
    """Protect a target, or one resource on it, from apply, rollback and reimage."""
    from lifecycle.engine.scan.holds import place_holds
    from lifecycle.engine.scan.selection import select_targets
    from lifecycle.report.lines import Line
    from lifecycle.site.diagnostics import ProblemError
    from lifecycle.site.fields import seconds_in

    with command(json) as terminal, terminal.open_site(site, needs_only_state=True) as workspace:
        if target is None and (reason or expires):
            raise LifecycleError("name the target to hold, as in `lifecycle hold gpu03 --reason 'dead fan'`")
        if target is not None:
            if reason is None:
                raise LifecycleError("a hold needs --reason, for whoever finds it later")
            try:
                seconds = None if expires is None else seconds_in(expires)
            except ProblemError as error:
                raise LifecycleError(f"--for: {error.cause}. {error.suggestion}") from None
            _follow_renames(terminal, workspace)
            place_holds(workspace, select_targets(workspace, target, "TARGET"), path, reason, seconds)
        terminal.report({}, [] if terminal.list_holds(workspace) else [Line("There are no holds.")])


def release(
    target: Annotated[str, typer.Argument(help=_TARGET_HELP)],
    path: PathArgument = None,
    site: SiteOption = HERE,
    json: JsonOption = False,
    yes: Unasked = False,
) -> None:
    """End the hold on one resource, or all holds on a target. This changes nothing on the target."""
    from lifecycle.engine.scan.holds import release_holds
    from lifecycle.engine.scan.selection import select_targets
    from lifecycle.names import count_of, fold
    from lifecycle.report.holds import holds_json
    from lifecycle.report.lines import Line

    with command(json) as terminal, terminal.open_site(site, needs_only_state=True) as workspace:
        _follow_renames(terminal, workspace)
        # A target that has left site.yaml can still be released by its name.
        is_held = any(each.target == target for each in workspace.store.holds())
        released = release_holds(workspace, {target} if is_held else select_targets(workspace, target, "TARGET"), path)
        terminal.list_holds(workspace)
        summary = f"Released {count_of(len(released), 'hold')} on {fold({each.target for each in released})}."
        terminal.report({"released": holds_json(released)}, [Line(summary)])


def _follow_renames(terminal: "Terminal", workspace: "Workspace") -> None:
    """Or the hold would later move on with the state of the machine that had the name before."""
    from lifecycle.engine.locks import follow_renames
    from lifecycle.state.lock import LockedError

    try:
        with workspace.connections.ssh.scanning():
            follow_renames(workspace)
    except LockedError as error:
        terminal.note(f"warning: {error}. That command knows the nodes by their earlier names.", "yellow")
