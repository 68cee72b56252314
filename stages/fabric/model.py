"""The model of fabric.yaml."""

import re
from ipaddress import IPv4Network
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from lifecycle.names import expand, size_of, split_list
from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.fields import Duration, EmptyIsMapping, Line, Model, OneOrMany, matching
from lifecycle.site.node_fields import Selector
from lifecycle.stages.fabric.checks_model import CheckSettings
from lifecycle.stages.fabric.roce_model import Roce
from lifecycle.units import parse_link_speed

Part = Literal["ports", "routing", "qos", "acls", "lines"]
MAX_RAILS = 16
MAX_PORTS = 4096
PORT_PATTERN = r"[A-Za-z0-9][\w./:-]{0,62}"


def gbps_in(value: Any) -> float:
    """Returns a link speed in Gb/s."""
    if not (speed := parse_link_speed(value)):
        raise ProblemError(f"{value!r} is not a speed", "Write it like 400G.")
    return speed


_Speed = Annotated[float, BeforeValidator(gbps_in)]


def _on_or_off(value: Any) -> Any:
    if not isinstance(value, str):
        return {} if value is None else value
    if value.lower() not in ("true", "false"):
        raise ProblemError(f"{value!r} is not a RoCE intent", "Write true, false, or a mapping like {dscp: 24}.")
    return {} if value.lower() == "true" else None


class Speeds(Model):
    """The speeds that links must run at, in Gb/s."""

    nodes: _Speed | None = None
    spines: _Speed | None = None

    @classmethod
    def from_text(cls, text: str) -> Any:
        gbps_in(text)
        return {"nodes": text, "spines": text}


def _port_names(patterns: list[str]) -> list[str]:
    parts = [part for pattern in patterns for part in split_list(pattern)]
    try:
        if sum(map(size_of, parts)) > MAX_PORTS:
            raise ValueError(f"these are more than {MAX_PORTS:,} ports")
        names = [name for part in parts for name in expand(part)]
    except ValueError as error:
        raise ProblemError(str(error), 'Write it like "Ethernet1/[1-64]".') from None
    seen = set()
    for name in names:
        if not re.fullmatch(PORT_PATTERN, name, re.ASCII):
            raise ProblemError(f"{name!r} is not a port's name", 'Write it like "Ethernet1/[1-64]".')
        if name.lower() in seen:
            raise ProblemError(f"{name} is listed twice", "Name each port once.")
        seen.add(name.lower())
    return names


_PortNames = Annotated[list[str], OneOrMany, AfterValidator(_port_names)]


class Ports(Model):
    """The names of ports, in the order in which they are cabled.

    An empty list means the platform's own names, or rail0, rail1 and so on.
    """

    nodes: _PortNames = []
    leaf: _PortNames = []
    spine: _PortNames = []

    @field_validator("nodes")
    @classmethod
    def _are_nics(cls, names: list[str]) -> list[str]:
        if len(names) > MAX_RAILS:
            raise ProblemError(f"these are {len(names)} rails", f"Name at most {MAX_RAILS}.")
        if bad := [name for name in names if not re.fullmatch(r"[A-Za-z][\w.-]{0,14}", name)]:
            raise ProblemError(f"{bad[0]} is not a NIC's name", "Use the name that `ip link` or `ibstat` shows.")
        return names


def asn_in(value: Any) -> int:
    """Returns an AS number, which may be written with a dot. Raises ProblemError."""
    parts = re.fullmatch(r"(?:(\d{1,5})\.)?(\d{1,10})", str(value), re.ASCII)
    if parts and not (parts[1] and int(parts[2]) > 0xFFFF):
        asn = (int(parts[1] or 0) << 16) + int(parts[2])
        if is_usable_asn(asn):
            return asn
    raise ProblemError(f"{value!r} is not an AS number that may be used", "Write it like 65001, 4200000001 or 65000.1.")


def is_usable_asn(asn: int) -> bool:
    """Returns whether the AS number is in range, and not reserved."""
    return 0 < asn < 2**32 - 1 and asn not in (23456, 65535)


_UNROUTABLE = [
    (block, int(block[0]), int(block[-1]))
    for block in map(IPv4Network, ("0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "224.0.0.0/3"))
]


def refuse_unroutable(first: int, last: int) -> None:
    """Raises ProblemError if any address from `first` to `last` cannot be routed."""
    for block, start, end in _UNROUTABLE:
        if first <= end and start <= last:
            raise ProblemError(f"addresses in {block} cannot be routed", "Use private ones, as in 10.0.0.0/8.")


def _routable(network: IPv4Network) -> IPv4Network:
    refuse_unroutable(int(network[0]), int(network[-1]))
    return network


_Network = Annotated[IPv4Network, AfterValidator(_routable)]


class DeviceValues(Model):
    """An entry of `devices`: fixed values for a device or a range of devices.

    A value is a range of the same length, or a list.
    """

    number: Annotated[int, Field(ge=1, le=65_536)] | None = None
    """The number of the first device. The others count up from it."""
    asn: Annotated[list[Line], OneOrMany] = []
    loopback: Annotated[list[Line], OneOrMany] = []
    addresses: Annotated[dict[str, Annotated[list[Line], OneOrMany]], EmptyIsMapping] = {}
    """The addresses of the nodes, by port."""


def _single_lines(texts: list[str]) -> list[str]:
    return [line.rstrip() for text in texts for line in text.splitlines() if line.strip()]


_TenantName = Annotated[
    str, matching(r"[A-Za-z0-9][\w-]{0,23}", "a tenant's name", "Use up to 24 letters, digits, '_' and '-'.")
]
_ETHERNET_ONLY = (
    *("manage", "mtu", "asn", "loopbacks", "rail_network", "link_network", "confirm_within"),
    *("roce", "tenants", "shared", "lines"),
)


class FabricFile(Model):
    """The contents of fabric.yaml."""

    dispensable = ("mtu", "asn", "confirm_within")

    manage: Annotated[list[Part], OneOrMany] = list(get_args(Part))
    """The parts of a switch's config that we manage. Empty on InfiniBand."""
    nodes: Selector | None = None
    cabling: Line | None = None
    layout: Literal["rail-optimised", "rail-optimized", "plain"] = "rail-optimised"
    rails: Annotated[int, Field(ge=1, le=MAX_RAILS)] = 1
    nodes_per_leaf: Annotated[int, Field(ge=1, le=512)] = 32
    uplinks: Annotated[int, Field(ge=1, le=64)] = 1
    ports: Ports = Ports()
    speed: Speeds = Speeds()
    mtu: Annotated[int, Field(ge=1280, le=9216)] = 9000
    asn: Annotated[int, BeforeValidator(asn_in)] = 65000
    loopbacks: _Network = IPv4Network("10.255.0.0/22")
    rail_network: _Network = IPv4Network("10.128.0.0/12")
    link_network: _Network = IPv4Network("10.144.0.0/12")
    management: Annotated[list[IPv4Network], OneOrMany] = []
    devices: Annotated[dict[str, DeviceValues], EmptyIsMapping] = {}
    confirm_within: Duration = 180
    checks: CheckSettings = CheckSettings()
    roce: Annotated[Roce | None, BeforeValidator(_on_or_off)] = None
    tenants: Annotated[dict[_TenantName, Selector], EmptyIsMapping] = {}
    shared: Selector | None = None
    lines: Annotated[dict[str, Annotated[list[str], OneOrMany, AfterValidator(_single_lines)]], EmptyIsMapping] = {}

    @model_validator(mode="after")
    def _in_its_site(self, info: ValidationInfo) -> Self:
        switches = info.context.switches.values() if info.context else ()
        if switches and all(switch.is_infiniband for switch in switches):
            vars(self)["manage"] = []  # The model is frozen, and the key must not count as set in the file.
        return self

    @property
    def rail_names(self) -> list[str]:
        """The names of a node's ports, by rail."""
        return self.ports.nodes or [f"rail{rail}" for rail in range(self.rails)]

    @property
    def has_addresses(self) -> bool:
        """Whether we assign the fabric's addresses. If not, only those that the site states are known."""
        return "ports" in self.manage or "routing" in self.manage

    @property
    def ethernet_keys(self) -> list[str]:
        """The keys in the file that apply only to Ethernet."""
        return [key for key in _ETHERNET_ONLY if key in self.model_fields_set]
