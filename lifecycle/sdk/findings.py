"""Helpers for writing checks."""

import time
from collections.abc import Callable, Mapping

from lifecycle.errors import TargetError
from lifecycle.sdk.stage import CheckScope, Finding, Verdict

_PAUSE = 0.5


def patiently(scope: CheckScope, seconds: float, look: Callable[[], list[Finding]]) -> list[Finding]:
    """Look again until nothing is wrong or the time is up. Without a recent change, one look is enough."""
    deadline = time.monotonic() + (seconds if scope.patient else 0)
    while True:
        findings = look()
        if all(each.verdict in (Verdict.PASSED, Verdict.BUSY) for each in findings) or time.monotonic() >= deadline:
            return findings
        time.sleep(_PAUSE)


def finding(target: str, problems: list[str], otherwise: str) -> Finding:
    return (
        Finding(target, Verdict.FAILED, "; ".join(problems)) if problems else Finding(target, Verdict.PASSED, otherwise)
    )


def findings_of(results: Mapping[str, Finding | TargetError]) -> list[Finding]:
    """A target that could not be asked is unknown."""
    return [
        Finding(name, Verdict.UNKNOWN, str(each)) if isinstance(each, TargetError) else each
        for name, each in results.items()
    ]
