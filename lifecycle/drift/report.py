"""Runs a drift scan, and gathers what reports need from the history."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

from lifecycle.drift.history import flapping_in, record
from lifecycle.drift.ignoring import IgnoreRules
from lifecycle.drift.outliers import Comparison
from lifecycle.engine.scan.result import TargetResult
from lifecycle.engine.scan.scan import scan
from lifecycle.engine.scan.selection import Selection
from lifecycle.engine.workspace import Workspace
from lifecycle.site.drift import IgnoreRule
from lifecycle.state.drift_log import Episode, StageScans, Subject
from lifecycle.state.rows import Hold


@dataclass(frozen=True)
class DriftScan:
    """One finished drift scan."""

    selection: Selection
    started: datetime
    seconds: float = 0.0
    results: Sequence[TargetResult] = ()
    ended: Sequence[Episode] = ()
    """The episodes that the scan has ended."""


def scan_and_record(workspace: Workspace, selection: Selection) -> DriftScan:
    """Scans the selection, applies the ignore rules, and updates the history."""
    started, began = datetime.now(UTC), time.monotonic()
    results = scan(workspace, selection)
    IgnoreRules(workspace.site).move_ignored(results)
    ended = record(workspace, selection, results, started)
    return DriftScan(selection, started, time.monotonic() - began, results, ended)


@dataclass(frozen=True)
class DriftReport:
    """The state of the cluster after the latest scan of each stage."""

    site: str
    latest: dict[str, DriftScan]
    results: list[TargetResult]
    open_episodes: dict[Subject, Episode]
    flapping: set[Subject]
    scans: dict[str, StageScans]
    holds: list[Hold]
    expired_rules: list[IgnoreRule]
    undelivered: dict[str, tuple[int, str | None]]
    """By channel, the number of queued notifications and the error of the last failed delivery."""
    comparison: Comparison | None = None
    errors: dict[str, str] = field(default_factory=dict)
    """By stage, why its latest scan could not be made."""

    @classmethod
    def of(
        cls,
        workspace: Workspace,
        latest: dict[str, DriftScan],
        comparison: Comparison | None = None,
        errors: dict[str, str] | None = None,
    ) -> "DriftReport":
        site = workspace.site
        with workspace.store.drift_log() as log:
            still_open, flapping, scans, queued = log.episodes(), flapping_in(log, site), log.scans(), log.queued()
        in_order = [stage for stage in workspace.catalog if stage in latest]
        return cls(
            site.name,
            latest,
            [result for stage in in_order for result in latest[stage].results if result.stage == stage],
            {episode.subject: episode for episode in still_open},
            flapping,
            scans,
            workspace.store.holds(),
            IgnoreRules(site).expired,
            dict.fromkeys(site.drift.notify, (0, None)) | queued,
            comparison,
            errors or {},
        )

    def first_seen(self, subjects: Sequence[Subject]) -> datetime | None:
        """Returns when the oldest of these open episodes began."""
        return min(
            (self.open_episodes[subject].first_seen for subject in subjects if subject in self.open_episodes),
            default=None,
        )

    @property
    def expired_holds(self) -> list[Hold]:
        """The expired holds on the scanned targets."""
        selections = [scanned.selection for scanned in self.latest.values()]
        return [
            hold
            for hold in self.holds
            if hold.expired and any(hold.target in selection.targets for selection in selections)
        ]

    @property
    def has_findings(self) -> bool:
        compared = self.comparison
        has_outliers = compared and (compared.outliers or compared.unread)
        return bool(has_outliers or self.expired_holds or any(result.is_finding for result in self.results))
