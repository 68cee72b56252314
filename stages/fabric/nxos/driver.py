"""The driver for NX-OS, over NX-API."""

import logging
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from ipaddress import IPv4Address

from nornir.core.task import Task

from lifecycle.errors import TargetError
from lifecycle.sdk.document import Document
from lifecycle.sdk.observation import Observation
from lifecycle.sdk.snapshot import Snapshot
from lifecycle.stages.fabric.blank import is_in_service
from lifecycle.stages.fabric.driver import Driver, Neighbour, PortState
from lifecycle.stages.fabric.nxos import state
from lifecycle.stages.fabric.nxos.config import PortDefaults, change, obstacles, read_config
from lifecycle.stages.fabric.nxos.dialect import NXOS
from lifecycle.stages.fabric.nxos.nxapi import Nxapi, RefusedError
from lifecycle.stages.fabric.nxos.timer import LONGEST_SECONDS, TEST_COMMANDS, Marker, Timer, markers_in
from lifecycle.stages.fabric.vendor_config import readings
from lifecycle.stages.fabric.vendor_config.displaced import refuse_displacement
from lifecycle.stages.fabric.vendor_config.listing import listing
from lifecycle.stages.fabric.vendor_config.parse import banners_in
from lifecycle.stages.fabric.vendor_config.secrets import masked_commands
from lifecycle.stages.fabric.vendor_config.tree import Tree

log = logging.getLogger(__name__)

_DIVERSION = "graceful-shutdown activate"
_FIRED = "the revert timer has fired, or the switch has restarted"
_IN_PROGRESS = (
    "an earlier change is unconfirmed; wait for its timer, or resume or roll back its run. "
    f"If somebody has saved it since, type `{Marker.CHANGE.removal}` on the switch"
)
_DIVERTED = (
    "an earlier diversion has not ended; wait for its timer, or resume or roll back its run. If somebody has saved it "
    f"since, type `no {_DIVERSION}` under `router bgp` and `{Marker.DIVERSION.removal}` on the switch"
)
_SAVED = (
    "its config was saved during a change, so whether a revert timer runs cannot be told; "
    f"type `{Marker.TIMER.removal}` on the switch and save it"
)


def _refuse_if_in_progress(running: Tree) -> None:
    """Raises TargetError if an earlier change or diversion has not ended."""
    if Marker.CHANGE in running:
        raise TargetError(_IN_PROGRESS)
    if Marker.DIVERSION in running:
        raise TargetError(_DIVERTED)


class NxosDriver(Driver):
    longest_timer = LONGEST_SECONDS

    def __init__(self, task: Task) -> None:
        self.name = task.host.name
        self._api = Nxapi(task)
        self._timer = Timer(self._api)

    def observe(self, wanted: Document, *, saved_too: bool) -> Observation:
        running = self._running()
        found = readings.observation(NXOS, wanted, running, self._startup() if saved_too else None)
        serial = state.serial(self._api.show("show version"))
        return replace(found, incarnation=serial, in_service=is_in_service(running))

    def snapshot(self, wanted: Document) -> Snapshot:
        running = self._running()
        # Checked here too, because a failure in `load` would roll back to the earlier change's checkpoint. It also
        # ensures that `load` meets only a diversion of its own run, whose timer it has seen start.
        _refuse_if_in_progress(running)
        taken = readings.snapshot(NXOS, wanted, running, self._startup())
        return replace(taken, refused=obstacles(running, wanted) | taken.refused)

    def list_config(self, ours: Document) -> list[tuple[str, str]]:
        text = self._api.running_config()
        running = read_config(text, self._port_defaults)
        if Marker.DIVERSION in running and (router := NXOS.find((), running, "router bgp")):
            running[router].pop(_DIVERSION, None)
        for marker in markers_in(running):
            del running[marker]
        return listing(NXOS, running, banners_in(text), ours)

    def commands(self, document: Document) -> list[str]:
        return masked_commands(change(self._running(), document))

    def differing(self, document: Document) -> list[str]:
        return readings.differing(NXOS, document, self._running())

    def load(self, document: Document, revert_within: float | None) -> list[str]:
        running = self._running()
        markers, lines = markers_in(running), change(running, document)
        if revert_within is None:
            if Marker.TIMER not in markers:
                raise TargetError(_FIRED)
            self._refuse_saved_timer()
        elif Marker.CHANGE in markers:
            raise TargetError(_IN_PROGRESS)
        elif markers >= {Marker.TIMER, Marker.DIVERSION}:  # A switch has one timer, so a diversion's serves for both.
            self._refuse_saved_timer()
        else:
            self._timer.arm(revert_within)
        after = self._under_the_timer([Marker.CHANGE, *lines])
        refuse_displacement(NXOS, document, running, after)
        return readings.differing(NXOS, document, running)

    def test_timer(self) -> None:
        _refuse_if_in_progress(self._running())
        self._timer.test()

    def timer_test_commands(self) -> list[str]:
        return list(TEST_COMMANDS)

    def end_timer(self) -> None:
        self.end_diversion()
        self._timer.stop()
        self._timer.clear()

    def confirm(self, document: Document) -> None:
        self.end_diversion()
        if not self._timer.markers() >= {Marker.TIMER, Marker.CHANGE}:
            raise TargetError(_FIRED)
        self._timer.stop()
        # It can have fired a moment before it was stopped.
        running = self._running()
        if Marker.TIMER not in running:
            raise TargetError(_FIRED)
        if lost := readings.differing(NXOS, document, running):
            raise TargetError(f"{lost[0]} has changed since it was loaded")
        self._timer.clear()
        # Saving also saves other people's unsaved edits, so it is skipped if nothing of ours needs it.
        startup = self._startup()
        if markers_in(startup) or readings.differing(NXOS, document, startup):
            with self._api.long_timeout():
                self._api.napalm.device.save()

    def saved_config_matches(self, snapshot: Document) -> bool:
        startup = self._startup()
        return not markers_in(startup) and readings.saved_config_matches(NXOS, snapshot, startup)

    def has_unconfirmed(self) -> bool:
        return Marker.CHANGE in self._timer.markers()

    def revert(self) -> None:
        markers = self._timer.markers()
        if Marker.CHANGE in markers:
            self._timer.roll_back()
            return
        log.info("%s: no change is unconfirmed; if one was loaded, its timer or a restart undid it", self.name)
        if markers:
            self.end_diversion()
            self._timer.disarm()

    def divert(self, within: float) -> None:
        running = self._running()
        router = NXOS.find((), running, "router bgp")
        if router is None:
            raise TargetError("it runs no BGP, so no traffic can be moved off it")
        markers = markers_in(running)
        if _DIVERSION in running[router] and Marker.DIVERSION not in markers:  # Somebody else has diverted it.
            return
        self._refuse_saved_timer()
        if not markers >= {Marker.TIMER, Marker.CHANGE}:
            self.end_diversion()  # A leftover diversion may have no timer.
            self._timer.arm(within)
        self._under_the_timer([Marker.DIVERSION, router, f"  {_DIVERSION}", "  exit"])

    def end_diversion(self) -> None:
        running = self._running()
        if Marker.DIVERSION not in running:
            return
        router = NXOS.find((), running, "router bgp")
        undoing = [router, f"  no {_DIVERSION}", "  exit"] if router and _DIVERSION in running[router] else []
        self._api.configure([*undoing, Marker.DIVERSION.removal])
        if Marker.CHANGE not in running:
            self._timer.disarm()

    def version(self) -> str:
        return state.version(self._api.show("show version"))

    def bgp_states(self) -> dict[str, str]:
        try:
            return state.bgp_states(self._api.show("show bgp all summary vrf all"))
        except RefusedError:
            if "\nrouter bgp " in self._api.running_config():
                raise
        return {}

    def paths(self, addresses: Collection[str]) -> dict[str, set[str]]:
        tables = self._api.show_each([f"show ip route {IPv4Address(address)}/32" for address in addresses])
        return {address: state.next_hops(address, table) for address, table in zip(addresses, tables, strict=True)}

    def reaches(self, addresses: Collection[str], source: str) -> set[str]:
        def answers(address: str) -> bool:
            with self._api.translating_errors():
                result = self._api.napalm.ping(str(IPv4Address(address)), str(IPv4Address(source)), timeout=1, count=2)
            probes = result.get("success")
            return bool(probes and probes["packet_loss"] < probes["probes_sent"])

        return set(filter(answers, addresses))

    def neighbours(self) -> dict[str, list[Neighbour]]:
        try:
            return state.neighbours(self._api.show("show lldp neighbors detail"))
        except RefusedError as error:
            if "no neighbo" in error.reason.lower():
                return {}
            if "feature lldp" not in self._running():
                raise TargetError("it has no `feature lldp`, so it knows no neighbours") from None
            raise

    def ports(self) -> dict[str, PortState]:
        with self._api.translating_errors():
            mtus = {name: port["mtu"] for name, port in self._api.napalm.get_interfaces().items()}
        errors = state.errors(self._api.show("show interface counters errors"))
        try:
            pauses = state.pauses(self._api.show("show interface priority-flow-control"))
        except RefusedError:  # Virtual switches have no PFC.
            pauses = {}
        return {
            name: replace(port, mtu=mtus.get(name) or None, errors=errors.get(name), pauses=pauses.get(name))
            for name, port in state.links(self._api.text("show interface status")).items()
        }

    def _refuse_saved_timer(self) -> None:
        """Raises TargetError if the timer's marker was saved.

        The marker would survive a restart, and the timer would not.
        """
        if Marker.TIMER in self._startup():
            raise TargetError(_SAVED)

    def _under_the_timer(self, lines: list[str]) -> Tree:
        """Sends the lines, and returns the config after them.

        If the timer fires meanwhile, the later lines would stay, so this then rolls back and raises.
        """
        refusal = None
        try:
            self._api.configure(lines)
        except RefusedError as error:
            refusal = error
        if Marker.TIMER not in (running := self._running()):
            self._timer.roll_back()
            raise TargetError("the revert timer fired during the change; raise `confirm_within`")
        if refusal:
            raise refusal
        return running

    @cached_property
    def _port_defaults(self) -> PortDefaults:
        text = self._api.text('show running-config all | include "system default switchport"')
        if "system default switchport" not in text:
            raise TargetError("it does not tell whether its ports switch or route by default")
        return PortDefaults.from_text(text)

    def _running(self) -> Tree:
        return read_config(self._api.running_config(), self._port_defaults)

    def _startup(self) -> Tree:
        return read_config(self._api.startup_config(), self._port_defaults)
