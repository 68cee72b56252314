"""Output as styled lines. Text from sites and devices is never read as markup or as terminal codes."""

import errno
import os
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from rich.console import Console
from rich.text import Text

from lifecycle.names import fold

ItemT = TypeVar("ItemT")
KeyT = TypeVar("KeyT", bound=Hashable)
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


class Line(NamedTuple):
    """A line of output, with a style of rich's such as "bold red"."""

    text: str = ""
    style: str = ""


def printable(text: str) -> str:
    """Returns `text` with its control characters escaped, except for tabs and line feeds."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def write(console: Console, lines: Sequence[Line]) -> None:
    """Prints the lines. A closed pipe, as in `lifecycle apply | head`, affects neither a run nor its exit code."""
    try:
        if console.is_terminal:
            with console.capture() as capture:
                for line in lines:
                    console.print(Text(printable(line.text), line.style))
            text = capture.get()
        else:
            text = "".join(f"{printable(line.text)}\n" for line in lines)
        console.file.write(text)
        console.file.flush()
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.EIO):  # The second is a terminal that has been closed.
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), console.file.fileno())


def folded(pairs: Iterable[tuple[KeyT, str]]) -> dict[KeyT, str]:
    """Groups (key, target) pairs by key, and returns each key's targets as a range such as gpu[01-04]."""
    targets: dict[KeyT, list[str]] = {}
    for key, target in pairs:
        targets.setdefault(key, []).append(target)
    return {key: fold(names) for key, names in targets.items()}


def grouped(items: Iterable[ItemT], key: Callable[[ItemT], KeyT]) -> dict[KeyT, list[ItemT]]:
    groups: dict[KeyT, list[ItemT]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def fenced(text: Sequence[str], language: str) -> list[str]:
    """Returns a Markdown code block that nothing in `text` can close."""
    fence = "`" * max([3, *(len(run) + 1 for line in text for run in re.findall("`+", line))])
    return [f"{fence}{language}", *text, fence]


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[Line]:
    cells = [[name.upper() for name in header], *([printable(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for position, row in enumerate(cells):
        text = "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
        yield Line(text, "" if position else "bold")
