"""Facts as a table for each stage or as CSV, with a row for each target or for each of its parts."""

import csv
import io
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from lifecycle.engine.scan.facts import Facts
from lifecycle.report.lines import Line, folded, grouped, printable, table

_PART_COLUMNS = ("model", "serial", "gib", "health")
# What a spreadsheet would run as a formula.
_FORMULA_STARTS = ("=", "+", "-", "@")


def facts_lines(gathered: Sequence[Facts], columns: Mapping[str, Sequence[str]]) -> Iterator[Line]:
    """`columns` are, by stage, the facts that fit on a screen."""
    for stage, of_stage in grouped(gathered, lambda each: each.stage).items():
        names = columns[stage] or list(of_stage[0].facts)
        rows = folded((tuple(_cell(each.facts[name]) or "-" for name in names), each.target) for each in of_stage)
        yield from table((stage, *names), ((targets, *cells) for cells, targets in rows.items()))
        yield from reason_lines(of_stage)
        yield Line()


def parts_lines(gathered: Sequence[Facts]) -> Iterator[Line]:
    header, *rows = _part_rows(gathered)
    yield from table(header, ([cell or "-" for cell in row] for row in rows))
    yield from reason_lines(gathered)


def reason_lines(gathered: Sequence[Facts]) -> Iterator[Line]:
    for reason, targets in folded((each.reason, each.target) for each in gathered if each.reason).items():
        yield Line(f"{targets}: {reason}", "red")


def facts_csv(gathered: Sequence[Facts]) -> str:
    names = list(dict.fromkeys(name for each in gathered for name in each.facts))
    rows = (
        [each.target, each.stage, *(_cell(each.facts.get(name)) for name in names), each.reason or ""]
        for each in gathered
    )
    return _csv([["target", "stage", *names, "unknown"], *rows])


def parts_csv(gathered: Sequence[Facts]) -> str:
    return _csv(_part_rows(gathered))


def _part_rows(gathered: Sequence[Facts]) -> Iterator[list[str]]:
    yield ["target", "part", "slot", *_PART_COLUMNS]
    for each in gathered:
        for name, value in each.facts.items():
            for part in value if isinstance(value, list) else ():
                if isinstance(part, dict) and (slot := part.get("slot") or part.get("bus")):
                    yield [each.target, name, slot, *(_cell(part.get(column)) for column in _PART_COLUMNS)]


def _csv(rows: Iterable[Sequence[str]]) -> str:
    text = io.StringIO()
    cells = ([printable(" ".join(cell.split())) for cell in row] for row in rows)
    csv.writer(text, lineterminator="\n").writerows(
        ["'" * cell.startswith(_FORMULA_STARTS) + cell for cell in row] for row in cells
    )
    return text.getvalue().removesuffix("\n")


def _cell(value: Any) -> str:
    if isinstance(value, dict):
        return "; ".join(f"{name}: {_cell(each)}" for name, each in value.items() if each is not None)
    if isinstance(value, list):
        names = Counter(_name_of(each) for each in value)
        return ", ".join(f"{count} x {name}" if count > 1 else name for name, count in names.items()) or "none"
    return "" if value is None else str(value)


def _name_of(item: Any) -> str:
    return str(item["model"] or "?") if isinstance(item, dict) and "model" in item else _cell(item)
