"""Facts as one table for each stage."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from lifecycle.engine.facts import Facts
from lifecycle.report.lines import Line, folded, grouped, table


def facts_lines(gathered: Sequence[Facts]) -> Iterator[Line]:
    for stage, of_stage in grouped(gathered, lambda each: each.stage).items():
        rows = folded((tuple(map(_cell, each.facts.values())), each.target) for each in of_stage)
        yield from table((stage, *of_stage[0].facts), ((targets, *cells) for cells, targets in rows.items()))
        for reason, targets in folded((each.reason, each.target) for each in of_stage if each.reason).items():
            yield Line(f"{targets}: {reason}", "red")
        yield Line()


def _cell(value: Any) -> str:
    if isinstance(value, list):
        names = Counter(str(each.get("model") or "?") if isinstance(each, dict) else str(each) for each in value)
        return ", ".join(f"{count} x {name}" if count > 1 else name for name, count in names.items()) or "none"
    return "-" if value is None else str(value)
