"""Formats the results as the tables of docs/benchmarks.md, and as JSON."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field

from benchmarks.jobs import JOBS, PLANS, SECTIONS, Job
from benchmarks.procedures import ROLLBACK
from benchmarks.targets import OURS, TOOL_TITLES, Figure, Key

Row = dict[str, str]


@dataclass
class Report:
    setting: str
    """The machine and the versions."""
    trial: bool = False
    """A trial is too small to get verdicts."""
    figures: dict[Key, Figure] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)

    def verdicts(self) -> Iterator[Row]:
        """Yields a row for each target whose figures were all taken."""
        for job in JOBS:
            for target in job.targets:
                figures = [self.figures.get(key._replace(job=key.job or job.name)) for key in target.needs]
                if all(figures):
                    value = target.formula(*figures)
                    yield {
                        "What": f"{job.what}: {target.what}",
                        "Hosts": f"{figures[0].hosts:,}",
                        "Result": f"{value:.{0 if value >= 100 else 2}f} {target.unit}",
                        "Target": f"{target.bound} {target.limit:g}",
                        "Verdict": "trial" if self.trial else "met" if target.is_met_by(value) else "MISSED",
                    }

    def to_json(self) -> str:
        figures = [key._asdict() | {"seconds": each.seconds} | asdict(each) for key, each in self.figures.items()]
        results = {"figures": figures, "targets": list(self.verdicts()), "errors": self.errors}
        return json.dumps({"setting": self.setting, "trial": self.trial} | results, indent=2)

    def to_markdown(self) -> str:
        tables = {"Targets": list(self.verdicts())}
        for title, jobs in SECTIONS.items():
            tables[title] = [row for job in jobs for row in self._rows(job)]
        sections = [f"## {title}\n\n{_table(rows)}" for title, rows in tables.items() if rows]
        errors = [f"ERROR in {name}: {error.splitlines()[0]}" for name, error in self.errors.items()]
        return "\n\n".join([self.setting, *sections, *errors])

    def _rows(self, job: Job) -> Iterator[Row]:
        for size in sorted({key.size for key in self.figures if key.job == job.name}):
            found = {tool: self.figures.get(Key(size, tool, "", job.name)) for tool in TOOL_TITLES}
            ours, back = found.pop(OURS), self.figures.get(Key(size, OURS, ROLLBACK, job.name))
            hosts = next(filter(None, (ours, *found.values()))).hosts
            yield {
                "Name": job.at(size),
                "Job": job.what,
                "Hosts": f"{hosts:,}",
                TOOL_TITLES[OURS]: _time(ours),
                "For each host": f"{ours.seconds / hosts * 1000:.1f} ms" if ours and hosts > 1 else "",
                "Peak memory": f"{ours.megabytes:.0f} MB" if ours and ours.megabytes else "",
                "Printed": f"{ours.runs[0].printed_bytes / 1000:,.1f} kB" if ours and job in PLANS else "",
                "Rollback": _time(back),
                **{TOOL_TITLES[peer]: _time(theirs) + _against(ours, theirs) for peer, theirs in found.items()},
            }


def progress_line(name: str, key: Key, figure: Figure) -> str:
    runs = ", ".join(f"{run.seconds:.2f}" for run in figure.runs)
    memory = f", {figure.megabytes:.0f} MB" if figure.megabytes else ""
    return f"{name}, {f'{key.tool} {key.step}'.strip()}: {figure.seconds:.2f} s ({runs}){memory}"


def _time(figure: Figure | None) -> str:
    return f"{figure.seconds:.{2 if figure.seconds < 10 else 1}f} s" if figure else ""


def _against(ours: Figure | None, theirs: Figure | None) -> str:
    return f" ({theirs.seconds / ours.seconds:.2f}x)" if ours and theirs else ""


def _table(rows: Sequence[Row]) -> str:
    """Leaves out the columns that are empty."""
    columns = [column for column in rows[0] if any(row[column] for row in rows)]
    header = [column[0].upper() + column[1:] if " " in column else column for column in columns]
    lines = [f"| {' | '.join(cells)} |" for cells in (header, *([row[column] for column in columns] for row in rows))]
    return "\n".join([lines[0], "|---" * len(columns) + "|", *lines[1:]])
