"""Folds the diffs of a per-host template: those in which the same lines change, with each host's own values.

A value is the host's name, a number, an IPv4 address or a hexadecimal ID. All other text must be equal. A host whose
value does not fit in with the others' is left out of the fold, so that a reviewer sees it.
"""

import re
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from lifecycle.report.lines import grouped

_VALUE = re.compile(
    r"(\b[0-9a-f]{2,}(?:[:-][0-9a-f]{2,}){3,}\b|\b(?:0x)?[0-9a-f]{12,}\b|[0-9]+(?:(?:\.[0-9]+){3})?)", re.IGNORECASE
)
_STRUCTURE = re.compile(r"^(?:@@.*|.)", re.MULTILINE)
_OWN_NAME = "<its name>"
_FEW = 4
"""So few different values are variants of a setting, and each is shown."""

_Column = tuple[str, ...]
"""The value in one place of the diff, for each host."""


class _Row(NamedTuple):
    """The lines of one host's diff that are not the same on all hosts."""

    host: str
    between: tuple[str, ...]
    """The text around the values."""
    values: tuple[str, ...]


def fold_diffs(diffs: Mapping[str, str]) -> Iterator[tuple[list[str], str]]:
    """Yields hosts whose unified diffs differ only in values, and that diff with the range of each value."""
    structures = {diff: "".join(_STRUCTURE.findall(diff)) for diff in set(diffs.values())}
    for hosts in grouped(diffs, lambda host: structures[diffs[host]]).values():
        distinct = {diffs[host] for host in hosts}
        if len(distinct) == 1:
            continue
        lines = diffs[hosts[0]].split("\n")
        places = sorted({at for diff in distinct for at, line in enumerate(diff.split("\n")) if line != lines[at]})
        varying = {diff: "\n".join(map(diff.split("\n").__getitem__, places)) for diff in distinct}
        pool: dict[str, str] = {}
        rows = (_row(host, varying[diffs[host]], pool) for host in hosts)
        for alike in grouped(rows, lambda row: row.between).values():
            for group in _without_outliers(alike):
                if len({diffs[row.host] for row in group}) > 1:
                    ranged = dict(zip(places, _with_ranges(group).split("\n"), strict=True))
                    yield [row.host for row in group], "\n".join(ranged.get(*line) for line in enumerate(lines))


def _row(host: str, text: str, pool: dict[str, str]) -> _Row:
    """Splits the text at its values. Equal parts are kept once, in `pool`, since a fleet has millions."""
    # The look behind comes last, so that the search can skip ahead to the name.
    name = re.escape(host)
    parts = _VALUE.split(re.sub(rf"{name}(?![^\W_])(?<![^\W_]{name})", _OWN_NAME, text))
    parts = list(map(pool.setdefault, parts, parts))
    return _Row(host, tuple(parts[::2]), tuple(parts[1::2]))


def _without_outliers(rows: list[_Row]) -> Iterator[list[_Row]]:
    """Splits the rows until, in each part, every value is the same for all hosts or is an ordinary per-host one."""
    pending = [rows]
    while pending:
        rows = pending.pop()
        columns = [column for column in dict.fromkeys(_columns(rows)) if len(set(column)) > 1]
        if labels := next((labels for labels in _distinctions(columns) if len(set(labels)) > 1), None):
            pending += ([rows[at] for at in part] for part in grouped(range(len(rows)), labels.__getitem__).values())
        else:
            yield rows


def _columns(rows: Sequence[_Row]) -> Iterator[_Column]:
    return zip(*(row.values for row in rows), strict=True)


def _distinctions(columns: list[_Column]) -> Iterator[Sequence[Hashable]]:
    """Yields labels for the hosts. Hosts with different labels must not be folded."""
    for column in columns:
        yield _variants(column)
        yield [("." in value, value.isdigit()) for value in column]
        if "." in column[0]:
            yield _variants(tuple(value.rsplit(".", 2)[0] for value in column))  # Its /16 network.
    # A value that most hosts have in two places, as on a line's old and new side, must be in both on all of them.
    hosts = len(columns[0]) if columns else 0
    for sample in {0, hosts // 2, hosts - 1}:
        first_with: dict[str, _Column] = {}
        for column in columns:
            if (other := first_with.setdefault(column[sample], column)) is not column:
                agrees = [one == two for one, two in zip(column, other, strict=True)]
                if 2 * sum(agrees) > hosts:
                    yield [is_same or host for host, is_same in enumerate(agrees, 2)]


def _variants(column: _Column) -> Sequence[str | None]:
    """Returns each host's value if it sets the host apart, and else None."""
    counts = Counter(column)
    if len(counts) <= _FEW or 2 * max(counts.values()) > len(column):
        return column
    # What stands out is a duplicate where values are unique, such as addresses, and a unique one where they are shared.
    unique = sum(count == 1 for count in counts.values())
    if 4 * unique <= len(column):
        return [value if counts[value] == 1 else None for value in column]
    if 4 * unique >= 3 * len(column):
        return [value if counts[value] > 1 else None for value in column]
    return ()


def _with_ranges(rows: Sequence[_Row]) -> str:
    columns = list(_columns(rows))
    ranges = {column: _range_of(column) for column in set(columns)}
    values = [*(ranges[column] for column in columns), ""]
    return "".join(text + value for text, value in zip(rows[0].between, values, strict=True))


def _range_of(column: _Column) -> str:
    values = sorted(set(column), key=lambda value: [(len(part), part) for part in value.split(".")])
    return values[0] if len(values) == 1 else f"<{values[0]} to {values[-1]}>"
