"""The `review` command."""

import gc
from pathlib import Path
from typing import Annotated

import typer

from lifecycle.cli.command import command
from lifecycle.cli.options import (
    HERE,
    Exit,
    IgnoredYesOption,
    JsonOption,
    SiteOption,
)
from lifecycle.errors import LifecycleError

_FORMATS = ("text", "json", "html")
_ENDINGS = (".txt", ".json", ".html")


def review(
    site: SiteOption = HERE,
    in_full: Annotated[bool, typer.Option("--all", help="Also show the arithmetic of what is in order.")] = False,
    form: Annotated[str | None, typer.Option("--format", metavar="NAME", help="text, json or html.")] = None,
    out: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Also write it here, as .txt, .json or .html.")
    ] = None,
    json: JsonOption = False,
    yes: IgnoredYesOption = False,
) -> None:
    """Review the cluster's design. Offline, and no finding holds up an apply."""
    gc.disable()  # As for `validate`.
    from json import dumps

    from lifecycle.report.lines import printable
    from lifecycle.report.out_files import format_of, write_report
    from lifecycle.report.review import review_json, review_lines, review_page
    from lifecycle.review.judgement import Verdict

    with command(json or form == "json") as terminal:
        if unnamed := [path for path in out or () if path.suffix.lower() not in _ENDINGS and not form]:
            raise LifecycleError(f"--out: end {unnamed[0]} in one of {', '.join(_ENDINGS)}, or add --format")
        files = {path: format_of(path, form) for path in out or ()}
        if unknown := {form or "text", *files.values()}.difference(_FORMATS):
            raise LifecycleError(f"a review has no format {min(unknown)!r}; use {', '.join(_FORMATS)}")
        if json and form not in (None, "json"):
            raise LifecycleError("--format and --json exclude one another; --out writes further formats")
        site_name, found = terminal.open(site).review()
        lines = list(review_lines(found, in_full=in_full))
        texts = {
            "text": lambda: "\n".join(printable(line.text) for line in lines),
            "json": lambda: dumps({"schema": 1, "results": []} | review_json(found)),
            "html": lambda: review_page(site_name, found),
        }
        for path, name in files.items():
            write_report(path, texts[name]())
        if form == "html":
            terminal.document(texts[form]())
        else:
            terminal.report(review_json(found), lines)
        raise typer.Exit(Exit.findings_if(found.count(Verdict.FINDING)))
