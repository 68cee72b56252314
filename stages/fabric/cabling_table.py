"""Finds both ends of each cable in a CSV table, whatever its columns are called."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from lifecycle.site.diagnostics import Place
from lifecycle.site.tables import Report, rows_under_header, words_of

_PORT_WORDS = {"port", "interface", "intf", "iface", "nic", "hca", "termination"}
_ADDRESS_WORDS = {"address", "addr", "ip", "ipv4"}
_ROLE_WORDS = {"type", "role", "kind"}
_FILLERS = {"device", "name", "hostname", "side", "end"}
_SIDES = {
    *("a", "b", "z", "1", "2", "from", "to", "source", "src", "destination", "dest", "dst", "target", "local"),
    *("remote", "peer", "neighbor", "neighbour", "near", "far", "switch", "leaf", "spine", "host", "node", "server"),
    "start",
}


class _Columns(NamedTuple):
    """The indexes of the columns that describe one end of a cable."""

    device: int
    port: int
    address: int | None
    roles: list[int]
    title_roles: list[str]


class CableEnd(NamedTuple):
    """One end of a cable, as a row spells it."""

    device: str
    port: str
    address: str
    roles: list[str]
    """The device's role, as the row's cells give it."""
    title_roles: list[str]
    """The device's role, as its column's title gives it, such as `Leaf` or `Server`."""


def cable_rows(
    name: str,
    text: str,
    devices: Collection[str],
    report: Report,
    on_unread: Callable[[list[str]], None] | None = None,
) -> Iterator[tuple[Place, list[CableEnd]]]:
    """Yields both ends of each cable.

    `on_unread` gets the titles of columns that are not devices, ports or roles. Raises NoHeaderError.
    """

    def recognise(cells: list[str], place: Place) -> list[_Columns] | None:
        columns = None if sum(cell in devices for cell in cells) > 1 else _columns(cells, place, report)
        if columns and on_unread:
            read = {index for end in columns for index in (end.device, end.port, *end.roles)}
            if unread := [title for index, title in enumerate(cells) if title and index not in read]:
                on_unread(unread)
        return columns

    for place, columns, cells in rows_under_header(name, text, recognise, report):
        ends = [
            CableEnd(
                cells[device], cells[port], "" if at is None else cells[at], [cells[column] for column in roles], titles
            )
            for device, port, at, roles, titles in columns
        ]
        if any(any(end[:3]) for end in ends):
            yield place, ends


def _columns(header: Sequence[str], place: Place, report: Report) -> list[_Columns] | None:
    """Returns the columns of both ends, or None if the row is not a header.

    A port or an address goes with the device of the same side, like `Source` and `Source Port`, or else by order.
    """
    devices, ports, addresses = dict[int, set[str]](), dict[int, set[str]](), dict[int, set[str]]()
    roles: dict[str, dict[int, set[str]]] = {word: {} for word in sorted(_ROLE_WORDS)}
    for index, title in enumerate(header):
        words = set(words_of(title))
        side = words - _PORT_WORDS - _ADDRESS_WORDS - _FILLERS
        if side <= _SIDES and words - {"name", "1", "2"}:
            (addresses if words & _ADDRESS_WORDS else ports if words & _PORT_WORDS else devices)[index] = side
        elif side - _ROLE_WORDS <= _SIDES and side & _ROLE_WORDS and not words & (_PORT_WORDS | _ADDRESS_WORDS):
            roles[min(side & _ROLE_WORDS)][index] = side - _ROLE_WORDS
    if (len(devices), len(ports)) != (2, 2):
        return None
    if list(devices.values()) != list(ports.values()) and any(
        device == port for device, port in zip(devices.values(), reversed(ports.values()), strict=True)
    ):
        ports = dict(reversed(ports.items()))
    sides = list(zip(devices.values(), ports.values(), strict=True))
    of_ends = _by_end(addresses, sides)
    for index in (column for column in addresses if column not in of_ends):
        cause = f"it is not clear whose address the column {header[index]!r} holds"
        report(place, cause, "Name it after its end, like `b_address`, or remove it.")
    # A lone `type` that could stand for the first end, and comes after the second, is as likely the cable's.
    second = min(list(devices)[1], list(ports)[1])
    role_columns = [
        _by_end(by_index, sides)
        for by_index in roles.values()
        if len(by_index) > 1
        or not any(index > second and not side and side in sides[0] for index, side in by_index.items())
    ]
    return [
        _Columns(
            device,
            port,
            of_ends[end],
            [column for both in role_columns if (column := both[end]) is not None],
            sorted(devices[device] & {"leaf", "spine", "switch", "server"}),
        )
        for end, (device, port) in enumerate(zip(devices, ports, strict=True))
    ]


def _by_end(columns: Mapping[int, set[str]], sides: Sequence[tuple[set[str], set[str]]]) -> list[int | None]:
    """Returns each end's column, by its side.

    If only one of two columns matches an end, the other end gets the other.
    """
    rest, chosen = dict(columns), list[int | None]()
    for end_sides in sides:
        chosen.append(index := next((index for index, side in rest.items() if side in end_sides), None))
        rest = {other: side for other, side in rest.items() if other != index}
    if (
        len(columns) == 2
        and len(rest) == 1
        and not any(side in end_sides for side in rest.values() for end_sides in sides)
    ):
        chosen[chosen.index(None)] = next(iter(rest))
    return chosen
