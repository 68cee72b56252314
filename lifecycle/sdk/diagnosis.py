"""What `doctor` finds, and what it tells a stage that looks for more."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from lifecycle.sdk.document import Work

THIS_MACHINE = "(this machine)"
"""The target of findings about the controller. No device can have that name."""
SSH = "ssh"


class Level(StrEnum):
    OK = "ok"
    NOTE = "note"
    """Worth knowing, and in no command's way."""
    PROBLEM = "problem"


@dataclass(frozen=True)
class Diagnosis:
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
        """An error that knows its own remedy gives it after a semicolon."""
        cause, _, advice = str(error).partition("; ")
        return cls.problem(check, target, cause, f"{advice[0].upper()}{advice[1:].rstrip('.')}." if advice else remedy)


@dataclass(frozen=True)
class Examination:
    """What is known by the time a stage is asked. Its findings replace those with the same check and target."""

    desired: Work
    """Of the stage's targets that are looked at, with placeholders for secrets."""
    applied_to: frozenset[str]
    power: Mapping[str, str | None]
    """The power state of each node whose BMC has accepted the login."""
    own_nodes: frozenset[str]
    """The names under which this machine is a node."""
