"""Finds the changes that the switch's own config shows to be harmful or ineffective, so that the plan refuses them."""

import re
from collections.abc import Iterator
from itertools import chain

from lifecycle.sdk.document import Address, Document
from lifecycle.stages.fabric.eos.dialect import EOS, PFC
from lifecycle.stages.fabric.eos.management import Management
from lifecycle.stages.fabric.vendor_config.commands import applied
from lifecycle.stages.fabric.vendor_config.parts import Line, Lines, Part
from lifecycle.stages.fabric.vendor_config.resources import part_of
from lifecycle.stages.fabric.vendor_config.tree import Tree, walk

_PROFILE = "qos profile "
_QUEUE = re.compile(r"tx-queue (\d)")
_NO_DROP = re.compile(rf"{PFC} priority (\d) no-drop")


def obstacles(running: Tree, document: Document) -> dict[Address, str]:
    """Returns the reason for each resource that must be refused."""
    parts = {address: part_of(resource) for address, resource in document.items()}
    possible = {address: part for address, part in parts.items() if not part.obstacle(EOS, running)}
    target = applied(EOS, running, {address: document[address] for address in possible})
    management = Management(running)
    return {
        address: why
        for address, part in possible.items()
        if (why := next(chain(management.faults(part), _qos_faults(part, running, target)), None))
    }


def _qos_faults(part: Part, running: Tree, target: Tree) -> Iterator[str]:
    if isinstance(part, Lines):
        for line in (line for line in part.lines if line.path and line.path[0].startswith(_PROFILE)):
            yield from _contradictions(line, target)
            if part.existing:
                yield from _lack_of_effect(line, running, target)


def _contradictions(line: Line, config: Tree) -> Iterator[str]:
    header, name = line.path[0], line.path[0].removeprefix(_PROFILE)
    meanings = [(path, EOS.meaning(path, text)) for path, text, _ in walk(config.get(header, {}), (header,))]
    for values in (
        meaning.values for path, meaning in meanings if path == line.path and meaning.name == line.name == "ecn"
    ):
        (low, low_unit), (high, high_unit) = values["min"].split(), values["max"].split()
        if low_unit != high_unit or int(low) > int(high):
            yield f"{name} would have ECN from {values['min']} to {values['max']}; state both `min` and `max`"
    shares = (meaning for path, meaning in meanings if meaning.setting.is_share and _QUEUE.fullmatch(path[-1]))
    if line.name == "bandwidth" and (total := sum(int(share.values["value"]) for share in shares)) > 100:
        yield f"the queues of {name} would share {total}% of the bandwidth; lower another's under `lines`"


def _lack_of_effect(line: Line, running: Tree, target: Tree) -> Iterator[str]:
    header, name = line.path[0], line.path[0].removeprefix(_PROFILE)
    ports = [section for section in target.values() if f"service-profile {name}" in section]
    if not ports:
        yield f"nothing on the switch uses {name}, so changing it would have no effect"
    if _NO_DROP.fullmatch(line.text or ""):
        if f"{PFC} all off" in target or not any(f"{PFC} on" in section for section in (target[header], *ports)):
            yield f"PFC is off on the ports of {name}, so no priority is lossless there"
    elif queue := _QUEUE.fullmatch(line.path[-1]):
        # With those that it had, so that a priority and the values of its queue can be handed back together.
        lossless = sorted({match[1] for match in map(_NO_DROP.fullmatch, (*running[header], *target[header])) if match})
        if line.name in ("ecn", "bandwidth") and lossless and queue[1] not in lossless:
            yield f"{name} pauses priority {' and '.join(lossless)}, and not {queue[1]}; state `priority`"
        if f"qos map traffic-class {queue[1]} to {queue[0]}" not in target:
            yield f"the switch does not send class {queue[1]} to {queue[0]}, so changing that would have no effect"
