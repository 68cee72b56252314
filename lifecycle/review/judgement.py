"""The result of a rule."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum


class Verdict(StrEnum):
    FINDING = "finding"
    WAIVED = "waived"
    NOT_REVIEWED = "not_reviewed"
    OK = "ok"


@dataclass(frozen=True)
class Judgement:
    """The result of one rule for one or more subjects, with its calculation."""

    rule: str
    subjects: tuple[str, ...]
    verdict: Verdict
    summary: str
    arithmetic: tuple[str, ...] = ()
    remedy: str | None = None
    figures: Mapping[str, object] = field(default_factory=dict)
    """The figures for --json, in bytes, seconds and watts."""
    reason: str | None = None
    """The reason of its waiver, if it has one."""


@dataclass(frozen=True)
class Missing:
    """An input that a rule needs and the site does not give."""

    what: str


def judge(
    rule: str, subjects: Sequence[str], summary: str, arithmetic: Sequence[str], remedy: str | None, **figures: object
) -> Judgement:
    """Returns a finding if there is a `remedy`, and else a passing result."""
    verdict = Verdict.FINDING if remedy else Verdict.OK
    return Judgement(rule, tuple(subjects), verdict, summary, tuple(arithmetic), remedy or None, figures)


def not_reviewed(rule: str, what: str, subjects: Sequence[str] = ()) -> Judgement:
    """Returns the result of a rule that cannot be applied without `what`."""
    return Judgement(rule, tuple(subjects), Verdict.NOT_REVIEWED, f"needs {what}")


def exceeds(value: float, limit: float) -> bool:
    """Returns whether `value` is over `limit` by more than a rounding error."""
    return value > limit * (1 + 1e-9)
