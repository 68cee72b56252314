"""Expands the site's `interface` lines for several ports into one section for each port."""

import re
from collections.abc import Iterator
from itertools import product
from math import prod

from lifecycle.stages.fabric.vendor_config.dialect import Dialect
from lifecycle.stages.fabric.vendor_config.tree import Tree, merge

_MOST_PORTS = 4096
_HEADER = re.compile(r"(?P<word>int[a-z]*) (?:range )?(?!profile )(?P<ports>[a-z][a-z-]* ?\d.*)", re.IGNORECASE)
_TYPE = r"(?:[a-z][a-z-]*)?"
_NUMBER = r"\d{1,5}(?:/\d{1,5})*(?:\.\d{1,5})?"
_FROM_TO = re.compile(rf"(?P<type>{_TYPE})(?P<first>{_NUMBER})(?:-(?P<again>{_TYPE})(?P<last>{_NUMBER}))?", re.ASCII)
_SPANS = re.compile(rf"(?P<type>{_TYPE})(?P<spans>\d{{1,5}}(?:-\d{{1,5}})?(?:/\d{{1,5}}(?:-\d{{1,5}})?)*)", re.ASCII)


class _RangeError(ValueError):
    pass


def names_ports(line: str) -> bool:
    """Returns whether it is an `interface` line, however short its spelling."""
    header = _HEADER.fullmatch(line)
    return bool(header and "interface".startswith(header["word"].lower()) and ";" not in line)


def one_port_each(dialect: Dialect, lines: Tree) -> tuple[Tree, list[str]]:
    """Returns the lines with their ranges expanded, and why some ranges are refused."""
    result: Tree = {}
    refusals = []
    for line, under in lines.items():
        header = _HEADER.fullmatch(line)
        try:
            for single in list(_headers(header["ports"])) if header and names_ports(line) else [line]:
                merge(result, {single: under})
        except _RangeError as error:
            refusals.append(f"the line `{dialect.quoted(line)}` is refused: {error}")
    return result, refusals


def _headers(ports: str) -> Iterator[str]:
    """Yields an `interface` line for each port.

    In a list, an item inherits the type and module of the one before, as `3` does in `Ethernet1/1,3`.
    """
    if not re.search(r",|\d ?-", ports):
        yield f"interface {ports}"
        return
    port_type, previous = "", [""]
    for item in ports.lower().replace(" ", "").split(","):
        its_type, numbers = _item(item)
        is_short = not its_type and "/" not in numbers[0]
        numbers = ["/".join((*previous[-1].split("/")[:-1], number)) for number in numbers] if is_short else numbers
        port_type, previous = its_type or port_type, numbers
        yield from (f"interface {port_type}{number}" for number in numbers)


def _item(item: str) -> tuple[str, list[str]]:
    """Returns the type, if one is given, and the numbers of the ports."""
    if found := _FROM_TO.fullmatch(item):
        first, last = found["first"], found["last"] or found["first"]
        (stem, low), (last_stem, high) = (_split(end) for end in (first, last))
        is_one_type = found["type"].startswith(found["again"] or "") or found["again"].startswith(found["type"])
        if last_stem in ("", stem) and is_one_type:
            return found["type"], [f"{stem}{number}" for number in _span(low, high)]
        if first.count("/") == last.count("/"):
            raise _RangeError(
                f"which ports lie between {first} and {last} depends on the switch; list them, or write `1-4/1` "
                "for 1/1, 2/1, 3/1 and 4/1"
            )
    if not (found := _SPANS.fullmatch(item)):
        raise _RangeError(f"{item!r} is neither a port nor a range, such as `Ethernet1-4` or `Ethernet1/1-4`")
    spans = [_span(span.split("-")[0], span.split("-")[-1]) for span in found["spans"].split("/")]
    if prod(map(len, spans)) > _MOST_PORTS:
        raise _RangeError(f"it has more than {_MOST_PORTS} ports")
    return found["type"], ["/".join(map(str, numbers)) for numbers in product(*spans)]


def _split(number: str) -> tuple[str, str]:
    stem = number.rstrip("0123456789")
    return stem, number.removeprefix(stem)


def _span(low: str, high: str) -> range:
    if not 0 <= int(high) - int(low) < _MOST_PORTS:
        raise _RangeError(f"a range goes from low to high, over {_MOST_PORTS} ports at most")
    return range(int(low), int(high) + 1)
