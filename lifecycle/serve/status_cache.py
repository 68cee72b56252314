"""What the latest scans found, for the web server's threads to show."""

import hashlib
import json
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta

from lifecycle.drift.outliers import Comparison
from lifecycle.drift.report import DriftReport, DriftScan
from lifecycle.engine.workspace import Workspace
from lifecycle.report.data import Json
from lifecycle.report.drift.metrics import metrics
from lifecycle.report.drift.overview import overview
from lifecycle.site.drift import OUTLIERS
from lifecycle.state.drift_log import StageScans

_FRESH_SECONDS = 1.0
_SMALLEST_STEP = timedelta(seconds=0.5)


def _clock_origin() -> datetime:
    """Returns the wall-clock time at which the monotonic clock was zero. It moves only when the clock is set."""
    elapsed = timedelta(seconds=time.monotonic())
    return datetime.now(UTC) - elapsed


@dataclass(frozen=True)
class Findings:
    """The latest results. They are replaced as a whole, so they always belong to this version of the site."""

    workspace: Workspace
    latest: dict[str, DriftScan] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)
    comparison: Comparison | None = None
    next_scans: Mapping[str, datetime | None] = field(default_factory=dict)
    site_error: str | None = None
    scans: dict[str, StageScans] = field(default_factory=dict)
    """The counts that go with `latest`. The state counts a scan a moment before its results are here."""
    origin: datetime = field(default_factory=_clock_origin)
    """The origin of the clock that gave the times above."""

    def on_current_clock(self) -> "Findings":
        """Returns these findings. If the clock was set back, the copy keeps their ages and makes every scan due."""
        origin, now = _clock_origin(), datetime.now(UTC)
        if (step := self.origin - origin) < _SMALLEST_STEP:
            # A step forwards is followed too, or its correction would go unseen.
            return self if step > -_SMALLEST_STEP else replace(self, origin=origin)
        return replace(
            self,
            origin=origin,
            latest={stage: replace(scan, started=scan.started - step) for stage, scan in self.latest.items()},
            scans={
                stage: replace(scan, last_good=scan.last_good and scan.last_good - step)
                for stage, scan in self.scans.items()
            },
            next_scans={stage: due and now for stage, due in self.next_scans.items()},
        )

    def report(self) -> DriftReport:
        return replace(DriftReport.of(self.workspace, self.latest, self.comparison, self.errors), scans=self.scans)


class StatusCache:
    def __init__(self, findings: Findings) -> None:
        self.findings = findings
        self._lock = threading.Lock()
        self._shown: tuple[Findings, float, Json, str] | None = None

    def metrics(self) -> str:
        findings = self.findings.on_current_clock()
        stages = [stage for stage, due in findings.next_scans.items() if due and stage != OUTLIERS]
        return metrics(findings.report(), stages, site_is_valid=not findings.site_error)

    def overview(self) -> tuple[Json, str]:
        """Returns the page's data and its ETag. They are cached, so many browsers cannot slow the scans down."""
        with self._lock:
            findings, began = self.findings.on_current_clock(), time.monotonic()
            if self._shown and self._shown[0] is findings and began < self._shown[1]:
                return self._shown[2:]
            data = overview(findings.workspace, findings.report(), findings.next_scans)
            if findings.site_error:
                text = f"The site's files are broken, so the last good ones are in use.\n{findings.site_error}"
                data["notices"].insert(0, {"level": "error", "text": text})
            tag = hashlib.sha256(json.dumps(data | {"generated": None}).encode()).hexdigest()[:32]
            ended = time.monotonic()
            self._shown = findings, ended + max(_FRESH_SECONDS, 10 * (ended - began)), data, f'"{tag}"'
            return self._shown[2:]
