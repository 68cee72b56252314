"""The fabric as planned: its cables, addresses and AS numbers."""

from dataclasses import dataclass, field
from functools import cached_property

from lifecycle.site.site import Site
from lifecycle.stages.fabric.addressing import Addressing, Router, rail_networks
from lifecycle.stages.fabric.cabling_file import read_cabling
from lifecycle.stages.fabric.intent import Link
from lifecycle.stages.fabric.layout import generate
from lifecycle.stages.fabric.model import FabricFile
from lifecycle.stages.fabric.numbering import StatedValues, numbers_of, read_stated_values
from lifecycle.stages.fabric.problems import Problems
from lifecycle.stages.fabric.tenants import Tenancy, read_tenancy


@dataclass(frozen=True)
class Topology:
    """The planned fabric."""

    intent: FabricFile
    routers: dict[str, Router]
    """Each switch's AS number and loopback.

    Unless `intent.has_addresses`, this and `links` have only the addresses that the site states.
    """
    links: list[Link]
    """All cables, each with a leaf's port as `a`. There are none if the site does not describe its cabling."""
    rail_networks: list[str]
    units: list[list[str]]
    """The groups of nodes that share the same leaves."""
    spines: list[str]
    is_infiniband: bool = False
    """Whether the fabric is InfiniBand.

    Then a switch's ports are numbers, a node's ports are its adapters, and no switch is logged in to.
    """
    tenancy: Tenancy = field(default_factory=Tenancy)

    @cached_property
    def all_rails(self) -> str:
        return str(self.intent.rail_network)

    @cached_property
    def _links_by_device(self) -> dict[str, list[Link]]:
        found: dict[str, list[Link]] = {}
        for link in self.links:
            found.setdefault(link.a.device, []).append(link)
            found.setdefault(link.b.device, []).append(Link(link.b, link.a, link.rail))
        return found

    def links_of(self, device: str) -> list[Link]:
        """Returns the device's links, each with its own end as `a`. A node has one for each rail, in order."""
        return self._links_by_device.get(device, [])

    def speed_of(self, link: Link) -> float | None:
        """Returns the speed that the link must run at, in Gb/s, or None if the site states none."""
        return self.intent.speed.spines if link.rail is None else self.intent.speed.nodes


def build_topology(site: Site) -> Topology:
    """Returns the site's topology. Raises FabricError, which the fabric stage reports."""
    return site.once(_build)


def _build(site: Site) -> Topology:
    fabric: FabricFile = site.configs["fabric"]
    problems = Problems(site)
    is_infiniband = any(switch.is_infiniband for switch in site.switches.values())
    leaves, spines = (
        [name for name in site.switches if site.switches[name].role == role] for role in ("leaf", "spine")
    )
    _check_described(fabric, is_infiniband, leaves, spines, problems)
    stated = read_stated_values(site, fabric, problems)
    problems.raise_any()

    if fabric.cabling:
        links = read_cabling(site, fabric, stated, problems)
        numbers = _numbers_for_addresses(site, links, stated, problems) if fabric.has_addresses else {}
    elif fabric.nodes:
        of_nodes = numbers_of(site.select(fabric.nodes), "node", stated, problems)
        of_leaves, of_spines = (
            numbers_of(leaves, "leaf", stated, problems),
            numbers_of(spines, "spine", stated, problems),
        )
        problems.raise_any()
        links, numbers = (
            generate(site, fabric, of_nodes, of_leaves, of_spines, problems),
            of_nodes | of_leaves | of_spines,
        )
    else:
        links, numbers = [], {}
    problems.raise_any()

    addressing = Addressing(site, fabric, stated, numbers, problems)
    routers, links = addressing.routers(), addressing.links(links)
    addressing.check_apart()
    tenancy = read_tenancy(site, fabric, links, problems)
    problems.raise_any()
    networks = list(map(str, rail_networks(fabric)))
    return Topology(fabric, routers, links, networks, _units(links), spines, is_infiniband, tenancy)


def _check_described(
    fabric: FabricFile, is_infiniband: bool, leaves: list[str], spines: list[str], problems: Problems
) -> None:
    if not fabric.nodes and not fabric.cabling and (fabric.has_addresses or is_infiniband or fabric.tenants):
        advice = "Add `nodes:`, or `cabling:` with a CSV file."
        advice += "" if is_infiniband else " `manage: [qos]` needs neither."
        problems.add([], "the key 'nodes' is missing", advice)
    elif not leaves and not spines:
        problems.add(["nodes"], "site.yaml has no switches", "Declare them, with `role: leaf` or `role: spine`.")
    elif not spines and (fabric.nodes or fabric.cabling) and (len(leaves) > 1 or "routing" in fabric.manage):
        problems.add(["nodes"], "site.yaml has 0 spines", "Declare at least one with `role: spine`.")
    if fabric.ports.nodes and "rails" in fabric.model_fields_set and fabric.rails != len(fabric.ports.nodes):
        cause = f"`rails` is {fabric.rails}, and these are {len(fabric.ports.nodes)}"
        problems.add(["ports", "nodes"], cause, "Name a port for each rail, or leave `rails` out.")
    for key in ("layout", "nodes_per_leaf", "uplinks") if fabric.cabling else ():
        if key in fabric.model_fields_set:
            problems.add([key], f"`{key}` is for generated cabling, and this comes from a file", "Remove it.")


def _numbers_for_addresses(site: Site, links: list[Link], stated: StatedValues, problems: Problems) -> dict[str, int]:
    """Returns the numbers of the devices that have something derived. The others need none, whatever their names."""
    in_need = {name for name in site.switches if name not in stated.loopbacks}
    in_need |= {name for name, switch in site.switches.items() if switch.role == "leaf" and name not in stated.asns}
    for near, far, rail in links:
        if (near.device, near.port) not in stated.addresses and (far.device, far.port) not in stated.addresses:
            in_need |= {far.device} if rail is not None else {near.device, far.device}
    by_role: dict[str, list[str]] = {}
    for name in filter(in_need.__contains__, site.devices):
        by_role.setdefault(site.switches[name].role if name in site.switches else "node", []).append(name)
    return {
        name: number
        for role, names in by_role.items()
        for name, number in numbers_of(names, role, stated, problems).items()
    }


def _units(links: list[Link]) -> list[list[str]]:
    leaves: dict[str, set[str]] = {}
    for link in links:
        if link.rail is not None:
            leaves.setdefault(link.b.device, set()).add(link.a.device)
    units: dict[frozenset[str], list[str]] = {}
    for node, node_leaves in leaves.items():
        units.setdefault(frozenset(node_leaves), []).append(node)
    return list(units.values())
