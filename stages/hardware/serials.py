"""Remembers which serial was in which slot, to notice a swap and to name a part that is gone."""

from collections.abc import Collection, Iterator, Mapping

from pydantic import RootModel

from lifecycle.errors import TargetError
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.observation import Fault
from lifecycle.sdk.stage import Swap
from lifecycle.stages.hardware.bmc.inventory import read_server
from lifecycle.stages.hardware.server import Part, PartKind, Server

TOPIC = "serials"
TRACKED: tuple[PartKind, ...] = ("gpu_trays", "gpus", "drives")
"""The parts whose swap is a fault. After a swap of any other part, nothing has to be set up or tested again."""
SERVER, IN_BAND = "server", "inside"
"""The stored keys for the server's own serial, and for the GPU serials that the driver reports."""
_ADVICE = "if the swap was meant, `lifecycle replace NODE` enrols and tests what is new"


class SerialRecord(RootModel[dict[str, dict[str, str | None]]]):
    """The stored serials of one node, by kind of part and slot."""

    root: dict[str, dict[str, str | None]] = {}

    @property
    def identity(self) -> str | None:
        """The serial of the server itself."""
        return self.slots(SERVER).get(SERVER)

    def slots(self, kind: str) -> Mapping[str, str | None]:
        """Returns the serials of one kind of part, by slot."""
        return self.root.get(kind, {})

    def with_slots(self, kind: str, slots: Mapping[str, str | None]) -> "SerialRecord":
        """Returns a copy with these serials for one kind of part."""
        return SerialRecord(self.root | {kind: dict(slots)})


def read_records(env: Environment, nodes: Collection[str]) -> dict[str, SerialRecord]:
    """Returns each node's record, which is empty before its first scan."""
    stored = env.notes(TOPIC, nodes)
    return {node: SerialRecord.model_validate(stored.get(node, {})) for node in nodes}


def write_records(env: Environment, records: Mapping[str, SerialRecord]) -> None:
    env.set_notes(TOPIC, {node: record.model_dump() for node, record in records.items()})


def _is_another(record: SerialRecord, server: Server) -> bool:
    return bool(server.identity) and record.identity not in (None, server.identity)


def updated(record: SerialRecord, server: Server, *, tracking: bool) -> SerialRecord:
    """Returns the record with this scan's serials added. No slot is ever removed.

    With `tracking`, a tracked part keeps its first serial until the node is replaced.
    """
    if _is_another(record, server):
        if tracking:
            return record
        record = SerialRecord()
    merged = record.root | {SERVER: {SERVER: server.identity or record.identity}}
    for kind, parts in server.parts.items():
        known, keeps_first = dict(record.slots(kind)), tracking and kind in TRACKED
        for part in parts:
            earlier = known.get(part.slot)
            known[part.slot] = (earlier or part.serial) if keeps_first else (part.serial or earlier)
        merged[kind] = known
    return SerialRecord(merged)


def missing_slots(record: SerialRecord, kind: PartKind, parts: list[Part]) -> dict[str, str | None]:
    """Returns the slots whose part is gone, with its last serial. A part that has only moved is not missing."""
    slots, serials = {part.slot for part in parts}, {part.serial for part in parts if part.serial}
    return {slot: serial for slot, serial in record.slots(kind).items() if slot not in slots and serial not in serials}


def swaps(record: SerialRecord, server: Server, already_reported: Collection[PartKind] = ()) -> Iterator[Fault]:
    """Yields swapped and missing parts. It reports a new server or tray, and not the new parts in it."""
    if _is_another(record, server):
        yield Fault(SERVER, "serial", str(record.identity), str(server.identity), server.identity, advice=_ADVICE)
        return
    has_new_tray = False
    for kind in TRACKED:
        if kind not in server.parts or (kind == "gpus" and has_new_tray):
            continue
        parts, known, unfit = server.parts[kind], record.slots(kind), kind != "drives"
        for part in parts:
            if (earlier := known.get(part.slot)) and part.serial and part.serial not in known.values():
                has_new_tray |= kind == "gpu_trays"
                yield Fault(part.slot, "serial", earlier, part.serial, part.serial, unfit, advice=_ADVICE)
        # Many BMCs list these parts only while the server runs.
        if server.power == "On" and kind not in server.gaps and kind not in already_reported:
            for slot, serial in missing_slots(record, kind, parts).items():
                yield Fault(slot, "presence", "fitted", "missing", serial, unfit)


def swaps_in_band(record: SerialRecord, now: Mapping[str, str]) -> list[Fault]:
    """Returns the swapped GPUs by the driver's serials. If the BMC has serials for GPUs, `swaps` reports them."""
    known = {} if any(record.slots("gpus").values()) else record.slots(IN_BAND)
    return [
        Fault(slot, "serial", earlier, serial, serial, advice=_ADVICE)
        for slot, serial in now.items()
        if (earlier := known.get(slot)) and serial not in known.values()
    ]


def swap_of(env: Environment, node: str) -> Swap:
    """Returns how the server differs from the one last seen in its place. Raises TargetError."""
    if not env.site.nodes[node].bmc:
        return Swap()
    server = env.connections.bmcs.each([node], lambda _, redfish: read_server(redfish, TRACKED))[node]
    if isinstance(server, TargetError):
        raise server
    record = read_records(env, [node])[node]
    changes = tuple(
        f"{fault.slot} has the serial {fault.found}, and had {fault.expected}"
        if fault.what == "serial"
        else f"{fault.slot} is gone"
        for fault in swaps(record, server)
    )
    before = set(filter(None, record.slots("drives").values()))
    now = {part.serial for part in server.parts.get("drives", ()) if part.serial}
    return Swap(changes, has_new_disks=before.isdisjoint(now) if before and now else _is_another(record, server))
