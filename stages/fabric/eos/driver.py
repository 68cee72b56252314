"""The driver for EOS, over eAPI."""

import logging
import re
from collections.abc import Collection
from dataclasses import replace
from ipaddress import IPv4Address

from nornir.core.task import Task

from lifecycle.errors import TargetError
from lifecycle.sdk.document import Document
from lifecycle.sdk.machines import Machine
from lifecycle.sdk.observation import Observation
from lifecycle.sdk.snapshot import Snapshot
from lifecycle.stages.fabric.blank import is_in_service
from lifecycle.stages.fabric.driver import Driver, Neighbour, PortState
from lifecycle.stages.fabric.eos import maintenance, state
from lifecycle.stages.fabric.eos.commit import LONGEST_SECONDS, Commit
from lifecycle.stages.fabric.eos.config import read_config, spellings_of_change
from lifecycle.stages.fabric.eos.dialect import EOS
from lifecycle.stages.fabric.eos.eapi import Eapi
from lifecycle.stages.fabric.eos.layers import layer_notes
from lifecycle.stages.fabric.eos.obstacles import obstacles
from lifecycle.stages.fabric.vendor_config import readings
from lifecycle.stages.fabric.vendor_config.displaced import refuse_displacement
from lifecycle.stages.fabric.vendor_config.listing import listing
from lifecycle.stages.fabric.vendor_config.parse import banners_in
from lifecycle.stages.fabric.vendor_config.secrets import masked_commands
from lifecycle.stages.fabric.vendor_config.tree import Tree

log = logging.getLogger(__name__)

# The switch pings one after another, and waits a second for each that is silent.
_PINGS_PER_REQUEST = 8
_NO_BGP = "BGP inactive"
_OTHER_SPELLING = "! If the chip rejects its word for a queue, these are sent with the other: tx-queue or uc-tx-queue"
_TIMER_IS_GONE = "the commit timer has fired or the switch has restarted, so the change is gone"


class EosDriver(Driver):
    longest_timer = LONGEST_SECONDS

    def __init__(self, task: Task) -> None:
        self.name = task.host.name
        self._eapi = Eapi(task)

    def observe(self, wanted: Document, *, saved_too: bool) -> Observation:
        startup = self._startup() if saved_too else None
        running = self._running()
        return replace(readings.observation(EOS, wanted, running, startup), in_service=is_in_service(running))

    def machine(self) -> Machine:
        version = self._eapi.show("show version")
        chassis = version.get("serialNumber") or version.get("systemMacAddress")  # A virtual switch may have no serial.
        return Machine(None, {"chassis": [chassis]} if chassis else {})

    def list_config(self, ours: Document) -> list[tuple[str, str]]:
        text = self._eapi.config("running")
        running = maintenance.without_diversion(read_config(text, inherited_mtu=False))
        return listing(EOS, running, banners_in(text), ours)

    def commands(self, document: Document) -> list[str]:
        text = self._eapi.config("running")
        likelier, *others = spellings_of_change(text, read_config(text), document)
        return masked_commands(likelier) + ([_OTHER_SPELLING] if others else [])

    def snapshot(self, wanted: Document) -> Snapshot:
        running = self._running()
        taken = readings.snapshot(EOS, wanted, running, self._startup())
        taken.refused.update(obstacles(running, wanted))
        taken.notes.update(layer_notes(running, wanted))
        if wanted and (obstacle := Commit(self._eapi).obstacle):
            taken.refused[next(iter(wanted))] = obstacle  # One is enough to stop the run.
        return taken

    def differing(self, document: Document) -> list[str]:
        return readings.differing(EOS, document, self._running())

    def load(self, document: Document, revert_within: float | None) -> list[str]:
        commit, text = Commit(self._eapi), self._eapi.config("running")
        running = read_config(text)
        if revert_within is None and not commit.is_armed:
            raise TargetError(_TIMER_IS_GONE)
        if revert_within is not None and commit.is_armed and not maintenance.is_diverted(running):
            raise TargetError("an earlier change still waits under the commit timer")
        commit.change(spellings_of_change(text, running, document), revert_within)
        refuse_displacement(EOS, document, running, self._running())
        return readings.differing(EOS, document, running)

    def end_timer(self) -> None:
        self.end_diversion()
        if not (commit := Commit(self._eapi)).is_armed:
            raise TargetError(_TIMER_IS_GONE)
        commit.end_timer()

    def confirm(self, document: Document) -> None:
        self.end_timer()
        # If the session has just expired, EOS commits a new, empty one of that name and reports success.
        running = self._running()
        if readings.differing(EOS, document, running) or maintenance.is_diverted(running):
            raise TargetError("the config changed back before the change was confirmed, so nothing is saved")
        Commit(self._eapi).save()

    def saved_config_matches(self, snapshot: Document) -> bool:
        startup = self._startup()
        return not maintenance.is_diverted(startup) and readings.saved_config_matches(EOS, snapshot, startup)

    def has_unconfirmed(self) -> bool:
        return Commit(self._eapi).is_armed

    def revert(self) -> None:
        if not (commit := Commit(self._eapi)).is_armed:
            log.info("%s: no change is unconfirmed; if one was committed, its timer or a restart undid it", self.name)
        commit.abort()
        self.end_diversion()

    def divert(self, within: float) -> None:
        commit = Commit(self._eapi)
        peers = state.bgp_states(self._eapi.json_or_text("show ip bgp summary", none_if=[_NO_BGP]))
        # A timer that runs already ends the diversion too, and a change under it gets no more time.
        commit.change([maintenance.entering(peers)], None if commit.is_armed else within)

    def end_diversion(self) -> None:
        if lines := maintenance.leaving(self._running()):
            self._eapi.configure(lines)

    def version(self) -> str:
        return str(self._eapi.show("show version")["version"])

    def bgp_states(self) -> dict[str, str]:
        # Older releases, and the routing model `ribd`, have no summary of all families. The latter has no EVPN either.
        lacking = (_NO_BGP, "Not supported")
        if whole := self._eapi.show_if_supported("show bgp summary vrf all", none_if=lacking):
            return state.bgp_states(whole)
        return state.bgp_states(
            self._eapi.json_or_text("show ip bgp summary vrf all", none_if=[_NO_BGP]),
            self._eapi.json_or_text("show ipv6 bgp summary vrf all", none_if=[_NO_BGP]),
            self._eapi.show_if_supported("show bgp evpn summary", none_if=lacking),
        )

    def paths(self, addresses: Collection[str]) -> dict[str, set[str]]:
        asked = [f"show ip route {IPv4Address(address)}/32" for address in addresses]
        tables = self._eapi.run(*asked, encoding="json") if asked else []
        return {address: state.ports_towards(address, table) for address, table in zip(addresses, tables, strict=True)}

    def reaches(self, addresses: Collection[str], source: str) -> set[str]:
        listed, answered = list(addresses), set()
        for start in range(0, len(listed), _PINGS_PER_REQUEST):
            some = listed[start : start + _PINGS_PER_REQUEST]
            pings = (f"ping {IPv4Address(address)} timeout 1 repeat 1 source {IPv4Address(source)}" for address in some)
            for address, output in zip(some, self._eapi.run(*pings), strict=True):
                if re.search(r" [1-9]\d* received", output["output"]):
                    answered.add(address)
        return answered

    def neighbours(self) -> dict[str, list[Neighbour]]:
        detail = self._eapi.json_or_text("show lldp neighbors detail", "show lldp neighbors")
        return state.neighbours(detail, self._eapi.show("show clock")["utcTime"])

    def ports(self) -> dict[str, PortState]:
        interfaces = self._eapi.json_or_text("show interfaces", "show interfaces status")
        return state.ports(interfaces, self._eapi.show_if_supported("show priority-flow-control counters"))

    def _running(self) -> Tree:
        return read_config(self._eapi.config("running"))

    def _startup(self) -> Tree:
        return read_config(self._eapi.config("startup"))
