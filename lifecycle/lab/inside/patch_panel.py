"""Unplugs, swaps and restores the plugs of the lab's cables."""

import threading

from lifecycle.lab.inside.commands import run
from lifecycle.lab.inside.network import Ports
from lifecycle.lab.spec import MANAGEMENT_PORT, Port


class PatchPanel:
    """Moves plugs between ports. A plug is one end of a veth pair, and an empty port holds an unconnected one."""

    def __init__(self, ports: dict[str, Ports]) -> None:
        self._ports = ports
        self._planned = {
            Port(machine, name): plug
            for machine, machine_ports in ports.items()
            for name, plug in machine_ports.parked_names.items()
            if name != MANAGEMENT_PORT
        }
        self._homes = {plug: port for port, plug in self._planned.items()}
        self._blanks: list[str] = []
        self._lock = threading.Lock()

    def misplaced(self) -> dict[Port, Port | None]:
        """Maps each port that does not hold its own plug to the port whose plug it holds, or to None."""
        with self._lock:
            held = {port: self._homes.get(self._plug_in(port)) for port in self._planned}
        return {port: home for port, home in held.items() if home != port}

    def unplug(self, port: Port) -> None:
        with self._lock:
            if self._plug_in(port) in self._homes:
                in_use = set(map(self._plug_in, self._planned))
                self._insert(
                    {port: next((blank for blank in self._blanks if blank not in in_use), None) or self._blank()}
                )

    def swap(self, one: Port, other: Port) -> None:
        with self._lock:
            self._insert({one: self._plug_in(other), other: self._plug_in(one)})

    def mend(self) -> None:
        with self._lock:
            self._insert({port: plug for port, plug in self._planned.items() if self._plug_in(port) != plug})

    def _plug_in(self, port: Port) -> str:
        return self._ports[port.device].parked_names[port.name]

    def _blank(self) -> str:
        name = f"blank{len(self._blanks)}"
        run("ip", "link", "add", name, "type", "veth", "peer", "name", f"{name}end")
        self._blanks.append(name)
        return name

    def _insert(self, plugs: dict[Port, str]) -> None:
        settings = {port: self._ports[port.device].pull(port.name) for port in plugs}
        for port, plug in plugs.items():
            self._ports[port.device].push(port.name, plug, settings[port])
