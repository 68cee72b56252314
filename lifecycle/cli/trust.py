"""The `trust` command."""

from collections.abc import Sequence
from typing import Annotated

import typer

from lifecycle import api
from lifecycle.cli.command import command
from lifecycle.cli.options import (
    HERE,
    Exit,
    JsonOption,
    LimitOption,
    SiteOption,
    YesOption,
)


def trust(
    site: SiteOption = HERE,
    limit: LimitOption = None,
    yes: YesOption = False,
    replace_changed: Annotated[
        list[str] | None,
        typer.Option(
            "--replace", metavar="NAME", help="Also pin a changed key of these targets, or of this jump host."
        ),
    ] = None,
    json: JsonOption = False,
) -> None:
    """Show host keys and certificates, and pin those seen for the first time."""
    from lifecycle.access.trust import TrustStatus
    from lifecycle.report.lines import Line, table

    def show(found: "Sequence[api.Identity]") -> None:
        rows = [(identity.target, identity.kind, identity.status, identity.detail) for identity in found]
        terminal.preview(table(("target", "what", "status", "fingerprint"), rows))

    with command(json) as terminal:
        seen = terminal.open(site).trust(
            limit=limit,
            replace_changed=replace_changed or (),
            on_seen=show,
            on_pinned=lambda pinned: terminal.show([Line(f"Pinned {len(pinned)}.", "green")]),
            confirm=terminal.asking(yes),
        )
        changed = [identity.target for identity in seen if identity.status is TrustStatus.CHANGED]
        advice = f"Not the pinned identity: {', '.join(changed)}. Find out why; if it is right, add --replace NAME."
        results = [
            {"target": identity.target, "kind": identity.kind, "standing": identity.status, "detail": identity.detail}
            for identity in seen
        ]
        terminal.report({"identities": results}, [Line(advice, "bold red")] if changed else [])
        raise typer.Exit(Exit.findings_if(changed or any(identity.status is TrustStatus.UNKNOWN for identity in seen)))
