"""The findings of `doctor`, and what it passes to a stage that adds its own."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from lifecycle.sdk.document import Work

THIS_MACHINE = "(this machine)"
"""The target of findings about the controller. No device can have that name."""
SSH = "ssh"


class Level(StrEnum):
    """How serious a finding is."""

    OK = "ok"
    NOTE = "note"
    """It is worth knowing, but it stops no command."""
    PROBLEM = "problem"


@dataclass(frozen=True)
class Diagnosis:
    """One finding of `doctor` about one target, with its remedy."""

    check: str
    target: str
    level: Level
    detail: str
    remedy: str | None = None

    @classmethod
    def ok(cls, check: str, target: str, detail: str) -> "Diagnosis":
        return cls(check, target, Level.OK, detail)

    @classmethod
    def note(cls, check: str, target: str, detail: str, remedy: str) -> "Diagnosis":
        return cls(check, target, Level.NOTE, detail, remedy)

    @classmethod
    def problem(cls, check: str, target: str, detail: str, remedy: str) -> "Diagnosis":
        return cls(check, target, Level.PROBLEM, detail, remedy)

    @classmethod
    def of_error(cls, check: str, target: str, error: Exception | str, remedy: str) -> "Diagnosis":
        """Returns a problem for an error. If its message has advice after a semicolon, that replaces `remedy`."""
        cause, _, advice = str(error).partition("; ")
        return cls.problem(check, target, cause, f"{advice[0].upper()}{advice[1:].rstrip('.')}." if advice else remedy)


@dataclass(frozen=True)
class DoctorInputs:
    """What `doctor` already knows when it calls `StageCode.diagnose`.

    The stage's findings replace earlier ones with the same check and target.
    """

    desired: Work
    """The documents of the stage's selected targets, with placeholders for secrets."""
    applied_to: frozenset[str]
    """The targets that the stage has been applied to."""
    power: Mapping[str, str | None]
    """The power state of each node whose BMC has accepted the login."""
    own_nodes: frozenset[str]
    """The names under which this machine is a node."""
