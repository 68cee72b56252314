"""Finds the running firmware versions, under names that are the same on all servers of one model."""

import re

from lifecycle.access.redfish.documents import Resource, at
from lifecycle.stages.hardware.bmc.search import Search
from lifecycle.stages.hardware.bmc.values import own_id, text

# BMCs also list previous and staged versions.
_NOT_RUNNING = re.compile(r"^(previous|available)-|backup|golden|staging|^redundant ", re.IGNORECASE)
# BlueField lists its adapters' GUIDs as if they were versions.
_GUID = re.compile(r"[0-9a-f]{4}(:[0-9a-f]{4}){3}")
_BIOS = re.compile(r"bios|uefi|\brom\b", re.IGNORECASE)


def find_firmware(search: Search) -> dict[str, str] | None:
    """Returns versions by name, joined by commas if parts of one name differ. The host's BIOS is named "BIOS"."""
    service, bios = search.redfish.service, text(search.host.get("BiosVersion"))
    inventory = search.members(search.follow(service.get("UpdateService")).get("FirmwareInventory"))
    pairs = [(_name(item), text(item.get("Version"))) for item in inventory or () if _runs(item)]
    pairs = pairs or [
        ("BMC", text(manager.get("FirmwareVersion"))) for manager in search.members(service.get("Managers")) or ()
    ]
    versions: dict[str, set[str]] = {}
    for name, version in pairs:
        if version and not _GUID.fullmatch(version) and not (version == bios and _BIOS.search(name)):
            versions.setdefault(name, set()).add(version)
    if bios:
        versions["BIOS"] = {bios}
    return {name: ", ".join(sorted(found)) for name, found in sorted(versions.items())} or None


def _runs(firmware: Resource) -> bool:
    is_spare = at(firmware, "Status", "State") == "StandbySpare"
    return not is_spare and not any(_NOT_RUNNING.search(name) for name in (own_id(firmware), _name(firmware)))


def _name(firmware: Resource) -> str:
    """Returns a stable name. An Id can contain the version, and a Name can contain an address or be generic."""
    name = (text(firmware.get("Name")) or "").partition(" - ")[0].strip()
    return own_id(firmware) if name in ("", "Software Inventory") else name
