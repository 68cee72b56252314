"""Remembers which serial was in which slot, to notice a swap and to name a part that is gone."""

from collections.abc import Collection, Iterator, Mapping

from lifecycle.errors import TargetError
from lifecycle.sdk.document import Fault
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.stage import Swap
from lifecycle.stages.hardware.bmc.inventory import read_server
from lifecycle.stages.hardware.server import Part, PartKind, Server

TOPIC = "serials"
TRACKED: tuple[PartKind, ...] = ("gpu_trays", "gpus", "drives")
"""A swap of the other parts changes nothing that has to be set up or tested again."""
WHOLE, INSIDE = "server", "inside"
_ADVICE = "if the swap was meant, `lifecycle replace NODE` enrols and tests what is new"

Record = dict[str, dict[str, str | None]]
"""Serials by kind and slot."""


def identity_in(record: Record) -> str | None:
    return record.get(WHOLE, {}).get(WHOLE)


def _is_another(record: Record, server: Server) -> bool:
    return bool(server.identity) and identity_in(record) not in (None, server.identity)


def updated(record: Record, server: Server, *, tracking: bool) -> Record:
    """What is tracked keeps its first serial until the node is replaced. No slot is ever forgotten."""
    if _is_another(record, server):
        if tracking:
            return record
        record = {}
    merged = record | {WHOLE: {WHOLE: server.identity or identity_in(record)}}
    for kind, parts in server.parts.items():
        known = dict(record.get(kind, {}))
        for part in parts:
            earlier = known.get(part.slot)
            known[part.slot] = earlier or part.serial if tracking and kind in TRACKED else part.serial or earlier
        merged[kind] = known
    return merged


def missing_slots(record: Record, kind: PartKind, parts: list[Part]) -> dict[str, str | None]:
    """With their last serials. A part that has only moved is not missing."""
    slots, serials = {part.slot for part in parts}, {part.serial for part in parts if part.serial}
    return {
        slot: serial for slot, serial in record.get(kind, {}).items() if slot not in slots and serial not in serials
    }


def swaps(record: Record, server: Server, told_missing: Collection[PartKind] = ()) -> Iterator[Fault]:
    """Only the outermost: a new server has new disks, and a new tray new GPUs."""
    if _is_another(record, server):
        yield Fault(WHOLE, "serial", str(identity_in(record)), str(server.identity), server.identity, advice=_ADVICE)
        return
    has_new_tray = False
    for kind in TRACKED:
        if kind not in server.parts or (kind == "gpus" and has_new_tray):
            continue
        parts, known, unfit = server.parts[kind], record.get(kind, {}), kind != "drives"
        for part in parts:
            if (earlier := known.get(part.slot)) and part.serial and part.serial not in known.values():
                has_new_tray |= kind == "gpu_trays"
                yield Fault(part.slot, "serial", earlier, part.serial, part.serial, unfit, advice=_ADVICE)
        # Many BMCs list these parts only while the server runs.
        if server.power == "On" and kind not in server.gaps and kind not in told_missing:
            for slot, serial in missing_slots(record, kind, parts).items():
                yield Fault(slot, "presence", "fitted", "missing", serial, unfit)


def swaps_inside(record: Record, now: Mapping[str, str]) -> list[Fault]:
    """Of the GPUs that the driver lists, unless the BMC has their serials too."""
    known = {} if any(record.get("gpus", {}).values()) else record.get(INSIDE, {})
    return [
        Fault(slot, "serial", earlier, serial, serial, advice=_ADVICE)
        for slot, serial in now.items()
        if (earlier := known.get(slot)) and serial not in known.values()
    ]


def swap_of(env: Environment, node: str) -> Swap:
    if not env.site.nodes[node].bmc:
        return Swap()
    server = env.connections.bmcs.each([node], lambda _, redfish: read_server(redfish, TRACKED))[node]
    if isinstance(server, TargetError):
        raise server
    record: Record = env.notes(TOPIC, [node]).get(node, {})
    changes = tuple(
        f"{each.slot} has the serial {each.found}, and had {each.expected}"
        if each.what == "serial"
        else f"{each.slot} is gone"
        for each in swaps(record, server)
    )
    before = set(filter(None, record.get("drives", {}).values()))
    now = {part.serial for part in server.parts.get("drives", ()) if part.serial}
    return Swap(changes, has_new_disks=before.isdisjoint(now) if before and now else _is_another(record, server))
