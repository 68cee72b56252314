"""Collects a server's facts from its BMC and in-band."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, get_args

from lifecycle.errors import TargetError
from lifecycle.sdk.environment import Environment
from lifecycle.stages.hardware.addresses import FIRMWARE
from lifecycle.stages.hardware.bmc.inventory import read_server
from lifecycle.stages.hardware.in_band import facts as in_band_facts
from lifecycle.stages.hardware.in_band.reading import InBandReading, read_nodes
from lifecycle.stages.hardware.model import tool_timeouts
from lifecycle.stages.hardware.server import PartKind, Server

_PART_KINDS: tuple[PartKind, ...] = get_args(PartKind)
_PLAIN = (
    *("manufacturer", "model", "serial", "sku", "bios_version", "cpus", "memory_gib", "health", "power"),
    *("power_redundancy", "firmware"),
)


@dataclass(frozen=True)
class HardwareReading:
    """What was read of one node. `server` is None without a BMC, and `in_band` is None if the node is off."""

    server: Server | TargetError | None
    in_band: InBandReading | TargetError | None


def read_hardware(env: Environment, nodes: Sequence[str]) -> dict[str, HardwareReading]:
    """Reads the whole inventory of each node through its BMC, and then in-band."""
    with_bmc = [node for node in nodes if env.site.nodes[node].bmc]
    servers = env.connections.bmcs.each(with_bmc, lambda _, redfish: read_server(redfish, (*_PART_KINDS, FIRMWARE)))
    off = {node for node, server in servers.items() if isinstance(server, Server) and server.power == "Off"}
    in_band = read_nodes(env, tool_timeouts(env.site, [node for node in nodes if node not in off]))
    return {node: HardwareReading(servers.get(node), in_band.get(node)) for node in nodes}


def hardware_facts(env: Environment, nodes: Sequence[str]) -> dict[str, tuple[dict[str, Any], str | None]]:
    """Returns each node's facts and read errors. Being off, or having no BMC or driver, only gives nulls."""
    found = {}
    for node, seen in read_hardware(env, nodes).items():
        server = seen.server if isinstance(seen.server, Server) else Server()
        facts = _of_server(server) | dict.fromkeys(in_band_facts.FACTS)
        reasons = [str(result) for result in (seen.server, seen.in_band) if isinstance(result, TargetError)]
        reasons += [f"BMC: its GPUs may not all be listed: {server.gaps['gpus']}"] if "gpus" in server.gaps else []
        if isinstance(seen.in_band, InBandReading):
            facts |= in_band_facts.facts_of(seen.in_band)
            reasons += filter(None, [in_band_facts.problem_of(seen.in_band)])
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
