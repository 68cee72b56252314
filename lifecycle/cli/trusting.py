"""The `trust` command."""

from dataclasses import replace
from typing import Annotated

import typer

from lifecycle.cli.command import command
from lifecycle.cli.options import HERE, Exit, JsonOption, LimitOption, SiteOption, YesOption
from lifecycle.errors import LifecycleError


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
    from lifecycle.access.trust import JUMP_HOST_KEY, TrustStatus
    from lifecycle.engine.scan.selection import select, select_targets
    from lifecycle.report.lines import Line, table
    from lifecycle.servicing.identities import identities

    with command(json) as terminal, terminal.open_site(site) as workspace:
        chosen = select(workspace, (), limit).targets
        targets = [name for name in workspace.site.reached if name in chosen]
        if not targets:
            raise LifecycleError(f"--limit: {limit!r} matches no device that is logged in to")
        seen = []
        for found in identities(workspace, targets):
            seen += found
            replacing = set(replace_changed or ())
            if found[0].kind != JUMP_HOST_KEY:
                selectors = replacing - {each.target for each in seen if each.kind == JUMP_HOST_KEY}
                replacing = set().union(*(select_targets(workspace, each, "--replace") for each in selectors))
            rows = [(each.target, each.kind, each.status, each.detail) for each in found]
            lines = list(table(("target", "what", "standing", "fingerprint"), rows))
            terminal.show(lines)
            to_pin = [
                each for each in found if each.pin and (each.status is TrustStatus.NEW or each.target in replacing)
            ]
            if to_pin:
                terminal.ask(f"Compare the fingerprints with the devices' own. Pin {len(to_pin)}?", lines, yes=yes)
                for each in to_pin:
                    assert each.pin is not None
                    each.pin()
                    seen[seen.index(each)] = replace(each, status=TrustStatus.PINNED)
                terminal.show([Line(f"Pinned {len(to_pin)}.", "green")])
        changed = [each.target for each in seen if each.status is TrustStatus.CHANGED]
        advice = f"Not the pinned identity: {', '.join(changed)}. Find out why; if it is right, add --replace NAME."
        results = [
            {"target": identity.target, "kind": identity.kind, "standing": identity.status, "detail": identity.detail}
            for identity in seen
        ]
        terminal.report({"identities": results}, [Line(advice, "bold red")] if changed else [])
        raise typer.Exit(
            Exit.findings_if(any(each.status in (TrustStatus.CHANGED, TrustStatus.UNKNOWN) for each in seen))
        )
