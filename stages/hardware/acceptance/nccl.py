"""Parses the table that the programs of nccl-tests print."""

import math
import re
from dataclasses import dataclass

from lifecycle.sdk.stage import Verdict
from lifecycle.stages.hardware.in_band.output import Output, one_line
from lifecycle.units import KIB

# The line prefixes of `mpirun --tag-output` and `srun --label`.
_PREFIX = re.compile(r"^(\[[^\]\n]*\] ?<std(out|err)>:| *\d+: )", re.MULTILINE)
# A row is printed in pieces, so a log line can land in the middle of one.
_LOG_LINE = re.compile(r"(?<!\S)\S+:\d+:\d+ \[\d+\] NCCL INFO.*\n")
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d|timestamp")
_ROW = re.compile(r"\s*\d+\s+\d+\s+[a-z]\w*")
_OUT_OF_BOUNDS = re.compile(r"# Out of bounds values\s*:\s*(\d+) (\w+)")
_FAILURE = re.compile(r"Test (NCCL|CUDA) failure.*")


@dataclass(frozen=True)
class Bandwidth:
    """The out-of-place bus bandwidth for the largest message."""

    gb_per_second: float
    message_bytes: int

    def __str__(self) -> str:
        size, unit = float(self.message_bytes), 0
        while size >= KIB and unit < 3:
            size, unit = size / KIB, unit + 1
        return f"bus bandwidth {self.gb_per_second:.1f} GB/s at {size:g} {('B', 'KiB', 'MiB', 'GiB')[unit]}"


def read_bandwidth(output: Output) -> Bandwidth | tuple[Verdict, str]:
    """Returns the bandwidth of a successful run. For any other run, returns a verdict and the reason."""
    text = _TIMESTAMP.sub("", _LOG_LINE.sub(" ", _PREFIX.sub("", output.out)))
    lines = text.splitlines()
    columns = next((line.lstrip("# ").split() for line in lines if line.startswith("#") and "busbw" in line), [])
    rows = [line.split() for line in lines if _ROW.match(line)]
    # Older versions have an `error` column instead of `#wrong`. It holds the rounding error, which is seldom zero.
    wrong = [cell for row in rows for cell in _cells(row, columns, "#wrong") if (_number(cell) or 0) > 0]
    bounds = _OUT_OF_BOUNDS.findall(text)
    if wrong or any(int(count) or word != "OK" for count, word in bounds):
        return Verdict.FAILED, "computed wrong values"
    if output.status:
        failure = _FAILURE.search(output.text)
        return (
            Verdict.FAILED,
            f"ended with status {output.status}: {one_line(failure[0]) if failure else output.complaint}",
        )
    if not rows or not bounds:
        return Verdict.UNKNOWN, "printed no whole table of results"
    largest = max(rows, key=lambda row: int(row[0]))
    figures = [_number(cell) for cell in _cells(largest, columns, "busbw")]
    if not figures or figures[0] is None:
        return Verdict.UNKNOWN, "printed no bus bandwidth for its largest message"
    return Bandwidth(figures[0], int(largest[0]))


def _cells(row: list[str], columns: list[str], name: str) -> list[str]:
    """Returns a row's cells in the columns of this name. It counts from the right: `redop` and `root` can be blank."""
    optional = sum(column in ("redop", "root") for column in columns)
    if not len(columns) - optional <= len(row) <= len(columns):
        return []
    return [cell for column, cell in zip(reversed(columns), reversed(row), strict=False) if column == name][::-1]


def _number(cell: str) -> float | None:
    try:
        return number if math.isfinite(number := float(cell)) else None
    except ValueError:
        return None
