"""The methods that read the devices and change nothing on them."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lifecycle.api.errors import describe_error
from lifecycle.api.results import Redact, plain_text
from lifecycle.api.session import SiteBase, stage_notes
from lifecycle.errors import LifecycleError
from lifecycle.names import as_names

if TYPE_CHECKING:
    from lifecycle.doctor.bundle import Bundle
    from lifecycle.drift.report import DriftReport
    from lifecycle.engine.scan.facts import Facts
    from lifecycle.engine.scan.verify import Verification
    from lifecycle.report.lines import Line
    from lifecycle.sdk.diagnosis import Diagnosis
    from lifecycle.state.drift_log import Episode, Subject
    from lifecycle.state.rows import Hold

MAX_ENDED_EPISODES = 10_000


@dataclass(frozen=True)
class DriftResult:
    """What a drift scan found."""

    details: DriftReport = field(repr=False)
    documents: Mapping[str, str]
    """The report in each of the formats that were asked for."""
    _redact: Redact = field(repr=False)

    @property
    def has_findings(self) -> bool:
        """Whether anything has drifted, is pending, could not be read, or has an expired hold."""
        return self.details.has_findings

    def lines(self) -> list[Line]:
        from lifecycle.report.drift.text import report_lines

        return list(report_lines(self.details, self._redact))

    def text(self) -> str:
        return plain_text(self.lines(), self._redact)

    def to_json(self) -> dict[str, Any]:
        from lifecycle.report.drift.data import drift_json

        return drift_json(self.details, self._redact)


@dataclass(frozen=True)
class DriftHistory:
    """The drift that scans have recorded, newest first."""

    episodes: Sequence[Episode]
    flapping: set[Subject]
    """The resources that keep drifting."""
    is_complete: bool
    """False if only the latest MAX_ENDED_EPISODES of those that have ended are listed."""


@dataclass(frozen=True)
class VerifyResult:
    details: Verification = field(repr=False)
    holds: Sequence[Hold]
    notes: Sequence[str]

    @property
    def passed(self) -> bool:
        """Whether an apply would change nothing, and no check failed."""
        return self.details.passed


@dataclass(frozen=True)
class FactsReport:
    facts: Sequence[Facts]
    """One entry for each stage and target."""
    columns: Mapping[str, Sequence[str]]
    """For each stage, the facts that fit on a screen."""

    @property
    def is_complete(self) -> bool:
        return not any(entry.reason for entry in self.facts)


class Scans(SiteBase):
    def drift(
        self,
        *,
        stages: Collection[str] = (),
        limit: str | None = None,
        outliers: bool = False,
        formats: Collection[str] = (),
    ) -> DriftResult:
        """Scans for changes that were made by hand, records them, and sends the notifications of drift.yaml.

        `outliers` also finds nodes that differ from their peers in what nobody declared. `formats` may have text, json,
        junit, markdown, prometheus and html.
        """
        from lifecycle.drift.outliers import compare_peers
        from lifecycle.drift.report import DriftReport, scan_and_record
        from lifecycle.engine.scan.selection import select, select_in_use
        from lifecycle.report.drift.formats import rendered
        from lifecycle.report.out_files import known_format

        with self._open("drift") as workspace:
            formats = set(map(known_format, as_names(formats)))
            # Nodes can be compared before any stage is in use.
            if outliers and not workspace.desired and not stages:
                selection = select(workspace, (), limit)
            else:
                selection = select_in_use(workspace, as_names(stages), limit, only_to_read=True)
            latest = {}
            if workspace.desired:
                latest = dict.fromkeys(selection.stages, scan_and_record(workspace, selection))
                self._send_notifications(workspace)
            report = DriftReport.of(
                workspace, latest, compare_peers(workspace, selection.targets) if outliers else None
            )
            documents = {name: rendered(name, workspace, report) for name in formats}
            return DriftResult(report, documents, workspace.references.redact)

    def drift_history(self, *, stages: Collection[str] = (), limit: str | None = None) -> DriftHistory:
        """Returns what earlier scans found. It reads no device."""
        from lifecycle.drift.history import flapping_in
        from lifecycle.engine.scan.selection import select

        with self._open("drift history") as workspace:
            selection = select(workspace, as_names(stages), limit)
            # Without a limit, targets that have left the site are listed too.
            targets = None if limit is None else selection.targets
            with workspace.store.drift_log() as log:
                flapping = flapping_in(log, workspace.site)
                ended = log.latest_ended(MAX_ENDED_EPISODES, selection.stages, targets)
                still_open = [
                    episode
                    for episode in log.episodes()
                    if episode.stage in selection.stages and (targets is None or episode.target in targets)
                ]
        episodes = sorted([*still_open, *ended], key=lambda episode: -episode.id)
        return DriftHistory(episodes, flapping, is_complete=len(ended) < MAX_ENDED_EPISODES)

    def verify(self, *, stages: Collection[str] = (), limit: str | None = None) -> VerifyResult:
        """Proves that an apply would change nothing, and runs the checks."""
        from lifecycle.engine.scan.selection import select_in_use
        from lifecycle.engine.scan.verify import verify

        with self._open("verify") as workspace:
            verification = verify(workspace, select_in_use(workspace, as_names(stages), limit, only_to_read=True))
            return VerifyResult(verification, workspace.store.holds(), stage_notes(workspace))

    def facts(self, *, stages: Collection[str] = (), limit: str | None = None) -> FactsReport:
        """Returns what the devices report, whether or not a stage's file declares it."""
        from lifecycle.engine.scan.facts import gather
        from lifecycle.engine.scan.selection import select

        with self._open("facts") as workspace:
            catalog = workspace.catalog
            if not (gathered := gather(workspace, select(workspace, as_names(stages), limit))):
                offered = ", ".join(name for name, stage in catalog.items() if stage.code.facts)
                raise LifecycleError(f"there are no facts for this selection; the stages that have facts are {offered}")
            return FactsReport(
                [replace(entry, reason=entry.reason and self.redact(entry.reason)) for entry in gathered],
                {name: stage.code.fact_columns for name, stage in catalog.items()},
            )

    def doctor(self, *, limit: str | None = None) -> list[Diagnosis]:
        """Checks the tools, the secrets and the connection to every device. Each problem comes with its remedy."""
        from lifecycle.doctor.examine import examine

        with self._open("doctor") as workspace:
            return examine(workspace, limit)

    def write_bundle(self, file: Path | str, *, limit: str | None = None) -> Bundle:
        """Runs `doctor`, and writes what a bug report needs to a new .tar.gz file, with known secrets masked.

        What keeps `doctor` from running, such as an error in the site's files, becomes one of its findings.
        """
        from lifecycle.doctor.bundle import BundleWriter
        from lifecycle.doctor.state import check_state
        from lifecycle.engine.runs import history
        from lifecycle.report.data import run_json
        from lifecycle.report.doctor import doctor_lines
        from lifecycle.report.log import entry_line
        from lifecycle.sdk.diagnosis import THIS_MACHINE, Diagnosis

        writer = BundleWriter(Path(file), self.root, self.redact)
        try:
            findings = self.doctor(limit=limit)
        except Exception as error:  # A bug report is most needed then.
            findings = [Diagnosis.problem("doctor", THIS_MACHINE, describe_error(error), "Fix that, and run it again.")]
        writer.add("doctor.txt", plain_text(doctor_lines(findings), self.redact), "what doctor found")
        try:
            with self._open("bundle", despite_file_errors=True) as workspace:
                state, store = check_state(workspace)
                if not store:
                    writer.leave_out(f"the runs: {state.detail}")
                else:
                    for run in history(workspace)[: writer.MAX_RUNS]:
                        lines = (entry_line(entry).text for entry in store.log(run.id))
                        writer.add_run(run.id, run_json(run, store.steps(run.id), store.run_events(run.id)), lines)
        except Exception as error:
            writer.leave_out(f"the runs: {describe_error(error).splitlines()[0]}")
        return writer.write(findings)
