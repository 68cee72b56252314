"""Expands and folds ranges of names such as `gpu[01-04]`, and formats lists of names for messages."""

import fnmatch
import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet

MAX_EXPANSION = 65_536
_MAX_PATTERN_LENGTH = 2048
_RANGE = re.compile(r"\[([0-9,\- ]+)\]")
_LAST_NUMBER = re.compile(r"([\w.-]*?)(?<!\d)(\d{1,18})([A-Za-z_.-]*)", re.ASCII)


def expand(pattern: str) -> list[str]:
    """Returns every text that `pattern` stands for. Raises ValueError as `size_of` does.

    Brackets around anything but numbers, as in an IPv6 URL, stay as they are.
    """
    size_of(pattern)
    choices = [
        [f"{number:0{width}}" for numbers, width in _spans(piece) for number in numbers] if position % 2 else [piece]
        for position, piece in enumerate(_RANGE.split(pattern))
    ]
    return ["".join(parts) for parts in itertools.product(*choices)]


def size_of(pattern: str) -> int:
    """Returns how many texts `pattern` stands for. Raises ValueError if it is malformed or exceeds a limit."""
    pieces, size = _RANGE.split(pattern), 1
    if len(pieces) + sum(map(len, pieces[::2])) > _MAX_PATTERN_LENGTH:
        raise ValueError(f"this is longer than {_MAX_PATTERN_LENGTH:,} characters")
    for ranges in pieces[1::2]:
        size *= sum(len(numbers) for numbers, _ in _spans(ranges))
        if size > MAX_EXPANSION:
            raise ValueError(f"the range stands for more than the limit of {MAX_EXPANSION:,} names")
    return size


def _spans(ranges: str) -> Iterator[tuple[range, int]]:
    """Yields the numbers of each part of a list like `1,3,05-07`, with the width that they are padded to."""
    for part in map(str.strip, ranges.split(",")):
        bounds = re.fullmatch(r"(\d{1,18})(?: ?- ?(\d{1,18}))?", part)
        if not bounds:
            raise ValueError(f"bad range [{ranges[:40]}]: each part is a number, or two with a dash between them")
        first, last = bounds[1], bounds[2] or bounds[1]
        if int(first) > int(last):
            raise ValueError(f"bad range [{part}]: it runs backwards")
        if last != f"{int(last):0{len(first)}}":
            raise ValueError(f"bad range [{part}]: its ends are padded to different widths")
        yield range(int(first), int(last) + 1), len(first)


def fold(names: Iterable[str]) -> str:
    """Returns the names in range notation, such as `gpu[01-04],head`."""
    # NodeSet is slow to parse, so it gets one pattern for all names that differ only in their last number.
    numbers: dict[tuple[str, str], list[str]] = {}
    patterns = []
    names = list(names)
    if len(names) == 1 and _LAST_NUMBER.fullmatch(names[0]):
        return names[0]
    for name in names:
        if parts := _LAST_NUMBER.fullmatch(name):
            numbers.setdefault((parts[1], parts[3]), []).append(parts[2])
        else:
            patterns.append(name)
    patterns += [f"{start}[{','.join(digits)}]{end}" for (start, end), digits in numbers.items()]
    return str(NodeSet.fromlist(patterns, resolver=RESOLVER_NOGROUP))


def split_list(text: str) -> list[str]:
    """Splits `text` at the commas that are outside brackets."""
    parts = re.findall(r"((?:\[[^\[\]]*\]|[^,])*),", f"{text},")
    return [part.strip() for part in parts]


def expand_list(text: str) -> list[str]:
    """Returns every name in a list like `head,gpu[01-04]`."""
    return [name for part in split_list(text) if part for name in expand(part)]


def count_of(number: int, noun: str) -> str:
    """Returns a text like `1 node` or `3 nodes`."""
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def brief(names: Sequence[str], most: int = 3) -> str:
    """Returns the first few names, and how many more there are."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def one_line(text: str) -> str:
    """Returns `text` with its line feeds escaped, so that a device's text cannot pass for a line of ours."""
    return text.replace("\n", "\\n")


def as_names(names: Iterable[str]) -> list[str]:
    """Returns the names as a list. A single string is one name, although Python would iterate over its letters."""
    return [names] if isinstance(names, str) else list(names)


def matches(text: str, patterns: Iterable[str]) -> bool:
    """Returns whether the text matches one of the shell-style patterns. Case counts."""
    return bool(_one_of(tuple(patterns)).match(text))


@functools.lru_cache(maxsize=256)
def _one_of(patterns: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns)) or "(?!)")
