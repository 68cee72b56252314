"""Reads and changes switches through Nornir."""

import time
from collections.abc import Callable, Collection
from typing import Any

from lifecycle.engine.context import Context
from lifecycle.engine.document import Address, Document, Fields, Observation, Resource, Snapshot, Work
from lifecycle.engine.owner import Outcome, Outcomes, Owner
from lifecycle.errors import TargetError
from lifecycle.owners.nornir import on_switches
from lifecycle.stages.fabric.agent import boot_commands
from lifecycle.stages.fabric.frr import Frr
from lifecycle.stages.fabric.sections import section_fields, section_resource

Reading = dict[str, Any]
_SESSION_SECONDS = 20


class FabricOwner(Owner):
    def __init__(self, context: Context) -> None:
        self._context = context
        self.sessions_before: dict[str, set[str]] = {}
        """For each switch with an unconfirmed change, the ports whose BGP sessions were up before it."""

    def observe(self, work: Work) -> dict[str, Observation]:
        return {
            switch: Observation(error=str(reading))
            if isinstance(reading, TargetError)
            else Observation(
                {
                    address: _observed(address, resource, reading, saved_too=switch not in self.sessions_before)
                    for address, resource in work[switch].items()
                },
                incarnation=reading["machine_id"],
                in_service="router bgp" in reading["running"],
            )
            for switch, reading in self._read(work).items()
        }

    def snapshot(self, work: Work) -> dict[str, Snapshot]:
        return {
            switch: Snapshot(error=str(reading))
            if isinstance(reading, TargetError)
            else _snapshot(work[switch], reading)
            for switch, reading in self._read(work).items()
        }

    def may_lock_out(self, changes: Document) -> bool:
        return True

    def apply(self, work: Work) -> Outcomes:
        return self._each(work, lambda frr: self._load(frr, work[frr.name]))

    def rehearse(self, work: Work) -> Outcomes:
        return self._each(work, lambda frr: frr.call("differing", self._request(work[frr.name])))

    def confirm(self, work: Work) -> Outcomes:
        outcomes = self._each(work, lambda frr: self._confirm(frr, work[frr.name]))
        saved = {switch: work[switch] for switch, outcome in outcomes.items() if not outcome.error}
        for switch, observation in self.observe(saved).items():
            if observation.state != {address: resource.fields for address, resource in work[switch].items()}:
                outcomes[switch] = Outcome(
                    error=observation.error or "the saved config does not read back as it should"
                )
        return outcomes

    def restore(self, snapshots: Work) -> Outcomes:
        def put_back(frr: Frr) -> None:
            self._load(frr, snapshots[frr.name])
            # Its twin is restored next, so it should carry traffic again first. The old config may rightly not.
            deadline = time.monotonic() + _SESSION_SECONDS
            was_up = self.sessions_before[frr.name]
            self._confirm(frr, snapshots[frr.name])
            while time.monotonic() < deadline and any(
                state != "Established" for port, state in frr.bgp_states().items() if port in was_up
            ):
                time.sleep(0.5)

        return self._each(snapshots, put_back)

    def recover(self, interrupted: Work) -> Outcomes:
        def revert(frr: Frr) -> None:
            frr.call("revert", {})
            self.sessions_before.pop(frr.name, None)

        return self._each(interrupted, revert)

    def _load(self, frr: Frr, document: Document) -> list[str]:
        request = self._request(document)
        if frr.name not in self.sessions_before:
            established = {port for port, state in frr.bgp_states().items() if state == "Established"}
            frr.call("arm", request)
            self.sessions_before[frr.name] = established
        changed: list[str] = frr.call("load", request)
        return changed

    def _confirm(self, frr: Frr, document: Document) -> None:
        frr.call("confirm", self._request(document))
        del self.sessions_before[frr.name]

    def _each(self, switches: Collection[str], action: Callable[[Frr], list[str] | None]) -> Outcomes:
        return {
            switch: Outcome(error=str(result)) if isinstance(result, TargetError) else Outcome(tuple(result or ()))
            for switch, result in on_switches(self._context, switches, lambda task: action(Frr(task))).items()
        }

    def _read(self, work: Work) -> dict[str, Any]:
        def read(task: Any) -> Any:
            return Frr(task).call("read", {"sysctl": [key for kind, key in work[task.host.name] if kind == "sysctl"]})

        return on_switches(self._context, work, read)

    def _request(self, document: Document) -> dict[str, Any]:
        intent = self._context.site.configs.get("fabric")
        request: dict[str, Any] = {"config": {}, "ports": {}, "sysctl": {}, "unsaved": []}
        for (kind, key), resource in document.items():
            request[kind][key] = resource.payload["lines"] if kind == "config" else resource.fields
            if resource.payload.get("unsaved"):
                request["unsaved"].append(f"{kind} {key}")
        return request | {"seconds": intent.confirm_within if intent else 180}


def _is_saved(address: Address, reading: Reading) -> bool:
    kind, key = address
    commands = boot_commands({"ports": {}, "sysctl": {}, kind: {key: reading[kind][key]}})
    return bool(commands.items() <= reading["at_boot"].items())


def _observed(address: Address, wanted: Resource, reading: Reading, *, saved_too: bool) -> Fields | None:
    """The running state. The field `saved` says if a reboot would bring neither that nor what is wanted."""
    kind, key = address
    if kind == "config":
        running, saved = (
            section_fields(each[key]) if key in each else None for each in (reading["running"], reading["saved"])
        )
        is_faulty = saved not in (running, wanted.fields)
    else:
        running = reading[kind].get(key)
        is_saved = running is None or wanted.payload.get("unsaved", False) or _is_saved(address, reading)
        is_faulty = running == wanted.fields and not is_saved
    if saved_too and is_faulty and (running or running == wanted.fields):
        return {**(running or {}), "saved": "differs from the running state"}
    return running


def _snapshot(wanted: Document, reading: Reading) -> Snapshot:
    snapshot = Snapshot()
    for address in wanted:
        kind, key = address
        if key == "router bgp" and not reading["bgpd"]:
            snapshot.refused[address] = "bgpd is not running; set bgpd=yes in /etc/frr/daemons and restart FRR"
        elif key == "router bgp" and "frr defaults datacenter" not in reading["running"]:
            snapshot.refused[address] = (
                "FRR must run with `frr defaults datacenter`; set that in frr.conf and restart it"
            )
        elif kind == "config":
            snapshot.resources[address] = section_resource(reading["running"].get(key))
        elif key not in reading[kind]:
            snapshot.refused[address] = "the switch has no such port"
        else:
            snapshot.resources[address] = Resource(reading[kind][key], {"unsaved": not _is_saved(address, reading)})
    return snapshot
