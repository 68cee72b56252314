"""A server's facts, from its BMC and from the node itself."""

from collections.abc import Sequence
from dataclasses import asdict, fields
from typing import Any

from lifecycle.engine.context import Context
from lifecycle.errors import TargetError
from lifecycle.stages.hardware.gpus import QUERY, parse_gpus
from lifecycle.stages.hardware.inventory import Server, read_server


def hardware_facts(context: Context, nodes: Sequence[str]) -> dict[str, tuple[dict[str, Any], str | None]]:
    """Being off, or having no BMC or no driver, gives nulls. Only what should answer and does not gives a reason."""
    with_bmc = [node for node in nodes if context.site.nodes[node].bmc]
    servers = context.bmcs.each(with_bmc, lambda _, redfish: read_server(redfish))
    off = {node for node, server in servers.items() if isinstance(server, Server) and server.power == "Off"}
    reports = context.transport.run_each({node: QUERY for node in nodes if node not in off})
    found = {}
    for node in nodes:
        server, report = servers.get(node), reports.get(node)
        facts = asdict(server) if isinstance(server, Server) else dict.fromkeys(each.name for each in fields(Server))
        facts |= {"gpu_driver": None, "gpu_devices": None}
        reasons = [str(each) for each in (server, report) if isinstance(each, TargetError)]
        if report and not isinstance(report, TargetError):
            try:
                facts["gpu_driver"], facts["gpu_devices"] = parse_gpus(report)
            except TargetError as error:
                reasons.append(str(error))
        found[node] = (facts, "; ".join(reasons) or None)
    return found
