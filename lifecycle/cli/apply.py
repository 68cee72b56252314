"""The `apply` command."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from lifecycle.cli.command import command
from lifecycle.cli.options import (
    HERE,
    AllDiffsOption,
    ForceDeleteOption,
    IncludeDownOption,
    IrreversibleOption,
    JsonOption,
    LimitOption,
    LockOutOption,
    MessageOption,
    OutsideWindowOption,
    OverwriteOption,
    ReplaceExistingOption,
    SiteOption,
    SkipDrainOption,
    StageOption,
    WipeOption,
    YesOption,
    consent_of,
)
from lifecycle.cli.run_output import finish, show_plan


def apply(
    saved: Annotated[Path | None, typer.Argument(metavar="[PLAN]", help="A file from `plan --out`.")] = None,
    site: SiteOption = HERE,
    stage: StageOption = None,
    limit: LimitOption = None,
    yes: YesOption = False,
    overwrite_drift: OverwriteOption = False,
    allow_irreversible: IrreversibleOption = None,
    wipe: WipeOption = None,
    replace_existing: ReplaceExistingOption = False,
    force_delete: ForceDeleteOption = False,
    lock_out_users: LockOutOption = False,
    include_down: IncludeDownOption = False,
    skip_drain: SkipDrainOption = False,
    outside_window: OutsideWindowOption = False,
    message: MessageOption = None,
    all_diffs: AllDiffsOption = False,
    json: JsonOption = False,
) -> None:
    """Make the changes in waves, prove them, and roll back if one fails."""
    consent = consent_of(
        allow_irreversible,
        wipe,
        overwrite_drift=overwrite_drift,
        replace_existing=replace_existing,
        force_delete=force_delete,
        lock_out_users=lock_out_users,
    )
    with command(json) as terminal:
        result = terminal.open(site).apply(
            saved,
            stages=stage or (),
            limit=limit,
            include_down=include_down,
            consent=consent,
            skip_drain=skip_drain,
            outside_window=outside_window,
            message=message,
            on_plan=partial(show_plan, terminal, all_diffs=all_diffs),
            confirm=terminal.asking(yes),
        )
        finish(terminal, result)
