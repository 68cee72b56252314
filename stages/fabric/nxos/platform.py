"""The platform for NX-OS: checks a switch's intent, and turns it into config."""

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from lifecycle.sdk.document import Address, Disruption, Document
from lifecycle.stages.fabric.driver import Driver, Platform
from lifecycle.stages.fabric.intent import Link, Routing, SwitchIntent
from lifecycle.stages.fabric.nxos import acls, qos
from lifecycle.stages.fabric.nxos.dialect import NXOS, PFC, full_port_name
from lifecycle.stages.fabric.vendor_config.own_lines import with_own_lines
from lifecycle.stages.fabric.vendor_config.parts import Lines, Section, line_of
from lifecycle.stages.fabric.vendor_config.render import rendered
from lifecycle.stages.fabric.vendor_config.resources import Owned, document_of
from lifecycle.stages.fabric.vendor_config.tree import Tree

if TYPE_CHECKING:
    from nornir.core.task import Task

_PORT = re.compile(r"Ethernet\d+(/\d+){1,2}", re.ASCII)
_DESCRIPTION = re.compile(r"[\w .:/@+,()-]{1,254}", re.ASCII)
# Lines on a port that we leave alone: those that depend on the cable, and QoS and ACLs, which are separate resources.
_NOT_OWNED_ON_A_PORT = rf"(no )?(speed|duplex|fec|negotiate|link|mac-address|{PFC}|service-policy|ip access-group) "
# A node's network comes and goes with its port's address, which drains that node alone.
_UPDATABLE_IN_PLACE = ("*description", "saved", "ipv4 unicast network *")
_TEMPLATE = "LIFECYCLE"
_ECMP_WIDTHS = (64, 128)


class NxosPlatform(Platform):
    policy_names = qos.POLICY_NAMES
    needs_timer_test = True

    def port_name(self, number: int) -> str:
        return f"Ethernet1/{number}"

    def canonical_port(self, name: str) -> str:
        return full_port_name(name)

    def refusals(self, intent: SwitchIntent) -> list[str]:
        found = [*_port_refusals(intent), *acls.refusals(intent.acls), *_line_refusals(intent.lines)]
        if intent.lossless:
            found += qos.refusals(intent.lossless)
        if intent.routing and _uplinks(intent) > _ECMP_WIDTHS[-1]:
            found.append(f"ECMP takes {_ECMP_WIDTHS[-1]} paths at most, and it has {_uplinks(intent)} uplinks")
        return found + (_owned(intent)[1] if intent.lines else [])

    def document(self, intent: SwitchIntent) -> Document:
        return document_of(NXOS, _owned(intent)[0])

    def render(self, intent: SwitchIntent) -> str:
        return rendered(NXOS, _owned(intent)[0])

    def connect(self, task: "Task") -> Driver:
        from lifecycle.stages.fabric.nxos.driver import NxosDriver

        return NxosDriver(task)


PLATFORM = NxosPlatform()


def _port_refusals(intent: SwitchIntent) -> Iterator[str]:
    if intent.mtu and intent.mtu % 2:
        yield f"a routed port takes only an even MTU, not {intent.mtu}"
    for near, far, _ in intent.links:
        if not _PORT.fullmatch(near.port):
            yield f"{near.port!r} is not a front port; those are named like Ethernet1/1 or Ethernet1/1/2"
        if intent.mtu and not _DESCRIPTION.fullmatch(f"{far.device} {far.port}"):
            yield f"{far.port!r} cannot be part of a port's description"


def _line_refusals(lines: Sequence[str]) -> Iterator[str]:
    for line in (" ".join(line.split()) for line in lines):
        if re.match(r"password (?![367] \S)", line) and not NXOS.is_protected(line):
            yield f"the line `{NXOS.quoted(line)}` would never read back; give the switch's encrypted form"
        elif re.search(r"\|| >", line):
            yield f"the line `{NXOS.quoted(line)}` is refused: the switch would take `|` or `>` for a pipe"


def _owned(intent: SwitchIntent) -> tuple[dict[Address, Owned], list[str]]:
    """Returns the parts that we own, and the reasons why some of the site's own lines are refused."""
    behind = intent.behind
    disruption = Disruption.DRAIN if behind else Disruption.RESTART
    owned: dict[Address, Owned] = {}
    if intent.mtu:
        owned["config", "feature lldp"] = Owned(Lines([line_of(NXOS, (), "feature lldp")]))
        for link in intent.links:
            port, drains_nodes = _port(link, intent.mtu), behind if link.rail is None else (link.b.device,)
            owned["config", port.header] = Owned(port, disruption, _UPDATABLE_IN_PLACE, drains_nodes)
    lines = intent.lines
    if routing := intent.routing:
        loopback = Section("interface loopback0", {f"ip address {routing.loopback}/32": {}})
        owned["config", "feature bgp"] = Owned(Lines([line_of(NXOS, (), "feature bgp")]))
        owned["config", loopback.header] = Owned(loopback, disruption, _UPDATABLE_IN_PLACE, behind)
        owned["config", "router bgp"] = Owned(_bgp(routing, intent), disruption, _UPDATABLE_IN_PLACE, behind)
        # Each leaf has its own AS number, so lines for a role cannot state it.
        lines = [f"{line.rstrip()} {routing.asn}" if line.strip() == "router bgp" else line for line in lines]
    if intent.lossless:
        owned |= qos.owned(intent.lossless)
    owned |= acls.owned(intent.acls)
    return with_own_lines(NXOS, owned, lines, Owned(Lines(()), disruption, _UPDATABLE_IN_PLACE, behind))


def _port(link: Link, mtu: int) -> Section:
    body: Tree = {f"description {link.b.device} {link.b.port}": {}, "no switchport": {}, f"mtu {mtu}": {}}
    if link.a.ip:
        body[f"ip address {link.a.address}"] = {}
    body["no shutdown"] = {}
    return Section(f"interface {link.a.port}", body, _NOT_OWNED_ON_A_PORT)


def _uplinks(intent: SwitchIntent) -> int:
    return sum(link.rail is None for link in intent.links) if intent.role == "leaf" else 0


def _bgp(routing: Routing, intent: SwitchIntent) -> Section:
    networks = [f"{routing.loopback}/32"]
    networks += (_network(link.a.ip) for link in intent.links if link.rail is not None and link.a.ip)
    width = next((paths for paths in _ECMP_WIDTHS if paths >= _uplinks(intent)), _ECMP_WIDTHS[-1])
    body: Tree = {
        f"router-id {routing.loopback}": {},
        "bestpath as-path multipath-relax": {},
        "log-neighbor-changes": {},
        "address-family ipv4 unicast": {f"network {network}": {} for network in networks}
        | {f"maximum-paths {width}": {}},
        # A diversion is announced with a community.
        f"template peer {_TEMPLATE}": {"address-family ipv4 unicast": {"send-community": {}}},
    }
    for _, far, rail in intent.links:
        if rail is None:
            body[f"neighbor {far.ip}"] = {
                f"inherit peer {_TEMPLATE}": {},
                f"remote-as {routing.peer_asns[far.device]}": {},
                f"description {far.device}": {},
            }
    return Section(f"router bgp {routing.asn}", body)


def _network(ip: str) -> str:
    start, _, last = ip.rpartition(".")
    return f"{start}.{int(last) & ~1}/31"
