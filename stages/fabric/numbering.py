"""Gives each node, leaf and spine the number that its ports, addresses and AS number follow from.

A number comes from the device's own name or entry and never from a position, so no device moves when another comes
or goes.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from ipaddress import IPv4Address
from typing import Generic, NamedTuple, TypeVar

from lifecycle.names import count_of, expand, fold, size_of, split_list
from lifecycle.site.diagnostics import Place, ProblemError, suggest
from lifecycle.site.site import Site
from lifecycle.stages.fabric.model import FabricFile, asn_in, refuse_unroutable
from lifecycle.stages.fabric.problems import Problems

ValueT = TypeVar("ValueT")
_LAST_NUMBER = re.compile(r"(\d+)\D*$")


class Given(NamedTuple, Generic[ValueT]):
    """A value that the site states, with the place where it does."""

    value: ValueT
    place: Place


@dataclass
class StatedValues:
    """The values that the site states for single devices and ports. Addresses are integers."""

    numbers: dict[str, Given[int]] = field(default_factory=dict)
    asns: dict[str, Given[int]] = field(default_factory=dict)
    loopbacks: dict[str, Given[int]] = field(default_factory=dict)
    addresses: dict[tuple[str, str], Given[int]] = field(default_factory=dict)
    """The addresses, by device and port."""


def address_in(text: str, prefix: int) -> int:
    """Returns an address as an integer. It may end with `/prefix`. Raises ProblemError."""
    try:
        address = int(IPv4Address(text.removesuffix(f"/{prefix}")))
    except ValueError:
        raise ProblemError(
            f"{text[:60]!r} is not an address", f"Write it like 10.1.2.3 or 10.1.2.3/{prefix}."
        ) from None
    refuse_unroutable(address, address)
    return address


def read_stated_values(site: Site, fabric: FabricFile, problems: Problems) -> StatedValues:
    """Returns the values under `devices`, and adds their errors to `problems`."""
    statements = StatedValues()
    for pattern in fabric.devices:
        try:
            _Entry(site, fabric, pattern, problems).add_to(statements)
        except ValueError as error:
            advice = error.suggestion if isinstance(error, ProblemError) else "Write it like gpu[01-04]."
            problems.add(("devices", pattern), str(error), advice)
    return statements


class _Entry:
    """One entry of `devices`.

    A name that has left the site keeps its place in the range, so those after it keep their values.
    """

    def __init__(self, site: Site, fabric: FabricFile, pattern: str, problems: Problems) -> None:
        self._site, self._fabric, self._pattern, self._problems = site, fabric, pattern, problems
        self._names = _expanded([pattern], None)

    def add_to(self, statements: StatedValues) -> None:
        site, names, stated = self._site, self._names, self._fabric.devices[self._pattern]
        if not any(name in site.devices for name in names):
            raise ProblemError(
                f"{self._pattern!r} is not a node or switch of this site", suggest(names[0], site.devices)
            )
        if (stated.asn or stated.loopback) and (nodes := [name for name in names if name in site.nodes]):
            raise ProblemError(f"{fold(nodes)} is a node, and has no `asn` or `loopback`", "State these for switches.")
        if stated.addresses and (switches := [name for name in names if name in site.switches]):
            advice = "A leaf takes the other address of a node's /31. Those between switches go in the cabling file."
            raise ProblemError(f"{fold(switches)} is a switch, and `addresses` is for nodes", advice)
        if stated.number:
            numbers = [f"{stated.number + offset}" for offset in range(len(names))]
            self._give(statements.numbers, names, ("number",), numbers, int)
        self._give(statements.asns, names, ("asn",), stated.asn, asn_in)
        self._give(statements.loopbacks, names, ("loopback",), stated.loopback, lambda text: address_in(text, 32))
        for port, texts in stated.addresses.items():
            if port not in (rails := self._fabric.rail_names):
                self._problems.add(self._place("addresses", port), f"nodes have no port {port!r}", suggest(port, rails))
                continue
            ends = [(name, port) for name in names]
            self._give(statements.addresses, ends, ("addresses", port), texts, lambda text: address_in(text, 31))

    def _give(
        self,
        given: dict[ValueT, Given[int]],
        keys: Sequence[ValueT],
        path: tuple[str, ...],
        patterns: Sequence[str],
        convert: Callable[[str], int],
    ) -> None:
        if not patterns:
            return
        place = self._place(*path)
        try:
            values = [convert(text) for text in _expanded(patterns, len(keys))]
        except ValueError as error:
            advice = error.suggestion if isinstance(error, ProblemError) else "Write it like [1-4] or [1,3,5-7]."
            self._problems.add(place, f"{path[-1]} of {self._pattern}: {error}", advice)
            return
        for name, key, value in zip(self._names, keys, values, strict=True):
            if name in self._site.devices and (first := given.setdefault(key, Given(value, place))).value != value:
                cause = f"{path[-1]} of {name} is stated differently on line {first.place.line}"
                self._problems.add(place, cause, "Keep one.")

    def _place(self, *path: str) -> Place:
        return self._problems.place("devices", self._pattern, *path)


def _expanded(patterns: Sequence[str], wanted: int | None) -> list[str]:
    """Returns the values of ranges and lists. A single value is repeated `wanted` times."""
    parts = [part for pattern in patterns for part in split_list(pattern)]
    size = sum(map(size_of, parts))
    if size not in (1, wanted) and (wanted or size > 65_536):
        cause = f"these are {size:,} values" + (f" for {count_of(wanted, 'device')}" if wanted else "")
        raise ProblemError(cause, "Give one for each device, as a range or a list.")
    texts = [text for part in parts for text in expand(part)]
    return texts * (wanted or 1) if size == 1 else texts


def numbers_of(names: Sequence[str], noun: str, statements: StatedValues, problems: Problems) -> dict[str, int]:
    """Returns each device's number: the stated one, or else the last number in its name, or else 1."""
    numbers, holders = {}, dict[int, list[str]]()
    for name in names:
        if name in statements.numbers:
            numbers[name] = statements.numbers[name].value
        else:
            numbers[name] = int(found[1]) if (found := _LAST_NUMBER.search(name)) else 1
        holders.setdefault(numbers[name], []).append(name)
    if 0 in holders:
        problems.add(
            ["devices"], f"{holders[0][0]} would be {noun} number 0, but numbers start at 1", numbering_advice(names)
        )
    elif shared := next((sharing for sharing in holders.values() if len(sharing) > 1), None):
        stated = [statements.numbers[name].place for name in shared if name in statements.numbers]
        cause = f"{shared[0]} and {shared[1]} are both {noun} number {numbers[shared[0]]}"
        if stated:
            problems.add(stated[-1], cause, "Give each its own.")
        else:
            problems.add(["devices"], f"{cause}, going by the last number in their names", numbering_advice(names))
    return numbers


def numbering_advice(names: Sequence[str]) -> str:
    """Returns advice on how to number these devices."""
    return f'Number them in fabric.yaml, like `devices: {{"{fold(names)}": {{number: 1}}}}`. A range counts up.'
