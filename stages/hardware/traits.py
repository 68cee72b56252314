"""Reads the versions that are compared to find outliers: firmware, the GPU driver and VBIOS."""

from collections.abc import Sequence

from lifecycle.access.bmc import Redfish
from lifecycle.errors import TargetError
from lifecycle.host.parallel import run_in_parallel
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.stage import Traits
from lifecycle.stages.hardware.addresses import FIRMWARE, NAME
from lifecycle.stages.hardware.bmc.inventory import read_server
from lifecycle.stages.hardware.in_band.facts import problem_of
from lifecycle.stages.hardware.in_band.reading import InBandReading, read_nodes
from lifecycle.stages.hardware.model import profile_names, tool_timeouts


def hardware_traits(env: Environment, nodes: Sequence[str]) -> dict[str, Traits]:
    """Returns each node's versions, whether or not a profile declares them."""
    site, names = env.site, profile_names(env.site)

    def firmware(node: str, redfish: Redfish) -> dict[str, str]:
        """Returns the firmware versions, except those that the profile pins. The scan reports those."""
        profile = site.configs[NAME].profiles[names[node]] if node in names else None
        pinned = set(profile.firmware) if profile else set()
        if profile and profile.bios_version:
            pinned.add("BIOS")
        versions = read_server(redfish, [FIRMWARE]).firmware or {}
        return {name: version for name, version in versions.items() if name not in pinned}

    found = run_in_parallel(
        {
            "gpu": lambda: {node: _gpu(result) for node, result in read_nodes(env, tool_timeouts(site, nodes)).items()},
            "firmware": lambda: env.connections.bmcs.each([node for node in nodes if site.nodes[node].bmc], firmware),
        }
    )
    traits = {}
    for node in nodes:
        parts = {kind: by_node[node] for kind, by_node in found.items() if node in by_node}
        traits[node] = Traits(
            {kind: result for kind, result in parts.items() if not isinstance(result, TargetError)},
            tuple(str(result) for result in parts.values() if isinstance(result, TargetError)),
        )
    return traits


def _gpu(inside: InBandReading | TargetError) -> dict[str, str] | TargetError:
    if isinstance(inside, TargetError):
        return inside
    if problem := problem_of(inside):
        return TargetError(problem)
    vbios = ", ".join(sorted({gpu.vbios for gpu in inside.report.gpus or () if gpu.vbios}))
    return {name: version for name, version in (("driver", inside.report.driver), ("vbios", vbios)) if version}
