"""Records why targets failed, and decides whether the run tolerates that."""

import logging
from collections.abc import Iterable, Mapping

from lifecycle.engine.records.progress import RunProgress
from lifecycle.errors import LifecycleError
from lifecycle.names import count_of, fold
from lifecycle.sdk.plugins import describe_bug
from lifecycle.state.rows import RunEventKind

log = logging.getLogger(__name__)

NO_TARGET = ""
"""Stands for the target in a failure that is no single target's."""


class ChangeFailedError(LifecycleError):
    """A wave has failed, and is to be rolled back."""


class RegressionError(ChangeFailedError):
    """Checks that passed before the run fail at its end."""

    def __init__(self, message: str, targets: Iterable[str]) -> None:
        super().__init__(message)
        self.targets = frozenset(targets)


class Failures:
    """The failures of one wave."""

    def __init__(self, progress: RunProgress, wave: int, tolerable: Iterable[str] = (), tolerance: int = 0) -> None:
        self._progress, self._wave = progress, wave
        self._tolerable, self._tolerance = frozenset(tolerable), tolerance

    def spared(self, targets: Iterable[str]) -> list[str]:
        """Returns the targets that have not failed."""
        return [target for target in targets if target not in self._progress.tolerated]

    def add(self, source: str, errors: Mapping[str, str | None]) -> None:
        """Records errors by target. Raises ChangeFailedError, unless all can be tolerated.

        A tolerated target takes no further part in the run.
        """
        if not (found := {target: error for target, error in errors.items() if error}):
            return
        lines = fold_reasons(source, found)
        for line in lines:
            log.error("%s", line)
        if self._tolerance and self._tolerable.issuperset(found):
            total = len(found.keys() | self._progress.tolerated.keys())
            if total <= self._tolerance:
                reasons = {target: f"{source}: {error}" for target, error in found.items()}
                self._progress.mark_reasons(RunEventKind.TOLERATED, self._wave, reasons)
                return
            lines.append(f"that makes {count_of(total, 'failed node')}, and the tolerance is {self._tolerance}")
        raise ChangeFailedError("\n".join(lines))


def fold_reasons(source: str, reasons: Mapping[str, str]) -> list[str]:
    """Returns one line for each distinct reason, with its targets as ranges."""
    by_reason: dict[str, list[str]] = {}
    for target, reason in reasons.items():
        by_reason.setdefault(reason, []).append(target)
    return [
        f"{source}: {reason}" if NO_TARGET in targets else f"{source} on {fold(targets)}: {reason}"
        for reason, targets in by_reason.items()
    ]


def cause_of(error: Exception) -> str:
    """Returns the error as a message for the user."""
    return str(error) if isinstance(error, LifecycleError) else describe_bug(error)
