"""The driver for FRR: Nornir tasks' view of a switch."""

import json
from pathlib import Path
from typing import Any

from nornir.core.task import Task

from lifecycle.access.programs import read_program
from lifecycle.errors import TargetError
from lifecycle.owners.nornir import shell_of
from lifecycle.stages.fabric import agent

_AGENT_TIMEOUT = 180


class Frr:
    def __init__(self, task: Task) -> None:
        self._shell = shell_of(task)
        self.name = self._shell.name

    def call(self, action: str, request: dict[str, Any]) -> Any:
        reply = self._shell.transport.ask(
            self.name, read_program(Path(agent.__file__)), {"action": action, **request}, _AGENT_TIMEOUT
        )
        if "error" in reply:
            raise TargetError(reply["error"])
        return reply["result"]

    def version(self) -> str:
        return self._run("vtysh", "-c", "show version").split()[1]

    def bgp_states(self) -> dict[str, str]:
        """The state of each session, by its port or address."""
        text = self._run("vtysh", "-c", "show bgp ipv4 unicast summary json")
        peers = json.loads(text).get("peers", {}) if text.lstrip().startswith("{") else {}
        return {port: peer["state"] for port, peer in peers.items()}

    def paths(self) -> dict[str, set[str]]:
        """For each destination in the kernel's table, the ports that lead there."""
        routes = json.loads(self._run("ip", "-json", "route", "show"))
        return {route["dst"]: {hop.get("dev") for hop in route.get("nexthops", [route])} for route in routes}

    def neighbours(self) -> dict[str, set[tuple[str, str]]]:
        """The devices and ports that LLDP shows on each port. For a while after recabling there are two."""
        found: dict[str, set[tuple[str, str]]] = {}
        for table in json.loads(self._run("lldpcli", "-f", "json0", "show", "neighbors"))["lldp"]:
            for each in table.get("interface", ()):
                chassis, port = each["chassis"][0], each["port"][0]
                name = (chassis.get("name") or chassis["id"])[0]["value"]
                # lldpd identifies ports by MAC address unless told otherwise, and then names them in the description.
                label = port.get("descr", port["id"]) if port["id"][0].get("type") == "mac" else port["id"]
                found.setdefault(each["name"], set()).add((name, label[0]["value"]))
        return found

    def _run(self, *argv: str) -> str:
        done = self._shell.transport.run(self.name, argv)
        if done.status:
            raise TargetError(f"{argv[0]}: {done.complaint}")
        return done.stdout
