"""Reads CSV files as spreadsheets and people save them."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from typing import TypeVar

from lifecycle.site.diagnostics import Place
from lifecycle.site.files import decode_text

ColumnsT = TypeVar("ColumnsT")
Report = Callable[[Place, str, str], None]
"""Reports an error, given its place, its cause and a suggestion."""
_DELIMITERS = ",;\t|"
_HEADER_WITHIN_ROWS = 30


class NoHeaderError(Exception):
    """No row of the table was recognised as its header."""


def table_text(raw: bytes) -> str:
    """Decodes a table, and replaces the characters of an unknown encoding."""
    try:
        return decode_text(raw)
    except UnicodeDecodeError:
        # Names and ports are ASCII, so a spreadsheet's legacy encoding can spoil only the columns that are not read.
        return raw.decode(errors="replace")


def words_of(title: str) -> list[str]:
    """Returns the lower-case words of a title such as `ManagementIp`, `management_ip` or `MANAGEMENT IP`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", re.sub("(?i)ipv4", " ipv4 ", title[:80]))
    return re.findall(r"ipv4|[a-z]+|\d+", spaced.lower())


def rows_under_header(
    name: str, text: str, recognise: Callable[[list[str], Place], ColumnsT | None], report: Report
) -> Iterator[tuple[Place, ColumnsT, list[str]]]:
    """Yields the place, the columns and the cells of each row below the header. Raises NoHeaderError.

    The header is the first row for which `recognise` returns columns. Shorter rows are padded to its length.
    """
    for delimiter in _DELIMITERS:
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=delimiter != "\t")
        columns, line = None, 1
        try:
            for count, row in enumerate(reader):
                place, line, cells = Place(name, line), reader.line_num + 1, [cell.strip() for cell in row]
                if columns is None:
                    columns, header = recognise(cells, place), cells
                    if count == _HEADER_WITHIN_ROWS and not columns:
                        break
                elif any(_contains_further_rows(cell, delimiter, len(header)) for cell in cells):
                    report(
                        place,
                        "a quote is not closed, so the following rows are part of this cell",
                        "Close or remove it.",
                    )
                elif cells != header and any(cells) and not cells[0].startswith(("#", "```")):
                    if any(cells[len(header) :]):
                        cause = f"this row has {len(cells)} cells, and the header {len(header)}"
                        report(place, cause, f"Quote a cell that holds {delimiter!r}.")
                    else:
                        yield place, columns, cells + [""] * (len(header) - len(cells))
        except csv.Error as error:
            if columns:
                report(Place(name, line), f"this is not CSV: {error}", "Look for a quote that is not closed.")
        if columns:
            return
    raise NoHeaderError


def _contains_further_rows(cell: str, delimiter: str, width: int) -> bool:
    return "\n" in cell and cell.partition("\n")[2].count(delimiter) >= width - 1
