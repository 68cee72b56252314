"""Parses the output of `ibnetdiscover`."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from lifecycle.errors import TargetError
from lifecycle.stages.hardware.in_band.output import one_line

_NODE = re.compile(r'(Switch|Ca|Rt)\s+(\d+) "[SHR]-([0-9a-f]+)"\s+# "(.*)"')
_PORT = re.compile(
    r'\[(\d+)\](?:\[ext \d+\])?\s+"[SHR]-([0-9a-f]+)"\[(\d+)\][^#]*# ".*" lid \d+ (?:(\d+)x(\w+))?',
)
# As ibstat rounds them.
_LANE_GBPS = {"SDR": 2.5, "DDR": 5, "QDR": 10, "FDR10": 10, "FDR": 14, "EDR": 25, "HDR": 50, "NDR": 100, "XDR": 200}
_MANAGED_SWITCH = re.compile(r"MF\d+;([^:]+):")


class IbLink(NamedTuple):
    """A link from a switch's port. `guid` and `port` are those of its far end."""

    guid: str
    port: int
    """Both of the far end."""
    lanes: int | None
    generation: str | None

    @property
    def gbps(self) -> float | None:
        return self.lanes * _LANE_GBPS[self.generation] if self.lanes and self.generation in _LANE_GBPS else None


@dataclass
class IbNode:
    """A switch, or one adapter of a server."""

    is_switch: bool
    port_count: int
    description: str
    links: dict[int, IbLink] = field(default_factory=dict)
    """A switch's links, by port. An adapter has none."""

    @property
    def names(self) -> tuple[str, str]:
        """The names of the device and of the adapter. Both are empty while it has its factory description."""
        if managed := _MANAGED_SWITCH.match(self.description):
            return managed[1], ""
        words = self.description.split()
        if "Mellanox" in words or "NVIDIA" in words or not words:
            return "", ""
        return words[0], "" if self.is_switch else " ".join(words[1:])


def read_subnet(text: str) -> dict[str, IbNode]:
    """Returns the subnet's switches and adapters by GUID. Raises TargetError if the output is incomplete."""
    nodes: dict[str, IbNode] = {}
    node = None
    for line in map(str.strip, text.split("\n")):
        if header := _NODE.match(line):
            node = nodes[header[3]] = IbNode(header[1] == "Switch", int(header[2]), one_line(header[4]))
        elif node and node.is_switch and line.startswith("["):
            if not (port := _PORT.match(line)):
                raise TargetError(f"ibnetdiscover printed a line that cannot be read: {one_line(line, 120)}")
            node.links[int(port[1])] = IbLink(port[2], int(port[3]), int(port[4]) if port[4] else None, port[5])
    if not any(node.is_switch for node in nodes.values()):
        raise TargetError("ibnetdiscover found no switch")
    if any(link.guid not in nodes for node in nodes.values() for link in node.links.values()):
        raise TargetError("the output of ibnetdiscover is cut short")
    return nodes
