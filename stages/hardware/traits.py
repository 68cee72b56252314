"""The versions in a server, whether or not a file declares them: firmware, the GPU driver and VBIOS."""

import re
from collections.abc import Iterable, Sequence

from lifecycle.access.bmc import Redfish
from lifecycle.engine.context import Context
from lifecycle.engine.side_by_side import side_by_side
from lifecycle.engine.stage import Traits
from lifecycle.errors import TargetError
from lifecycle.stages.hardware.gpus import QUERY, parse_gpus
from lifecycle.stages.hardware.model import profile_names

# Dell also lists the versions that it could go back or on to.
_NOT_RUNNING = ("Previous-", "Available-")
# BlueField lists its adapters' GUIDs as if they were versions.
_GUID = re.compile(r"[0-9a-f]{4}(:[0-9a-f]{4}){3}")


def hardware_traits(context: Context, nodes: Sequence[str]) -> dict[str, Traits]:
    site = context.site
    pinned = {
        node for node, name in profile_names(site).items() if site.configs["hardware"].profiles[name].bios_version
    }

    async def gpus(node: str) -> dict[str, str]:
        driver, devices = parse_gpus(await context.transport.execute(node, QUERY, b"", 60))
        return _table([("driver", driver), *(("vbios", each["vbios"]) for each in devices or ())])

    with_bmc = [node for node in nodes if site.nodes[node].bmc]
    found = side_by_side(
        {
            "gpu": lambda: context.transport.each(nodes, gpus),
            "firmware": lambda: context.bmcs.each(with_bmc, lambda node, bmc: _firmware(bmc, bios=node not in pinned)),
        }
    )
    traits = {}
    for node in nodes:
        parts = {kind: by_node[node] for kind, by_node in found.items() if node in by_node}
        traits[node] = Traits(
            {kind: each for kind, each in parts.items() if not isinstance(each, TargetError)},
            tuple(str(each) for each in parts.values() if isinstance(each, TargetError)),
        )
    return traits


def _firmware(redfish: Redfish, *, bios: bool) -> dict[str, str]:
    root, own_bios = redfish.root.json, redfish.systems()[0].get("BiosVersion")
    service = redfish.get(root["UpdateService"]["@odata.id"]) if root.get("UpdateService") else {}
    parts = [
        (_name(each), each.get("Version"))
        for each in redfish.members(service.get("FirmwareInventory"))
        if not str(each.get("Id")).startswith(_NOT_RUNNING)
    ]
    parts = parts or [("BMC", each.get("FirmwareVersion")) for each in redfish.members(root.get("Managers"))]
    return _table([("BIOS", own_bios)] * bios + [each for each in parts if each[1] != own_bios])


def _name(firmware: dict[str, object]) -> str:
    """An Id can hold the version, and a name the adapter's own address or nothing of use."""
    name = str(firmware.get("Name") or "").partition(" - ")[0].strip()
    return str(firmware.get("Id")) if name in ("", "Software Inventory") else name


def _table(pairs: Iterable[tuple[str, object]]) -> dict[str, str]:
    versions: dict[str, set[str]] = {}
    for name, version in pairs:
        if version and not _GUID.fullmatch(str(version)):
            versions.setdefault(name, set()).add(str(version).strip())
    return {name: ", ".join(sorted(each)) for name, each in versions.items()}
