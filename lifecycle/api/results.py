"""Plans and runs, as the API returns them. What `text` and `to_json` return has no secret in it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lifecycle.engine.plan.plan import Plan as EnginePlan
    from lifecycle.engine.plan.waves import Wave
    from lifecycle.engine.run.apply import Applied
    from lifecycle.engine.run.rollback import Rollback
    from lifecycle.engine.scan.result import TargetResult
    from lifecycle.report.lines import Line
    from lifecycle.site.rollout import RolloutFile
    from lifecycle.state.drift_log import Episode
    from lifecycle.state.rows import Hold, RunEvent, RunOrigin, RunRow, RunStatus, StepRow

Redact = Callable[[str], str]


def plain_text(lines: Iterable[Line], redact: Redact) -> str:
    from lifecycle.report.lines import printable

    return "\n".join(printable(redact(line.text)) for line in lines)


@dataclass(frozen=True)
class Plan:
    """What an apply would change. Pass it to `Site.apply`, which first proves that it still holds."""

    site: str
    details: EnginePlan = field(repr=False)
    holds: Sequence[Hold]
    _rollout: RolloutFile = field(repr=False)
    _redact: Redact = field(repr=False)
    notes: Sequence[str] = ()
    """What the stages have to say about the site."""
    _sealed: Mapping[str, Any] | None = field(default=None, repr=False)
    _change_lines: dict[bool, list[Line]] = field(default_factory=dict, repr=False, compare=False)

    @property
    def results(self) -> list[TargetResult]:
        """How each target stands in each stage."""
        return self.details.results

    @property
    def steps(self) -> list[TargetResult]:
        """The results that an apply would change."""
        return self.details.steps

    @property
    def left_out(self) -> list[TargetResult]:
        """The results that differ or are unknown, and that an apply would not fix."""
        return self.details.left_out

    @property
    def waves(self) -> list[Wave]:
        return self.details.waves

    @property
    def is_refused(self) -> bool:
        """Whether the plan has a change that no consent allows."""
        return bool(self.details.refused)

    @property
    def has_changes(self) -> bool:
        """Whether an apply would change, drain or undrain anything. If not, `left_out` may still have entries."""
        return bool(self.steps or self.details.quarantine)

    def change_lines(self, *, all_diffs: bool = False) -> list[Line]:
        """Returns the changes, the waves and the totals. With `all_diffs`, no diff is folded or cut short."""
        from lifecycle.report.text import plan_lines
        from lifecycle.report.text_diffs import TextDiffs

        if all_diffs not in self._change_lines:
            diffs = TextDiffs(self._redact, all_diffs)
            self._change_lines[all_diffs] = list(plan_lines(self.details, self._rollout, diffs))
        return list(self._change_lines[all_diffs])

    def lines(self, *, all_diffs: bool = False) -> list[Line]:
        """Returns what `lifecycle plan` prints, with styles."""
        from lifecycle.report.holds import hold_lines
        from lifecycle.report.lines import Line

        obstacles = (Line(f"An apply would be refused: {why}", "bold red") for why in self.details.obstacles())
        return [*hold_lines(self.holds), *self.change_lines(all_diffs=all_diffs), *obstacles]

    def text(self, *, all_diffs: bool = False) -> str:
        return plain_text(self.lines(all_diffs=all_diffs), self._redact)

    def markdown(self, *, all_diffs: bool = False) -> str:
        from lifecycle.report.plan_file import markdown

        return "\n".join(markdown(self.site, self.details, self.text(all_diffs=all_diffs).split("\n")))

    def to_json(self) -> dict[str, Any]:
        from lifecycle.report.data import plan_json
        from lifecycle.report.holds import holds_json

        return plan_json(self.details, self._redact) | {"holds": holds_json(self.holds)}


@dataclass(frozen=True)
class RunResult:
    """How a run stands after an apply, a resume, an approval or a repair."""

    details: Applied = field(repr=False)
    planned: Sequence[TargetResult] | None = field(repr=False)
    """The results of the plan. None if the call took up an earlier run."""
    _redact: Redact = field(repr=False)

    def __repr__(self) -> str:
        return f"RunResult(run={self.run}, status={self.status}, succeeded={self.succeeded})"

    @property
    def run(self) -> int | None:
        """The run's number. None if there was nothing to change or record."""
        return self.details.run

    @property
    def status(self) -> RunStatus:
        return self.details.status

    @property
    def succeeded(self) -> bool:
        """Whether every target was read back as declared, none was left out, and no check failed."""
        from lifecycle.state.rows import RunStatus

        return self.status is RunStatus.APPLIED and not self.details.has_findings

    def lines(self) -> list[Line]:
        from lifecycle.report import faults, outcome

        if self.planned is not None and not any(result.planned for result in self.planned):
            return list(faults.quarantine_lines(self.details.quarantine, is_done=True))
        return list(outcome.applied_lines(self.details))

    def text(self) -> str:
        return plain_text(self.lines(), self._redact)

    def to_json(self) -> dict[str, Any]:
        from lifecycle.report.data import applied_json

        return applied_json(self.planned or (), self.details, self._redact)


@dataclass(frozen=True)
class RollbackResult:
    """How a run stands after a rollback."""

    run: int
    status: RunStatus
    details: Rollback | None
    """None if the run was rolled back already."""
    _redact: Redact = field(repr=False)

    @property
    def succeeded(self) -> bool:
        """Whether the whole run is rolled back."""
        from lifecycle.state.rows import RunStatus

        return self.status is RunStatus.ROLLED_BACK

    def lines(self) -> list[Line]:
        from lifecycle.report.lines import Line
        from lifecycle.report.outcome import rollback_lines

        if self.details is None:
            return [Line(f"Run {self.run} is already rolled back. To undo an earlier run, give its number.")]
        return list(rollback_lines(self.details))

    def text(self) -> str:
        return plain_text(self.lines(), self._redact)

    def to_json(self) -> dict[str, Any]:
        from lifecycle.report.data import rollback_json

        if self.details is None:
            return {"run": {"id": self.run, "status": self.status}, "restored": [], "left": []}
        return rollback_json(self.details, self._redact)


@dataclass(frozen=True)
class Run:
    """A run from the site's history."""

    record: RunRow
    steps: Sequence[StepRow]
    events: Sequence[RunEvent] = ()

    @property
    def id(self) -> int:
        return self.record.id

    @property
    def status(self) -> RunStatus:
        return self.record.status

    @property
    def origin(self) -> RunOrigin | None:
        """The site's git commit and the user's message. None for a run of a release that did not record them."""
        return self.record.origin

    def lines(self) -> list[Line]:
        from lifecycle.report.history import run_lines

        return list(run_lines(self.record, self.steps, self.events))

    def to_json(self) -> dict[str, Any]:
        from lifecycle.report.data import run_json

        return run_json(self.record, self.steps, self.events)


@dataclass(frozen=True)
class RunPreview:
    """A run that is about to be resumed, approved, rolled back or abandoned."""

    run: Run
    holds: Sequence[Hold]
    waves_to_come: Sequence[Wave] = ()

    def lines(self) -> list[Line]:
        from lifecycle.report.lines import Line
        from lifecycle.report.waves import wave_text

        return [*self.run.lines(), *(Line(f"  to come: {wave_text(wave)}") for wave in self.waves_to_come)]


@dataclass(frozen=True)
class RepairPlan:
    """What a repair is about to do."""

    plan: Plan | None
    """None if there is nothing that may be repaired."""
    refused: Mapping[Episode, str]
    """The drift that is left to a person, and why."""
    holds: Sequence[Hold]


@dataclass(frozen=True)
class RepairResult:
    result: RunResult | None
    """None if nothing was repaired."""
    refused: Mapping[Episode, str]
    """The drift that is left to a person, and why."""
