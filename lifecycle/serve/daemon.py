"""Scans on schedule. One loop makes all scans, so none can overlap another."""

import contextlib
import threading
import zoneinfo
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import NoReturn

from lifecycle.drift.notifications import queue_notification
from lifecycle.drift.outliers import compare_peers
from lifecycle.drift.report import DriftScan, scan_and_record
from lifecycle.engine.drain.quarantine import apply_quarantine, plan_quarantine
from lifecycle.engine.failures import cause_of
from lifecycle.engine.scan.selection import select
from lifecycle.engine.workspace import Workspace
from lifecycle.host.waiting import pause
from lifecycle.names import count_of
from lifecycle.report.drift.data import STATES, state_of
from lifecycle.serve.notifier import Notifier
from lifecycle.serve.repairs import Repairs
from lifecycle.serve.status_cache import Findings, StatusCache
from lifecycle.serve.watched_site import WatchedSite
from lifecycle.site.drift import OUTLIERS
from lifecycle.state.drift_log import StageScans

_TICK_SECONDS = 0.5
# A run's end is stamped by the clock of the machine that made it.
_CLOCK_SKEW = timedelta(hours=1)


class Daemon:
    def __init__(self, watched: WatchedSite, say: Callable[[str], None]) -> None:
        self._watched, self._say = watched, say
        self._notifier, self._repairs = Notifier(say), Repairs(say)
        self._runs_read_at = datetime.now(UTC)
        self._ended_runs: set[tuple[int, datetime | None]] = set()
        self._failing: set[str] = set()
        self._last_errors: dict[str, str] = {}
        self.cache = StatusCache(_initial_findings(watched.workspace))

    def run(self) -> NoReturn:
        """Scans until it is interrupted."""
        stopped = threading.Event()
        threading.Thread(target=self._keep_delivering, args=(stopped,), name="notifier", daemon=True).start()
        try:
            while True:
                seconds = _TICK_SECONDS
                with self._reporting_errors("serve"):
                    self._tick()
                    now, times = datetime.now(UTC), filter(None, self.cache.findings.next_scans.values())
                    seconds = min([seconds, *((time - now).total_seconds() for time in times)])
                pause(max(0.01, seconds))
        finally:
            stopped.set()
            self._repairs.stop()

    def _tick(self) -> None:
        if self._watched.has_changed():
            self._reload()
        earlier, self.cache.findings = self.cache.findings, self.cache.findings.on_current_clock()
        if self.cache.findings.origin < earlier.origin:
            self._say("the clock has been set back, so all stages are scanned now")
        self._repairs.is_running()
        self._follow_runs()
        began = datetime.now(UTC)
        if not (due := [stage for stage, at in self.cache.findings.next_scans.items() if at and at <= began]):
            return
        try:
            self._scan([stage for stage in due if stage != OUTLIERS])
            if OUTLIERS in due:
                self._compare()
        finally:
            self._schedule_next(due, began)
            self._watched.workspace.connections.log_out()
        self._announce_failures()
        if not self._watched.error:
            self._repairs.start_if_due(self._watched.workspace)

    def _reload(self) -> None:
        was_broken, in_use = self._watched.error, self._watched.workspace.desired.keys()
        self._watched.reload()
        if error := self._watched.error:
            self._say(f"the site's files are broken, so the last good ones stay in use:\n{error}")
            self._update(site_error=error)
        else:
            self._say("the site's files have changed, and are loaded")
            self.cache.findings = _initial_findings(self._watched.workspace)
            self._notifier.retry_now()
            if gone := in_use - self._watched.workspace.desired.keys():
                self._announce(f"No longer scanned, because the file is gone: {', '.join(sorted(gone))}.")
        if error and not was_broken:
            self._announce("The site's files are broken, so the last good ones stay in use. See `lifecycle validate`.")
        elif was_broken and not error:
            self._announce("The site's files are valid again.")

    def _scan(self, stages: list[str]) -> None:
        if not stages:
            return
        workspace = self._watched.workspace
        try:
            scanned = scan_and_record(workspace, select(workspace, stages))
        except Exception as error:
            if len(stages) == 1:
                self._record(stages[0], error=error)
            else:  # One stage's missing password must not keep the others from being scanned.
                for stage in stages:
                    self._scan([stage])
            return
        for stage in stages:
            own = replace(scanned, results=[result for result in scanned.results if result.stage == stage])
            self._record(stage, own)
            counts = Counter(map(state_of, own.results))
            states = ", ".join(f"{counts[state]} {state.replace('_', ' ')}" for state in STATES if counts[state])
            self._say(f"{stage}: {states or 'no targets'} ({scanned.seconds:.2f} s)")
        if workspace.site.drift.drain_faulty and not self._watched.error:
            with self._reporting_errors("drain"):
                self._drain_faulty(scanned)

    def _drain_faulty(self, scanned: DriftScan) -> None:
        """Drains faulty nodes. It never undrains one, so a fault that comes and goes cannot kill jobs twice."""
        workspace = self._watched.workspace
        done = apply_quarantine(workspace, plan_quarantine(workspace, scanned.results, returning=False))
        notices = [f"Drained {node} until it is repaired: {why}" for node, why in done.out.items()]
        if done.trouble and done.trouble != self._last_errors.get("faulty"):
            notices.append(f"{done.trouble}.")
        self._last_errors["faulty"] = done.trouble or ""
        for notice in map(workspace.references.redact, notices):
            self._say(notice)
            self._announce(notice)

    def _compare(self) -> None:
        workspace = self._watched.workspace
        try:
            comparison = compare_peers(workspace, workspace.site.nodes)
        except Exception as error:
            self._update(comparison=None)
            self._record(OUTLIERS, error=error)
        else:
            self._update(comparison=comparison)
            self._record(OUTLIERS)
            self._say(f"{OUTLIERS}: {count_of(len(comparison.outliers), 'finding')}")

    def _record(self, stage: str, scanned: DriftScan | None = None, error: Exception | None = None) -> None:
        """Stores a scan's results or its error. After an error, the earlier results are not shown."""
        findings = self.cache.findings
        latest = {name: scan for name, scan in findings.latest.items() if name != stage}
        errors = {name: message for name, message in findings.errors.items() if name != stage}
        scans = dict(findings.scans)
        if scanned:
            latest[stage], scans[stage] = scanned, _scans(findings.workspace)[stage]
        if error:
            errors[stage] = findings.workspace.references.redact(cause_of(error))
            self._say(f"{stage}: the scan failed: {errors[stage]}")
        self._update(latest=latest, errors=errors, scans=scans)

    def _schedule_next(self, stages: list[str], began: datetime) -> None:
        settings, now = self._watched.workspace.site.drift, datetime.now(UTC)
        zone = zoneinfo.ZoneInfo(settings.zone)
        later = {stage: settings.schedule_of(stage).next_after(began, now, zone) for stage in stages}
        self._update(next_scans={**self.cache.findings.next_scans, **later})

    def _follow_runs(self) -> None:
        """Makes a run's stages due when it ends, because their latest results are then out of date."""
        store, next_scans = self._watched.workspace.store, self.cache.findings.next_scans
        now = datetime.now(UTC)
        ended = {(run.id, run.ended) for run in store.runs(ended_after=min(now, self._runs_read_at) - _CLOCK_SKEW)}
        if stages := {step.stage for run, _ in ended - self._ended_runs for step in store.steps(run)}:
            self._update(next_scans={**next_scans, **{stage: now for stage in stages if next_scans.get(stage)}})
        self._runs_read_at, self._ended_runs = now, ended

    def _announce_failures(self) -> None:
        failing = set(self.cache.findings.errors)
        if new := failing - self._failing:
            self._announce(f"Scans of {', '.join(sorted(new))} fail. The log of `lifecycle serve` says why.")
        if recovered := self._failing - failing:
            self._announce(f"Scans of {', '.join(sorted(recovered))} work again.")
        self._failing = failing

    def _announce(self, notice: str) -> None:
        workspace = self._watched.workspace
        with workspace.store.drift_log(writing=True) as log:
            queue_notification(log, workspace.site, notice=notice)

    def _keep_delivering(self, stopped: threading.Event) -> None:
        while not stopped.wait(_TICK_SECONDS):
            with self._reporting_errors("notify"):
                self._notifier.deliver_due(self._watched.workspace)

    def _update(self, **changes: object) -> None:
        self.cache.findings = replace(self.cache.findings, **changes)  # type: ignore[arg-type]

    @contextlib.contextmanager
    def _reporting_errors(self, what: str) -> Iterator[None]:
        """Reports an error once, and goes on. A full disk or a locked database may be temporary."""
        try:
            yield
        except Exception as error:
            if self._last_errors.get(what) != (cause := cause_of(error)):
                self._say(f"{what}: {cause}")
            self._last_errors[what] = cause
        else:
            self._last_errors.pop(what, None)


def _initial_findings(workspace: Workspace) -> Findings:
    """Returns findings without results, in which everything that has a schedule is due."""
    now, settings = datetime.now(UTC), workspace.site.drift
    due = {stage: None if settings.schedule_of(stage).is_never else now for stage in (*workspace.desired, OUTLIERS)}
    return Findings(workspace, next_scans=due, scans=_scans(workspace))


def _scans(workspace: Workspace) -> dict[str, StageScans]:
    with workspace.store.drift_log() as log:
        return log.scans()
