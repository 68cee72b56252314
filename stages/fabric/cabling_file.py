"""Reads and writes the cabling as CSV: one row for each cable, with a device and a port for each end."""

import csv
import io
import re
from collections.abc import Mapping, Sequence

from lifecycle.names import brief, fold
from lifecycle.site.diagnostics import Place, ProblemError, suggest
from lifecycle.site.references import References
from lifecycle.site.site import Site
from lifecycle.site.tables import NoHeaderError, table_text
from lifecycle.stages.fabric.cabling_table import CableEnd, cable_rows
from lifecycle.stages.fabric.intent import End, Link
from lifecycle.stages.fabric.layout import front_ports
from lifecycle.stages.fabric.model import PORT_PATTERN, FabricFile
from lifecycle.stages.fabric.numbering import Given, StatedValues, address_in
from lifecycle.stages.fabric.platforms import platform_named
from lifecycle.stages.fabric.problems import Problems

_NO_ADDRESS = ("", "-", "n/a", "none", "unnumbered")
_ORDER = {"leaf": 0, "node": 1, "spine": 1}


def cabling_csv(site: Site, links: Sequence[Link]) -> str:
    """Returns the links as CSV.

    No cell can start a spreadsheet's formula, since names, ports and racks all start with a letter, a digit or `_`.
    """
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(f"{side}_{what}" for side in "ab" for what in ("device", "port", "rack", "address"))
    for link in links:
        ends = ((end.device, end.port, site.devices[end.device].rack, end.ip and end.address) for end in link[:2])
        writer.writerow(cell for end in ends for cell in end)
    return text.getvalue()


def read_cabling(site: Site, fabric: FabricFile, stated: StatedValues, problems: Problems) -> list[Link]:
    """Returns the file's links, in an order that does not depend on that of its rows.

    The file's addresses are added to `stated`.
    """
    name = str(fabric.cabling)
    try:
        text = table_text(References(site.root).read_file(name))
    except ProblemError as error:
        problems.add(["cabling"], error.cause, f"Name a CSV file, by its path from {site.root}.")
        return []
    reader = _Cables(site, fabric, stated)
    try:
        for place, ends in cable_rows(name, text, site.devices, problems.add):
            try:
                reader.add(ends, place)
            except ProblemError as error:
                problems.add(place, error.cause, error.suggestion)
    except NoHeaderError:
        advice = "Save it as CSV, under a row like `a_device,a_port,b_device,b_port`."
        problems.add(Place(name), "no row names a device and a port for exactly two ends", advice)
    problems.raise_any()
    _check_whole(site, fabric, reader.links, Place(name), problems)
    position = {device: index for index, device in enumerate(site.devices)}

    def order(link: Link) -> tuple[object, ...]:
        if link.rail is not None:
            return 0, position[link.b.device], link.rail
        return 1, position[link.a.device], position[link.b.device], list(map(int, re.findall(r"\d+", link.a.port)))

    return sorted(reader.links, key=order)


class _Cables:
    """Turns the rows of a cabling file into links."""

    def __init__(self, site: Site, fabric: FabricFile, stated: StatedValues) -> None:
        self._site, self._fabric, self._stated = site, fabric, stated
        self._names = {name.lower(): name for name in site.devices}
        self._rails = {name.lower(): rail for rail, name in enumerate(fabric.rail_names)}
        self._listed: dict[tuple[str, str], Mapping[str, str]] = {}
        self._roles = dict.fromkeys(site.nodes, "node") | {name: switch.role for name, switch in site.switches.items()}
        self._ports: dict[tuple[str | None, str, str], str] = {}
        self._plugged: dict[End, tuple[End, int]] = {}
        self.links: list[Link] = []

    def add(self, row: Sequence[CableEnd], place: Place) -> None:
        """Adds one row. Raises ProblemError."""
        if not all(end.device and end.port for end in row):
            raise ProblemError("a device or a port is missing", "Fill in both ends, or remove the row.")
        ends = [self._end(self._device(end.device), end.port) for end in row]
        near, far = sorted(ends, key=lambda end: _ORDER[self._roles[end.device]])
        if self._roles[near.device] != "leaf" or self._roles[far.device] == "leaf":
            cause = (
                f"this joins the {self._roles[near.device]} {near.device} to the {self._roles[far.device]} {far.device}"
            )
            raise ProblemError(cause, "Each cable runs from a leaf, to a node or a spine.")
        for end, other in ((near, far), (far, near)):
            earlier, line = self._plugged.get(end, (other, 0))
            if earlier != other:
                cause = f"{end.device} {end.port} already leads to {earlier.device} {earlier.port} on line {line}"
                raise ProblemError(cause, "A port takes one cable.")
        # A list that was made switch by switch has a cable between two of them twice.
        if near not in self._plugged:
            self._plugged |= {near: (far, place.line), far: (near, place.line)}
            self.links.append(
                Link(near, far, self._rails[far.port.lower()] if far.device in self._site.nodes else None)
            )
        for end, text in zip(ends, (cable_end.address for cable_end in row), strict=True):
            if text.lower() not in _NO_ADDRESS:
                given = Given(address_in(text, 31), place)
                if (first := self._stated.addresses.setdefault((end.device, end.port), given)).value != given.value:
                    raise ProblemError(f"{end.device} {end.port} has another address at {first.place}", "Keep one.")

    def _device(self, text: str) -> str:
        if text in self._site.devices:
            return text
        if name := self._names.get(text.lower()) or self._names.get(text.lower().partition(".")[0]):
            return name
        raise ProblemError(f"{text[:80]!r} is not a node or switch in site.yaml", suggest(text, self._site.devices))

    def _end(self, device: str, text: str) -> End:
        switch = self._site.switches.get(device)
        # Devices of one sort have the same ports.
        if (key := (switch.platform if switch else None, self._roles[device], text)) not in self._ports:
            self._ports[key] = self._port(device, text)
        return End(device, self._ports[key])

    def _port(self, device: str, text: str) -> str:
        # `Ethernet 1/1`, and a spreadsheet's `17.0`.
        port = re.sub(r"^([A-Za-z]+)\s+(?=\d)|^(\d+)\.0$", r"\1\2", text)
        if device in self._site.switches:
            return self._switch_port(device, port)
        rails = self._fabric.rail_names
        if port.lower() not in self._rails:
            advice = "Use one of those, or say what nodes have with `rails` or `ports: {nodes: ...}` in fabric.yaml."
            raise ProblemError(f"{device} has no port {text[:80]!r}, but {brief(rails, 16)}", advice)
        return rails[self._rails[port.lower()]]

    def _switch_port(self, device: str, text: str) -> str:
        switch = self._site.switches[device]
        platform, ports = platform_named(switch.platform), front_ports(self._site, self._fabric, device)
        name = platform.canonical_port(text) if re.fullmatch(PORT_PATTERN, text, re.ASCII) else ""
        if getattr(self._fabric.ports, switch.role):
            if (key := (switch.platform, switch.role)) not in self._listed:
                self._listed[key] = {port.lower(): port for port in ports}
            if listed := self._listed[key].get(name.lower()):
                return listed
            raise ProblemError(f"{device} has no port {text[:80]!r}", f"Use one from `ports > {switch.role}`.")
        if text.isdecimal() and name and 1 <= int(text) <= len(ports):
            return ports[int(text) - 1]
        prefix = re.split(r"\d", ports[0])[0]
        if parts := re.fullmatch(rf"{re.escape(prefix)}([1-9]\d*([/s]\d+)*)", name, re.IGNORECASE):
            return prefix + parts[1].lower()
        raise ProblemError(
            f"{text[:80]!r} is not a front port of {device}",
            f"Write it like {ports[0]}, or list its ports under `ports > {switch.role}` in fabric.yaml. "
            "Management cables are not part of the fabric.",
        )


def _check_whole(site: Site, fabric: FabricFile, links: Sequence[Link], place: Place, problems: Problems) -> None:
    """Reports missing cables. Otherwise a lost row would silently take a port out of the plan."""
    rails: dict[str, set[int]] = {node: set() for node in site.select(fabric.nodes)} if fabric.nodes else {}
    selected, uplinked = set(rails), {end.device for link in links if link.rail is None for end in link[:2]}
    for link in links:
        if link.rail is not None:
            rails.setdefault(link.b.device, set()).add(link.rail)
    if not links:
        problems.add(place, "there are no cables in it", "Add a row for each.")
        return
    if fabric.nodes and (others := rails.keys() - selected):
        problems.add(["nodes"], f"{fold(others)} is in {place.file}, and not among `nodes`", "Change either.")
    lacking: dict[tuple[str, ...], list[str]] = {}
    for node, cabled in rails.items():
        if missing := tuple(name for rail, name in enumerate(fabric.rail_names) if rail not in cabled):
            lacking.setdefault(missing, []).append(node)
    for missing, nodes in lacking.items():
        problems.add(place, f"{fold(nodes)} has no cable on {', '.join(missing)}", "Add a row for each rail.")
    if len(site.switches) > 1 and (alone := site.switches.keys() - uplinked):
        problems.add(
            place, f"{fold(alone)} has no cable to another switch", "Add its rows, or remove it from site.yaml."
        )
