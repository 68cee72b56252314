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
    """Yields a table for each stage. `columns` has the facts that each one shows."""
    for stage, entries in grouped(gathered, lambda entry: entry.stage).items():
        names = columns[stage] or list(entries[0].facts)
        rows = folded((tuple(_cell(entry.facts[name]) or "-" for name in names), entry.target) for entry in entries)
        yield from table((stage, *names), ((targets, *cells) for cells, targets in rows.items()))
        yield from reason_lines(entries)
        yield Line()


def parts_lines(gathered: Sequence[Facts]) -> Iterator[Line]:
    header, *rows = _part_rows(gathered)
    yield from table(header, ([cell or "-" for cell in row] for row in rows))
    yield from reason_lines(gathered)


def reason_lines(gathered: Sequence[Facts]) -> Iterator[Line]:
    for reason, targets in folded((entry.reason, entry.target) for entry in gathered if entry.reason).items():
        yield Line(f"{targets}: {reason}", "red")


def facts_json(entry: Facts) -> dict[str, Any]:
    return {
        "stage": entry.stage,
        "target": entry.target,
        "facts": entry.facts,
        "reason": entry.reason,
        "status": "unknown" if entry.reason else "in_sync",
        "differences": [],
    }


def facts_csv(gathered: Sequence[Facts]) -> str:
    names = list(dict.fromkeys(name for entry in gathered for name in entry.facts))
    rows = (
        [entry.target, entry.stage, *(_cell(entry.facts.get(name)) for name in names), entry.reason or ""]
        for entry in gathered
    )
    return _csv([["target", "stage", *names, "unknown"], *rows])


def parts_csv(gathered: Sequence[Facts]) -> str:
    return _csv(_part_rows(gathered))


def _part_rows(gathered: Sequence[Facts]) -> Iterator[list[str]]:
    yield ["target", "part", "slot", *_PART_COLUMNS]
    for entry in gathered:
        for name, value in entry.facts.items():
            for part in value if isinstance(value, list) else ():
                if isinstance(part, dict) and (slot := part.get("slot") or part.get("bus")):
                    yield [entry.target, name, slot, *(_cell(part.get(column)) for column in _PART_COLUMNS)]


def _csv(rows: Iterable[Sequence[str]]) -> str:
    text = io.StringIO()
    cells = ([printable(" ".join(cell.split())) for cell in row] for row in rows)
    csv.writer(text, lineterminator="\n").writerows(
        [f"'{cell}" if cell.startswith(_FORMULA_STARTS) else cell for cell in row] for row in cells
    )
    return text.getvalue().removesuffix("\n")


def _cell(value: Any) -> str:
    if isinstance(value, dict):
        return "; ".join(f"{name}: {_cell(item)}" for name, item in value.items() if item is not None)
    if isinstance(value, list):
        names = Counter(_name_of(item) for item in value)
        return ", ".join(f"{count} x {name}" if count > 1 else name for name, count in names.items()) or "none"
    return "" if value is None else str(value)


def _name_of(item: Any) -> str:
    return str(item["model"] or "?") if isinstance(item, dict) and "model" in item else _cell(item)
