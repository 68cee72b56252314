"""Maps the names that devices and ports have in LLDP or ibnetdiscover to those in the plan."""

import re
from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

from lifecycle.site.site import Site
from lifecycle.stages.fabric.checks.nics import Nic
from lifecycle.stages.fabric.intent import End
from lifecycle.stages.fabric.platforms import platform_named
from lifecycle.stages.fabric.topology import Topology
from lifecycle.stages.hardware.in_band.output import one_line

_NO_NAMES = ("", "null", "none", "not advertised", "localhost", "localhost.localdomain")
_HARDWARE_ID = re.compile(r"[0-9a-f]{12}|[0-9a-f]{16}")
_SERIAL = re.compile(r"\s*\([^()]*\)$")
_PORT = re.compile(r"([a-z-]*) ?(\d[\d/.:]*)")


class Plug(NamedTuple):
    """A port of a device, which one end of a cable is plugged into."""

    device: str
    port: str

    def __str__(self) -> str:
        return f"{self.device} {self.port}".strip()


def plug_of(end: End) -> Plug:
    return Plug(end.device, end.port)


class Certainty(IntEnum):
    """How much is known of a cable's far end: nothing, the device, or its port too."""

    NAMELESS = 0
    DEVICE = 1
    """The device is known, but not its port."""
    PORT = 2


class Identity(NamedTuple):
    """A cable's far end, and how certain that is."""

    plug: Plug
    certainty: Certainty


def hardware_id(text: str) -> str | None:
    """Returns a MAC address or a GUID as plain hex digits, or None if the text is neither."""
    digits = re.sub(r"[:.\s-]", "", text.lower().removeprefix("0x"))
    return digits if _HARDWARE_ID.fullmatch(digits) else None


class NameResolver:
    """Resolves reported names to the plan's."""

    def __init__(self, site: Site, topology: Topology, nics: Mapping[str, Sequence[Nic]]) -> None:
        self._site, self._topology, self._nics = site, topology, nics
        self._devices = {name.lower(): name for name in site.devices}
        for device, aliases in topology.intent.checks.aliases.items():
            self._devices |= {hardware_id(alias) or alias.lower(): device for alias in aliases}
        self._shortened: dict[str, set[str]] = {}
        for name, device in self._devices.items():
            for start in _domains_dropped(name)[1:]:
                self._shortened.setdefault(start, set()).add(device)
        self._ports: dict[str, dict[str, str]] = {}
        self._by_id: dict[str, set[Plug]] = {}
        for node, node_nics in nics.items():
            for nic in node_nics:
                plug = Plug(node, self.port(node, nic.names[0]))
                for number in filter(None, (hardware_id(nic.address or ""), hardware_id(nic.guid or ""))):
                    self._by_id.setdefault(number, set()).add(plug)

    def device(self, reported: str) -> str | None:
        """Returns the site's name for a reported device, or None if it is unknown or ambiguous."""
        name = _SERIAL.sub("", reported).rstrip(".").lower()
        for candidate in (*_domains_dropped(name), hardware_id(name)):
            if candidate in self._devices:
                return self._devices[candidate]
        meant = self._shortened.get(name, ())
        return next(iter(meant)) if len(meant) == 1 else None

    def port(self, device: str, reported: str) -> str:
        """Returns the plan's name for a reported port, or the reported name if the plan has no such port."""
        planned = self._planned_ports(device)
        if found := planned.get(reported.lower()):
            return found
        if device not in self._site.switches or self._topology.is_infiniband:
            return reported
        name = platform_named(self._site.switches[device].platform).canonical_port(reported)
        return planned.get(name.lower()) or next((port for port in planned.values() if _abbreviates(name, port)), name)

    def is_planned(self, plug: Plug) -> bool:
        return plug.port.lower() in self._planned_ports(plug.device)

    def holder_of(self, reported: str) -> Plug | None:
        """Returns the port that has a MAC address or a GUID, or None. A bond or a VLAN shares that of its NIC."""
        holders = self._by_id.get(hardware_id(reported) or "", set())
        holders = set(filter(self.is_planned, holders)) or holders
        return next(iter(holders)) if len(holders) == 1 else None

    def identify(self, reported_device: str, reported_port: str) -> Identity:
        """Returns which device and port an LLDP neighbour is."""
        name, port = (one_line(text, 80).strip('"') for text in (reported_device, reported_port))
        if holder := self.holder_of(port):
            return Identity(holder, Certainty.PORT)
        device, chassis = self.device(name), self.holder_of(name)
        if chassis and not device:
            device = chassis.device
        if device and self.is_planned(plug := Plug(device, self.port(device, port))):
            return Identity(plug, Certainty.PORT)
        if hardware_id(port) or not port or (" " in port and not _PORT.fullmatch(port.lower())):
            if chassis:  # A NIC's own firmware gives the port's address as that of the chassis.
                return Identity(chassis, Certainty.PORT)
            plug, certainty = Plug(device or name, f"({port})" if port and port != name else ""), Certainty.DEVICE
        else:
            plug, certainty = Plug(device or name, self.port(device, port) if device else port), Certainty.PORT
        is_nameless = not device and (name.lower() in _NO_NAMES or hardware_id(name))
        return Identity(plug, Certainty.NAMELESS if is_nameless else certainty)

    def _planned_ports(self, device: str) -> dict[str, str]:
        """Returns a device's planned ports by every name that they have, in lower case."""
        if device not in self._ports:
            planned = {link.a.port.lower(): link.a.port for link in self._topology.links_of(device)}
            others = {
                name.lower(): port
                for nic in self._nics.get(device, ())
                for port in planned.values()
                if port in nic.names
                for name in nic.names
            }
            self._ports[device] = others | planned
        return self._ports[device]


def _domains_dropped(name: str) -> list[str]:
    """Returns the name, followed by the same with ever fewer labels."""
    labels = name.split(".")
    return [".".join(labels[:count]) for count in range(len(labels), 0, -1)]


def _abbreviates(short: str, name: str) -> bool:
    one, other = _PORT.fullmatch(short.lower()), _PORT.fullmatch(name.lower())
    return bool(one and other and one[2] == other[2] and len(one[1]) > 1 and other[1].startswith(one[1]))
