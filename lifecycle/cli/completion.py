"""What the shell offers for options whose values come from the site."""

from pathlib import Path

import typer

from lifecycle.errors import LifecycleError


def stage_names(ctx: typer.Context) -> list[str]:
    from lifecycle.compile.catalog import stages_of

    try:
        return list(stages_of(_root(ctx)))
    except (LifecycleError, OSError):
        return []


def selectors(ctx: typer.Context, incomplete: str) -> list[str]:
    from lifecycle.site.loader import load_site

    try:
        site, _ = load_site(_root(ctx), {})
    except (LifecycleError, OSError):
        return []
    before = incomplete[: max(map(incomplete.rfind, ",&")) + 1]
    return [before + name for name in (*site.groups, *site.devices)]


def _root(ctx: typer.Context) -> Path:
    return Path(ctx.params.get("site") or ".").expanduser()
