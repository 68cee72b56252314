"""The description of a lab. The commands write it, and the supervisor reads it.

These are dataclasses and not pydantic models, because the supervisor has only the standard library.
"""

import hashlib
import hmac
import json
import secrets
from dataclasses import asdict, dataclass, field
from ipaddress import IPv4Address, IPv4Network
from pathlib import Path
from typing import Any, Self

from lifecycle.host.files import write_durably

GATEWAY = "lab-gateway"
MANAGEMENT_PORT = "mgmt0"
HTTP_PORT = 8080
_PART_LISTS = ("dimms", "nics", "drives", "power_supplies")


class _Document:
    def write(self: Any, path: Path) -> None:
        write_durably(path, json.dumps(asdict(self), indent=2) + "\n", mode=None)


@dataclass(frozen=True)
class Gpu:
    model: str
    serial: str
    uuid: str
    vbios_version: str
    health: str = "OK"
    position: int = 0
    """Its place on the tray. That determines its slot, its bus address and its minor number."""
    ecc_errors: int = 0
    """The uncorrectable errors since the last boot."""
    pcie_width: int = 16
    nvlinks_down: int = 0
    is_lost: bool = False
    """Whether the driver has lost it, while the BMC still lists it."""


@dataclass(frozen=True)
class Part:
    """A DIMM, network adapter, drive or power supply."""

    slot: str
    model: str
    serial: str = ""
    health: str = "OK"
    gib: float = 0


@dataclass(frozen=True)
class Hardware(_Document):
    """One server, as its BMC and `nvidia-smi` report it."""

    manufacturer: str
    model: str
    serial: str
    bios_version: str
    cpus: int
    cpu_model: str
    memory_gib: float
    gpus: tuple[Gpu, ...]
    gpu_driver: str
    health: str = "OK"
    rdma_ports: int = 0
    kernel_log: tuple[str, ...] = ()
    """What the GPU driver has logged, without timestamps."""
    nvidia_smi_hangs: bool = False
    bus_bandwidth: float = 480.0
    """What an all-reduce over its GPUs measures, in GB/s."""
    tray_serial: str | None = None
    """None in a server that has no GPU tray."""
    dimms: tuple[Part, ...] = ()
    empty_dimm_slots: tuple[str, ...] = ()
    nics: tuple[Part, ...] = ()
    drives: tuple[Part, ...] = ()
    """The first one is the boot disk."""
    power_supplies: tuple[Part, ...] = ()
    firmware: dict[str, str] = field(default_factory=dict)
    """Versions by name. The BIOS is listed at `bios_version` unless it is named here."""
    bmc_is_dead: bool = False
    has_virtual_media: bool = True

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.parse(path.read_text())

    @classmethod
    def parse(cls, text: str) -> Self:
        fields = json.loads(text)
        fields["gpus"] = tuple(Gpu(**gpu) for gpu in fields["gpus"])
        fields |= {name: tuple(Part(**part) for part in fields.get(name, ())) for name in _PART_LISTS}
        fields |= {name: tuple(fields.get(name, ())) for name in ("kernel_log", "empty_dimm_slots")}
        return cls(**fields)


@dataclass(frozen=True)
class Bmc:
    """A simulated BMC's address and login."""

    address: str
    port: int
    user: str
    # The password may be that of a real BMC, so the lab folder holds only "salt:digest".
    password_hash: str

    def accepts(self, user: str, password: str) -> bool:
        salt = self.password_hash.partition(":")[0]
        return hmac.compare_digest(hash_password(password, salt), self.password_hash) and user == self.user


def hash_password(password: str, salt: str | None = None) -> str:
    """Returns "salt:digest", with a new salt unless one is given."""
    salt = salt or secrets.token_hex(16)
    return f"{salt}:{hashlib.pbkdf2_hmac('sha256', password.encode(), salt.encode(), 10_000).hex()}"


@dataclass(frozen=True)
class Device:
    """Anything on the management network that runs an operating system."""

    name: str
    address: str

    @property
    def mac(self) -> str:
        return "02:00:" + IPv4Address(self.address).packed.hex(":")


@dataclass(frozen=True)
class Node(Device):
    bmc: Bmc | None = None
    # A blank node has an empty disk and is off. Any other starts from the cached root filesystem.
    blank: bool = False


@dataclass(frozen=True)
class Port:
    device: str
    name: str


@dataclass(frozen=True)
class Network:
    """One subnet of the management network. All of them share one Ethernet segment."""

    prefix: str
    gateway: str


@dataclass(frozen=True)
class LabSpec(_Document):
    """All machines, networks and cables of a lab."""

    # The gateway's name resolves to its address in the first network.
    networks: tuple[Network, ...]
    nodes: tuple[Node, ...]
    switches: tuple[Device, ...] = ()
    cables: tuple[tuple[Port, Port], ...] = ()
    http_ports: tuple[int, ...] = (HTTP_PORT,)
    # If this is set, every node can run containers, because the site may add any of them to the cluster later.
    kubernetes_controller: str | None = None

    @property
    def gateway(self) -> Device:
        return Device(GATEWAY, self.networks[0].gateway)

    @property
    def devices(self) -> tuple[Device, ...]:
        return (self.gateway, *self.switches, *self.nodes)

    @property
    def preinstalled(self) -> tuple[Device, ...]:
        """The devices that run from the start, with host keys that the lab made."""
        return (self.gateway, *self.switches, *(node for node in self.nodes if not node.blank))

    def with_prefix_length(self, address: str) -> str:
        """Returns an address in CIDR form, with the prefix length of its subnet."""
        subnets = (IPv4Network(network.prefix) for network in self.networks)
        return f"{address}/{next(subnet for subnet in subnets if IPv4Address(address) in subnet).prefixlen}"

    @classmethod
    def read(cls, path: Path) -> Self:
        fields = json.loads(path.read_text())
        return cls(
            networks=tuple(Network(**network) for network in fields["networks"]),
            nodes=tuple(Node(**node | {"bmc": node["bmc"] and Bmc(**node["bmc"])}) for node in fields["nodes"]),
            switches=tuple(Device(**switch) for switch in fields["switches"]),
            cables=tuple((Port(**a), Port(**b)) for a, b in fields["cables"]),
            http_ports=tuple(fields["http_ports"]),
            kubernetes_controller=fields.get("kubernetes_controller"),
        )
