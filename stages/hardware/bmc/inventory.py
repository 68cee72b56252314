"""Reads a server's inventory from its BMC."""

from collections.abc import Callable, Collection

from lifecycle.access.bmc import Redfish
from lifecycle.access.redfish.documents import at
from lifecycle.stages.hardware.bmc.firmware import find_firmware
from lifecycle.stages.hardware.bmc.gpus import find_gpus, find_trays
from lifecycle.stages.hardware.bmc.parts import find_cpus, find_dimms, find_drives, find_nics
from lifecycle.stages.hardware.bmc.search import Search
from lifecycle.stages.hardware.bmc.supplies import find_supplies, redundancy
from lifecycle.stages.hardware.bmc.values import serial, text, whole_number, worst
from lifecycle.stages.hardware.server import Part, PartKind, Server

_FINDERS: dict[PartKind, Callable[[Search], list[Part] | None]] = {
    "cpus": find_cpus,
    "dimms": find_dimms,
    "gpus": find_gpus,
    "gpu_trays": find_trays,
    "nics": find_nics,
    "drives": find_drives,
    "power_supplies": find_supplies,
}


def read_server(redfish: Redfish, wanted: Collection[str]) -> Server:
    """Returns the server's inventory. It reads only the kinds of part in `wanted`, which can also hold "firmware"."""
    host = redfish.systems()[0]
    parts: dict[PartKind, list[Part]] = {}
    gaps: dict[str, list[str]] = {}
    power_redundancy = firmware = None
    for kind, find in _FINDERS.items():
        if kind not in wanted:
            continue
        found = find(search := Search(redfish))
        if found is not None:
            parts[kind] = found
            if kind == "power_supplies":
                power_redundancy = redundancy(search, found)
        # An empty list cannot be trusted if a link to a place where the parts could be is broken.
        gaps[kind] = search.gaps + (search.broken_links if found == [] else [])
    if "firmware" in wanted:
        firmware = find_firmware(search := Search(redfish))
        gaps["firmware"] = search.gaps
    return Server(
        manufacturer=text(host.get("Manufacturer")),
        model=text(host.get("Model")),
        serial=serial(host),
        sku=text(host.get("SKU")),
        identity=serial(host) or _identity_without_serial(Search(redfish)),
        bios_version=text(host.get("BiosVersion")),
        cpus=whole_number(at(host, "ProcessorSummary", "Count")),
        memory_gib=whole_number(at(host, "MemorySummary", "TotalSystemMemoryGiB")),
        health=_health(redfish),
        power=text(host.get("PowerState")),
        parts=parts,
        power_redundancy=power_redundancy,
        firmware=firmware,
        gaps={kind: _summary(reasons) for kind, reasons in gaps.items() if reasons},
    )


def _identity_without_serial(search: Search) -> str | None:
    """Returns the chassis's serial, or else the UUID. None after a read error: a fallback would look like a swap."""
    serials = [serial(chassis) for chassis in search.own_chassis()]
    if search.gaps:
        return None
    uuid = text(search.host.get("UUID")) or ""
    return next(filter(None, serials), uuid.lower() if uuid.lower().strip("0f-") else None)


def _health(redfish: Redfish) -> str | None:
    systems = redfish.systems()
    found = worst(text(at(system, "Status", name)) for system in systems for name in ("Health", "HealthRollup"))
    return None if redfish.system_errors() and found == "OK" else found


def _summary(reasons: list[str]) -> str:
    first, *others = dict.fromkeys(reasons)
    return f"{first} (and {len(others)} more)" if others else first
