"""Helpers for writing checks."""

from collections.abc import Callable, Mapping

from lifecycle.errors import TargetError
from lifecycle.host.waiting import backoff, poll
from lifecycle.sdk.stage import CheckScope, Finding, Verdict

_PAUSES = backoff(0.2, longest=0.5, factor=1.2)


def poll_findings(scope: CheckScope, seconds: float, look: Callable[[], list[Finding]]) -> list[Finding]:
    """Calls `look` until nothing is wrong or the time is up, and returns its last findings.

    Unless something has just changed, it calls it only once.
    """

    def is_fine(findings: list[Finding]) -> bool:
        return all(found.verdict in (Verdict.PASSED, Verdict.BUSY) for found in findings)

    return poll(look, until=is_fine, every=_PAUSES, timeout=seconds if scope.patient else 0)


def finding(target: str, problems: list[str], otherwise: str) -> Finding:
    """Returns a failure that lists the problems, or if there are none, a pass with the detail `otherwise`."""
    return (
        Finding(target, Verdict.FAILED, "; ".join(problems)) if problems else Finding(target, Verdict.PASSED, otherwise)
    )


def as_findings(results: Mapping[str, Finding | TargetError]) -> list[Finding]:
    """Returns the findings. A target that has an error in place of one is unknown."""
    return [
        Finding(name, Verdict.UNKNOWN, str(result)) if isinstance(result, TargetError) else result
        for name, result in results.items()
    ]
