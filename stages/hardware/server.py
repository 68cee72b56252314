"""A server's inventory, as its BMC reports it. None always means that the BMC does not report the value."""

from dataclasses import dataclass, field
from typing import Literal

PartKind = Literal["cpus", "dimms", "gpus", "gpu_trays", "nics", "drives", "power_supplies"]


@dataclass(frozen=True)
class Part:
    """An installed part. An empty slot is not a part."""

    slot: str
    """The vendor's label. It is unique within the kind of part, and stays the same after a reboot or a swap."""
    model: str | None = None
    serial: str | None = None
    health: str | None = None
    """OK, Warning, Critical, or the vendor's word for a state in which the part does not work."""
    gib: int | None = None


@dataclass(frozen=True)
class Server:
    manufacturer: str | None = None
    model: str | None = None
    serial: str | None = None
    sku: str | None = None
    identity: str | None = None
    """A serial that tells the server from its replacement, even if the host system has no serial."""
    bios_version: str | None = None
    cpus: int | None = None
    memory_gib: int | None = None
    health: str | None = None
    """The worst health of all its Redfish systems."""
    power: str | None = None
    parts: dict[PartKind, list[Part]] = field(default_factory=dict)
    """A kind is left out if it was not asked for, or if the BMC has no place that lists it."""
    power_redundancy: str | None = None
    """OK if the supplies are redundant, and otherwise what the BMC says of them."""
    firmware: dict[str, str] | None = None
    """The running versions, by a name that is the same on servers of one model."""
    gaps: dict[str, str] = field(default_factory=dict)
    """Why a kind of part, or `firmware`, may be incomplete, for example because of a broken link."""
