"""The options and exit codes that commands share."""

from enum import IntEnum
from pathlib import Path
from typing import Annotated

import typer

from lifecycle import api
from lifecycle.cli.completion import selectors, stage_names

SiteOption = Annotated[Path, typer.Option("--site", metavar="DIR", help="The site's folder.")]
StageOption = Annotated[
    list[str] | None,
    typer.Option("--stage", metavar="NAME", help="Only this stage. Can be repeated.", autocompletion=stage_names),
]
LimitOption = Annotated[
    str | None,
    typer.Option("--limit", metavar="SELECTOR", help="Only these names, ranges or groups.", autocompletion=selectors),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
AllDiffsOption = Annotated[
    bool, typer.Option("--all-diffs", help="Show each target's diff in full, and do not fold those of one shape.")
]
YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Go ahead without asking.")]
OverwriteOption = Annotated[bool, typer.Option("--overwrite-drift", help="Overwrite changes that were made by hand.")]
IrreversibleOption = Annotated[
    list[str] | None,
    typer.Option("--allow-irreversible", metavar="SELECTOR", help="Allow steps with no way back on these targets."),
]
WipeOption = Annotated[
    list[str] | None,
    typer.Option("--wipe", metavar="NODES", help="Let an image erase what these nodes hold. Names and ranges only."),
]
ForceDeleteOption = Annotated[
    bool, typer.Option("--force-delete", help="Remove a tenant or an object although it has running work or data.")
]
LockOutOption = Annotated[
    bool, typer.Option("--lock-out-users", help="Let Slurm's accounting turn away the users who are in no account.")
]
ReplaceExistingOption = Annotated[
    bool, typer.Option("--replace-existing", help="Replace a munge key or slurm.conf that this site did not write.")
]
SkipDrainOption = Annotated[
    bool, typer.Option("--skip-drain", help="Disturb nodes without draining them. This can end running jobs.")
]
OutsideWindowOption = Annotated[
    bool, typer.Option("--outside-window", help="Go ahead outside the maintenance windows.")
]
IncludeDownOption = Annotated[
    bool, typer.Option("--include-down", help="Also change nodes that the scheduler has as down.")
]
ForceOption = Annotated[
    bool,
    typer.Option("--force", "--overwrite-drift", help="Save and overwrite what others have changed since the run."),
]
MessageOption = Annotated[
    str | None, typer.Option("--message", "-m", metavar="TEXT", help="Why you do this. `runs` shows it with the run.")
]
SiteNameOption = Annotated[str | None, typer.Option(help="The site's name. By default, its folder's.")]
KeepVarOption = Annotated[
    list[str] | None,
    typer.Option("--keep-var", metavar="NAME", help="Copy this variable, which holds no secret. Can be a pattern."),
]
NodeArgument = Annotated[str, typer.Argument(help="One node of site.yaml.")]
ResourceArgument = Annotated[str | None, typer.Argument(help="One resource, like /etc/motd or services:chrony.")]
UnfinishedRunArgument = Annotated[int | None, typer.Argument(help="By default, the run that is unfinished.")]
# Scripts pass --yes to every command that changes something, so those that never ask accept it too.
IgnoredYesOption = Annotated[bool, typer.Option("--yes", "-y", hidden=True)]
HERE = Path()


class Exit(IntEnum):
    DONE = 0
    COULD_NOT_RUN = 1
    FINDINGS = 2
    ROLLED_BACK = 3
    PAUSED = 4
    NEEDS_A_PERSON = 5

    @classmethod
    def findings_if(cls, found: object) -> "Exit":
        return cls.FINDINGS if found else cls.DONE


def consent_of(allow_irreversible: list[str] | None, wipe: list[str] | None, **flags: bool) -> "api.Consent":
    """Returns the consent that a command's options give. `flags` are named as in `Consent`."""
    return api.Consent(irreversible_on=frozenset(allow_irreversible or ()), wipe=frozenset(wipe or ()), **flags)
