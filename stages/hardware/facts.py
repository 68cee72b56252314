"""A server's facts, from its BMC and from the node itself."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, get_args

from lifecycle.errors import TargetError
from lifecycle.sdk.environment import Environment
from lifecycle.stages.hardware.addresses import FIRMWARE
from lifecycle.stages.hardware.bmc.inventory import read_server
from lifecycle.stages.hardware.inside import facts as from_inside
from lifecycle.stages.hardware.inside.reading import Inside, read_nodes
from lifecycle.stages.hardware.model import tool_timeouts
from lifecycle.stages.hardware.server import PartKind, Server

_PART_KINDS: tuple[PartKind, ...] = get_args(PartKind)
_PLAIN = (
    *("manufacturer", "model", "serial", "sku", "bios_version", "cpus", "memory_gib", "health", "power"),
    *("power_redundancy", "firmware"),
)


@dataclass(frozen=True)
class Seen:
    """None is what was not asked: a node without a BMC, or the inside of one that is off."""

    server: Server | TargetError | None
    inside: Inside | TargetError | None


def look_at(env: Environment, nodes: Sequence[str]) -> dict[str, Seen]:
    with_bmc = [node for node in nodes if env.site.nodes[node].bmc]
    servers = env.connections.bmcs.each(with_bmc, lambda _, redfish: read_server(redfish, (*_PART_KINDS, FIRMWARE)))
    off = {node for node, server in servers.items() if isinstance(server, Server) and server.power == "Off"}
    insides = read_nodes(env, tool_timeouts(env.site, [node for node in nodes if node not in off]))
    return {node: Seen(servers.get(node), insides.get(node)) for node in nodes}


def hardware_facts(env: Environment, nodes: Sequence[str]) -> dict[str, tuple[dict[str, Any], str | None]]:
    """Being off, or having no BMC or no driver, gives nulls. Only what should answer and does not gives a reason."""
    found = {}
    for node, seen in look_at(env, nodes).items():
        server = seen.server if isinstance(seen.server, Server) else Server()
        facts = _of_server(server) | dict.fromkeys(from_inside.FACTS)
        reasons = [str(each) for each in (seen.server, seen.inside) if isinstance(each, TargetError)]
        reasons += [f"BMC: its GPUs may not all be listed: {server.gaps['gpus']}"] if "gpus" in server.gaps else []
        if isinstance(seen.inside, Inside):
            facts |= from_inside.facts_of(seen.inside)
            reasons += filter(None, [from_inside.problem_of(seen.inside)])
        found[node] = (facts, "; ".join(reasons) or None)
    return found


def _of_server(server: Server) -> dict[str, Any]:
    parts = {
        "processors" if kind == "cpus" else kind: [asdict(part) for part in server.parts[kind]]
        if kind in server.parts
        else None
        for kind in _PART_KINDS
    }
    for gpu in parts["gpus"] or ():
        gpu["id"] = gpu["slot"]
    return {name: getattr(server, name) for name in _PLAIN} | parts | {"incomplete": server.gaps or None}
