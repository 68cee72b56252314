"""The driver for FRR. It sends the agent to the switch over SSH for each request."""

import contextlib
import json
import logging
from collections.abc import Collection
from typing import Any

from nornir.core.task import Task

from lifecycle.access.programs import Program
from lifecycle.errors import TargetError
from lifecycle.log import logged
from lifecycle.node.frr.actions import run_action
from lifecycle.node.frr.config import masked
from lifecycle.owners.nornir import shell_of
from lifecycle.sdk.document import Document
from lifecycle.sdk.machines import Machine
from lifecycle.sdk.observation import Observation
from lifecycle.sdk.snapshot import Snapshot
from lifecycle.stages.fabric.driver import Driver, Neighbour, PortState
from lifecycle.stages.fabric.frr.answers import bgp_states_in, neighbours_in, port_state
from lifecycle.stages.fabric.frr.readings import as_change, config_lines, listing_of, observation_of, snapshot_of
from lifecycle.stages.fabric.frr.transcript import Transcript
from lifecycle.stages.fabric.vendor_config.secrets import masked_commands
from lifecycle.stages.fabric.vendor_config.transcript import log_sending

log = logging.getLogger(__name__)

_PROGRAM = Program.of(run_action)
_AGENT_TIMEOUT = 180
# The agent's actions that change the switch. Their commands are logged at INFO, and those of reads at DEBUG.
_WRITES = ("arm", "load", "prolong", "end_timer", "confirm", "revert", "divert", "end_diversion")


class FrrDriver(Driver):
    can_prolong = True

    def __init__(self, task: Task) -> None:
        self._shell = shell_of(task)
        self.name = self._shell.name
        self._machine: Machine | None = None
        self._transcript = Transcript(self.name)

    def observe(self, wanted: Document, *, saved_too: bool) -> Observation:
        reading = self._call("read", as_change(wanted))
        self._machine = Machine(**reading["machine"])
        return observation_of(wanted, reading, saved_too=saved_too)

    def machine(self) -> Machine | None:
        return self._machine

    def list_config(self, ours: Document) -> list[tuple[str, str]]:
        return listing_of(ours, self._run("vtysh", "-c", "show running-config"))

    def commands(self, document: Document) -> list[str]:
        commands = self._call("planned_commands", as_change(document))
        self._transcript.hide_secrets_of(commands)
        return masked_commands(commands, masked)

    def snapshot(self, wanted: Document) -> Snapshot:
        change = as_change(wanted)
        return snapshot_of(wanted, self._call("read", change | {"check_syntax": change["has_own_lines"]}))

    def differing(self, document: Document) -> list[str]:
        return list(self._call("differing", as_change(document)))

    def load(self, document: Document, revert_within: float | None) -> list[str]:
        commands = []
        with contextlib.suppress(TargetError):  # The log has the error, and `load` meets its cause again.
            # A second load is usually the idempotency check, which sends nothing.
            if revert_within is not None or self.differing(document):
                commands = self.commands(document)
        if revert_within is not None:
            self._call("arm", as_change(document) | {"seconds": revert_within})
        if commands:
            log_sending(log, self.name, commands)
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
        """Calls the agent over a new login, since the one that made the change can survive a lock-out."""
        self._shell.transport.disconnect([self.name])
        self._call(action, request)

    def _call(self, action: str, request: dict[str, Any]) -> Any:
        """Runs one action of the agent, logs the commands that it ran, and returns its result."""
        self._transcript.hide_secrets_of(config_lines(request))
        with logged(log, self.name, f"FRR agent: {action}") as exchange:
            reply = self._shell.transport.ask(self.name, _PROGRAM, {"action": action, **request}, _AGENT_TIMEOUT)
            level = logging.WARNING if "error" in reply else logging.INFO if action in _WRITES else logging.DEBUG
            self._transcript.log_commands(reply, level)
            if "error" in reply:
                raise TargetError(self._transcript.without_known_secrets(reply["error"]))
            if action == "revert":
                exchange.result = reply["result"]
        return reply["result"]

    def version(self) -> str:
        return self._run("vtysh", "-c", "show version").split()[1]

    def bgp_states(self) -> dict[str, str]:
        return bgp_states_in(self._run("vtysh", "-c", "show bgp ipv4 unicast summary json"))

    def paths(self, addresses: Collection[str]) -> dict[str, set[str]]:
        """Returns, for each address, the ports that the kernel's route to it leaves by."""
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
