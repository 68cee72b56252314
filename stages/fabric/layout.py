"""Generates the cabling. Each cable depends only on the numbers of its two devices."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache

from lifecycle.names import count_of, fold
from lifecycle.site.site import Site
from lifecycle.stages.fabric.intent import End, Link
from lifecycle.stages.fabric.model import MAX_PORTS, FabricFile
from lifecycle.stages.fabric.numbering import numbering_advice
from lifecycle.stages.fabric.platforms import platform_named
from lifecycle.stages.fabric.problems import Problems

MAX_CABLES = 2**19
Numbers = Mapping[str, int]


def front_ports(site: Site, fabric: FabricFile, switch: str) -> Sequence[str]:
    """Returns a switch's ports, in the order in which they are cabled and as the switch spells them."""
    entry = site.switches[switch]
    return _front_ports(entry.platform, tuple(getattr(fabric.ports, entry.role)))


@cache
def _front_ports(platform_name: str, stated: tuple[str, ...]) -> Sequence[str]:
    platform = platform_named(platform_name)
    if stated:
        return [platform.canonical_port(name) for name in stated]
    return [platform.port_name(number + 1) for number in range(MAX_PORTS)]


def generate(
    site: Site, fabric: FabricFile, nodes: Numbers, leaves: Numbers, spines: Numbers, problems: Problems
) -> list[Link]:
    """Returns all links.

    A leaf's ports go to its nodes and then to its spines, and a spine's to its leaves, all in the order of their
    numbers.
    """
    rails, is_plain = fabric.rail_names, fabric.layout == "plain"
    # Rail-optimised, a unit of nodes has a leaf for each rail. Plain, it has one, and a node takes a row of ports.
    leaves_per_unit, ports_per_node = (1, len(rails)) if is_plain else (len(rails), 1)
    downlinks, uplinks = fabric.nodes_per_leaf * ports_per_node, fabric.uplinks
    ports = {switch: front_ports(site, fabric, switch) for switch in (*leaves, *spines)}
    _check_leaves(fabric, nodes, leaves, leaves_per_unit, problems)
    for role, switches in (("leaf", leaves), ("spine", spines)):
        for names in {id(ports[switch]): ports[switch] for switch in switches}.values():
            for name in [name for name, count in Counter(names).items() if count > 1][:1]:
                problems.add(["ports", role], f"{name} is listed twice, in two spellings", "Name each port once.")
    if (cables := len(nodes) * len(rails) + len(leaves) * len(spines) * uplinks) > MAX_CABLES:
        problems.add(["nodes"], f"these are {cables:,} cables", f"A fabric can have {MAX_CABLES:,}. Split the site.")
    last_spine, last_leaf = max(spines.values(), default=0), max(leaves.values(), default=0)
    for role, switches, needed, uses in (
        ("leaf", leaves, downlinks + last_spine * uplinks, f"{downlinks} for nodes and {uplinks} for each spine"),
        ("spine", spines, last_leaf * uplinks, f"{uplinks} for each leaf"),
    ):
        if switches and needed > (there := min(len(ports[switch]) for switch in switches)):
            last = last_spine if role == "leaf" else last_leaf
            problems.add(
                ["ports", role],
                f"a {role} needs {needed} ports ({uses} up to number {last}), and has {there}",
                "List more ports, or change `uplinks`, `nodes_per_leaf` or the switches' numbers.",
            )
    problems.raise_any()

    leaf_numbered, links = {number: name for name, number in leaves.items()}, []
    for node, number in nodes.items():
        unit, slot = divmod(number - 1, fabric.nodes_per_leaf)
        for rail, name in enumerate(rails):
            leaf = leaf_numbered[unit * leaves_per_unit + rail % leaves_per_unit + 1]
            port = ports[leaf][slot * ports_per_node + rail % ports_per_node]
            links.append(Link(End(leaf, port), End(node, name), rail))
    for leaf, leaf_number in leaves.items():
        for spine, spine_number in spines.items():
            near, far = downlinks + (spine_number - 1) * uplinks, (leaf_number - 1) * uplinks
            for cable in range(uplinks):
                links.append(Link(End(leaf, ports[leaf][near + cable]), End(spine, ports[spine][far + cable])))
    return links


def _check_leaves(fabric: FabricFile, nodes: Numbers, leaves: Numbers, per_unit: int, problems: Problems) -> None:
    """Reports nodes whose numbers put them on a leaf that the site does not have."""
    units: dict[int, list[str]] = {}
    for node, number in nodes.items():
        units.setdefault((number - 1) // fabric.nodes_per_leaf, []).append(node)
    there, rails = set(leaves.values()), count_of(len(fabric.rail_names), "rail")
    lacking = {
        unit: missing
        for unit in units
        if (
            missing := [
                number for number in range(unit * per_unit + 1, (unit + 1) * per_unit + 1) if number not in there
            ]
        )
    }
    if not lacking:
        return
    if len(leaves) < (needed := -(-len(nodes) // fabric.nodes_per_leaf) * per_unit):
        problems.add(
            ["nodes"],
            f"{count_of(len(nodes), 'node')} on {rails} need {needed} {'leaf' if needed == 1 else 'leaves'} "
            f"at {fabric.nodes_per_leaf} nodes each, and site.yaml has {len(leaves)}",
            "Add switches with `role: leaf`, or change `rails` or `nodes_per_leaf`.",
        )
        return
    unit, missing = next(iter(lacking.items()))
    problems.add(
        ["nodes"],
        f"by their numbers, {fold(units[unit])} belong on leaf number {', '.join(map(str, missing))}, "
        "which site.yaml lacks",
        f"Add the leaf, or change the numbers. {numbering_advice(list(nodes) if min(there) == 1 else list(leaves))}",
    )
