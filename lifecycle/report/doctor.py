"""What `doctor` found, as text and as JSON."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from typing import Any

from lifecycle.names import count_of, fold
from lifecycle.report.lines import Line, grouped
from lifecycle.sdk.diagnosis import THIS_MACHINE, Diagnosis, Level

_STYLES = {Level.OK: "", Level.NOTE: "yellow", Level.PROBLEM: "red"}
_INDENT = max(map(len, Level)) + 2


def doctor_lines(found: Sequence[Diagnosis]) -> Iterator[Line]:
    """Targets with the same finding share a line. Problems come last, where the eye falls."""
    groups = grouped(found, lambda each: (each.level, each.check, each.detail, each.remedy))
    for (level, check, detail, remedy), same in sorted(groups.items(), key=lambda pair: list(Level).index(pair[0][0])):
        where = fold(each.target for each in same if each.target != THIS_MACHINE)
        yield Line(f"{level:{_INDENT}}{check}{f' on {where}' if where else ''}: {detail}", _STYLES[level])
        if remedy:
            yield Line(f"{'':{_INDENT}}  {remedy}")
    problems, notes = (sum(key[0] is level for key in groups) for level in (Level.PROBLEM, Level.NOTE))
    yield Line()
    yield Line(f"{count_of(problems, 'problem')}, {count_of(notes, 'note')}.", "bold red" if problems else "bold green")


def doctor_json(found: Sequence[Diagnosis], redact: Callable[[str], str]) -> list[dict[str, Any]]:
    return [
        asdict(each)
        | {"target": None if each.target == THIS_MACHINE else each.target}
        | {"detail": redact(each.detail), "remedy": each.remedy and redact(each.remedy)}
        for each in found
    ]
