"""Folds the diffs of a per-host template: those in which the same lines change, with each host's own values.

A value is the host's name, a number, an IPv4 address or a hexadecimal ID. All other text must be equal. A host whose
value does not fit in with the others' is left out of the fold, so that a reviewer sees it.
"""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from decimal import Decimal
from typing import NamedTuple

from lifecycle.report.lines import grouped

_ADDRESS = r"[0-9]+(?:\.[0-9]+){3}"
# A number in several parts, such as 2.5 or 12:30, is one value: the ranges of its parts would say nothing of it.
_VALUE = re.compile(
    r"(\b[0-9a-f]{2,}(?:[:-][0-9a-f]{2,}){3,}\b|\b(?:0x)?[0-9a-f]{12,}\b"
    rf"|{_ADDRESS}|[0-9]+(?:[.,:-](?!{_ADDRESS})[0-9]+)*)",
    re.IGNORECASE,
)
_NO_DIGITS = str.maketrans("", "", "0123456789abcdefABCDEF")
_STRUCTURE = re.compile(r"^(?:@@.*|.)", re.MULTILINE)
_OWN_NAME = "<its name>"
_FEW = 4
"""So few different values are variants of a setting, and each is shown."""

_Column = tuple[str, ...]
"""The value in one place of the diff, for each host."""
_Slot = tuple[tuple[str, ...], int]
"""A place that diffs of any shape can have: a line without its values, and which of them is meant."""


class _Row(NamedTuple):
    """The lines of one host's diff that are not the same on all hosts."""

    host: str
    between: tuple[str, ...]
    """The text around the values."""
    values: tuple[str, ...]


class _Shape(NamedTuple):
    """Hosts whose diffs differ only in values."""

    lines: list[str]
    """The diff of one of them, but for the lines at `places`, which are in the rows."""
    places: list[int]
    rows: list[_Row]


def fold_diffs(diffs: Mapping[str, str], kinds: Mapping[str, Hashable]) -> Iterator[tuple[list[str], str]]:
    """Yields hosts of one kind whose unified diffs differ only in values, and that diff with the range of each."""
    if len(set(diffs.values())) == 1:
        return
    shapes = list(_shapes(diffs, kinds))
    holders = _holders(shapes)
    # Where values are the hosts' own, a shared one is shown, wherever its other host is.
    own = {slot for slot, counts in holders.items() if 4 * list(counts.values()).count(1) > counts.total()}
    shared = {slot: {value for value, count in counts.items() if count > 1} for slot, counts in holders.items()}
    for lines, places, rows in (shape for shape in shapes if len(shape.rows) > 1):
        slots = _slots(rows[0].between)
        watched = [(at, shared[slot]) for at, slot in enumerate(slots) if slot in own and shared[slot]]
        labels = {row.host: tuple(row.values[at] in among and row.values[at] for at, among in watched) for row in rows}
        for alike in grouped(rows, lambda row, labels=labels: labels[row.host]).values():  # type: ignore[misc]
            for group in _without_outliers(alike):
                if len({diffs[row.host] for row in group}) > 1:
                    ranged = dict(zip(places, _with_ranges(group, slots, shared).split("\n"), strict=True))
                    yield [row.host for row in group], "\n".join(ranged.get(*line) for line in enumerate(lines))


def _shapes(diffs: Mapping[str, str], kinds: Mapping[str, Hashable]) -> Iterator[_Shape]:
    structures = {diff: "".join(_STRUCTURE.findall(diff)) for diff in set(diffs.values())}
    pool: dict[str, str] = {}
    for hosts in grouped(diffs, lambda host: (kinds[host], structures[diffs[host]])).values():
        distinct = {diffs[host] for host in hosts}
        lines = diffs[hosts[0]].split("\n")
        places = sorted({at for diff in distinct for at, line in enumerate(diff.split("\n")) if line != lines[at]})
        if len(hosts) == 1:
            places = [at for at, line in enumerate(lines) if hosts[0] in line]
        varying = {diff: "\n".join(map(diff.split("\n").__getitem__, places)) for diff in distinct}
        rows = (_row(host, varying[diffs[host]], pool) for host in hosts)
        yield from (_Shape(lines, places, alike) for alike in grouped(rows, lambda row: row.between).values())


def _slots(between: Sequence[str]) -> list[_Slot]:
    """Returns the slot of each value. A line that stays counts as an added one, since both are in the new text."""
    lines = (tuple(re.sub("^ ", "+", line).split("\0")) for line in _marked(between).split("\n"))
    return [(line, at) for line in lines for at in range(len(line) - 1)]


def _marked(between: Sequence[str]) -> str:
    return "\0".join(text.replace("\0", " ") for text in between)


def _holders(shapes: Sequence[_Shape]) -> dict[_Slot, Counter[str]]:
    """Counts the hosts with each value, over all shapes, in the slots in which a fold could hide one."""
    holders: dict[_Slot, Counter[str]] = {
        slot: Counter() for shape in shapes if len(shape.rows) > 1 for slot in _slots(shape.rows[0].between)
    }

    @functools.cache
    def values_in(line: str) -> list[tuple[_Slot, str]]:
        parts = _VALUE.split(line)
        return [pair for pair in zip(_slots(parts[::2]), parts[1::2], strict=True) if pair[0] in holders]

    for lines, places, rows in shapes if holders else ():
        columns: dict[_Slot, set[_Column]] = defaultdict(set)
        for slot, column in zip(_slots(rows[0].between), _columns(rows), strict=True):
            columns[slot].add(column)
        for at in set(range(len(lines))).difference(places):
            for slot, value in values_in(lines[at]):
                columns[slot].add((value,) * len(rows))
        for slot in columns.keys() & holders.keys():
            holders[slot].update(value for of_host in zip(*columns[slot], strict=True) for value in set(of_host))
    return holders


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
        yield [(value.translate(_NO_DIGITS), value.isdigit()) for value in column]
        if re.fullmatch("[0-9]+[.,][0-9]+", column[0]):
            ends = sorted(column, key=lambda value: Decimal(value.replace(",", ".")))
            if (ends[0], ends[-1]) != _ends(column):
                yield column  # As versions, 1.9 and 1.10 have another order than as decimals.
        if column[0].count(".") == 3:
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
    return [value if counts[value] > 1 else None for value in column]


def _with_ranges(rows: Sequence[_Row], slots: Sequence[_Slot], shared: Mapping[_Slot, set[str]]) -> str:
    """Returns the rows' lines. Two ranges read the same only if each host has the same value in both."""
    columns = list(_columns(rows))
    signs = [line[0] for line in _marked(rows[0].between).split("\n") for _ in range(line.count("\0"))]
    old = {column for column, sign in zip(columns, signs, strict=True) if sign != "+"}
    repeated = {column for column, slot in zip(columns, slots, strict=True) if not shared[slot].isdisjoint(column)}
    ranges: dict[_Column, str] = {}
    seen: Counter[str] = Counter()
    for column in dict.fromkeys(columns):
        low, high = _ends(column)
        text = f"{'' if column in old else 'new: '}{low} to {high}{', shared' if column in repeated else ''}"
        seen[text] += 1
        ranges[column] = low if low == high else f"<{text}>" if seen[text] == 1 else f"<{text} #{seen[text]}>"
    values = [*(ranges[column] for column in columns), ""]
    return "".join(text + value for text, value in zip(rows[0].between, values, strict=True))


def _ends(column: _Column) -> tuple[str, str]:
    def size(value: str) -> tuple[list[tuple[int, str]], str]:
        parts = (part.lstrip("0") for part in re.split("[.,:-]", value.lower()))
        return [(len(part), part) for part in parts], value

    values = sorted(set(column), key=size)
    return values[0], values[-1]
