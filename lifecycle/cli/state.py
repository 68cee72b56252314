"""The `state` commands."""

from pathlib import Path
from typing import Annotated

import typer

from lifecycle.cli.command import command
from lifecycle.cli.options import HERE, JsonOption, SiteOption, Unasked, YesOption
from lifecycle.errors import LifecycleError

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    help="Back the state up, restore it, move it, or start a lost one afresh.",
)
FileArgument = Annotated[Path, typer.Argument(metavar="FILE", show_default=False)]


@app.command("export")
def export(file: FileArgument, site: SiteOption = HERE, yes: Unasked = False, json: JsonOption = False) -> None:
    """Write the whole state to a new file, encrypted as the state is."""
    from lifecycle.names import count_of
    from lifecycle.report.lines import Line
    from lifecycle.state.local import KEY_FILE, is_unused
    from lifecycle.state.moving import export_state

    with command(json) as terminal, terminal.open_site(site, needs_only_state=True) as workspace:
        state, folder = workspace.site.state, workspace.site.state_dir
        if not workspace.state.server().has_state() if state.url else is_unused(folder):
            raise LifecycleError(f"the site {workspace.site.name} has no state yet, so there is nothing to export")
        runs = export_state(workspace.store, workspace.site.name, file, None if state.url else folder)
        key = state.key or folder / KEY_FILE
        told = f"Wrote {count_of(runs, 'run')} to {file}. It is of no use without the key: {key}"
        terminal.report({"file": str(file), "runs": runs}, [Line(told)])


@app.command("import")
def import_(
    file: FileArgument,
    site: SiteOption = HERE,
    key: Annotated[
        str | None,
        typer.Option("--key", metavar="REFERENCE", help="The file's key, if it is not this site's. Like file:PATH."),
    ] = None,
    from_site: Annotated[
        str | None, typer.Option("--from-site", metavar="NAME", help="The name that the site had then.")
    ] = None,
    yes: Unasked = False,
    json: JsonOption = False,
) -> None:
    """Fill a state that has no runs from an export, or from a state.db."""
    import contextlib

    from lifecycle.engine.locks import lock_state
    from lifecycle.names import count_of
    from lifecycle.paths import private_dir
    from lifecycle.report.lines import Line
    from lifecycle.site.diagnostics import ProblemError
    from lifecycle.site.fields import is_reference
    from lifecycle.state.local import KEY_FILE, to_fill
    from lifecycle.state.moving import import_state
    from lifecycle.state.vault import generated_key

    with (
        command(json) as terminal,
        terminal.open_site(site, needs_only_state=True) as workspace,
        contextlib.ExitStack() as stack,
    ):
        if key is not None and not is_reference(key):
            raise LifecycleError("--key: give env:NAME or file:PATH, since any user can read a command line")
        folder, is_shared = private_dir(workspace.site.state_dir), bool(workspace.site.state.url)
        try:
            old_keys = [workspace.references.text(key).encode()] if key else []
        except ProblemError as error:
            raise LifecycleError(f"--key: {error.cause}. {error.suggestion}") from None
        old_keys += [generated_key(each) for each in (folder / KEY_FILE, file.parent / KEY_FILE) if each.is_file()]
        stack.enter_context(lock_state(workspace, "state import"))
        name, local = from_site or workspace.site.name, None if is_shared else folder
        with contextlib.nullcontext(workspace.state.postgres) if is_shared else to_fill(folder) as database:
            new_key = workspace.state.passphrase() or generated_key(folder / KEY_FILE)
            runs = import_state(database, name, file, [new_key, *old_keys], new_key, local)
        told = f"Read {count_of(runs, 'run')} from {file} into {database.where}."
        terminal.report({"file": str(file), "runs": runs}, [Line(told)])


@app.command("new")
def new(site: SiteOption = HERE, yes: YesOption = False, json: JsonOption = False) -> None:
    """Start with an empty state, after the site's was lost."""
    from lifecycle.engine.locks import lock_state
    from lifecycle.report.lines import Line
    from lifecycle.state.local import DATABASE, is_lost, to_fill

    with command(json) as terminal, terminal.open_site(site, needs_only_state=True) as workspace:
        folder = workspace.site.state_dir
        with lock_state(workspace, "state new"):
            if workspace.site.state.url or not is_lost(folder):
                raise LifecycleError(f"the state of the site {workspace.site.name} is not lost, and is left as it is")
            terminal.ask("Start without the earlier runs, holds and baselines?", yes=yes)
            with to_fill(folder):
                pass
        told = (
            f"{folder / DATABASE} is new and empty. No earlier run can be rolled back, nothing is held, and derived "
            "secrets such as munge's key change. The next apply cannot tell hand edits from your own changes, so "
            "read `lifecycle plan` first."
        )
        terminal.report({"file": str(folder / DATABASE), "runs": 0}, [Line(told)])
