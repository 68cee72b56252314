"""The lab's wiring: one management bridge, and a veth pair for each cable.

A machine has a network namespace only while it runs. In between, its ports are parked, down, in the supervisor's.
So a machine that is off is silent, its neighbours lose carrier, and every boot starts from a clean network stack.
"""

import json
import logging
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from lifecycle.lab.inside.commands import CommandError, run
from lifecycle.lab.spec import MANAGEMENT_PORT, LabSpec

SUPERVISOR_ADDRESS = "169.254.0.1"
_BRIDGE = "management"
# An empty namespace, with a name that no machine can have.
_RENAMING = "+renaming"
# A new namespace copies these from the host, where a container engine may have changed them.
_FACTORY_SYSCTLS = ("net.ipv4.ip_forward=0", "net.ipv4.conf.all.rp_filter=0", "net.ipv4.conf.default.rp_filter=0")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Ports:
    """The network ports of one machine."""

    machine: str
    parked_names: dict[str, str]
    """Maps each port to the name that its link has while it is parked."""

    @property
    def namespace(self) -> Path:
        return Path("/run/netns", self.machine)

    def attach(self) -> None:
        """Creates the machine's network namespace, and moves its ports into it."""
        run("ip", "netns", "add", self.machine)
        run("nsenter", f"--net={self.namespace}", "sysctl", "--write", *_FACTORY_SYSCTLS)
        self._move(
            f"link set dev {parked} netns {self.namespace} name {name} mtu 1500"
            for name, parked in self.parked_names.items()
        )

    def park(self) -> None:
        """Moves the ports back to the supervisor, and deletes the machine's network namespace."""
        moves = (f"link set dev {name} down netns 1 name {parked}" for name, parked in self.parked_names.items())
        self._move(moves, "-netns", self.machine)
        run("ip", "netns", "delete", self.machine)

    def pull(self, name: str) -> list[str]:
        """Takes the plug out of a port. Returns the `ip` commands that give the next plug the port's settings."""
        if not self.namespace.exists():
            return []
        (link,) = json.loads(run("ip", "-netns", self.machine, "-json", "address", "show", "dev", name))
        _ip([f"link set dev {name} down netns 1 name {self.parked_names[name]}"], "-netns", self.machine)
        state = "up" if "UP" in link["flags"] else "down"
        addresses = (
            f"{entry['local']}/{entry['prefixlen']}" for entry in link["addr_info"] if entry["family"] == "inet"
        )
        return [
            f"link set dev {name} address {link['address']} mtu {link['mtu']} {state}",
            *(f"address replace {address} dev {name}" for address in addresses),
        ]

    def push(self, name: str, plug: str, settings: list[str]) -> None:
        """Puts a plug into a port, with the settings that `pull` returned."""
        self.parked_names[name] = plug
        if self.namespace.exists():
            # The plug must arrive with the port's name: FRR 8.4 can lose all next hops when a running link is renamed.
            _ip([f"link set dev {plug} netns {_RENAMING} name {name}"])
            _ip([f"link set dev {name} netns {self.namespace}"], "-netns", _RENAMING)
            _ip(settings, "-netns", self.machine)

    def _move(self, commands: Iterable[str], *options: str) -> None:
        try:
            _ip(commands, "-force", *options)
        except CommandError as error:
            # Root on a machine can delete or rename a port. The machine then goes on without that cable.
            log.warning("%s has lost a port: %s", self.machine, error)


def wire(spec: LabSpec) -> dict[str, Ports]:
    """Creates all links, and returns each machine's ports."""
    ports = {device.name: Ports(device.name, {}) for device in spec.devices}
    # A bridge with no address of its own changes it as ports come and go.
    commands = ["link set dev lo up", f"link add {_BRIDGE} address 02:01:00:00:00:01 up type bridge"]
    for number, device in enumerate(spec.devices):
        ports[device.name].parked_names[MANAGEMENT_PORT] = f"nic{number}"
        commands.append(f"link add nic{number} address {device.mac} type veth peer name uplink{number}")
        commands.append(f"link set dev uplink{number} master {_BRIDGE} up")
    for number, (a, b) in enumerate(spec.cables):
        ports[a.device].parked_names[a.name] = f"cable{number}a"
        ports[b.device].parked_names[b.name] = f"cable{number}b"
        commands.append(f"link add cable{number}a type veth peer name cable{number}b")
    bmc_addresses = {node.bmc.address for node in spec.nodes if node.bmc}
    # A link-local address lets the supervisor reach every machine without taking an address from the site.
    commands += [f"address add {address}/32 dev {_BRIDGE}" for address in (SUPERVISOR_ADDRESS, *bmc_addresses)]
    commands += [f"route add {network.prefix} dev {_BRIDGE} src {SUPERVISOR_ADDRESS}" for network in spec.networks]
    _ip(commands)
    run("ip", "netns", "add", _RENAMING)
    return ports


def _ip(commands: Iterable[str], *options: str) -> None:
    run("ip", *options, "-batch", "-", stdin="".join(f"{command}\n" for command in commands))
