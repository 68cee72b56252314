"""Formats the results as Markdown and as JSON."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field

from benchmarks.measurements import MEASUREMENTS, Figure
from benchmarks.targets import TargetResult, compare_with_targets


@dataclass
class Report:
    machine: str
    versions: dict[str, str]
    files: int
    trial: bool
    figures: dict[str, Figure] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)

    @property
    def target_results(self) -> list[TargetResult]:
        return compare_with_targets(self.figures, trial=self.trial)

    def to_json(self) -> str:
        figures = {name: {"seconds": figure.seconds, **asdict(figure)} for name, figure in self.figures.items()}
        return json.dumps(
            asdict(self) | {"figures": figures, "targets": list(map(asdict, self.target_results))}, indent=2
        )

    def to_markdown(self) -> str:
        measured = [
            (measurement.name, measurement.what, *_cells(self.figures[measurement.name]))
            for measurement in MEASUREMENTS
            if measurement.name in self.figures
        ]
        compared = [
            (result.what, f"{result.value:.2f} {result.unit}", f"{result.bound} {result.limit:g}", result.verdict)
            for result in self.target_results
        ]
        versions = ", ".join(f"{name} {number}" for name, number in self.versions.items())
        parts = [
            f"{self.machine}. {self.files} files on each host.\n{versions}.",
            _table(("Name", "Measurement", "Hosts", "Median", "Runs", "Range", "Peak memory"), measured),
            _table(("Target", "Result", "Limit", "Verdict"), compared),
            "\n".join(f"- ERROR in {name}: {error.splitlines()[0]}" for name, error in self.errors.items()),
        ]
        return "\n\n".join(filter(None, parts))


def progress_line(name: str, figure: Figure) -> str:
    runs = ", ".join(f"{run.seconds:.2f}" for run in figure.runs)
    memory = f", {figure.peak_megabytes:.0f} MB" if figure.peak_megabytes else ""
    return f"{name}: {figure.seconds:.2f} s ({runs}){memory}"


def _cells(figure: Figure) -> Sequence[str]:
    times = [run.seconds for run in figure.runs]
    return (
        f"{figure.hosts:,}" if figure.hosts else "",
        f"{figure.seconds:.2f} s",
        str(len(times)),
        f"{min(times):.2f} to {max(times):.2f} s" if len(times) > 1 else "",
        f"{figure.peak_megabytes:.0f} MB" if figure.peak_megabytes else "",
    )


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]]) if lines[1:] else ""
