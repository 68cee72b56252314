"""The `schema` command."""

from pathlib import Path
from typing import Annotated

import typer

from lifecycle import api
from lifecycle.cli.command import command
from lifecycle.cli.options import (
    HERE,
    JsonOption,
    SiteOption,
)
from lifecycle.errors import LifecycleError


def schema(
    name: Annotated[str | None, typer.Argument(help="site, a stage, rollout, drift, design, or `stage`.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Write them here. Without a name, all.")] = None,
    site: SiteOption = HERE,
    json: JsonOption = False,
) -> None:
    """Print or write the JSON Schemas of the site's files, for an editor."""
    from json import dumps

    from lifecycle.adoption.schemas import models
    from lifecycle.host.files import write_durably
    from lifecycle.report.adoption import written_lines

    with command(json) as terminal:
        if name not in models() and (name or not (out or json)):
            raise LifecycleError(f"give --out DIR for all schemas, or name one of {', '.join(models())}")
        schemas, written = api.json_schemas(name) if name else api.json_schemas(), []
        for stem, document in schemas.items():
            text = dumps(document, indent=2)
            if out:
                out.mkdir(parents=True, exist_ok=True)
                write_durably(path := out / f"{stem}.schema.json", f"{text}\n", 0o644)
                written.append(str(path))
            elif not json:
                terminal.document(text)
        terminal.report({"schemas": schemas, "written": written}, written_lines(written))
