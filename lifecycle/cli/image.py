"""The `image` commands."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Literal

import typer

from lifecycle.cli.command import command
from lifecycle.cli.options import HERE, IgnoredYesOption, JsonOption, SiteOption

app = typer.Typer(help="Make the images that nodes boot.", no_args_is_help=True, rich_markup_mode=None)


class Only(StrEnum):
    ROOT = "root"
    DEPLOY = "deploy"


@app.command()
def build(
    recipe: Annotated[Path, typer.Argument(help="The recipe, a YAML file.")],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The folder to write to. By default, images/ in the site.")
    ] = None,
    only: Annotated[Only | None, typer.Option(help="Build only the root image, or only the deploy ISO.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Overwrite the files of an earlier build.")] = False,
    site: SiteOption = HERE,
    json: JsonOption = False,
    yes: IgnoredYesOption = False,
) -> None:
    """Build a root image, and the deploy ISO if there is none. Needs root."""
    import yaml

    from lifecycle.report.lines import Line

    with command(json) as terminal:
        folder = out or site / "images"
        part: Literal["root", "deploy"] | None = None if only is None else "root" if only is Only.ROOT else "deploy"
        built = terminal.open(site).build_image(recipe, folder, only=part, force=force, on_progress=terminal.note)
        for warning in built.warnings:
            terminal.warning(warning)
        terminal.note(f"Wrote to {folder}: {', '.join(path.name for path in built.files)}", "green")
        if built.size_mib:
            terminal.note(f"The image needs a slot of at least {built.size_mib} MiB.")
        terminal.note("For imaging.yaml:")
        report = {"files": list(map(str, built.files)), "size_mib": built.size_mib, "warnings": built.warnings}
        text = yaml.safe_dump(built.entry, sort_keys=False, allow_unicode=True, width=1000)
        terminal.report(built.entry | report, map(Line, text.splitlines()))
