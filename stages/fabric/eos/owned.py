"""Turns a switch's intent into the parts of its EOS config that we own."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from ipaddress import IPv4Network, collapse_addresses

from lifecycle.sdk.document import Address, Disruption
from lifecycle.stages.fabric.eos.dialect import EOS, MOST_PATHS, PFC, one_value_each
from lifecycle.stages.fabric.eos.qos import qos_parts
from lifecycle.stages.fabric.intent import Acl, Link, Routing, SwitchIntent
from lifecycle.stages.fabric.vendor_config.own_lines import with_own_lines
from lifecycle.stages.fabric.vendor_config.parts import Lines, Part, Section, line_of
from lifecycle.stages.fabric.vendor_config.resources import Owned
from lifecycle.stages.fabric.vendor_config.tree import Tree

_GROUP = "fabric"
# A node's network comes and goes with its port's address, which drains that node alone.
_UPDATABLE_IN_PLACE = ("description", "saved", "address-family ipv4 network *", "neighbor * description")
# Lines on a port that we leave alone: those that depend on the cable, SNMP, and policies, which are separate resources.
_NOT_OWNED_ON_A_PORT = (
    r"(no )?(speed|error-correction|phy|transceiver|link-debounce|snmp|service-profile|ip access-group) "
)
_NOT_OWNED_WITHOUT_QOS = (
    rf"{_NOT_OWNED_ON_A_PORT}|(no )?(qos|{PFC}|(uc-|mc-)?tx-queue|service-policy|shape|dcbx|flowcontrol)\b"
)


def owned_parts(intent: SwitchIntent) -> tuple[dict[Address, Owned], list[str]]:
    """Returns the parts, and the reasons why some of the site's own lines are refused."""
    disruption = Disruption.DRAIN if intent.behind else Disruption.RESTART

    def disruptive(part: Part, drains_nodes: tuple[str, ...] = intent.behind) -> Owned:
        return Owned(part, disruption, _UPDATABLE_IN_PLACE, drains_nodes)

    owned: dict[Address, Owned] = {}
    # A port's own QoS lines would win over the profile.
    excluded = _NOT_OWNED_ON_A_PORT if intent.lossless and intent.lossless.ports else _NOT_OWNED_WITHOUT_QOS
    for link in intent.links if intent.mtu else ():
        port = Section(f"interface {link.a.port}", _port(link, intent.mtu), excluded)
        owned["ports", link.a.port] = disruptive(port, intent.behind if link.rail is None else (link.b.device,))
    if routing := intent.routing:
        loopback = Section("interface Loopback0", {f"ip address {routing.loopback}/32": {}}, "description ")
        owned["config", "ip routing"] = disruptive(Lines([line_of(EOS, (), "ip routing")]))
        owned["config", loopback.header] = disruptive(loopback)
        owned["config", "router bgp"] = disruptive(Section(f"router bgp {routing.asn}", _bgp(routing, intent.links)))
    if intent.lossless:
        owned |= qos_parts(intent.lossless)
    for acl in intent.acls:
        rules: Tree = {f"{10 * number} {rule}": {} for number, rule in enumerate(_rules(acl), 1)}
        owned["acls", acl.name] = Owned(Section(f"ip access-list {acl.name}", rules))
        owned |= {("acl ports", port): _acl_attachment(port, acl.name) for port in acl.ports}
    lines = [single for entry in intent.lines for line in entry.splitlines() for single in one_value_each(line)]
    if routing:
        lines = [f"{line.rstrip()} {routing.asn}" if line.split() == ["router", "bgp"] else line for line in lines]
    return with_own_lines(EOS, owned, lines, disruptive(Lines(())))


def rule_count(acl: Acl) -> int:
    """Returns how many rules the ACL needs on EOS."""
    sources, permit, deny = (len(_spelled(tuple(networks))) for networks in (acl.sources, acl.permit, acl.deny))
    return sources * permit + deny + 1


def _port(link: Link, mtu: int | None) -> Tree:
    near, far, _ = link
    lines = [f"description {' '.join(f'{far.device} {far.port}'.split())}", f"mtu {mtu}", "no switchport"]
    return {line: {} for line in (*lines, f"ip address {near.address}", "no shutdown")}


def _bgp(routing: Routing, links: Sequence[Link]) -> Tree:
    lines = [
        f"router-id {routing.loopback}",
        f"maximum-paths {MOST_PATHS}",
        f"neighbor {_GROUP} peer group",
        # A spine that is about to change says so with a community.
        f"neighbor {_GROUP} send-community",
        f"neighbor {_GROUP} maximum-routes 0",
    ]
    family = [f"neighbor {_GROUP} activate", f"network {routing.loopback}/32"]
    for near, far, rail in links:
        if rail is None:
            lines.append(f"neighbor {far.ip} peer group {_GROUP}")
            lines.append(f"neighbor {far.ip} remote-as {routing.peer_asns[far.device]}")
        else:
            start, _, last = str(near.ip).rpartition(".")
            family.append(f"network {start}.{int(last) & ~1}/31")
    return {line: {} for line in lines} | {"address-family ipv4": {line: {} for line in family}}


def _rules(acl: Acl) -> Iterator[str]:
    for source in _spelled(tuple(acl.sources)):
        yield from (f"permit ip {source} {destination}" for destination in _spelled(tuple(acl.permit)))
    yield from (f"deny ip any {destination}" for destination in _spelled(tuple(acl.deny)))
    yield "permit ip any any"


@lru_cache(maxsize=1024)
def _spelled(networks: tuple[str, ...]) -> list[str]:
    """Returns the fewest networks that cover these, spelled as EOS prints them."""
    return [
        {0: "any", 32: f"host {network.network_address}"}.get(network.prefixlen, str(network))
        for network in collapse_addresses(map(IPv4Network, networks))
    ]


@lru_cache(maxsize=4096)
def _acl_attachment(port: str, name: str) -> Owned:
    return Owned(Lines((line_of(EOS, (f"interface {port}",), f"ip access-group {name} in"),)))
