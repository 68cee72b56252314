"""What `doctor` found, as text and as JSON."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from lifecycle.names import count_of, fold
from lifecycle.report.lines import Line, grouped
from lifecycle.sdk.diagnosis import THIS_MACHINE, Diagnosis, Level

if TYPE_CHECKING:
    from lifecycle.doctor.bundle import Bundle

_STYLES = {Level.OK: "", Level.NOTE: "yellow", Level.PROBLEM: "red"}
_INDENT = max(map(len, Level)) + 2


def doctor_lines(found: Sequence[Diagnosis]) -> Iterator[Line]:
    """Yields the findings, with problems last. Targets with the same finding share a line."""
    groups = grouped(found, lambda finding: (finding.level, finding.check, finding.detail, finding.remedy))
    for (level, check, detail, remedy), same in sorted(groups.items(), key=lambda pair: list(Level).index(pair[0][0])):
        where = fold(finding.target for finding in same if finding.target != THIS_MACHINE)
        yield Line(f"{level:{_INDENT}}{check}{f' on {where}' if where else ''}: {detail}", _STYLES[level])
        if remedy:
            yield Line(f"{'':{_INDENT}}  {remedy}")
    problems, notes = (sum(key[0] is level for key in groups) for level in (Level.PROBLEM, Level.NOTE))
    yield Line()
    yield Line(f"{count_of(problems, 'problem')}, {count_of(notes, 'note')}.", "bold red" if problems else "bold green")


def bundle_lines(bundle: "Bundle") -> Iterator[Line]:
    """Yields what the user should know before sending the archive to somebody."""
    yield Line()
    yield Line(f"Wrote {bundle.file}, with:", "bold")
    for description, names in grouped(bundle.contents, bundle.contents.__getitem__).items():
        yield Line(f"  {', '.join(names)}: {description}")
    yield from (Line(f"Left out: {what}", "yellow") for what in bundle.left_out)
    yield Line("Known secrets and private keys are masked. Names, addresses, paths and error messages are not.")
    yield Line("An error can quote a file, a secret that lifecycle does not know, or one that a filter has changed.")
    yield Line("Read it before you send it.")


def doctor_json(found: Sequence[Diagnosis], redact: Callable[[str], str]) -> list[dict[str, Any]]:
    return [
        asdict(finding)
        | {"target": None if finding.target == THIS_MACHINE else finding.target}
        | {"detail": redact(finding.detail), "remedy": finding.remedy and redact(finding.remedy)}
        for finding in found
    ]
