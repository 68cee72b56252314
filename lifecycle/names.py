"""Range notation such as `gpu[01-04]`, in both directions."""

import itertools
import math
import re
from collections.abc import Iterable

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet
from ClusterShell.RangeSet import RangeSet, RangeSetException

MAX_EXPANSION = 65_536
_RANGE = re.compile(r"\[([0-9,\-]+)\]")


def expand(pattern: str) -> list[str]:
    """Every text that `pattern` stands for. Brackets around anything but numbers (an IPv6 URL) stay as they are."""
    pieces = _RANGE.split(pattern)
    size = math.prod(_count(ranges) for ranges in pieces[1::2])
    if size > MAX_EXPANSION:
        raise ValueError(f"the range stands for {size:,} names, and the limit is {MAX_EXPANSION:,}")
    try:
        choices = [
            [number for part in piece.split(",") for number in RangeSet(part).striter()] if position % 2 else [piece]
            for position, piece in enumerate(pieces)
        ]
    except RangeSetException as error:
        raise ValueError(f"bad range in {pattern!r} ({error})") from None
    return ["".join(parts) for parts in itertools.product(*choices)]


def _count(ranges: str) -> int:
    total = 0
    for part in ranges.split(","):
        bounds = re.fullmatch(r"(\d{1,18})(?:-(\d{1,18}))?", part)
        if not bounds:
            raise ValueError(f"bad range [{ranges}]; write it like [01-04] or [1,3,5-7]")
        total += abs(int(bounds[2] or bounds[1]) - int(bounds[1])) + 1
    return total


def fold(names: Iterable[str]) -> str:
    return str(NodeSet.fromlist(list(names), resolver=RESOLVER_NOGROUP))


def split_list(text: str) -> list[str]:
    """Split at the commas that are outside brackets."""
    return [part.strip() for part in re.split(r",(?![^\[]*\])", text)]


def count_of(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"
