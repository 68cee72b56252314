"""The plan's notes on a port that changes between routed and switched. EOS keeps the other layer's lines, unused."""

import re
from collections.abc import Iterator

from lifecycle.sdk.document import Address, Document
from lifecycle.stages.fabric.eos.dialect import EOS
from lifecycle.stages.fabric.vendor_config.commands import with_parts
from lifecycle.stages.fabric.vendor_config.parts import Lines
from lifecycle.stages.fabric.vendor_config.resources import part_of
from lifecycle.stages.fabric.vendor_config.tree import Tree

_ONLY_WITH = {
    "switchport": r"switchport |spanning-tree ",
    "no switchport": r"(ip|ipv6) (?!access-group )|vrf |isis |ospfv3 |vrrp |pim ",
}


def layer_notes(running: Tree, document: Document) -> dict[Address, tuple[str, ...]]:
    """Returns, for each line that changes a port's layer, the lines that lose or gain their effect."""
    parts = {address: part_of(resource) for address, resource in document.items()}
    moves = {
        address: (line.path[0], str(line.text))
        for address, part in parts.items()
        if isinstance(part, Lines)
        for line in part.lines
        if line.text in _ONLY_WITH and line.path and line.path[0] in running and line.text not in running[line.path[0]]
    }
    target = with_parts(EOS, running, parts.values()) if moves else {}
    return {
        address: tuple(_notes(running[port], target.get(port, {}), layer)) for address, (port, layer) in moves.items()
    }


def _notes(before: Tree, after: Tree, layer: str) -> Iterator[str]:
    old_layer = "no switchport" if "no switchport" in before else "switchport"
    for line in (line for line in before if line in after and old_layer != layer):
        if re.match(_ONLY_WITH[old_layer], line):
            yield f"`{EOS.quoted(line)}` stays in the config, and no longer has any effect"
        elif re.match(_ONLY_WITH[layer], line):
            yield f"`{EOS.quoted(line)}` is in the config already, and takes effect"
