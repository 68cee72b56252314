"""From the fabric's intent to each switch's configuration."""

from functools import lru_cache

from lifecycle.engine.document import Disruption, Document, Fields, Resource
from lifecycle.engine.stage import Behaviour, Check, Inputs, later
from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.site import Site
from lifecycle.stages.fabric.model import FabricFile
from lifecycle.stages.fabric.sections import interface_section, section_fields
from lifecycle.stages.fabric.topology import Topology, build_topology

# The second makes ECMP hash on ports too, so that the flows between two nodes spread over the spines.
_KERNEL = {"net.ipv4.ip_forward": "1", "net.ipv4.fib_multipath_hash_policy": "1"}
# A node's network comes and goes with its port's address, which drains that node alone.
_CALM = ("description", "saved", "ipv4 unicast: network *")


def desired(inputs: Inputs) -> dict[str, Document]:
    try:
        topology = build_topology(inputs.site)
    except ProblemError as error:
        inputs.site.sources["fabric"].report(["nodes"], error.cause, error.suggestion)
        return {}
    return {switch: _document(topology, switch) for switch in topology.routers}


def _document(topology: Topology, switch: str) -> Document:
    router, links = topology.routers[switch], topology.links_of(switch)
    # Written as FRR prints it back: no defaults, and its own spelling.
    bgp = [
        f"router bgp {router.asn}",
        f" bgp router-id {router.loopback}",
        " bgp bestpath as-path multipath-relax",
        " neighbor fabric peer-group",
        " neighbor fabric remote-as external",
        *(f" neighbor {link.a.port} interface peer-group fabric" for link in links if link.rail is None),
        " address-family ipv4 unicast",
        f"  network {router.loopback}/32",
        *(f"  network {link.a.address}" for link in links if link.a.ip),
        " exit-address-family",
    ]
    loopback = ["interface lo", f" ip address {router.loopback}/32"]
    behind = _nodes_behind(topology, switch)
    disruption = Disruption.DRAIN if behind else Disruption.RESTART

    def resource(fields: Fields, lines: list[str] | None = None, cuts_off: tuple[str, ...] = behind) -> Resource:
        payload = {"lines": lines} if lines else {}
        return Resource(fields, payload, disruption=disruption, calm=_CALM, cuts_off=cuts_off)

    document = {("sysctl", key): resource({"value": value}) for key, value in _KERNEL.items()}
    sections = {("config", loopback[0]): resource(section_fields(loopback), loopback)}
    for near, far, rail in links:
        cuts_off = behind if rail is None else (far.device,)
        fields, lines = interface_section(near.port, f"{far.device} {far.port}", near.ip and near.address)
        document["ports", near.port] = _port(topology.intent.mtu, disruption, cuts_off)
        sections["config", lines[0]] = resource(fields, lines, cuts_off)
    return document | sections | {("config", "router bgp"): resource(section_fields(bgp), bgp)}


@lru_cache(maxsize=256)
def _port(mtu: int, disruption: Disruption, cuts_off: tuple[str, ...]) -> Resource:
    return Resource({"mtu": mtu, "state": "up"}, disruption=disruption, calm=_CALM, cuts_off=cuts_off)


def _nodes_behind(topology: Topology, switch: str) -> tuple[str, ...]:
    """Those that lose a rail with the switch. For a spine that is none, unless it is the only one."""
    links = topology.links_of(switch)
    if own := tuple(link.b.device for link in links if link.rail is not None):
        return own
    return tuple(node for unit in topology.units for node in unit) if topology.spines == [switch] else ()


def _spines(site: Site) -> list[str]:
    return [name for name, switch in site.switches.items() if switch.role == "spine"]


def _cabled_pairs(site: Site) -> list[tuple[str, str]]:
    return [(link.a.device, link.b.device) for link in build_topology(site).links]


def _leaves_of_each_unit(site: Site) -> list[list[str]]:
    topology = build_topology(site)
    return [[link.b.device for link in topology.links_of(unit[0])] for unit in topology.units]


BEHAVIOUR = Behaviour(
    FabricFile,
    desired,
    owner=later("lifecycle.stages.fabric.owner:FabricOwner"),
    checks=(
        Check("bgp", later("lifecycle.stages.fabric.checks:bgp_peers"), gate=True),
        Check("ecmp", later("lifecycle.stages.fabric.checks:ecmp")),
        Check("cabling", later("lifecycle.stages.fabric.checks:cabling"), affected_by=("bootstrap",)),
        Check("rails", later("lifecycle.stages.fabric.checks:jumbo_pings"), affected_by=("bootstrap",)),
    ),
    repairable=("config", "ports"),
    links=_cabled_pairs,
    controllers=_spines,
    redundant=_leaves_of_each_unit,
    facts=later("lifecycle.stages.fabric.checks:switch_facts"),
)
