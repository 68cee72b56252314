"""Scans on schedule. One loop makes all scans, so none can overlap another."""

import contextlib
import threading
import time
import zoneinfo
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import NoReturn

from lifecycle.drift.notifications import announce
from lifecycle.drift.outliers import compare_peers
from lifecycle.drift.report import Scanned, scan_and_record
from lifecycle.engine.drain.quarantine import decide, enact
from lifecycle.engine.failures import cause_of
from lifecycle.engine.scan.selection import select
from lifecycle.engine.workspace import Workspace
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
        self._courier, self._repairs = Notifier(say), Repairs(say)
        self._last_look = datetime.now(UTC)
        self._ended_runs: set[tuple[int, datetime | None]] = set()
        self._failing: set[str] = set()
        self._complaints: dict[str, str] = {}
        self.board = StatusCache(_nothing_yet(watched.workspace))

    def run(self) -> NoReturn:
        """Until it is interrupted."""
        stopped = threading.Event()
        threading.Thread(target=self._keep_delivering, args=(stopped,), name="courier", daemon=True).start()
        try:
            while True:
                pause = _TICK_SECONDS
                with self._surviving("serve"):
                    self._tick()
                    now, times = datetime.now(UTC), filter(None, self.board.findings.next_scans.values())
                    pause = min([pause, *((each - now).total_seconds() for each in times)])
                time.sleep(max(0.01, pause))
        finally:
            stopped.set()
            self._repairs.stop()

    def _tick(self) -> None:
        if self._watched.has_changed():
            self._reload()
        earlier, self.board.findings = self.board.findings, self.board.findings.by_the_present_clock()
        if self.board.findings.origin < earlier.origin:
            self._say("the clock has been set back, so all stages are scanned now")
        self._repairs.is_running()
        self._follow_runs()
        began = datetime.now(UTC)
        if not (due := [stage for stage, at in self.board.findings.next_scans.items() if at and at <= began]):
            return
        try:
            self._scan([stage for stage in due if stage != OUTLIERS])
            if OUTLIERS in due:
                self._compare()
        finally:
            self._put_off(due, began)
            self._watched.workspace.connections.log_out()
        self._tell_of_failures()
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
            self.board.findings = _nothing_yet(self._watched.workspace)
            self._courier.hurry()
            if gone := in_use - self._watched.workspace.desired.keys():
                self._announce(f"No longer scanned, for want of a file: {', '.join(sorted(gone))}.")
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
                self._note(stages[0], error=error)
            else:  # One stage's missing password must not keep the others from being scanned.
                for stage in stages:
                    self._scan([stage])
            return
        for stage in stages:
            own = replace(scanned, results=[each for each in scanned.results if each.stage == stage])
            self._note(stage, own)
            counts = Counter(map(state_of, own.results))
            states = ", ".join(f"{counts[state]} {state.replace('_', ' ')}" for state in STATES if counts[state])
            self._say(f"{stage}: {states or 'no targets'} ({scanned.seconds:.2f} s)")
        if workspace.site.drift.drain_faulty and not self._watched.error:
            with self._surviving("drain"):
                self._drain_the_faulty(scanned)

    def _drain_the_faulty(self, scanned: Scanned) -> None:
        """Only a person returns a node, so a fault that comes and goes cannot take jobs with it twice."""
        workspace = self._watched.workspace
        done = enact(workspace, decide(workspace, scanned.results, returning=False))
        notices = [f"Drained {node} until it is mended: {why}" for node, why in done.out.items()]
        if done.trouble and done.trouble != self._complaints.get("faulty"):
            notices.append(f"{done.trouble}.")
        self._complaints["faulty"] = done.trouble or ""
        for notice in map(workspace.references.redact, notices):
            self._say(notice)
            self._announce(notice)

    def _compare(self) -> None:
        workspace = self._watched.workspace
        try:
            comparison = compare_peers(workspace, workspace.site.nodes)
        except Exception as error:
            self._update(comparison=None)
            self._note(OUTLIERS, error=error)
        else:
            self._update(comparison=comparison)
            self._note(OUTLIERS)
            self._say(f"{OUTLIERS}: {count_of(len(comparison.outliers), 'finding')}")

    def _note(self, stage: str, scanned: Scanned | None = None, error: Exception | None = None) -> None:
        """After a scan that failed, the results of the one before are no longer shown as if they held."""
        findings = self.board.findings
        latest = {name: each for name, each in findings.latest.items() if name != stage}
        errors = {name: each for name, each in findings.errors.items() if name != stage}
        scans = dict(findings.scans)
        if scanned:
            latest[stage], scans[stage] = scanned, _scans(findings.workspace)[stage]
        if error:
            errors[stage] = findings.workspace.references.redact(cause_of(error))
            self._say(f"{stage}: the scan failed: {errors[stage]}")
        self._update(latest=latest, errors=errors, scans=scans)

    def _put_off(self, stages: list[str], began: datetime) -> None:
        settings, now = self._watched.workspace.site.drift, datetime.now(UTC)
        zone = zoneinfo.ZoneInfo(settings.zone)
        later = {stage: settings.schedule_of(stage).next_after(began, now, zone) for stage in stages}
        self._update(next_scans={**self.board.findings.next_scans, **later})

    def _follow_runs(self) -> None:
        """Once a run has ended, what the last scan said of its stages no longer holds."""
        store, next_scans = self._watched.workspace.store, self.board.findings.next_scans
        now = datetime.now(UTC)
        ended = {(run.id, run.ended) for run in store.runs(ended_after=min(now, self._last_look) - _CLOCK_SKEW)}
        if stages := {step.stage for run, _ in ended - self._ended_runs for step in store.steps(run)}:
            self._update(next_scans={**next_scans, **{stage: now for stage in stages if next_scans.get(stage)}})
        self._last_look, self._ended_runs = now, ended

    def _tell_of_failures(self) -> None:
        failing = set(self.board.findings.errors)
        if new := failing - self._failing:
            self._announce(f"No scan can be made of {', '.join(sorted(new))}. The log of `lifecycle serve` says why.")
        if over := self._failing - failing:
            self._announce(f"Scans of {', '.join(sorted(over))} work again.")
        self._failing = failing

    def _announce(self, notice: str) -> None:
        workspace = self._watched.workspace
        with workspace.store.drift_log(writing=True) as log:
            announce(log, workspace.site, notice=notice)

    def _keep_delivering(self, stopped: threading.Event) -> None:
        while not stopped.wait(_TICK_SECONDS):
            with self._surviving("notify"):
                self._courier.look(self._watched.workspace)

    def _update(self, **changes: object) -> None:
        self.board.findings = replace(self.board.findings, **changes)  # type: ignore[arg-type]

    @contextlib.contextmanager
    def _surviving(self, what: str) -> Iterator[None]:
        """A full disk or a locked database may pass, and the age of the last good scan tells of it meanwhile."""
        try:
            yield
        except Exception as error:
            if self._complaints.get(what) != (cause := cause_of(error)):
                self._say(f"{what}: {cause}")
            self._complaints[what] = cause
        else:
            self._complaints.pop(what, None)


def _nothing_yet(workspace: Workspace) -> Findings:
    """Everything that has a schedule is due at once."""
    now, settings = datetime.now(UTC), workspace.site.drift
    due = {stage: None if settings.schedule_of(stage).is_never else now for stage in (*workspace.desired, OUTLIERS)}
    return Findings(workspace, next_scans=due, scans=_scans(workspace))


def _scans(workspace: Workspace) -> dict[str, StageScans]:
    with workspace.store.drift_log() as log:
        return log.scans()
