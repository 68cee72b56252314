"""The driver for FRR: Nornir tasks' view of a switch."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

from nornir.core.task import Task

from lifecycle.access.programs import lean_program, read_program
from lifecycle.errors import TargetError
from lifecycle.owners.nornir import shell_of
from lifecycle.paths import PACKAGE_DIR
from lifecycle.sdk.document import Document, Observation, Snapshot
from lifecycle.sdk.machines import Machine
from lifecycle.stages.fabric.driver import Driver, Neighbour, PortState
from lifecycle.stages.fabric.frr.answers import bgp_states_in, neighbours_in, port_state
from lifecycle.stages.fabric.frr.config_agent import masked
from lifecycle.stages.fabric.frr.readings import as_change, listing_of, observation_of, snapshot_of
from lifecycle.stages.fabric.vendor_config.secrets import masked_commands

_AGENT = [Path(__file__).with_name(f"{name}.py") for name in ("config_agent", "acl_agent", "removals_agent", "agent")]
_PROBE = PACKAGE_DIR / "sdk" / "probe.py"
_AGENT_TIMEOUT = 180


class Frr(Driver):
    can_prolong = True

    def __init__(self, task: Task) -> None:
        self._shell = shell_of(task)
        self.name = self._shell.name
        self._machine: Machine | None = None

    def observe(self, wanted: Document, *, saved_too: bool) -> Observation:
        reading = self._call("read", as_change(wanted))
        self._machine = Machine(**reading["machine"])
        return observation_of(wanted, reading, saved_too=saved_too)

    def machine(self) -> Machine | None:
        return self._machine

    def list_config(self, ours: Document) -> list[tuple[str, str]]:
        return listing_of(ours, self._run("vtysh", "-c", "show running-config"))

    def commands(self, document: Document) -> list[str]:
        return masked_commands(self._call("planned_commands", as_change(document)), masked)

    def snapshot(self, wanted: Document) -> Snapshot:
        change = as_change(wanted)
        return snapshot_of(wanted, self._call("read", change | {"check_syntax": change["has_own_lines"]}))

    def differing(self, document: Document) -> list[str]:
        return list(self._call("differing", as_change(document)))

    def load(self, document: Document, revert_within: float | None) -> list[str]:
        if revert_within is not None:
            self._call("arm", as_change(document) | {"seconds": revert_within})
        return list(self._call("load", as_change(document)))

    def prolong(self, revert_within: float) -> None:
        self._call_over_a_new_login("prolong", {"seconds": revert_within})

    def end_timer(self) -> None:
        self._call_over_a_new_login("end_timer", {})

    def confirm(self, document: Document) -> None:
        self._call_over_a_new_login("confirm", as_change(document))

    def has_unconfirmed(self) -> bool:
        return bool(self._call("is_armed", {}))

    def revert(self) -> None:
        self._call("revert", {})

    def divert(self, within: float) -> None:
        self._call("divert", {"seconds": within})

    def end_diversion(self) -> None:
        self._call("end_diversion", {})

    def reaches(self, addresses: Collection[str], source: str) -> set[str]:
        return set(self._call("reaches", {"addresses": list(addresses), "source": source}))

    def ports(self) -> dict[str, PortState]:
        return {link["ifname"]: port_state(link) for link in self._call("links", {})}

    def _call_over_a_new_login(self, action: str, request: dict[str, Any]) -> None:
        """The one that made the change might outlast a lock-out."""
        self._shell.transport.disconnect([self.name])
        self._call(action, request)

    def _call(self, action: str, request: dict[str, Any]) -> Any:
        program = f"{lean_program((_PROBE,), ('machine',))}\n{read_program(*_AGENT)}"
        reply = self._shell.transport.ask(self.name, program, {"action": action, **request}, _AGENT_TIMEOUT)
        if "error" in reply:
            raise TargetError(reply["error"])
        return reply["result"]

    def version(self) -> str:
        return self._run("vtysh", "-c", "show version").split()[1]

    def bgp_states(self) -> dict[str, str]:
        return bgp_states_in(self._run("vtysh", "-c", "show bgp ipv4 unicast summary json"))

    def paths(self, addresses: Collection[str]) -> dict[str, set[str]]:
        """For each destination in the kernel's table, the ports that lead there."""
        routes = json.loads(self._run("ip", "-json", "route", "show"))
        known = {route["dst"]: {hop.get("dev") for hop in route.get("nexthops", [route])} for route in routes}
        return {address: known.get(address, set()) for address in addresses}

    def neighbours(self) -> dict[str, list[Neighbour]]:
        return neighbours_in(self._run("lldpcli", "-f", "json0", "show", "neighbors"))

    def _run(self, *argv: str) -> str:
        done = self._shell.transport.run(self.name, argv)
        if done.status:
            raise TargetError(f"{argv[0]}: {done.complaint}")
        return done.stdout
