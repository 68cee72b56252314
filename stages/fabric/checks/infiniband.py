"""Runs `ibnetdiscover` on nodes, and maps what it finds to the plan's names."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from lifecycle.errors import TargetError
from lifecycle.stages.fabric.checks.cables import ObservedCabling
from lifecycle.stages.fabric.checks.ibnetdiscover import IbLink, IbNode, read_subnet
from lifecycle.stages.fabric.checks.identify import Certainty, Identity, NameResolver, Plug
from lifecycle.stages.fabric.checks.nics import Nic, nic_named
from lifecycle.stages.fabric.checks.view import FabricView, readable
from lifecycle.stages.fabric.topology import Topology

_MOST_NODES = 3
_TIMEOUT = 180


@dataclass
class Discovery:
    """The InfiniBand fabric as ibnetdiscover shows it."""

    cabling: ObservedCabling = field(default_factory=ObservedCabling)
    links: dict[Plug, IbLink] = field(default_factory=dict)
    """The links, by switch port."""
    missing: dict[str, TargetError] = field(default_factory=dict)
    """The switches that were not found."""


def discover(view: FabricView) -> Discovery:
    """Returns the discovered fabric. The checks of one round share one discovery."""
    return view.once("infiniband", [""], lambda _: {"": _discover(view)})[""]


def _discover(view: FabricView) -> Discovery:
    """Runs ibnetdiscover from one port after another, until all targets are found.

    A node's first adapter may be unplugged or on a storage network, and each rail may be a subnet of its own.
    """
    nodes = [node for unit in view.topology.units for node in unit if node in view.linked]
    nics = readable(view.nics(nodes))
    resolver = NameResolver(view.site, view.topology, nics)
    stated = view.settings.discover_from
    # One of each unit first, so that a dead leaf does not cut off all that are tried.
    firsts = [node for unit in view.topology.units for node in unit[:1] if node in nics]
    sources = view.site.select(stated) if stated else list(dict.fromkeys([*firsts, *nics, *nodes]))
    subnet: dict[str, IbNode] = {}
    found, errors = Discovery(), []
    for node, port in _starts(view, sources[:_MOST_NODES]):
        if any(far.plug == (node, port) for _, far in found.cabling.cables):
            continue
        try:
            subnet |= _run(view, node, _adapter_of(nics.get(node, []), port))
        except TargetError as error:
            errors.append(f"{node}: {error}")
            continue
        found = name_subnet(view.topology, resolver, subnet)
        if found.cabling.switches.issuperset(view.targets):
            break
    why = errors[0] if errors else "there is no node to run ibnetdiscover on"
    if subnet:
        why = "ibnetdiscover finds no switch of this name; if it is on, put its GUID under `checks.aliases`"
    for switch in view.targets:
        if switch not in found.cabling.switches:
            found.missing.setdefault(switch, TargetError(why))
    return found


def _starts(view: FabricView, nodes: list[str]) -> list[tuple[str, str]]:
    """Returns the nodes and ports to start from.

    A node outside the plan, such as the subnet manager's, uses its default port.
    """
    return [(node, port) for node in nodes for port in [link.a.port for link in view.topology.links_of(node)] or [""]]


def _adapter_of(nics: list[Nic], port: str) -> str | None:
    if (nic := nic_named(nics, port)) and nic.adapter:
        return nic.adapter
    if rail := re.fullmatch(r"rail(\d+)", port):
        return f"mlx5_{rail[1]}"
    return port if re.fullmatch(r"mlx\d_\d+", port) else None


def _run(view: FabricView, node: str, adapter: str | None) -> dict[str, IbNode]:
    done = view.env.connections.ssh.run(
        node, ["ibnetdiscover", *(["-C", adapter] if adapter else [])], timeout=_TIMEOUT
    )
    if done.status == 127:
        raise TargetError("ibnetdiscover is not installed; it is in the package infiniband-diags")
    if done.status:
        raise TargetError(re.sub(r"\[(pid )?\d+\] ", "", done.complaint))
    return read_subnet(done.stdout)


def name_subnet(topology: Topology, resolver: NameResolver, subnet: Mapping[str, IbNode]) -> Discovery:
    """Returns the subnet with the plan's names for its devices and ports."""
    found = Discovery()
    names = {guid: resolver.device(guid) or resolver.device(node.names[0]) for guid, node in subnet.items()}
    counts = Counter(names[guid] for guid, node in subnet.items() if node.is_switch)
    for guid, name in names.items():
        if name and subnet[guid].is_switch and counts[name] > 1:
            found.missing[name] = TargetError(f"{counts[name]} switches have this name; give each its own")
            names[guid] = None
    for guid, node in subnet.items():
        far_ends = {
            number: _identify(topology, resolver, link, subnet, names[link.guid]) for number, link in node.links.items()
        }
        if not (switch := names[guid]) or not node.is_switch:
            foreign = node.names[0] or f"0x{guid}"
            found.cabling.remarks |= {far.plug: f"is on {foreign} {number}" for number, far in far_ends.items()}
            continue
        found.cabling.switches.add(switch)
        for number in range(1, node.port_count + 1):
            near = Plug(switch, str(number))
            found.cabling.is_up[near] = number in node.links
            if link := node.links.get(number):
                found.links[near] = link
                found.cabling.cables.append((near, far_ends[number]))
    _doubt_clones(found.cabling)
    return found


def _identify(
    topology: Topology, resolver: NameResolver, link: IbLink, subnet: Mapping[str, IbNode], device: str | None
) -> Identity:
    far = subnet[link.guid]
    host, adapter = far.names
    if far.is_switch and device:
        return Identity(Plug(device, str(link.port)), Certainty.PORT)
    if not far.is_switch and (plug := resolver.holder_of(link.guid)):
        device, adapter = plug
    if not device and (far.is_switch or host.lower() in ("", "localhost")):
        return Identity(Plug(f'"{far.description}"', f"(GUID 0x{link.guid})"), Certainty.NAMELESS)
    port = _planned_adapter(topology, resolver, device, adapter) if device else adapter
    if not port:
        return Identity(Plug(device or host, f"({adapter or 'GUID 0x' + link.guid})"), Certainty.DEVICE)
    return Identity(Plug(device or host, port if link.port == 1 else f"{port}/{link.port}"), Certainty.PORT)


def _planned_adapter(topology: Topology, resolver: NameResolver, node: str, reported: str) -> str | None:
    """Returns the plan's name for a node's adapter, or None if that cannot be told."""
    if resolver.is_planned(plug := Plug(node, resolver.port(node, reported))):
        return plug.port
    planned = {_adapter_of([], link.a.port): link.a.port for link in topology.links_of(node)}
    if None in planned:
        return None
    if counted := re.fullmatch(r"HCA-(\d+)", reported):
        # It counts the adapters from 1, in an order that is certain only while their numbers have one digit.
        if any(re.search(r"_\d\d", name or "") for name in planned):
            return None
        reported = f"mlx5_{int(counted[1]) - 1}"
    return planned.get(reported, reported) if reported.startswith("mlx") else None


def _doubt_clones(seen: ObservedCabling) -> None:
    """Marks cables as doubtful if several lead to adapters with the same description, as cloned servers have."""
    places: dict[Plug, list[Plug]] = {}
    for near, far in seen.cables:
        if far.certainty is Certainty.PORT:
            places.setdefault(far.plug, []).append(near)
    for far_plug, nears in places.items():
        if len(nears) > 1:
            doubt = f"the adapters on {' and '.join(map(str, nears[:3]))} all call themselves {far_plug}"
            seen.doubts |= dict.fromkeys(nears, doubt)
    seen.cables = [cable for cable in seen.cables if cable[0] not in seen.doubts]
